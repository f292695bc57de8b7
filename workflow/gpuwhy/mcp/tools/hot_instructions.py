"""Where a kernel's warps wait, why, and for what."""

from typing import Literal

from pydantic import Field

from gpuwhy.analysis.kernel import hotspots
from gpuwhy.analysis.kernel.stalls import meaning
from gpuwhy.errors import GpuwhyError, suggest
from gpuwhy.mcp import samples
from gpuwhy.mcp.places import Code, code_of
from gpuwhy.mcp.profiles import OfKernel
from gpuwhy.mcp.root import Root
from gpuwhy.mcp.samples import Samples
from gpuwhy.mcp.shapes import MOST_ITEMS, Pager, Reply, Shape, brief

REASONS_A_SPOT = 3


class Given(OfKernel):
    path: str = Field(description="An Nsight Compute report, a folder of `gpuwhy sample`, results or an archive.")
    limit: int = Field(5, ge=1, le=MOST_ITEMS, description="The most items in each list.")
    by: Literal["instruction", "line"] = Field("instruction", description="A line is shown by its hottest instruction.")
    reason: str | None = Field(None, description="Rank by this stall reason alone, such as long_scoreboard.")


class Stall(Shape):
    reason: str
    meaning: str
    samples: float
    share: float = Field(description="Of all the kernel's samples.")


class Hot(Code):
    samples: float = Field(description="Here, and of `reason` where one was given.")
    share: float = Field(description="Those, over all the kernel's samples.")
    executed: float | None = Field(default=None, description="By warps.")
    stalls: dict[str, float] = Field(description="The samples of the commonest reasons here.")
    waits_for: Code | None = Field(default=None, description="The instruction whose result it waits for.")


class Hotspots(Reply):
    source: str
    subject: str | None = None
    kernel: str
    launch: int | None = None
    samples: float
    stalls: list[Stall]
    hot: list[Hot]
    limits: list[str]
    other_kernels: list[str]


def hot_instructions(root: Root, given: Given) -> Hotspots:
    """Say where a kernel's warps wait and why: its stall reasons in plain words, and its most sampled instructions or
    source lines, each with the instruction that it waits for."""
    found, pager = samples.read(root, given), Pager(given)
    reasons = hotspots.by_reason(found.weights)
    total = sum(reasons.values())
    if given.reason is not None and given.reason not in reasons:
        raise GpuwhyError(f'{given.path}: no sample has the reason "{given.reason}"; {suggest(given.reason, reasons)}')
    ranked = hotspots.hottest(found.blame, found.weights, by_line=given.by == "line", reason=given.reason)
    limits = list(found.limits)
    if not any(found.blame.at(offset).place for offset, _ in found.weights):
        limits.append("The kernel has no line information; build it with `-lineinfo`.")
    return Hotspots(
        source=found.source,
        subject=found.subject,
        kernel=found.kernel,
        launch=found.launch,
        samples=total,
        stalls=[
            Stall(reason=reason, meaning=meaning(reason), samples=count, share=count / total)
            for reason, count in pager.cut("stalls", list(reasons.items()))
        ],
        hot=[_hot(found, hot, total) for hot in pager.cut("hot", ranked)],
        limits=limits,
        other_kernels=[brief(name) for name in pager.cut("other_kernels", found.others)],
        artifacts=found.artifacts,
        page=pager.page(),
    )


def _hot(found: Samples, hot: hotspots.Hot, total: float) -> Hot:
    awaited = hotspots.waits_for(found.blame, hot)
    return Hot(
        **dict(code_of(hotspots.located(hot.instruction), found.sources)),
        samples=hot.weight,
        share=hot.weight / total,
        executed=hot.instruction.count() if hot.instruction.counters else None,
        stalls=dict(list(hotspots.by_reason(hot.weights).items())[:REASONS_A_SPOT]),
        waits_for=code_of(awaited, found.sources) if awaited else None,
    )
