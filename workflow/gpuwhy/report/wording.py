"""Phrases that the report and the terminal share. It imports nothing heavy."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING

from gpuwhy.claims.outcome import (
    WALL_TIME,
    AnyClaim,
    CapacityClaim,
    Comparison,
    Figures,
    Gate,
    Outcome,
    SavingClaim,
    Tested,
    Timing,
)
from gpuwhy.evidence.secrets.known import Known
from gpuwhy.report import trial_text
from gpuwhy.statistics.intervals import Ratio
from gpuwhy.units import amount, duration, number, percent, shortened, size

if TYPE_CHECKING:
    from gpuwhy.analysis.timeline.cause import Cause

REFERENCES = {
    "workload": "the workload's own reference",
    "command": "the reference command",
    "expected": "the expected file",
    "baseline": "the baseline's output",
    "checker": "the study's checker",
    "harness": "the program's own check",
    "unchanged": "the program with no fixes",
    "none": "nothing",
}
_FORMATS: dict[str, Callable[[float], str]] = {
    "ns": duration,
    "bytes": size,
    "count": number,
    "per_s": lambda rate: f"{number(rate)} a second",
    "own": number,
}
_WHERE_TO_LOOK = {
    "host": "Look first at what the CPU does, and not at the kernels.",
    "kernel": "Look first at the kernels themselves.",
    "transfer": "Look first at the copies and collectives, and not at the kernels.",
}
_NOWHERE = "The trace holds too little GPU work to say where to look."
NARROWER = (
    "Where several variants are compared, each one's interval is widened so that all hold together. A claim names "
    "its variants beforehand, so its own intervals are narrower."
)
_DECLARED = {
    "before": "The claim was written before its evidence was collected.",
    "after": "The claim was written or changed after its evidence was collected, so it may have been fitted to it. "
    "To test it afresh, measure again: `{rerun}`.",
    "unknown": "It is not known whether the claim was written before its evidence: these results do not record it.",
}


def ratio(interval: Ratio) -> str:
    digits = 3 if interval.low >= 0.01 else 6
    return f"{interval.value:.{digits}f} ({interval.low:.{digits}f} to {interval.high:.{digits}f})"


def saving(claim: SavingClaim) -> str:
    return _with_interval(percent, claim.measured_saving, claim.saving_ci_low, claim.saving_ci_high) or "not measured"


def _with_interval(show: Callable[[float], str], value: float | None, low: float | None, high: float | None) -> str:
    return "" if value is None or low is None or high is None else f"{show(value)} ({show(low)} to {show(high)})"


def time(row: Comparison | SavingClaim) -> str:
    """What it is about."""
    return "time" if row.time == WALL_TIME else row.time


def figures(metric: Figures | None, old_ns: float | None, new_ns: float | None) -> tuple[str, str]:
    """Before and after, in the study's metric where a comparison or a claim is by that."""
    if metric:
        return amount(metric.baseline_value, metric.unit), amount(metric.value, metric.unit)
    return or_dash(duration, old_ns), or_dash(duration, new_ns)


def or_dash(show: Callable[[float], str], value: float | None) -> str:
    return "–" if value is None else show(value)


def against(comparison: Comparison) -> str:
    """What follows a ratio."""
    old, new = figures(comparison.metric, None, None)
    return f"of the {time(comparison)} of {comparison.baseline}" + f" ({new} against {old})" * bool(comparison.metric)


def capacity(claim: CapacityClaim) -> str:
    if rate := _with_interval(number, claim.capacity, claim.ci_low, claim.ci_high):
        return f"completes {rate} requests a second with {claim.objective}"
    return f"was not seen to keep its {claim.objective}"


def statement(claim: AnyClaim) -> str:
    """What a claim of either kind says."""
    if isinstance(claim, SavingClaim):
        return claim.mechanism
    return f"{claim.variant} completes {claim.at_least:g} requests a second with {claim.objective}."


def declared(claim: AnyClaim, study_file: str = "STUDY") -> str:
    return _DECLARED[claim.declared].format(rerun=shlex.join(["gpuwhy", "run", study_file, "--rerun", "gate"]))


def objections(claim: AnyClaim) -> list[str]:
    """Why it is not supported."""
    return [] if claim.verdict == "supported" else claim.reasons


def change(tested: Tested) -> str:
    if tested.within is not None:
        return f"same, within {tested.within * 100:g}%"
    return f"{tested.change}, by {tested.by * 100:g}% or more" if tested.by else tested.change


