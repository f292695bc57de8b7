"""Pick the launches that ncu profiles, and say why."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gpuwhy.analysis.requests import QUEUEING
from gpuwhy.analysis.spans import Spans
from gpuwhy.analysis.timeline.causes import NAMES as TIMELINE_CAUSES
from gpuwhy.collect.target import Target
from gpuwhy.formats.names import is_called, is_collective
from gpuwhy.formats.traces.launches import Launch
from gpuwhy.study.model import Claim, Study, Subject
from gpuwhy.units import duration, percent

LEAST_SHARE = 0.2  # of a capture's kernel time: below this, even a perfect kernel would gain little
# A kernel has grown if it gained this share of its own time, which is beyond what two processes differ by,
LEAST_GROWTH = 0.2
LEAST_GROWN_SHARE = 0.03  # and this share of all the baseline's kernel time.
_FROM_PROFILE = ("kernel.metric", "kernel.executed")


@dataclass(frozen=True)
class Captured:
    subject: Subject
    launches: Sequence[Launch]
    windows: Spans
    next_scope: str  # the timeline's


@dataclass(frozen=True)
class Selection:
    targets: list[tuple[Target, str]]  # each with the reason that it was picked
    notes: list[str]


def select(study: Study, captures: Sequence[Captured]) -> Selection:
    """A kernel that is picked in one variant, or named, is profiled in every compared variant that launches it.

    One that is picked for having grown is profiled only there, and in that variant's baseline.
    """
    groups: dict[tuple[str, str], list[Captured]] = defaultdict(list)
    for captured in captures:
        groups[study.root(captured.subject).variant, captured.subject.case].append(captured)
    targets: dict[Target, str] = {}
    notes = []
    for (_, case), group in groups.items():
        times = [_time_by_shape(captured) for captured in group]
        variants = {captured.subject.variant for captured in group}
        claims = [c for c in study.claims if c.case == case and c.baseline in variants and study.profile.most]
        reasons = _named(study, claims)
        for captured, time in zip(group, times, strict=True) if study.profile.pick == "heaviest" else ():
            if study.profile.kernels is None and captured.next_scope == "kernel":
                reasons = _heaviest(time, study.profile.most, f"kernels bound {captured.subject.label}") | reasons
            for claim in claims:
                if _needs_heaviest(claim, captured.subject.variant):
                    reasons = (
                        _heaviest(time, 1, f'claim "{claim.id}" is about the kernels of {claim.baseline}') | reasons
                    )
        picks = [(name, reason, range(len(group))) for name, reason in reasons.items()]
        grown = _grown(group, times, study.profile.most) if study.profile.pick == "grown" else ()
        for name, reason, members in (*picks, *(grown if study.profile.kernels is None else ())):
            if is_collective(name):
                notes.append(f"{name} is not profiled: replaying a collective would hang its peers.")
                continue
            for target in filter(None, (_target(group[i], times[i], name) for i in members)):
                targets.setdefault(target, reason)
    launched = {launch.name for captured in captures for launch in captured.launches}
    absent = [
        name for name in study.profile.kernels or () if captures and not any(is_called(k, name) for k in launched)
    ]
    notes += [f'No capture has a kernel called "{name}" to profile.' for name in absent]
    return Selection(list(targets.items()), notes)


Shape = tuple[str, str, tuple[int, ...], tuple[int, ...]]


def _shape(launch: Launch) -> Shape:
    return launch.name, launch.mangled, launch.grid, launch.block


def _time_by_shape(captured: Captured) -> Counter[Shape]:
    time: Counter[Shape] = Counter()
    inside = captured.windows.holds(np.array([launch.start for launch in captured.launches], np.int64))
    for launch, counts in zip(captured.launches, inside, strict=True):
        if counts:
            time[_shape(launch)] += launch.end - launch.start
    return time


def _named(study: Study, claims: Sequence[Claim]) -> dict[str, str]:
    reasons = {
        name: f'claim "{claim.id}" names it'
        for claim in claims
        for name in (claim.kernel, *(each.name for each in claim.predictions if each.measure.startswith("kernel.")))
        if name
    }
    return reasons | dict.fromkeys(study.profile.kernels or (), "the study file names it")


def _needs_heaviest(claim: Claim, variant: str) -> bool:
    """Whether the claim asks for this variant's counters, and names no kernel."""
    if variant == claim.baseline and claim.kernel is None and claim.cause not in (None, QUEUEING, *TIMELINE_CAUSES):
        return True
    involved = (claim.baseline, claim.treatment, *(rival.control for rival in claim.rivals))
    return variant in involved and any(
        each.name is None and each.measure in _FROM_PROFILE for each in claim.predictions
    )


def _by_name(time: Mapping[Shape, int], repetitions: int = 1) -> Counter[str]:
    by_name: Counter[str] = Counter()
    for shape, duration_ns in time.items():
        by_name[shape[0]] += duration_ns // repetitions
    return by_name


def _grown(
    group: Sequence[Captured], times: Sequence[Mapping[Shape, int]], most: int
) -> Iterator[tuple[str, str, Sequence[int]]]:
    """Each kernel's name, why it is picked, and the positions of its variant and that one's baseline."""
    positions = {captured.subject.variant: i for i, captured in enumerate(group)}
    for i, captured in enumerate(group):
        if (j := positions.get(captured.subject.baseline or "")) is None:
            continue
        new, old = (_by_name(times[k], len(group[k].windows)) for k in (i, j))
        grown = [
            name
            for name, gain_ns in (new - old).most_common()
            if gain_ns >= max(LEAST_GROWTH * old[name], LEAST_GROWN_SHARE * old.total())
        ]
        for name in grown[:most]:
            here, there = (f"{duration(ns[name])} in {group[k].subject.label}" for ns, k in ((new, i), (old, j)))
            yield name, f"its time in one repetition grew from {there} to {here}", (i, j)


def _heaviest(time: Mapping[Shape, int], most: int, why: str) -> dict[str, str]:
    by_name = _by_name(time)
    total = max(by_name.total(), 1)
    return {
        name: f"{why}, and it takes {percent(duration_ns / total)} of their time"
        for rank, (name, duration_ns) in enumerate(by_name.most_common(most))
        if rank == 0 or duration_ns >= LEAST_SHARE * total
    }


def _target(captured: Captured, time: Counter[Shape], name: str) -> Target | None:
    """The middle launch, in the first repetition, of the shape that takes most of that kernel's time."""
    shape = next((shape for shape, _ in time.most_common() if is_called(shape[0], name)), None)
    if shape is None:
        return None
    same_kernel = [launch for launch in captured.launches if launch.mangled == shape[1]]
    repetition = captured.windows.position(np.array([launch.start for launch in same_kernel], np.int64))
    matching = [i for i, launch in enumerate(same_kernel) if _shape(launch) == shape and repetition[i] >= 0]
    earliest = [i for i in matching if repetition[i] == repetition[matching[0]]]
    return Target(captured.subject.variant, captured.subject.case, *shape, skip=earliest[len(earliest) // 2])
