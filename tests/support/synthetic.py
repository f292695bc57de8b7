"""Synthetic nsys exports, for unit tests. No figure here comes from a GPU.

`Program` plays a host thread against in-order streams, so a test can write a slow program and its
fixed twin, and take the true saving from the two.
"""

import random
import sqlite3
from collections import defaultdict
from contextlib import closing, contextmanager

US = 1000
NULL_STREAM = 7
_GPU = "start, end, deviceId, contextId, streamId, correlationId, globalPid"
TABLES = {
    "CUPTI_ACTIVITY_KIND_RUNTIME": "start, end, globalTid, correlationId, nameId",
    "CUPTI_ACTIVITY_KIND_KERNEL": f"{_GPU}, demangledName, shortName, mangledName, "
    "gridX, gridY, gridZ, blockX, blockY, blockZ",
    "CUPTI_ACTIVITY_KIND_MEMCPY": f"{_GPU}, bytes, copyKind, srcKind, dstKind, migrationCause",
    "CUPTI_ACTIVITY_KIND_GRAPH_TRACE": _GPU,
    "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION": f"{_GPU}, syncType, eventId, eventSyncId",
    "CUPTI_ACTIVITY_KIND_CUDA_EVENT": "deviceId, contextId, streamId, correlationId, globalPid, eventId, eventSyncId",
    "NVTX_EVENTS": "start, end, eventType, text, globalTid, textId, domainId",
    "CUPTI_ACTIVITY_KIND_OVERHEAD": "start, end, globalTid, nameId",
    "OSRT_API": "start, end, globalTid, nameId",
    "TARGET_INFO_CUDA_STREAM": "streamId, processId, flag",
    "TARGET_INFO_GPU": "smCount",
}


