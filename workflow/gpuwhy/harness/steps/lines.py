"""Which of the user's lines ran when, during a trace. PyTorch's profiler knows only the function."""

from __future__ import annotations

import json
import os
import sys
import time
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from gpuwhy.harness.steps import places

MOST_WRITTEN = 200_000  # the longest are kept
_RETURNED = 0


class Lines:
    """Make it while the profiler runs. That records its reading of the clock, by which the two are joined."""

    def __init__(self) -> None:
        clock, is_users = time.monotonic_ns, places.is_users
        self._origin_ns = clock()
        self._log: list[Any] = []  # flat, since objects that are kept would set off the garbage collector
        note = self._log.extend

        def on_line(frame: FrameType, event: str, _: object) -> Any:
            note((clock(), id(frame), frame.f_code, _RETURNED if event == "return" else frame.f_lineno))
            return on_line

        for frame in places.frames():
            frame.f_trace = on_line(frame, "line", None)
        sys.settrace(lambda frame, *_: on_line if is_users(frame.f_code.co_filename) else None)

    def stop(self) -> None:
        sys.settrace(None)
        for frame in places.frames():
            self._log += time.monotonic_ns(), id(frame), frame.f_code, _RETURNED

    def write(self, path: Path) -> None:
        """As the profiler writes a frame, with times from that reading of the clock."""
        running: dict[int, tuple[int, int]] = {}
        ran: list[tuple[int, int, CodeType, int]] = []
        for now_ns, frame, code, line in zip(*[iter(self._log)] * 4):
            start_ns, last = running.get(frame, (0, _RETURNED))
            if line != last:
                ran += [(now_ns - start_ns, start_ns - self._origin_ns, code, last)] * bool(last)
                running[frame] = now_ns, line
        ran.sort(key=lambda each: -each[0])
        files = {code: _short(code.co_filename) for code in {each[2] for each in ran}}
        events = [
            {"ph": "X", "cat": "python_function", "name": f"{files[code]}({line}): {code.co_name}"}
            | {"ts": start_ns / 1000, "dur": length_ns / 1000}
            for length_ns, start_ns, code, line in ran[:MOST_WRITTEN]
        ]
        path.write_text(json.dumps({"traceEvents": events}), encoding="utf-8")


def _short(file: str) -> str:
    """The profiler names a file from its entry of `sys.path`."""
    return min((file.removeprefix(f"{folder}{os.sep}") for folder in sys.path if folder), key=len, default=file)
