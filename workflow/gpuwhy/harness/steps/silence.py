"""Notice that a model is no longer called. A program may build an index with one, and then go on to another."""

from __future__ import annotations

import sys
import threading
import time
import traceback
from collections.abc import Callable

SILENT_S, SILENT_STEPS = 0.5, 3  # a model that is not called for so long may have done its part


def watch(last_call: Callable[[], tuple[float, float] | None], then: Callable[[], None]) -> None:
    """`last_call` gives when that was, and how long after the one before; or None, once it no longer matters."""
    threading.Thread(target=follow, args=[last_call, then, threading.get_ident()], daemon=True).start()


def follow(last_call: Callable[[], tuple[float, float] | None], then: Callable[[], None], thread: int) -> None:
    while last := last_call():
        at_s, step_s = last
        left_s = at_s + max(SILENT_S, SILENT_STEPS * step_s) - time.monotonic()
        if left_s <= 0 and not _is_compiling(thread):
            then()
        time.sleep(min(left_s, SILENT_S) if left_s > 0 else SILENT_S)


def _is_compiling(thread: int) -> bool:
    """A change to Module meanwhile would have it compile again."""
    frames = traceback.walk_stack(sys._current_frames().get(thread))
    return any(frame.f_code.co_filename.endswith("convert_frame.py") for frame, _ in frames)
