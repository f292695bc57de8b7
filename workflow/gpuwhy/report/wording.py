"""Phrases that the report and the terminal share. It imports nothing heavy."""

from typing import Any

from gpuwhy.study.model import label
from gpuwhy.units import percent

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


def gate_failure(gate: Json) -> str:
    return f'the gate of "{subject(gate)}" failed: {gate["detail"]}'


def terminal(outcome: Json) -> str:
    """The verdicts of claims.json, in a few lines."""
    lines = [f"{outcome['study']}: {outcome['evidence']['statement']}"]
    lines += [
        f"  {subject(row)}: {row['verdict']}, at {ratio(row)} of the time of {row['baseline']}"
        for row in outcome["comparisons"]
    ]
    for claim in outcome["claims"]:
        predicted = "" if claim["predicted_saving"] is None else f", predicted {percent(claim['predicted_saving'])}"
        lines.append(f"  claim {claim['id']}: {claim['verdict']}; saving {saving(claim)}{predicted}")
    return "\n".join([*lines, *(f"  limit: {limit}" for limit in outcome["limits"])])
