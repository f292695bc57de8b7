"""Set two results side by side. They were not interleaved, so their processes are not paired."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from gpuwhy.audit import changes, setups
from gpuwhy.audit.setups import Differing, Result
from gpuwhy.claims.timings import WALL_TIME, Figures
from gpuwhy.errors import GpuwhyError
from gpuwhy.files import Json
from gpuwhy.statistics import intervals
from gpuwhy.statistics.design import Design
from gpuwhy.study.metric import Metric, cost
from gpuwhy.study.metric_units import Unlike, convert
from gpuwhy.study.model import label

SCHEMA_VERSION = 1
MOST_EXPLAINED = 5  # of the changed timings: each reads two traces
Key = tuple[str, str]


@dataclass(frozen=True)
class Row:
    variant: str
    case: str
    time: str
    old_ns: float  # the geometric mean over processes
    new_ns: float
    ratio: float  # new over old
    ci_low: float
    ci_high: float
    verdict: intervals.Verdict
    outcome: str  # against the threshold: regressed, passed or undecided
    metric: Figures | None = None  # where the ratio is of a metric that both have, or of its inverse


@dataclass(frozen=True)
class Compared:
    old: Json  # each side's path, study, evidence and manifest's checksum
    new: Json
    threshold: float
    confidence: float  # of all the intervals together
    comparisons: list[Row]
    causes: list[changes.Cause]
    claims: list[Differing]  # those whose verdict changed
    failed_gates: list[Json]  # of the new result
    differences: list[Differing]
    warnings: list[str]

    @property
    def regressed(self) -> list[Row]:
        return [row for row in self.comparisons if row.outcome == "regressed"]

    @property
    def passed(self) -> bool:
        return not (self.regressed or self.failed_gates)


def compare(old: Result, new: Result, threshold: float | None = None) -> Compared:
    """The default threshold is the old study's margin: a change must not loosen its own check."""
    threshold = old.outcome["margin"] if threshold is None else threshold
    olds, news = _timings(old), _timings(new)
    shared = [key for key in news if key in olds]
    failed = [gate for gate in new.outcome["gates"] if gate["status"] == "failed"]
    if not shared and not failed:
        had, has = (", ".join(label(*key) for key in list(side)[:6]) or "none" for side in (olds, news))
        raise GpuwhyError(f"no variant was timed in both: {old.path} has {had}, and {new.path} has {has}")
    confidence = Design(max(len(shared), 1)).confidence(0)
    rows = [_row(olds[key], news[key], confidence, old.outcome["margin"], threshold) for key in shared]
    changed = [row for row in rows if row.verdict in ("faster", "slower") or row.outcome == "regressed"]
    changed.sort(key=lambda row: (row.outcome != "regressed", -max(row.ratio, 1 / row.ratio)))
    return Compared(
        old=_about(old),
        new=_about(new),
        threshold=threshold,
        confidence=intervals.CONFIDENCE,
        comparisons=rows,
        causes=[changes.cause(old, new, row.variant, row.case, row.ratio > 1) for row in changed[:MOST_EXPLAINED]],
        claims=list(setups.differing("claim", _verdicts(old), _verdicts(new))),
        failed_gates=failed,
        differences=list(setups.differences(old, new)),
        warnings=[*setups.warnings(old, new), *_unlike(olds, news)],
    )


def _about(result: Result) -> Json:
    own = {"path": str(Path(result.path)), "manifest_sha256": result.manifest_sha256}
    return own | {name: result.outcome[name] for name in ("study", "evidence")}


def _timings(result: Result) -> dict[Key, Json]:
    return {(row["variant"], row["case"]): row for row in result.outcome["timings"]}


def _verdicts(result: Result) -> dict[str, str]:
    return {
        claim["id"]: claim["verdict"] for kind in ("claims", "capacities") for claim in result.outcome.get(kind, ())
    }


def _row(old: Json, new: Json, confidence: float, margin: float, threshold: float) -> Row:
    time = old["time"] if "time" in old and old["time"] == new.get("time") else None
    old_ns, new_ns = (side["process_times_ns" if time else "process_medians_ns"] for side in (old, new))
    compared, figures = [new_ns, old_ns], None
    if (metric := _metric(new)) and (earlier := _in_new_unit(old, new)):
        given = [new["metric"]["process_values"], earlier]
        time, compared = metric.words, [[cost(value, metric.better) for value in values] for values in given]
        figures = Figures(metric.name, metric.unit, metric.better, geometric_mean(given[0]), geometric_mean(given[1]))
    ratio = intervals.unpaired_ratio(compared[0], compared[1], confidence)
    verdict = intervals.verdict(ratio, margin)
    if verdict == "same" and time in (None, WALL_TIME) and any(map(_start_up_may_dominate, (old, new))):
        verdict = "inconclusive"
    return Row(
        variant=new["variant"],
        case=new["case"],
        time=time or WALL_TIME,
        old_ns=geometric_mean(old_ns),
        new_ns=geometric_mean(new_ns),
        ratio=ratio.value,
        ci_low=ratio.low,
        ci_high=ratio.high,
        verdict=verdict,
        outcome=intervals.against_threshold(ratio, threshold),
        metric=figures,
    )


def _metric(timing: Json) -> Metric | None:
    return Metric(*(timing["metric"][key] for key in ("name", "unit", "better"))) if "metric" in timing else None


def _in_new_unit(old: Json, new: Json) -> list[float] | None:
    """The old figures of a metric that both have."""
    if not ("metric" in old and "metric" in new) or any(
        old["metric"][k] != new["metric"][k] for k in ("name", "better")
    ):
        return None
    given, wanted = (side["metric"].get("printed_unit", side["metric"]["unit"]) for side in (old, new))
    try:
        return [convert(value, given, wanted) for value in old["metric"]["process_values"]]
    except Unlike:
        return None


def _start_up_may_dominate(timing: Json) -> bool:
    return bool(timing.get("start_up_may_dominate", not timing["harness"]))


def _unlike(olds: Mapping[Key, Json], news: Mapping[Key, Json]) -> Iterator[str]:
    for which, keys in (("old", olds.keys() - news.keys()), ("new", news.keys() - olds.keys())):
        if keys:
            yield f"Only the {which} result has a time for {', '.join(label(*key) for key in sorted(keys))}."
    shared = [key for key in news if key in olds]
    with_metric = (key for key in shared if "metric" in olds[key] or "metric" in news[key])
    if unlike := [key for key in with_metric if not _in_new_unit(olds[key], news[key])]:
        yield f"Their metrics differ, so wall times are compared: {', '.join(label(*key) for key in unlike)}."
    settings = {
        "boundary": ("The boundaries differ", None),
        "harness": ("One is timed by its harness, and the other as a whole process", None),
        "counters": ("The work differs", None),
        "batch": ("`timing.batch` differs", 1),
        "graph": ("`timing.graph` differs", False),
        "cache": ("`timing.cache` differs", "warm"),
        "time": ("They are judged by different times, so wall times are compared", WALL_TIME),
    }
    for name, (words, usual) in settings.items():
        if unlike := [key for key in shared if olds[key].get(name, usual) != news[key].get(name, usual)]:
            yield f"{words}: {', '.join(label(*key) for key in unlike)}."
