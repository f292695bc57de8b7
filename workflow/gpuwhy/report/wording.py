"""Phrases that the report and the terminal share. It imports nothing heavy."""

import re
import shlex
from collections.abc import Sequence
from typing import Any

from gpuwhy.study.model import label
from gpuwhy.units import number, percent

Json = dict[str, Any]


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


def capacity(claim: Json) -> str:
    if claim["capacity"] is None:
        return f"was not seen to keep its {claim['objective']}"
    value, low, high = (number(claim[name]) for name in ("capacity", "ci_low", "ci_high"))
    return f"completes {value} ({low} to {high}) requests a second with {claim['objective']}"


def gate_failure(gate: Json) -> str:
    return f'the gate of "{subject(gate)}" failed: {gate["detail"]}'


def terminal(outcome: Json) -> str:
    """The verdicts of claims.json, in a few lines."""
    lines = [f"{outcome['study']}: {outcome['evidence']['statement']}"]
    lines += [
        f"  {subject(row)}: {row['verdict']}, at {ratio(row)} of the {time(row)} of {row['baseline']}"
        for row in outcome["comparisons"]
    ]
    for row in outcome["regressions"]:
        cause = " ".join(filter(None, [row["cause"], row["kernel"], row["kernel_cause"]])) or "no one cause"
        lines.append(f"  {subject(row)}: its {row['symptom']['time']} grew; cause: {cause}")
    for claim in outcome["claims"]:
        predicted = "" if claim["predicted_saving"] is None else f", predicted {percent(claim['predicted_saving'])}"
        lines.append(f"  claim {claim['id']}: {claim['verdict']}; saving {saving(claim)}{predicted}")
    lines += [f"  claim {c['id']}: {c['verdict']}; {subject(c)} {capacity(c)}" for c in outcome["capacities"]]
    return "\n".join([*lines, *(f"  limit: {limit}" for limit in outcome["limits"])])


def command(words: Sequence[str]) -> str:
    """As a study file would give it in one string: `{port}` needs no quotes, since no shell reads it."""
    return " ".join(word if re.fullmatch(r"[^\s'\"\\]+", word) else shlex.quote(word) for word in words)
