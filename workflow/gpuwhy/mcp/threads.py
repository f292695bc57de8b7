"""Tools work on threads, so that the server still answers and reports progress."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

import anyio

from gpuwhy import messages
from gpuwhy.mcp.shapes import Progress
from gpuwhy.pipeline.running import Ran, Running

QUIET_S = 10  # a client may give up on a call that says nothing
Answer = TypeVar("Answer")
_ONE_AT_A_TIME = anyio.CapacityLimiter(1)  # a large trace takes gigabytes, and matplotlib is not safe across threads


async def in_turn(work: Callable[[], Answer]) -> Answer:
    """For what only reads."""
    return await anyio.to_thread.run_sync(work, limiter=_ONE_AT_A_TIME)


async def run(started: Running, progress: Progress) -> Ran:
    """Its lines become progress, and it ends when its call or the server does."""
    await anyio.lowlevel.checkpoint()  # a call that was cancelled while it waited starts nothing
    loop, lines = asyncio.get_running_loop(), asyncio.Queue[str | None]()

    def on_line(line: str) -> None:
        if line.startswith(messages.SAYS):
            loop.call_soon_threadsafe(lines.put_nowait, line.removeprefix(messages.SAYS).strip())

    ending = loop.run_in_executor(None, started.finish, on_line)
    ending.add_done_callback(lambda _: lines.put_nowait(None))
    try:
        await _relay(lines, progress)
        return ending.result()
    finally:
        if not ending.done():
            started.abandon()
            with anyio.CancelScope(shield=True):
                await asyncio.wait([ending])


async def _relay(lines: asyncio.Queue[str | None], progress: Progress) -> None:
    doing: str | None = "starting"
    while True:
        with anyio.move_on_after(QUIET_S):
            doing = await lines.get()
        if doing is None:
            return
        await progress(doing)
