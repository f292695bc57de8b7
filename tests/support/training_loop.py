"""Synthetic traces of a training loop, as PyTorch's profiler writes them. No figure here comes from a GPU."""

import json
from contextlib import contextmanager
from math import prod

from gpuwhy.analysis.timeline.trace_file import examine_file
from support.synthetic import NULL_STREAM, US, Program

MS = 1000 * US
STEPS = 6
_COPIES = {1: "HtoD", 2: "DtoH"}


class Loop(Program):
    """`step(loop, number)` plays one step. The true saving of a fix is `slow.saving(fixed)`."""

    def __init__(self, step, steps=STEPS, marked=True):
        super().__init__()
        self.events, self.blocking_launches, begun = [], False, self.now
        with self.frame("train.py(1): <module>"):
            for number in range(steps):
                with self.span("user_annotation", f"ProfilerStep#{number}" if marked else "anything"):
                    step(self, number)
        self.length = max(self.now, *self.free.values()) - begun

    def saving(self, fixed):
        return 1 - fixed.length / self.length

    @contextmanager
    def span(self, category, name, **args):
        start = self.now
        self.host(US)
        yield
        self.host(US)
        self.events.append(self._event(category, name, start, self.now, self.thread, args))

    def frame(self, name):
        return self.span("python_function", name)

    def op(self, name, shape=None):
        inputs = {"Input Dims": [shape], "Input type": ["float"]} if shape else {}
        return self.span("cpu_op", name, **inputs)

    def launch(self, duration, operator="aten::mm", inside=0):
        with self.op(operator):
            self.host(inside)
            with self.call("cudaLaunchKernel"):
                self._work("KERNEL", NULL_STREAM, duration, operator.partition("::")[2])
                if self.blocking_launches:
                    self._wait(self.free[NULL_STREAM])

    def run(self, operator, kernel, duration, shapes=(), dtype="float", arguments=None):
        """An operator on contiguous tensors, which launches a kernel of this name. Several take `duration` each."""
        strides = [[prod(shape[axis + 1 :]) for axis in range(len(shape))] for shape in shapes]
        inputs = {"Input Dims": shapes, "Input type": [dtype if shape else "" for shape in shapes]}
        inputs |= {"Input Strides": strides, "Concrete Inputs": arguments or [""] * len(shapes)}
        with self.span("cpu_op", f"aten::{operator}", **inputs if shapes else {}):
            for name in [kernel] if isinstance(kernel, str) else kernel:
                self.host(5 * US)
                self.kernel(name, duration)

    def layers(self, count=10, each=MS):
        for _ in range(count):
            self.launch(each)

    def read(self, operator="aten::item"):
        with self.op(operator):
            self.copy(4, to_host=True)
            self.sync(NULL_STREAM)

    def to_gpu(self, shape, pinned=False):
        size = 4
        for extent in shape:
            size *= extent
        with self.op("aten::to", shape), self.op("aten::copy_", shape):
            self.copy(size, pageable=not pinned)
            if not pinned:
                self.sync(NULL_STREAM)

    def _event(self, category, name, start, end, thread, args):
        times = {"ts": start / US, "dur": (end - start) / US}
        return {"ph": "X", "cat": category, "name": name, "pid": self.pid, "tid": thread, **times, "args": args}

    def _on_gpu(self, category, name, row, **args):
        args |= {"device": 0, "stream": NULL_STREAM, "correlation": row[5]}
        return self._event(category, name, row[0], row[1], NULL_STREAM, args)

    def diagnosed(self, folder, stacks=True, gpu="NVIDIA H100 80GB HBM3"):
        rows = {kind: self.rows[f"CUPTI_ACTIVITY_KIND_{kind}"] for kind in ("RUNTIME", "KERNEL", "MEMCPY")}
        events = [event for event in self.events if stacks or event["cat"] != "python_function"]
        for start, end, thread, correlation, name in rows["RUNTIME"]:
            name, args = name.partition("_v")[0], {"correlation": correlation}
            events.append(self._event("cuda_runtime", name, start, end, thread & 0xFFFFFF, args))
        events += [self._on_gpu("kernel", row[7], row) for row in rows["KERNEL"]]
        for row in rows["MEMCPY"]:
            name = f"Memcpy {_COPIES[row[8]]} ({'Pageable' if 0 in row[9:11] else 'Pinned'})"
            events.append(self._on_gpu("gpu_memcpy", name, row, bytes=row[7]))
        path = folder / "trace.json"
        path.write_text(json.dumps({"deviceProperties": [{"id": 0, "name": gpu}], "traceEvents": events}))
        diagnosis = examine_file(path, None).diagnosis
        assert sum(diagnosis.critical_path.values()) == diagnosis.window_ns
        return diagnosis


def saving(diagnosis, cause):
    return found.saving if (found := diagnosis.finding(cause)) else 0


def only(diagnosis, cause):
    """The one finding, which must be of this cause."""
    assert [finding.cause for finding in diagnosis.findings] == [cause], [
        (f.cause, f.saving) for f in diagnosis.findings
    ]
    return diagnosis.findings[0]
