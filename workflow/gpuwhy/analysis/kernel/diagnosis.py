"""Diagnose the launches of a profile."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from gpuwhy.analysis.instructions.answer import Answer
from gpuwhy.analysis.instructions.questions import answers
from gpuwhy.analysis.kernel import atomics, calibration, description, hotspots, stalls
from gpuwhy.analysis.kernel import metrics as m
from gpuwhy.analysis.kernel.demand import Demand, label
from gpuwhy.analysis.kernel.findings import LEAST_SAVING, Finding, apply_all, in_words
from gpuwhy.analysis.kernel.kernel import Kernel
from gpuwhy.analysis.kernel.limit import NEAR_ROOF, Limit, limit
from gpuwhy.analysis.kernel.roofline import Roofline, roofline
from gpuwhy.analysis.kernel.rules import NAMES
from gpuwhy.analysis.kernel.rules.rule import Rule, Share
from gpuwhy.formats.ncu.profile import Advice, Launch
from gpuwhy.formats.ncu.sections import option_for
from gpuwhy.units import counted, duration, percent

SCHEMA_VERSION = 1
WORTH_FIXING = 0.15
SHORT_NS = 10_000  # starting and ending a launch takes a quarter of this


@dataclass(frozen=True)
class Ceiling:
    unit: str
    label: str
    utilisation: Share


@dataclass(frozen=True)
class Missing:
    """What the profile lacks."""

    parts: list[str]  # the rules that could not run, and the figures that could not be given
    metrics: list[str]
    ncu_options: str


@dataclass(frozen=True)
class Diagnosed:
    name: str
    demangled: str
    workload: str  # kernel; or graph or range, for several launches measured as one
    gpu: str | None
    duration_ns: float | None
    verdict: str
    limited_by: str | None  # a ceiling's unit, or latency
    near_roof: bool
    findings: list[Finding]
    negligible: list[Finding]  # causes that are there, and whose fix would meet another ceiling at once
    unranked: list[Finding]  # causes with a local estimate alone
    shape: description.Shape
    work: description.Work
    traffic: list[description.Traffic]
    ceilings: list[Ceiling]
    roofline: Roofline | None
    occupancy: description.Occupancy
    scheduler: stalls.Scheduler
    stalls: list[stalls.Stall]
    stalled_at: list[hotspots.Spot]
    instructions: dict[str, Answer] | None
    ncu_advice: list[Advice]
    missing: Missing | None
    limits: list[str]


@dataclass(frozen=True, kw_only=True)
class Diagnoses:
    """Of a profile's launches, as `gpuwhy diagnose --json` prints them."""

    schema_version: int = SCHEMA_VERSION
    kind: Literal["kernels"] = "kernels"
    kernels: list[Diagnosed]


@dataclass(frozen=True)
class Explanation:
    """What a study's explain stage stores of one profiled kernel."""

    name: str
    limit: str | None  # why there is no diagnosis
    whole_saving: float | None = None  # of a repetition, if the kernel took no time at all
    kernel: Diagnosed | None = None


def diagnose_all(launches: Iterable[Launch], own: Sequence[Rule] = ()) -> Diagnoses:
    return Diagnoses(kernels=[diagnose(launch, own) for launch in launches])


