"""Start one program, and outlive every process that it starts: `python keeper.py`. Linux only.

It reads the program from its standard input, and prints its exit status, wall time and CPU time. As a subreaper it
inherits every orphan, even one in a session of its own. When that input closes, as it does however its parent dies, it
kills them all.
"""

# A keeper starts with every timed process. Importing json, pathlib, subprocess and typing would double its cost.
# ruff: noqa: PTH120, PTH123, PTH208

import ctypes
import importlib
import marshal
import os
import resource
import signal
import sys
import threading
import time
from collections import namedtuple
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

_PR_SET_CHILD_SUBREAPER = 36
_WAIT_FOR_THREADS = 0x40000000
CANNOT_START = 127
LOG: ContextVar[str | None] = ContextVar("log", default=None)
Process = namedtuple("Process", ["pid", "group", "parent"])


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
def observing(log: os.PathLike[str] | None) -> Iterator[None]:
    """Each program that starts in this block adds the paths that it uses to `log`, if any; see observer.py."""
    token = LOG.set(None if log is None else os.fspath(log))
    try:
        yield
    finally:
        LOG.reset(token)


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


def cpu_ns(usage: resource.struct_rusage) -> int:
    return round((usage.ru_utime + usage.ru_stime) * 1e9)


def _spawn(argv: list[str], cwd: str, env: dict[str, str], stdin: int, stdout: int) -> int:
    os.chdir(cwd)
    os.environ["PATH"] = env.get("PATH", os.defpath)  # where the program is sought
    streams = [(os.POSIX_SPAWN_DUP2, stdin, 0), (os.POSIX_SPAWN_DUP2, stdout, 1)]
    ignored = (signal.SIGPIPE, signal.SIGXFSZ)  # by Python
    return os.posix_spawnp(argv[0], argv, env, file_actions=streams, setpgroup=0, setsigdef=ignored)


def _cannot_start(name: str, reason: str | None) -> None:
    print(f"can't start {name}: {reason}", file=sys.stderr)
    _say(CANNOT_START)


def main() -> None:
    argv, cwd, env, cpus, stdin, stdout, log = marshal.load(sys.stdin.buffer)
    for descriptor in (stdin, stdout):
        os.set_inheritable(descriptor, False)
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # A handler, unlike SIG_IGN, is not passed on; and it undoes a SIG_IGN that a shell's `&` passed to us.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    if cpus:
        os.sched_setaffinity(0, cpus)
    sys.path.append(os.path.dirname(__file__))  # the package is not on this interpreter's path
    observer = log and importlib.import_module("observer").Observer(log)
    start_ns = time.perf_counter_ns()
    try:
        child = (observer.start if observer else _spawn)(argv, cwd, env, stdin, stdout)
    except OSError as error:
        _cannot_start(argv[0], error.strerror)
        return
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
    os._exit(0)  # taking the imports apart would cost milliseconds
