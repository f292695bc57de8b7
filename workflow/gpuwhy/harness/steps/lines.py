"""Which of the user's lines ran when, during a trace. PyTorch's profiler knows only the function.

It takes Python 3.12's monitoring, which costs nothing where it is off. `sys.settrace` would slow a tight loop 25 times.
"""

from __future__ import annotations

import json
import os
import sys
import threading
import time
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from gpuwhy.harness.steps import places

# A line that recurs this quickly, so many times in a row, is not followed. Its time goes to its loop's first line.
QUICK_NS, MOST_QUICK = 10_000, 20
MOST_WRITTEN = 200_000  # the longest are kept
_TOOL = 4  # a number that Python reserves for no kind of tool
_RETURNED = 0
_monitoring: Any = getattr(sys, "monitoring", None)


def can_be_followed() -> bool:
    return bool(_monitoring) and _monitoring.get_tool(_TOOL) is None


class Lines:
    """Make it a step before the trace. In that step it finds the user's functions, and their tight loops."""

    def __init__(self) -> None:
        self._log: list[Any] = []  # flat, since objects that are kept would set off the garbage collector
        self._hits: dict[int, list[int]] = {}  # by instruction: when it last ran, and how often in quick succession
        self._thread, self._origin_ns, events = threading.get_ident(), 0, _monitoring.events
        self._followed: list[CodeType] = []
        _monitoring.use_tool_id(_TOOL, "gpuwhy")
        _monitoring.register_callback(_TOOL, events.PY_START, self._on_start)
        _monitoring.register_callback(_TOOL, events.LINE, self._on_line)
        for event in (events.PY_RETURN, events.PY_YIELD, events.PY_UNWIND):
            _monitoring.register_callback(_TOOL, event, self._on_leaving)
        _monitoring.restart_events()  # an earlier trace has left some off
        _monitoring.set_events(_TOOL, events.PY_START | events.PY_UNWIND)
        for frame in places.frames():
            self._on_start(frame.f_code)

    def begin(self) -> None:
        """Once the profiler runs. It records this reading of the clock, by which the two are joined.

        A line that is running now is left out. The profiler names it itself, outside the calls that it is making.
        """
        self._log.clear()
        self._origin_ns = time.monotonic_ns()

    def stop(self) -> None:
        for frame in places.frames():
            self._note(frame, _RETURNED)
        for code in self._followed:
            _monitoring.set_local_events(_TOOL, code, 0)
        _monitoring.set_events(_TOOL, 0)
        _monitoring.free_tool_id(_TOOL)

    def _on_start(self, code: CodeType, *_: object) -> object:
        if places.is_users(code.co_filename):
            events = _monitoring.events
            _monitoring.set_local_events(_TOOL, code, events.LINE | events.PY_RETURN | events.PY_YIELD)
            self._followed.append(code)
        return _monitoring.DISABLE

    def _on_line(self, code: CodeType, line: int) -> object:
        now_ns = self._note(frame := sys._getframe(1), line)
        hits = self._hits.setdefault(id(code) << 24 | frame.f_lasti, [0, 0])
        hits[:] = now_ns, hits[1] + 1 if now_ns - hits[0] < QUICK_NS else 0
        return _monitoring.DISABLE if hits[1] > MOST_QUICK else None

    def _on_leaving(self, *_: object) -> None:
        self._note(sys._getframe(1), _RETURNED)

    def _note(self, frame: FrameType, line: int) -> int:
        now_ns = time.monotonic_ns()
        if threading.get_ident() == self._thread:
            self._log += now_ns, id(frame), frame.f_code, line
        return now_ns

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
