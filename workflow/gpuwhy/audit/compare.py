"""Set two results side by side. They were not interleaved, so their processes are not paired."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import geometric_mean

from gpuwhy.audit import changes, setups
from gpuwhy.audit.setups import Differing, Result
from gpuwhy.claims.outcome import WALL_TIME, Figures, Gate, Key, OfSubject, Provenance, Timing
from gpuwhy.errors import GpuwhyError
from gpuwhy.statistics import intervals
from gpuwhy.statistics.design import Design
from gpuwhy.study.metric import cost
from gpuwhy.study.metric_units import Unlike, convert
from gpuwhy.study.model import label

SCHEMA_VERSION = 1
MOST_EXPLAINED = 5  # of the changed timings: each reads two traces


@dataclass(frozen=True)
class Row(OfSubject):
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
class Side:
    path: str
    manifest_sha256: str
    study: str
    evidence: Provenance


@dataclass(frozen=True)
class Compared:
    old: Side
    new: Side
    threshold: float
    confidence: float  # of all the intervals together
    comparisons: list[Row]
    causes: list[changes.Cause]
    claims: list[Differing]  # those whose verdict changed
    failed_gates: list[Gate]  # of the new result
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
    threshold = old.outcome.margin if threshold is None else threshold
    olds, news = ({row.key: row for row in side.outcome.timings} for side in (old, new))
    shared = [key for key in news if key in olds]
    if not shared and not new.outcome.failed_gates:
        had, has = (", ".join(label(*key) for key in list(side)[:6]) or "none" for side in (olds, news))
        raise GpuwhyError(f"no variant was timed in both: {old.path} has {had}, and {new.path} has {has}")
    confidence = Design(max(len(shared), 1)).confidence(0)
    rows = [_row(olds[key], news[key], confidence, old.outcome.margin, threshold) for key in shared]
    changed = [row for row in rows if row.verdict in ("faster", "slower") or row.outcome == "regressed"]
    changed.sort(key=lambda row: (row.outcome != "regressed", -max(row.ratio, 1 / row.ratio)))
    return Compared(
        old=_side(old),
        new=_side(new),
        threshold=threshold,
        confidence=intervals.CONFIDENCE,
        comparisons=rows,
        causes=[changes.cause(old, new, row.key, row.ratio > 1) for row in changed[:MOST_EXPLAINED]],
        claims=list(setups.differing("claim", _verdicts(old), _verdicts(new))),
        failed_gates=new.outcome.failed_gates,
        differences=list(setups.differences(old, new)),
        warnings=[*setups.warnings(old, new), *_unlike(olds, news)],
    )


def _side(result: Result) -> Side:
    return Side(str(result.path), result.manifest_sha256, result.outcome.study, result.outcome.evidence)


def _verdicts(result: Result) -> dict[str, str]:
    return {claim.id: claim.verdict for claim in result.outcome.all_claims}


def _row(old: Timing, new: Timing, confidence: float, margin: float, threshold: float) -> Row:
    """By their metric where both have it, or else by their time where that is the same, or else by wall time."""
    time = old.time if old.time == new.time else WALL_TIME
    old_ns, new_ns = (side.process_medians_ns if time == WALL_TIME else side.process_times_ns for side in (old, new))
    compared, figures = [new_ns, old_ns], None
    if (metric := new.metric) and (earlier := _in_new_unit(old, new)):
        time, compared = metric.words, [new.costs, [cost(value, metric.better) for value in earlier]]
        figures = Figures(metric.name, metric.unit, metric.better, geometric_mean(new.values), geometric_mean(earlier))
    ratio = intervals.unpaired_ratio(compared[0], compared[1], confidence)
    verdict = intervals.verdict(ratio, margin)
    if verdict == "same" and time == WALL_TIME and (old.start_up_could_hide or new.start_up_could_hide):
        verdict = "inconclusive"
    return Row(
        variant=new.variant,
        case=new.case,
        time=time,
        old_ns=geometric_mean(old_ns),
        new_ns=geometric_mean(new_ns),
        ratio=ratio.value,
        ci_low=ratio.low,
        ci_high=ratio.high,
        verdict=verdict,
        outcome=intervals.against_threshold(ratio, threshold),
        metric=figures,
    )


def _in_new_unit(old: Timing, new: Timing) -> list[float] | None:
    """The old figures of a metric that both have."""
    if not (old.metric and new.metric) or (old.metric.name, old.metric.better) != (new.metric.name, new.metric.better):
        return None
    given, wanted = (metric.printed_unit or metric.unit for metric in (old.metric, new.metric))
    try:
        return [convert(value, given, wanted) for value in old.values]
    except Unlike:
        return None


def _unlike(olds: Mapping[Key, Timing], news: Mapping[Key, Timing]) -> Iterator[str]:
    for which, keys in (("old", olds.keys() - news.keys()), ("new", news.keys() - olds.keys())):
        if keys:
            yield f"Only the {which} result has a time for {', '.join(label(*key) for key in sorted(keys))}."
    shared = [key for key in news if key in olds]
    with_metric = (key for key in shared if olds[key].metric or news[key].metric)
    if unlike := [key for key in with_metric if not _in_new_unit(olds[key], news[key])]:
        yield f"Their metrics differ, so wall times are compared: {', '.join(label(*key) for key in unlike)}."
    settings = {
        "boundary": "What one timed repetition covers (`boundary`) differs",
        "harness": "One is timed by its harness, and the other as a whole process",
        "counters": "The counts of work done differ",
        "batch": "`timing.batch` differs",
        "graph": "`timing.graph` differs",
        "cache": "`timing.cache` differs",
        "time": "They are judged by different times, so wall times are compared",
    }
    for name, words in settings.items():
        if unlike := [key for key in shared if getattr(olds[key], name) != getattr(news[key], name)]:
            yield f"{words}: {', '.join(label(*key) for key in unlike)}."