class Program:
    CALL = 4 * US  # a call that waits for nothing
    LATENCY = 2 * US  # from the end of a launch to the start of its work, on an idle GPU
    GAP = 1 * US  # between two queued pieces of work
    WAKE = 3 * US  # from the end of the work to the end of the call that waited
    PINNED_RATE, PAGEABLE_RATE = 50, 12  # bytes a nanosecond

    def __init__(self, pid=100, device=0):
        self.now, self.correlation, self.thread = 1_000 * US, 0, 1
        self.pid, self.device = pid, device
        self.free = defaultdict(int)
        self.blocking = set()
        self.rows = defaultdict(list, TARGET_INFO_GPU=[(100,)])

    @property
    def _tid(self):
        return self.pid << 24 | self.thread

    def _ids(self, stream):
        return self.device, 1, stream, self.correlation, self.pid << 24

    def _turn(self, stream):
        others = self.blocking if stream == NULL_STREAM else {NULL_STREAM} if stream in self.blocking else ()
        return max(self.free[each] for each in (stream, *others))

    def _work(self, table, stream, duration, *extra):
        start = max(self.now + self.LATENCY, self._turn(stream) + self.GAP)
        self.free[stream] = start + duration
        self.rows[f"CUPTI_ACTIVITY_KIND_{table}"].append((start, start + duration, *self._ids(stream), *extra))

    @contextmanager
    def call(self, name, duration=CALL):
        start = self.now
        self.correlation += 1
        self.now += duration
        yield
        self.rows["CUPTI_ACTIVITY_KIND_RUNTIME"].append((start, self.now, self._tid, self.correlation, name))

    def host(self, duration, os_call=None):
        if os_call:
            self.rows["OSRT_API"].append((self.now, self.now + duration, self._tid, os_call))
        self.now += duration

    def api(self, name, duration=CALL):
        with self.call(name, duration):
            pass

    def kernel(self, name, duration, stream=NULL_STREAM, grid=1, block=32, call_ns=CALL):
        with self.call("cudaLaunchKernel_v7000", call_ns):
            self._work("KERNEL", stream, duration, name, name, name, grid, 1, 1, block, 1, 1)

    def graph(self, kernels, stream=NULL_STREAM, whole=False):
        with self.call("cudaGraphLaunch_v10000"):
            if whole:
                self._work("GRAPH_TRACE", stream, sum(duration + self.GAP for _, duration in kernels))
            for name, duration in () if whole else kernels:
                self._work("KERNEL", stream, duration, name, name, name, 1, 1, 1, 32, 1, 1)

    def copy(self, size, to_host=False, pageable=False, blocking=False, stream=NULL_STREAM):
        host_kind = 0 if pageable else 1
        duration = US + size // (self.PAGEABLE_RATE if pageable else self.PINNED_RATE)
        with self.call("cudaMemcpy_v3020" if blocking else "cudaMemcpyAsync_v3020"):
            self._work("MEMCPY", stream, duration, size, *((2, 2, host_kind) if to_host else (1, host_kind, 2)), None)
            if blocking or pageable:
                self._wait(self.free[stream])

    def upload(self, size):
        """cudaMemcpy from pageable memory: it waits for the stream, stages the bytes, and returns before they move."""
        with self.call("cudaMemcpy_v3020"):
            self.now = max(self.now, self._turn(NULL_STREAM)) + size // self.PAGEABLE_RATE
            self._work("MEMCPY", NULL_STREAM, US + size // self.PINNED_RATE, size, 1, 0, 2, None)

    def copy_on_device(self, size):
        with self.call("cudaMemcpy_v3020"):
            self._work("MEMCPY", NULL_STREAM, US + size // 1000, size, 8, 2, 2, None)

    def migrate(self, start, end, size, to_host=False, cause=2):
        """Managed memory moves in a piece every 50 µs. The cause is a page fault, or for 1 a prefetch."""
        times = range(start, end - 10 * US + 1, 50 * US)
        ids = self.device, 1, 0, 0, self.pid << 24
        moves = [(at, at + 10 * US, *ids, size // len(times), 11 + to_host, 7, 7, cause) for at in times]
        self.rows["CUPTI_ACTIVITY_KIND_MEMCPY"] += moves

    @contextmanager
    def overhead(self, name):
        start = self.now
        yield
        self.rows["CUPTI_ACTIVITY_KIND_OVERHEAD"].append((start, self.now, self._tid, name))

    def _wait(self, until):
        self.now = max(self.now, until + self.WAKE)

    def _note_wait(self, kind, stream=0xFFFFFFFF, event=0xFFFFFFFF):
        row = (self.now, self.now, *self._ids(stream), kind, event, event)
        self.rows["CUPTI_ACTIVITY_KIND_SYNCHRONIZATION"].append(row)

    def sync(self, stream=None):
        with self.call("cudaDeviceSynchronize_v3020" if stream is None else "cudaStreamSynchronize_v3020"):
            self._note_wait(4) if stream is None else self._note_wait(3, stream)
            self._wait(max(self.free.values(), default=0) if stream is None else self._turn(stream))

    def free_memory(self, duration):
        with self.call("cudaFree_v3020", 0):
            self.now = max(self.now, *self.free.values(), 0) + duration

    def record(self, stream):
        with self.call("cudaEventRecord_v3020", US):
            self.rows["CUPTI_ACTIVITY_KIND_CUDA_EVENT"].append((*self._ids(stream), *[self.correlation] * 2))
        return self.correlation, self.free[stream]

    def wait_event(self, event, stream=None):
        with self.call("cudaEventSynchronize_v3020" if stream is None else "cudaStreamWaitEvent_v3020", US):
            if stream is None:
                self._note_wait(1, event=event[0])
                self._wait(event[1])
            else:
                self._note_wait(2, stream, event[0])
                self.free[stream] = max(self.free[stream], event[1])

    @contextmanager
    def range(self, name, start_end=False):
        start = self.now
        yield
        self.rows["NVTX_EVENTS"].append((start, self.now, 60 if start_end else 59, name, self._tid, None, 0))

    @property
    def span(self):
        """From the start of the first GPU work to the end of the last."""
        work = [row for kind in ("KERNEL", "MEMCPY", "GRAPH_TRACE") for row in self.rows[f"CUPTI_ACTIVITY_KIND_{kind}"]]
        return max(row[1] for row in work) - min(row[0] for row in work)


def write(path, *programs, shift=0, shuffle=None, skew=0, rename=str):
    """`skew` is added to the GPU's times alone, and `rename` is applied to kernels' names."""
    strings = {}
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA synchronous = OFF")
        for program in programs:
            flags = {s: 3 if s == NULL_STREAM else 1 if s in program.blocking else 2 for s in program.free}
            program.rows["TARGET_INFO_CUDA_STREAM"] = [(stream, program.pid, flag) for stream, flag in flags.items()]
        for table, declared in TABLES.items():
            columns = declared.split(", ")
            rows = [row for program in programs for row in program.rows[table]]
            if shuffle is not None:
                random.Random(shuffle).shuffle(rows)

            moved = shift + skew * table.endswith(("KERNEL", "MEMCPY", "GRAPH_TRACE"))

            def stored(column, value, moved=moved):
                if column in ("start", "end"):
                    return value and value + moved
                value = rename(value) if column.endswith("Name") else value
                return strings.setdefault(value, len(strings)) if isinstance(value, str) and column != "text" else value

            if rows:
                database.execute(f"CREATE TABLE {table} ({declared})")
                values = [list(map(stored, columns, row)) for row in rows]
                database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})", values)
        database.execute("CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT)")
        database.executemany("INSERT INTO StringIds VALUES (?, ?)", [(i, text) for text, i in strings.items()])
        database.commit()
    return path
