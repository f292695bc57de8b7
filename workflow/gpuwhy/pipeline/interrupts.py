"""Stop a run's processes together, whichever of them is signalled or killed."""

import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

from gpuwhy import messages
from gpuwhy.toolchain import keeper

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
SNAKEMAKE_PID = "GPUWHY_SNAKEMAKE_PID"  # Snakemake's process sets it for its jobs
_POLL_S = 0.1
_GRACE_S = 10  # for a job to write its record
_PR_SET_PDEATHSIG = 1


def end_with(parent: int) -> None:
    """For Snakemake's process: it is stopped when the one that started it dies, even by a kill."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM))
        if os.getppid() != parent:
            signal.raise_signal(signal.SIGTERM)


@contextmanager
def ended_by_ctrl_c() -> Iterator[None]:
    """For a wait inside Snakemake's event loop, whose own handler would only note the signal."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def stop_jobs_on_signals(last_words: Callable[[], None]) -> None:
    """For Snakemake's process. It would wait for a running job, however long, and then delete that job's outputs."""

    def stop(number: int, _: FrameType | None) -> None:
        _ignore_signals()
        started = [process.pid for process in keeper.descendants(os.getpid())]
        for pid in keeper.children(os.getpid()):
            with suppress(OSError):
                os.kill(pid, signal.SIGTERM)
        deadline = time.monotonic() + _GRACE_S
        while any(map(_is_running, started)) and time.monotonic() < deadline:
            time.sleep(_POLL_S / 10)
        with suppress(OSError, RuntimeError):
            messages.say("the same command goes on from here", messages.STOPPED)
            last_words()
        os._exit(128 + number)

    if sys.platform == "linux" and threading.current_thread() is threading.main_thread():
        for number in heeded():
            signal.signal(number, stop)


def _is_running(pid: int) -> bool:
    with suppress(OSError):
        return sys.platform != "linux" or Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] != b"Z"
    return False


def cancel_jobs_on_signals() -> None:
    """For Snakemake's process on a cluster. It cancels its jobs on Ctrl-C, and on SIGTERM would wait for them."""
    deaf_until = 0.0  # Ctrl-C arrives twice, and the second must not cut the cancelling short

    def interrupt(*_: object) -> None:
        nonlocal deaf_until
        if time.monotonic() >= deaf_until and not _is_unwinding():
            deaf_until = time.monotonic() + _GRACE_S
            raise KeyboardInterrupt

    if threading.current_thread() is threading.main_thread():
        for number in heeded():
            signal.signal(number, interrupt)


@contextmanager
def interruptible() -> Iterator[None]:
    """For a job: the block ends by KeyboardInterrupt on a signal, or when Snakemake dies. Later signals are ignored.

    Python discards an exception that is raised inside a finaliser, so it is raised until it takes hold.
    """
    main, over, signalled = threading.get_ident(), threading.Event(), False
    parent, snakemake = os.getppid(), os.environ.pop(SNAKEMAKE_PID, None)  # a shell may stand between the two

    def is_orphan() -> bool:
        return snakemake is not None and (os.getppid() != parent or not _is_running(int(snakemake)))

    def interrupt(*_: object) -> None:
        nonlocal signalled
        signalled = True
        if not _is_unwinding():  # or it would cut the record short
            raise KeyboardInterrupt

    def insist() -> None:
        while not over.wait(_POLL_S):
            if signalled or is_orphan():
                signal.pthread_kill(main, signal.SIGTERM)

    try:
        threading.Thread(target=insist, daemon=True).start()
        for number in heeded():
            signal.signal(number, interrupt)
        yield
    finally:
        _ignore_signals()
        over.set()


def _is_unwinding() -> bool:
    """Whether this thread is cleaning up after an interrupt, perhaps while it handles another error."""
    error = sys.exception()
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


def heeded() -> list[signal.Signals]:
    """Under nohup, a hang-up stays ignored."""
    return [number for number in SIGNALS if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN]


def _ignore_signals() -> None:
    for number in SIGNALS:
        signal.signal(number, lambda *_: None)
