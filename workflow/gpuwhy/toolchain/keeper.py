"""Start one program, and outlive every process that it starts: `python keeper.py`. Linux only.

It reads the program as a line of JSON, and prints its exit status, wall time and CPU time. As a subreaper it inherits
every orphan, even one in a session of its own. When its standard input closes, as it does however its parent dies, it
kills them all.
"""

# A keeper starts with every timed process, and importing pathlib would add a tenth to its cost.
# ruff: noqa: PTH120, PTH123, PTH208

import ctypes
import gc
import importlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

_PR_SET_CHILD_SUBREAPER = 36
_WAIT_FOR_THREADS = 0x40000000
CANNOT_START = 127
_LOG: ContextVar[str | None] = ContextVar("log", default=None)


class Program(NamedTuple):
    argv: list[str]
    cwd: str
    env: dict[str, str]
    cpus: Sequence[int] | None
    stdin: int  # a descriptor that the keeper is passed
    stdout: int  # likewise


class Process(NamedTuple):
    pid: int
    group: int
    parent: int


def descendants(ancestor: int) -> list[Process]:
    """Those that are still running."""
    children: dict[int, list[tuple[Process, bool]]] = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, ValueError), open(f"/proc/{pid}/stat", "rb") as stat:
            state, parent, group = stat.read().rpartition(b")")[2].split()[:3]
            # A process whose first thread has ended looks like a zombie while its others run.
            runs = state != b"Z" or len(os.listdir(f"/proc/{pid}/task")) > 1
            children.setdefault(int(parent), []).append((Process(int(pid), int(group), int(parent)), runs))
    found = children.pop(ancestor, [])
    for process, _ in found:
        found += children.pop(process.pid, [])
    return [process for process, runs in found if runs]


def children(parent: int) -> list[int]:
    return [process.pid for process in descendants(parent) if process.parent == parent]


@contextmanager
def observing(log: os.PathLike[str]) -> Iterator[None]:
    """Each program that starts in this block adds the paths that it uses to `log`; see observer.py."""
    token = _LOG.set(os.fspath(log))
    try:
        yield
    finally:
        _LOG.reset(token)


def start(program: Program, stderr: int) -> "subprocess.Popen[bytes]":
    """For the keeper's parent."""
    keeper = subprocess.Popen(
        [sys.executable, "-I", "-S", __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=stderr,
        pass_fds=(program.stdin, program.stdout),
        start_new_session=True,
    )
    assert keeper.stdin
    keeper.stdin.write(json.dumps([program, _LOG.get()]).encode() + b"\n")
    keeper.stdin.flush()
    return keeper


def _kill_all_at_end_of_input() -> None:
    while os.read(0, 1):
        pass
    while True:
        for process in descendants(os.getpid()):
            with suppress(OSError):
                os.kill(process.pid, signal.SIGKILL)
        time.sleep(0.02)


def _say(status: int, wall_ns: int = 0, cpu_ns: int = 0) -> None:
    with suppress(OSError):
        os.write(1, f"{status} {wall_ns} {cpu_ns}\n".encode())


def cpu_ns(usage: Any) -> int:
    return round(float(usage.ru_utime + usage.ru_stime) * 1e9)


def _cannot_start(name: str, reason: str | None) -> None:
    print(f"can't start {name}: {reason}", file=sys.stderr)
    _say(CANNOT_START)


def main() -> None:
    fields, log = json.loads(sys.stdin.buffer.readline())
    argv, cwd, env, cpus, stdin, stdout = Program(*fields)
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # A handler, unlike SIG_IGN, is not passed on; and it undoes a SIG_IGN that a shell's `&` passed to us.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    if cpus:
        os.sched_setaffinity(0, cpus)
    sys.path.append(os.path.dirname(__file__))  # the package is not on this interpreter's path
    observer = log and importlib.import_module("observer").Observer(log)
    start_ns = time.perf_counter_ns()
    if observer:
        child = observer.start(argv, cwd, env, stdin, stdout)
    else:
        try:
            started = subprocess.Popen(argv, cwd=cwd, env=env, stdin=stdin, stdout=stdout, process_group=0)
        except OSError as error:
            _cannot_start(argv[0], error.strerror)
            return
        child, started.returncode = started.pid, 0  # it is waited for below, and not by Popen
    threading.Thread(target=_kill_all_at_end_of_input, daemon=True).start()
    with suppress(ChildProcessError):
        while True:
            pid, status, usage = os.wait3(_WAIT_FOR_THREADS)
            if observer and os.WIFSTOPPED(status):
                observer.resume(pid, status)
            elif pid == child and observer and (reason := observer.failure()):
                _cannot_start(argv[0], reason)
            elif pid == child:
                _say(os.waitstatus_to_exitcode(status), time.perf_counter_ns() - start_ns, cpu_ns(usage))


if __name__ == "__main__":
    main()
    gc.freeze()  # or the exit would spend milliseconds on collecting among the imports
