"""What limits one kernel, and what to change."""

from collections.abc import Mapping

import msgspec
from pydantic import Field

from gpuwhy.analysis.kernel import diagnosis, findings
from gpuwhy.files import Json
from gpuwhy.mcp import profiles
from gpuwhy.mcp.places import Code, code_of
from gpuwhy.mcp.root import Root
from gpuwhy.mcp.shapes import Detail, Pager, Reply, Shape, brief

MOST_SHOWN = 3  # of the ceilings and of the stalls
_AS_THEY_ARE = ("gpu", "duration_ns", "verdict", "limited_by", "near_roof", "limits")


class Given(profiles.OfKernel):
    detail: Detail = False


class Spot(Code):
    share: float
    share_of: str


class Finding(Shape):
    cause: str
    saving: float | None = Field(default=None, description="Predicted, of the kernel's time. Absent where unranked.")
    end_to_end_saving: float | None = Field(default=None, description="Predicted, of a repetition's time.")
    summary: str
    fix: str
    next_ceiling: str | None = None
    where: list[Spot]


class Findings(Reply):
    subject: str | None = None
    kernel: str
    launch: int | None = None
    gpu: str | None = None
    duration_ns: float | None = Field(default=None, description="Under ncu, so not a timing.")
    verdict: str
    limited_by: str | None = None
    near_roof: bool
    findings: list[Finding]
    ceilings: dict[str, float] = Field(description="The busiest units: busy time at peak rate, over the duration.")
    stalls: dict[str, float] = Field(description="The commonest states of a warp, over all warp cycles.")
    limits: list[str]
    other_kernels: list[str]
    detail: Json | None = None


def kernel_findings(root: Root, given: Given) -> Findings:
    """Say what limits one profiled kernel, and give its findings: each cause, its fix, its predicted saving and the
    source lines that it is on. With detail: the roofline, traffic, occupancy and the counters to watch."""
    profiled, pager = profiles.read(root, given), Pager(given)
    found = profiled.explained or diagnosis.diagnose(profiled.launch)
    shown = pager.cut("findings", [*found.findings, *found.unranked])
    return Findings(
        subject=profiled.subject,
        kernel=found.name,
        launch=profiled.position,
        **{name: getattr(found, name) for name in _AS_THEY_ARE},
        findings=[_finding(each, profiled.sources) for each in shown],
        ceilings={each.unit: each.utilisation.value for each in found.ceilings[:MOST_SHOWN]},
        stalls={each.reason: each.share.value for each in found.stalls[:MOST_SHOWN]},
        other_kernels=[brief(name, given.detail) for name in pager.cut("other_kernels", profiled.others)],
        detail=msgspec.to_builtins(found) if given.detail else None,
        artifacts=list(filter(None, [profiled.explanation, profiled.artifact])),
        page=pager.page(),
    )


def _finding(finding: findings.Finding, sources: Mapping[str, str]) -> Finding:
    where = [
        Spot(**dict(code_of(spot, sources)), share=spot.share.value, share_of=spot.share.denominator)
        for spot in finding.where
    ]
    return Finding.model_validate(msgspec.structs.asdict(finding) | {"where": where})
