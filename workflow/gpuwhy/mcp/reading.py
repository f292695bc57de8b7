"""Tools that only read. They work on a thread, one at a time, so the server still answers and reports progress."""

from collections.abc import Callable
from typing import TypeVar

from anyio import CapacityLimiter, to_thread

Answer = TypeVar("Answer")
_ONE_AT_A_TIME = CapacityLimiter(1)  # a large trace takes gigabytes, and matplotlib is not safe across threads


async def in_turn(work: Callable[[], Answer]) -> Answer:
    return await to_thread.run_sync(work, limiter=_ONE_AT_A_TIME)
