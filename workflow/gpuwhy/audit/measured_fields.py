"""The part of claims.json that no version of the analysis may change: verdicts, and figures taken with no profiler.

Findings, predicted savings and sentences are left out, since a later version words and predicts them otherwise.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from gpuwhy.audit import values
from gpuwhy.audit.values import Difference
from gpuwhy.claims.measures import MEASURES
from gpuwhy.claims.outcome import CLAIMS
from gpuwhy.files import Json

_SUBJECT = ("variant", "case")
_SAVING = ("measured_saving", "saving_ci_low", "saving_ci_high")
# Each list: what names a row of it, and the fields that every version has written.
_ROWS = {
    "gates": (_SUBJECT, ("status",)),
    "timings": (_SUBJECT, ("wall_ns", "process_medians_ns")),
    "comparisons": (("variant", "baseline", "case"), ("verdict", "ratio", "ci_low", "ci_high")),
    "claims": (
        ("id",),
        ("verdict", "treatment", "baseline", "case", "least_saving", *_SAVING, "predictions", "rivals"),
    ),
    "capacities": (("id",), ("verdict", "capacity", "ci_low", "ci_high")),
    "regressions": (_SUBJECT, ("measured_saving", "symptom")),
    "requests": (_SUBJECT, ()),
    "metrics": ((*_SUBJECT, "name", "unit"), ("value",)),
    "trial": ((), ("step_ns", "tried", "totals")),
}
_WHOLE = ("study", "confidence", "margin", "evidence")
# At any depth: what the analysis of a trace or a profile decides, advice, and sentences.
_FREE = {
    *("predicted_saving", "predicted_kernel_saving", "cause", "kernel", "kernel_cause", "growth_ns", "knock_on_ns"),
    *("start_up_share", "start_up_may_dominate", "more_processes", "evidence", "declared_after"),
    *("notes", "limit", "limits", "start_up", "detail", "mechanism", "reasons"),
    *("step", "words", "on_top_of", "gpu_busy_share", "left", "late"),
}
_PERCENT = re.compile(r"[−-]?[\d.]+%")


def differences(stated: Json, derived: Json) -> list[Difference]:
    """By name and not by position, since another version may list the rows in another order."""
    found = values.of_values(CLAIMS, *({name: each.get(name) for name in _WHOLE} for each in (stated, derived)))
    for kind, (names, needed) in _ROWS.items():
        old, new = (_named(each.get(kind, []), kind, names) for each in (stated, derived))
        for name in new | old:
            if len(old[name]) != len(new[name]):
                found.append(Difference(CLAIMS, name, f"{len(old[name])} rows", f"{len(new[name])}"))
                continue
            for pair in zip(old[name], new[name], strict=True):
                found += _of_row(name, *pair, needed)
    return [replace(difference, verdict=True) for difference in found]


def _named(rows: Any, kind: str, names: tuple[str, ...]) -> dict[str, list[Json]]:
    found = defaultdict(list)
    for row in rows if isinstance(rows, list) else [rows]:
        row = row if isinstance(row, dict) else {}
        found[f"{kind}[{', '.join(str(row.get(name)) for name in names)}]"].append(row)
    return found


def _of_row(name: str, stated: Json, derived: Json, needed: tuple[str, ...]) -> Iterator[Difference]:
    old, new = _held(stated, derived), _held(derived, dict.fromkeys(needed) | stated)
    for field in (field for field in new if field in old or field in needed):
        pair = ({field: side[field]} if field in side else {} for side in (old, new))
        for difference in values.of_values(CLAIMS, *pair):
            yield replace(difference, where=f"the {difference.where} of {name}")
    if "reasons" in derived:
        said, true = (", ".join(_PERCENT.findall(str(row.get("reasons")))) or "no figure" for row in (stated, derived))
        if said != true:
            yield Difference(CLAIMS, f"the reasons of {name}", said, true)


def _held(own: Any, other: Any) -> Any:
    """Without what is free to change, or what only one of the two versions has."""
    if isinstance(own, list) and isinstance(other, list):
        return [_held(item, other[i] if i < len(other) else item) for i, item in enumerate(own)]
    if not (isinstance(own, dict) and isinstance(other, dict)):
        return own
    both_traced = is_traced(own.get("measure")) and is_traced(other.get("measure"))
    free = _FREE | ({"before", "after", "ci_low", "ci_high"} if both_traced else set())
    shared = other.keys() | {"outcome", "rejected", "largest_effect"}
    return {name: _held(item, other.get(name)) for name, item in own.items() if name in shared and name not in free}


def is_traced(measure: object) -> bool:
    """Whether a measure's figures come from a profiler's file, which a later version may read better."""
    return str(measure) in MEASURES and MEASURES[str(measure)].stage != "timing"
