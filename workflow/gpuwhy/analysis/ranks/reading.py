"""Read the ranks' files side by side. Each worker holds one file's events at a time, and hands back only its ranks.

The workers are plain commands. A fork is unsafe beside threads, as in a notebook or the MCP server, and `spawn` would
run the user's script again. A worker ends when its pipe closes, so none outlives its parent.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue

from gpuwhy.analysis.ranks.rank import Rank
from gpuwhy.analysis.ranks.summary import Settings, summarise
from gpuwhy.analysis.timeline.replay import loops
from gpuwhy.errors import GpuwhyError, reporting_lack_of_memory, words_of
from gpuwhy.formats import gzipped
from gpuwhy.formats.traces import any_trace, parquet, processes
from gpuwhy.startup import collect_less

MOST_WORKERS = 8
WORTH_WORKERS_BYTES = 100 << 20  # less is read in about the time that they take to start
LEAST_BYTES_A_FILE = 4 << 20  # a small file's fixed costs are those of reading this much
PACKING = 15  # how much smaller gzip makes a trace, roughly
MEMORY_FACTOR = 3  # times its size is about what a file takes while it is read


@dataclass(frozen=True)
class Source:
    path: Path
    name: str
    is_tables: bool = False  # a folder of Parquet files


@dataclass(frozen=True)
class Unread:
    """A file that holds no rank."""

    why: str


Read = list[Rank] | Unread


def read(source: Source, settings: Settings) -> Read:
    with reporting_lack_of_memory(source.path):
        try:
            trace = parquet.read(source.path) if source.is_tables else any_trace.read(source.path)
        except (GpuwhyError, OSError) as error:
            return Unread(words_of(error).removeprefix(f"{source.path}: "))
        if not (working := processes.working(trace)):
            return Unread("it has no kernels and no collectives, so the CUDA activity may not have been recorded")
        try:
            return [
                summarise(processes.of_process(trace, process), source.name, process, rank, settings)
                for process, rank in working.items()
            ]
        except GpuwhyError as error:
            raise GpuwhyError(f"{source.path}: {error}") from None


def read_all(sources: Sequence[Source], settings: Settings) -> list[Read]:
    if not (count := _worker_count(sources)):
        return [read(each, settings) for each in sources]
    idle: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()

    def ask(source: Source) -> Read:
        worker = idle.get()
        assert worker.stdin and worker.stdout
        try:
            os.write(worker.stdin.fileno(), pickle.dumps((source, settings)))
            answer: Read | GpuwhyError = pickle.load(worker.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise GpuwhyError(
                f"{source.path}: the process that read it stopped. If memory ran out, give gpuwhy more or fewer cores "
                "(as with `taskset -c 0`), or record fewer steps."
            ) from None
        finally:
            idle.put(worker)
        if isinstance(answer, GpuwhyError):
            raise answer
        return answer

    command = [sys.executable, "-P", "-m", __name__]
    found_as_here = os.pathsep.join(filter(None, sys.path))
    environment = os.environ | {"PYTHONPATH": found_as_here, "OPENBLAS_NUM_THREADS": "1"}
    with ThreadPoolExecutor(count) as pool, ExitStack() as workers:
        for _ in range(count):
            worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
            idle.put(workers.enter_context(worker))
            workers.callback(worker.terminate)
        return list(pool.map(ask, sources))


def _worker_count(sources: Sequence[Source]) -> int:
    sizes = [max(_size(each.path), LEAST_BYTES_A_FILE) for each in sources]
    if sum(sizes) < WORTH_WORKERS_BYTES:
        return 0
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(min(cores, len(sources), MOST_WORKERS, memory // 2 // (MEMORY_FACTOR * max(sizes))), 1)


def _size(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size * (PACKING if gzipped.is_packed(path) else 1) if path.is_file() else 0
    return 0


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that scratch folders are removed
    loops.COMPILED_FROM_EDGES = 0  # it pays over many graphs, however small each is
    collect_less()
    with suppress(EOFError, BrokenPipeError):
        while True:
            try:
                answer: Read | GpuwhyError = read(*pickle.load(sys.stdin.buffer))
            except GpuwhyError as error:
                answer = error
            pickle.dump(answer, sys.stdout.buffer)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    from gpuwhy.analysis.ranks import reading  # under the name by which the parent knows its classes

    reading._serve()
