"""Trace a few steps with PyTorch's profiler. Each `yield` lets the program take one."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuwhy.harness import protocol
from gpuwhy.harness.steps.lines import Lines, can_be_followed
from gpuwhy.harness.steps.team import Alone, Team

if TYPE_CHECKING:
    from gpuwhy.harness.steps.program import Program

TRACED_STEPS = 4
LONG_STEP_S = 0.5  # two of these are traced
LONG_CYCLE_S = 0.1  # a cycle's second of Python takes about 100 MB to record, so one of these is traced


def steps_for(step_s: float, turns: int) -> int:
    if turns > 1 and step_s > LONG_CYCLE_S:
        return 1
    return 2 if step_s > LONG_STEP_S else TRACED_STEPS


def trace(program: Program, team: Alone, folder: Path, wanted: int, unrecorded: int) -> Generator[None, None, bool]:
    """The `unrecorded` steps come after the profiler's start. Returns whether the user's lines were followed."""
    torch, is_rank = program.torch, isinstance(team, Team)
    if torch.autograd._profiler_enabled():  # the program's own; there can be only one
        if is_rank:  # its peers may have none
            yield from [None] * (yield from _steps(team, wanted))
            yield from team.meet()
        return False
    profiler = torch.profiler
    kinds = [profiler.ProfilerActivity.CPU, *[profiler.ProfilerActivity.CUDA] * program.on_gpu]
    # With no GPU to set the pace, a job would be timed by what recording Python's frames costs each rank.
    with_stack = program.on_gpu or not is_rank
    program.pauses.mark = None if with_stack else profiler.record_function
    profile = profiler.profile(activities=kinds, record_shapes=True, with_stack=with_stack)
    profile.prepare_trace()
    lines = Lines() if with_stack and can_be_followed() else None
    with program.uploads.watching(torch) if program.watches_uploads else nullcontext():
        yield from [None] * unrecorded
    steps = yield from _steps(team, wanted)
    if program.on_gpu:  # or else much of the trace may be earlier steps' work, whose launches it lacks
        torch.cuda.synchronize()
    profile.start_trace()
    if lines:
        lines.begin()
    yield from program.launching.traced(_marked(profiler, range(team.step, team.step + steps)))
    if lines:
        lines.stop()
    if is_rank and program.on_gpu:  # so that the others are not far behind
        torch.cuda.synchronize()
    yield from team.meet()
    profile.stop_trace()
    profile.export_chrome_trace(str(folder / protocol.OPERATORS))
    if lines:
        lines.write(folder / protocol.LINES)
    return bool(lines)


def abandon(torch: Any) -> None:
    """As the program ends. With a trace still running, Python would hang there."""
    if torch and torch.autograd._profiler_enabled():
        torch.autograd._disable_profiler()


def _marked(profiler: Any, numbers: range) -> Iterator[None]:
    for number in numbers:
        with profiler.record_function(f"{protocol.STEP_RANGE}#{number}"):
            yield


def _steps(team: Alone, wanted: int) -> Generator[None, None, int]:
    """All ranks trace as many as the first wants."""
    return (yield from team.follow(lambda: True, lambda: wanted)) or TRACED_STEPS
