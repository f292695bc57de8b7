"""Run one child process: no shell, a time limit, and none of its children left behind."""

import marshal
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from gpuwhy.errors import GpuwhyError
from gpuwhy.toolchain import keeper

# Whoever stops a whole run signals its processes one by one. Our own signal must have time to arrive, or the program's
# death would be recorded as its fault.
_FROM_OUTSIDE = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL)
_SIGNAL_SPREADS_S = 1.0
_POLL_S = 0.02
_LOOK_S = 0.1  # while a program is being timed


@dataclass(frozen=True)
class Finished:
    status: int
    stdout: bytes
    stderr: bytes
    wall_ns: int
    cpu_ns: int
    stopped_after_s: float | None  # the time limit, where it was reached

    @property
    def text(self) -> str:
        return (self.stdout + self.stderr).decode(errors="replace")

    @property
    def fault(self) -> str | None:
        """How the process went wrong, with its last words; None if it didn't."""
        if self.stopped_after_s is not None:
            return f"was stopped at its time limit of {self.stopped_after_s:g} s (`timeout_s`)"
        if self.status == 0:
            return None
        lines = (self.stderr.strip() or self.stdout.strip()).decode(errors="replace").splitlines()
        # A Python traceback ends with its cause, and a compiler's output starts with it.
        telling = [line for line in lines if "error:" in line or "error :" in line][:3] or lines[-1:]
        return ": ".join([ending(self.status), *(line.strip()[:300] for line in telling)])


def ending(status: int) -> str:
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"


def run(
    argv: Sequence[str],
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout_s: float = 600,
    stdin: Path = Path(os.devnull),
) -> Finished:
    """For a tool. Its process group ends with it."""
    with _streams(stdin) as (source, stdout, stderr):
        start_ns = time.perf_counter_ns()
        try:
            child = subprocess.Popen(
                argv, cwd=cwd, env=env, stdin=source, stdout=stdout, stderr=stderr, process_group=0
            )
        except OSError as error:
            raise GpuwhyError(f"can't start {argv[0]}: {error.strerror}") from None
        # Popen.wait polls when it is given a time limit, which would round the wall time up.
        timer = threading.Timer(timeout_s, _kill_group, [child.pid])
        timer.start()
        try:
            _, status, usage = os.wait4(child.pid, 0)
            wall_ns = time.perf_counter_ns() - start_ns
        finally:
            timer.cancel()
            _kill_group(child.pid)
        child.returncode = os.waitstatus_to_exitcode(status)
        limit = timeout_s if wall_ns >= timeout_s * 1e9 else None
        return Finished(child.returncode, _read(stdout), _read(stderr), wall_ns, keeper.cpu_ns(usage), limit)


def run_kept(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    timeout_s: float,
    cpus: Sequence[int] | None = None,
    stdin: Path = Path(os.devnull),
    until: Callable[[], bool] | None = None,
) -> Finished:
    """For a user's program. All that it started ends with it, daemons too, and even if this process is killed.

    Once `until` comes true, the program has done all that is wanted of it, and is stopped.
    """
    if sys.platform != "linux":
        return run(argv, cwd=cwd, env=env, timeout_s=timeout_s, stdin=stdin)
    with _streams(stdin) as (source, stdout, stderr):
        with start_kept(argv, cwd, env, cpus, (source, stdout, stderr)) as kept:
            assert kept.stdin and kept.stdout
            try:
                deadline, in_time, is_enough = time.monotonic() + timeout_s, False, False
                while not in_time and (left_s := deadline - time.monotonic()) > 0:
                    has_ended = select.select([kept.stdout], [], [], min(left_s, _LOOK_S) if until else left_s)[0]
                    is_enough = bool(until and not has_ended and until())
                    in_time = bool(has_ended) or is_enough
            finally:
                kept.stdin.close()
            said = [int(word) for word in kept.stdout.readline().split()]
        if not said:
            raise GpuwhyError(f"{argv[0]} was killed from outside; run the study again")
        status, wall_ns, cpu_ns = said
        if not wall_ns:
            raise GpuwhyError(_read(stderr).decode(errors="replace").strip())
        status = 0 if is_enough else status
        if in_time and -status in _FROM_OUTSIDE:
            time.sleep(_SIGNAL_SPREADS_S)
        return Finished(status, _read(stdout), _read(stderr), wall_ns, cpu_ns, None if in_time else timeout_s)


def start_kept(
    argv: Sequence[str], cwd: Path, env: Mapping[str, str], cpus: Sequence[int] | None, streams: Sequence[IO[bytes]]
) -> "subprocess.Popen[bytes]":
    """Gives the program's keeper. `streams` are the program's input, output and errors."""
    stdin, stdout, stderr = (stream.fileno() for stream in streams)
    command, pipe = [sys.executable, "-I", "-S", keeper.__file__], subprocess.PIPE
    kept = subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=stderr, pass_fds=(stdin, stdout), start_new_session=True
    )
    assert kept.stdin
    plain = list(map(str, argv)), str(cwd), {name: str(env[name]) for name in env}  # marshal takes no subclass of str
    kept.stdin.write(marshal.dumps((*plain, list(cpus or ()), stdin, stdout, keeper.LOG.get())))
    kept.stdin.flush()
    return kept


def comes_true(condition: Callable[[], object], within_s: float) -> bool:
    deadline = time.monotonic() + within_s
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_S)
    return True


def allowed_cpus() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else list(range(os.cpu_count() or 1))


@contextmanager
def _streams(stdin: Path) -> Iterator[tuple[IO[bytes], ...]]:
    """Output goes to files, since a pipe's reader would compete with the process being timed."""
    with stdin.open("rb") as source, TemporaryFile() as stdout, TemporaryFile() as stderr:
        yield source, stdout, stderr


def _read(stream: IO[bytes]) -> bytes:
    stream.seek(0)
    return stream.read()


def _kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)
