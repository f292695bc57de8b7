"""`gpuwhy try`."""

from typing import Any

import msgspec
from pydantic import Field

from gpuwhy.claims.outcome import CLAIMS
from gpuwhy.errors import GpuwhyError
from gpuwhy.mcp import results, threads
from gpuwhy.mcp.root import Root
from gpuwhy.mcp.shapes import Arguments, Pager, Progress, Reply
from gpuwhy.pipeline.trial.rounds import Trial
from gpuwhy.study import starter


class Given(Arguments):
    command: list[str] = Field(min_length=1, description='Its words, such as ["python", "train.py"].')
    path: str = Field(".", description="The folder in which it runs.")
    step: str | None = Field(None, description="A function that it calls once in each step, if they are not found.")
    budget_s: float | None = Field(
        None, gt=0, description="The most seconds to take. By default 285, or more for a program that is slow to start."
    )


class Tried(Reply):
    results: str
    summary: str
    trial: dict[str, Any] | None = Field(default=None, description="totals[0].changes is the diff to apply.")


async def try_fixes(root: Root, given: Given, progress: Progress) -> Tried:
    """Speed up an unchanged PyTorch program: time its steps, try each promising fix inside it, check its numbers, and
    give the measured gain with the lines to change. It edits no file, and throws away those that the program writes.
    It takes minutes, and reports progress."""
    if not (folder := root.path(given.path)).is_dir():
        raise GpuwhyError(f"{folder}: no such folder; give the one in which the command runs")
    starter.check_program(given.command[0], folder)
    started = Trial(given.command, folder, step=given.step, budget_s=given.budget_s)
    if root.path(started.results).is_dir():
        root.check_tree(started.results)
    if (ended := await threads.run(started, progress)).status:
        raise GpuwhyError(ended.fault)

    def reply() -> Tried:
        with results.opened(root, started.results) as found:
            trial = found.result.outcome.trial
            return Tried(
                results=root.name(started.results),
                summary=ended.output,
                trial=msgspec.to_builtins(trial) if trial else None,
                artifacts=[found.cite(CLAIMS)],
                page=Pager(given).page(),
            )

    return await threads.in_turn(reply)