def diagnose(launch: Launch, own: Sequence[Rule] = ()) -> Diagnosed:
    kernel, single = Kernel(launch), launch.kind == "kernel"
    possible = kernel.has(*calibration.NEEDS)
    demand = calibration.calibrated(kernel) if possible and single else None
    shares = calibration.utilisation(kernel) if possible else {}
    ceilings = [
        Ceiling(unit, label(unit), Share(share, "its busy time at peak rate", "the duration"))
        for unit, share in sorted(shares.items(), key=lambda item: -item[1])
        if single or unit != "blocks"
    ]
    applied = apply_all(kernel, None if possible and atomics.in_doubt(kernel) else demand, own) if single else None
    found = applied.findings if applied else []
    findings = [finding for finding in found if finding.saving is not None and finding.saving >= LEAST_SAVING]
    bound = limit(kernel, {each.unit: each.utilisation.value for each in ceilings}, demand)
    # A unit that is saturated by waste is no roof, and only a rule that ran can tell that it is not.
    wasteful = any((finding.saving or 0) >= WORTH_FIXING for finding in findings)
    all_ran = applied is not None and not applied.skipped.keys() & set(NAMES)
    all_ran = all_ran and not any(finding.saving is None and finding.cause in NAMES for finding in found)
    near_roof = shares.get(bound.unit or "", 0) >= NEAR_ROOF and all_ran and not wasteful
    work = description.work(kernel)
    traffic = description.traffic(kernel)
    missing = _missing(kernel, applied.skipped if applied else {})
    return Diagnosed(
        name=launch.name,
        demangled=launch.demangled,
        workload=launch.kind,
        gpu=launch.gpu,
        duration_ns=kernel.find(m.DURATION),
        verdict=_verdict(bound, shares, near_roof, findings, complete=missing is None),
        limited_by=bound.unit,
        near_roof=near_roof,
        findings=findings,
        negligible=[finding for finding in found if finding.saving is not None and finding.saving < LEAST_SAVING],
        unranked=[finding for finding in found if finding.saving is None],
        shape=description.shape(kernel),
        work=work,
        traffic=traffic,
        ceilings=ceilings,
        roofline=roofline(kernel, work, traffic),
        occupancy=description.occupancy(kernel),
        scheduler=stalls.scheduler(kernel),
        stalls=stalls.breakdown(kernel),
        stalled_at=hotspots.stalls(kernel),
        instructions=answers(kernel.instructions) if launch.instructions else None,
        ncu_advice=[advice for advice in launch.advice if advice.saving is not None],
        missing=missing,
        limits=list(_limits(kernel, demand, missing)),
    )


def _verdict(bound: Limit, shares: dict[str, float], near_roof: bool, found: list[Finding], complete: bool) -> str:
    if near_roof and (unit := bound.unit):
        return f"It is near the GPU's limit: {label(unit)} is at {percent(shares[unit])} of peak, so no fix gains much."
    if not shares:
        return bound.sentence
    if not found:
        which = "gpuwhy knows" if complete else "this profile can show"
        return f"{bound.sentence} No fix that {which} would save {LEAST_SAVING:.0%}."
    top = found[0]
    then = "The same would still" if top.next_ceiling == bound.unit else f"Then {label(top.next_ceiling or '')} would"
    then = f" {then} limit it." if top.next_ceiling else ""
    cause = f"The first thing to fix is {in_words(top.cause)}."
    return f"{bound.sentence} {cause} That would save {percent(top.saving or 0)} of its time.{then}"


def _missing(kernel: Kernel, skipped: dict[str, list[str]]) -> Missing | None:
    figures = {
        "ceilings and savings": calibration.NEEDS,
        "the memories' ceilings": tuple(calibration.memory_needs(kernel).values()),
        "stall reasons": (m.stall("long_scoreboard"),),
        "issue rate": (m.ELIGIBLE,),
        "traffic": (*[m.DRAM_READ] * kernel.counts_dram, m.L2_READ, m.sectors("global", "ld")),
        "roofline": (m.per_cycle("ffma"),),
        "occupancy": (m.ACHIEVED,),
    }
    lacking = {part: [name for name in names if not kernel.has(name)] for part, names in figures.items()} | skipped
    if not (metrics := sorted({name for names in lacking.values() for name in names})):
        return None
    return Missing([part for part, names in lacking.items() if names], metrics, option_for(metrics, kernel.launch.form))


def _limits(kernel: Kernel, demand: Demand | None, missing: Missing | None) -> Iterator[str]:
    launch = kernel.launch
    if launch.kind != "kernel":
        count = counted(len(launch.members), "launch", "launches") if launch.members else "several launches"
        yield f"This {launch.kind} measures {count} as one, so no saving is predicted; profile them one by one."
    if missing:
        parts = ", ".join(map(in_words, missing.parts))
        yield f"The profile lacks the metrics for: {parts}. Add `{missing.ncu_options}` to ncu."
    if demand and not kernel.steps:
        remedy = "add `--section SourceCounters` to ncu" if launch.form == "report" else "give the .ncu-rep itself"
        yield f"The profile has no per-instruction counters, so savings are rougher and no line is named; {remedy}."
    if kernel.steps and not any(step.instruction.line for step in kernel.steps):
        yield "The kernel has no line information; build it with `-lineinfo`."
    if launch.settings.get("cache_control") == "all":
        yield "ncu flushed the caches before each pass. If the kernel runs warm, add `--cache-control none`."
    if demand and kernel[m.DURATION] < SHORT_NS:
        yield f"The kernel takes {duration(kernel[m.DURATION])}, much of it to start and end, so savings are rough."
