"""Phrases that the report and the terminal share. It imports nothing heavy."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from statistics import median

from gpuwhy.evidence.secrets.known import Known
from gpuwhy.files import Json
from gpuwhy.study.model import label
from gpuwhy.units import amount, duration, number, percent, shortened, size

REFERENCES = {
    "workload": "the workload's own reference",
    "command": "the reference command",
    "expected": "the expected file",
    "baseline": "the baseline's output",
    "checker": "the study's checker",
    "harness": "the program's own check",
    "none": "nothing",
}
_FORMATS: dict[str, Callable[[float], str]] = {
    "ns": duration,
    "bytes": size,
    "count": number,
    "per_s": lambda rate: f"{number(rate)} a second",
    "own": number,
}
_DECLARED = {
    "before": "The claim was written before its evidence was collected.",
    "after": "The claim was written or changed after its evidence was collected, so it may have been fitted to it. "
    "To test it afresh, measure again.",
    "unknown": "It is not known whether the claim was written before its evidence: these results do not record it.",
}


def subject(row: Json) -> str:
    return label(row["variant"], row["case"])


def ratio(comparison: Json) -> str:
    digits = 3 if comparison["ci_low"] >= 0.01 else 6
    value, low, high = (f"{comparison[name]:.{digits}f}" for name in ("ratio", "ci_low", "ci_high"))
    return f"{value} ({low} to {high})"


def saving(claim: Json) -> str:
    if claim["measured_saving"] is None:
        return "not measured"
    value, low, high = (percent(claim[name]) for name in ("measured_saving", "saving_ci_low", "saving_ci_high"))
    return f"{value} ({low} to {high})"


def time(row: Json) -> str:
    """What a comparison or a claim is about."""
    return "time" if row["time"] == "wall time" else str(row["time"])


def figures(row: Json, old_ns: float, new_ns: float) -> tuple[str, str]:
    """Before and after, in the study's metric where a comparison or a claim is by that."""
    if metric := row.get("metric"):
        return amount(metric["baseline_value"], metric["unit"]), amount(metric["value"], metric["unit"])
    return duration(old_ns), duration(new_ns)


def by_metric(comparison: Json) -> str:
    """An aside to a ratio."""
    if not comparison.get("metric"):
        return ""
    old, new = figures(comparison, 0, 0)
    return f" ({new} against {old})"


def capacity(claim: Json) -> str:
    if claim["capacity"] is None:
        return f"was not seen to keep its {claim['objective']}"
    value, low, high = (number(claim[name]) for name in ("capacity", "ci_low", "ci_high"))
    return f"completes {value} ({low} to {high}) requests a second with {claim['objective']}"


def statement(claim: Json) -> str:
    """What a claim of either kind says."""
    if "sweep" not in claim:
        return str(claim["mechanism"])
    return f"{claim['variant']} completes {claim['at_least']:g} requests a second with {claim['objective']}."


def declared(claim: Json) -> str:
    return _DECLARED[claim.get("declared", "unknown")]


def measure(tested: Json) -> str:
    return " of ".join(
        filter(None, [" ".join(filter(None, [tested["measure"], tested.get("metric")])), tested["name"]])
    )


def change(tested: Json) -> str:
    if tested["change"] == "same":
        return f"same, within {tested['within'] * 100:g}%"
    return f"{tested['change']}, by {tested['by'] * 100:g}% or more" if tested["by"] else str(tested["change"])


def amounts(tested: Json) -> list[str]:
    return ["–" if tested[side] is None else _FORMATS[tested["unit"]](tested[side]) for side in ("before", "after")]


def when(stamp: str) -> str:
    """A record's time, to the minute."""
    return f"{stamp[:10]} {stamp[11:16]} UTC"


def gate_failure(gate: Json) -> str:
    return f'the gate of "{subject(gate)}" failed: {gate["detail"]}'


def taken(timing: Json) -> str:
    if metric := timing.get("metric"):
        return f"{metric['name']} {amount(median(metric['process_values']), metric['unit'])}"
    return f"{duration(timing['wall_ns'])} a {'repetition' if timing['harness'] else 'process'}"


def _diagnosis(outcome: Json) -> Iterator[str]:
    """Of the first variant."""
    for row in outcome["diagnoses"][:1]:
        for finding in row["findings"]:
            yield f"  finding: removing {finding['cause']} would save {percent(finding['saving'])} of the traced window"
        yield f"  next scope: {row['next_scope']}"
        for kernel in (each for each in outcome["kernels"] if subject(each) == subject(row)):
            yield f"  kernel {shortened(kernel['name'])}: {kernel['verdict']}"


def terminal(outcome: Json) -> str:
    """The verdicts of claims.json, in a few lines."""
    lines = [f"{outcome['study']}: {outcome['evidence']['statement']}"]
    for row in outcome["comparisons"]:
        against = f"of the {time(row)} of {row['baseline']}{by_metric(row)}"
        lines.append(f"  {subject(row)}: {row['verdict']}, at {ratio(row)} {against}")
        lines += [f"    {note}" for note in row["notes"] if not note.endswith("has no gate.")]  # that is a limit too
    lines += [] if outcome["comparisons"] else [f"  {subject(row)}: {taken(row)}" for row in outcome["timings"]]
    lines += [] if outcome["claims"] else _diagnosis(outcome)
    for row in outcome["regressions"]:
        cause = " ".join(filter(None, [row["cause"], row["kernel"], row["kernel_cause"]])) or "no one cause"
        lines.append(f"  {subject(row)}: its {row['symptom']['time']} grew; cause: {cause}")
    for claim in outcome["claims"]:
        predicted = "" if claim["predicted_saving"] is None else f", predicted {percent(claim['predicted_saving'])}"
        lines.append(f"  claim {claim['id']}: {claim['verdict']}; saving {saving(claim)}{predicted}")
    lines += [f"  claim {c['id']}: {c['verdict']}; {subject(c)} {capacity(c)}" for c in outcome["capacities"]]
    late = [c["id"] for c in (*outcome["claims"], *outcome["capacities"]) if c.get("declared") == "after"]
    lines += [f"  written or changed after the evidence was collected: {', '.join(late)}"] * bool(late)
    return "\n".join([*lines, *(f"  limit: {limit}" for limit in outcome["limits"])])


def command(words: Sequence[str]) -> str:
    """As a study file would give it in one string: `{port}` needs no quotes, since no shell reads it."""
    words = Known().command(words)  # an older version's records may hold secrets
    return " ".join(word if re.fullmatch(r"[^\s'\"\\]+", word) else shlex.quote(word) for word in words)
