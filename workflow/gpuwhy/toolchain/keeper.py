"""Start one program, and outlive every process that it starts: `python keeper.py`. Linux only.

It reads the program as a line of JSON, and prints its exit status. As a subreaper it inherits every orphan, even one in
a session of its own. When its standard input closes, as it does however its parent dies, it kills them all.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_PR_SET_CHILD_SUBREAPER = 36
CANNOT_START = 127


class Process(NamedTuple):
    pid: int
    group: int


def descendants(ancestor: int) -> list[Process]:
    """Those that are still running."""
    children: dict[int, list[tuple[Process, bool]]] = {}
    for pid in (path.name for path in Path("/proc").iterdir() if path.name.isdigit()):
        with suppress(OSError, ValueError):
            state, parent, group = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[:3]
            # A process whose first thread has ended looks like a zombie while its others run.
            runs = state != b"Z" or len(list(Path(f"/proc/{pid}/task").iterdir())) > 1
            children.setdefault(int(parent), []).append((Process(int(pid), int(group)), runs))
    found = children.pop(ancestor, [])
    for process, _ in found:
        found += children.pop(process.pid, [])
    return [process for process, runs in found if runs]


def _kill_all_at_end_of_input() -> None:
    while os.read(0, 1):
        pass
    while True:
        for process in descendants(os.getpid()):
            with suppress(OSError):
                os.kill(process.pid, signal.SIGKILL)
        time.sleep(0.02)


def _say(status: int) -> None:
    with suppress(OSError):
        os.write(1, f"{status}\n".encode())


def main() -> None:
    program = json.loads(sys.stdin.buffer.readline())
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # A handler, unlike SIG_IGN, is not passed on; and it undoes a SIG_IGN that a shell's `&` passed to us.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    if program["cpus"]:
        os.sched_setaffinity(0, program["cpus"])
    try:
        child = subprocess.Popen(
            program["argv"], cwd=program["cwd"], env=program["env"], stdin=subprocess.DEVNULL, stdout=2, process_group=0
        )
    except OSError as error:
        print(f"can't start {program['argv'][0]}: {error.strerror}", file=sys.stderr)
        _say(CANNOT_START)
        return
    threading.Thread(target=_kill_all_at_end_of_input, daemon=True).start()
    with suppress(ChildProcessError):
        while True:
            pid, status = os.wait()
            if pid == child.pid:
                child.returncode = os.waitstatus_to_exitcode(status)
                _say(child.returncode)


if __name__ == "__main__":
    main()