def amounts(tested: Tested) -> list[str]:
    return [or_dash(_FORMATS[tested.unit], value) for value in (tested.before, tested.after)]


def when(stamp: str) -> str:
    """A record's time, to the minute."""
    return f"{stamp[:10]} {stamp[11:16]} UTC"


def gate_failure(gate: Gate) -> str:
    return f'the gate of "{gate.label}" failed: {gate.detail}'


def taken(timing: Timing) -> str:
    if timing.metric:
        return f"{timing.name} {timing.shown(median(timing.values))}"
    return f"{duration(timing.wall_ns)} a {'repetition' if timing.harness else 'process'}"


def _known(cause: str) -> "Cause | None":
    from gpuwhy.analysis.timeline import causes  # it loads NumPy, which a study with no finding does not need

    return causes.load().get(cause)


def _label(cause: str) -> str:
    return known.label if (known := _known(cause)) else cause


def _diagnosis(outcome: Outcome) -> Iterator[str]:
    """Of the first variant."""
    for row in outcome.diagnoses[:1]:
        yield from (f"  {sentence}" for sentence in row.late)
        if row.findings:
            yield f"  what slows {row.label}, with the saving predicted for each fix alone:"
        for at, finding in enumerate(row.findings):
            yield f"    {_label(finding.cause)} ({finding.cause}): {percent(finding.saving)} of the traced time"
            yield from (f"      Usual fix: {cause.fix}" for cause in [_known(finding.cause)] if cause and not at)
        yield f"  {_WHERE_TO_LOOK.get(row.next_scope, _NOWHERE)}"
        for kernel in (each for each in outcome.kernels if each.label == row.label):
            yield f"  kernel {shortened(kernel.name)}: {kernel.verdict}"


def _why_not(claim: AnyClaim, results: Path) -> Iterator[str]:
    if reasons := objections(claim):
        yield from (f"    {reason}" for reason in reasons)
        yield f"    For each test and its evidence: {shlex.join(['gpuwhy', 'why', str(results), claim.id])}"


def terminal(outcome: Outcome, results: Path | None = None) -> str:
    """The verdicts of claims.json, in a few lines."""
    results = results or Path("results", outcome.study)
    if outcome.trial:
        return trial_text.terminal(outcome, outcome.trial, results)
    lines = [f"{outcome.study}: {outcome.evidence.statement}"]
    for row in outcome.comparisons:
        lines.append(f"  {row.label}: {row.verdict}, at {ratio(row.interval)} {against(row)}")
        lines += [f"    {note}" for note in row.notes if not note.endswith("has no gate.")]  # that is a limit too
    lines += [] if outcome.comparisons else [f"  {row.label}: {taken(row)}" for row in outcome.timings]
    lines += [] if outcome.claims else _diagnosis(outcome)
    for slower in outcome.regressions:
        cause = " ".join(filter(None, [slower.cause, slower.kernel, slower.kernel_cause])) or "no one cause"
        lines.append(f"  {slower.label}: its {slower.symptom.time} grew; cause: {cause}")
    for claim in outcome.claims:
        predicted = "" if claim.predicted_saving is None else f", predicted {percent(claim.predicted_saving)}"
        measured = "measured " * (claim.measured_saving is not None)
        lines.append(f"  claim {claim.id}: {claim.verdict}; {measured}saving {saving(claim)}{predicted}")
        lines += _why_not(claim, results)
    for c in outcome.capacities:
        lines += [f"  claim {c.id}: {c.verdict}; {c.label} {capacity(c)}", *_why_not(c, results)]
    if outcome.comparisons or any(claim.measured_saving is not None for claim in outcome.claims):
        lines.append("  A range in brackets is a confidence interval.")
    late = [claim.id for claim in outcome.all_claims if claim.declared == "after"]
    lines += [f"  written or changed after the evidence was collected: {', '.join(late)}"] * bool(late)
    return "\n".join([*lines, *(f"  limit: {limit}" for limit in outcome.limits)])


def command(words: Sequence[str]) -> str:
    """As a study file would give it in one string: `{port}` needs no quotes, since no shell reads it."""
    words = Known().command(words)  # an older version's records may hold secrets
    return " ".join(word if re.fullmatch(r"[^\s'\"\\]+", word) else shlex.quote(word) for word in words)
