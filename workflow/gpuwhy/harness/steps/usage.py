"""What this process, and the one that may be logging its files, have used of the CPU since some moment."""

from __future__ import annotations

import os
import time
from pathlib import Path

# Logging a file's name takes far longer than reading a small file. So a program that opens one for each sample is
# started again, with nobody looking.
MOST_OBSERVING = 0.02


class Usage:
    def __init__(self) -> None:
        self._since_s, self._own_s, self._observer_s = time.monotonic(), time.process_time(), _observer_s()

    def shares(self, cores: float) -> dict[str, float | None]:
        """As `Found` has them."""
        seconds, before_s, now_s = time.monotonic() - self._since_s, self._observer_s, _observer_s()
        return {
            "core_share": (time.process_time() - self._own_s) / seconds / cores,
            "observer_share": None if before_s is None or now_s is None else (now_s - before_s) / seconds,
        }


def _observer_s() -> float | None:
    """The program stands still while that works. None where there is none."""
    pid = Path("/proc/self/status").read_bytes().partition(b"TracerPid:")[2].split()[0].decode()
    if pid == "0":
        return None
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")  # in user mode, and in the kernel
