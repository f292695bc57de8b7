"""Test one predicted change of one measure, between two variants."""

import math
from dataclasses import replace
from statistics import median

from gpuwhy.claims import requests
from gpuwhy.claims.facts import Facts, Missing
from gpuwhy.claims.measures import MEASURES, Values
from gpuwhy.claims.outcome import Holding, Tested
from gpuwhy.errors import suggest
from gpuwhy.formats.names import is_called
from gpuwhy.statistics.intervals import Ratio, unpaired_ratio
from gpuwhy.study.model import Prediction

# A capture is one process, and its durations differ by about this much from the next process's. Its own
# repetitions can't show that, so a captured duration contradicts a prediction only with this much to spare.
BETWEEN_PROCESSES = 0.15
# Likewise, a profile is one launch. Its instruction counts are exact, but traffic and rates vary by about this much.
BETWEEN_LAUNCHES = 0.05
# And PC samples are one process's, and a count of a thousand of them is itself unsure by 3%.
BETWEEN_SAMPLINGS = 0.05


def evaluate(prediction: Prediction, baseline: Facts, variant: Facts, margin: float) -> Tested:
    measure, name = MEASURES[prediction.measure], prediction.name
    within = (prediction.within or margin) if prediction.change == "same" else None
    untested = Tested(
        prediction.measure, name, prediction.change, prediction.by, within, measure.unit, metric=prediction.metric
    )
    if baseline.failed or variant.failed:
        return replace(untested, limit="a gate failed")
    try:
        old, new = measure.values(baseline, prediction), measure.values(variant, prediction)
        new = requests.in_unit_of(baseline, variant, name, new) if measure.unit == "own" else new
    except Missing as missing:
        old, new, untested = [], [], replace(untested, limit=str(missing))
    known = dict.fromkeys([*measure.names(baseline), *measure.names(variant)])
    is_known = name in known or (prediction.measure.startswith("kernel.") and any(is_called(k, name) for k in known))
    if measure.metric == "none" and name is not None and not is_known and (known or old):
        return replace(untested, limit=f'neither variant has "{name}"; {suggest(name, list(known)[:12])}')
    if not old or not new:
        return untested

    varies = measure.unit in ("ns", "per_s", "own") or measure.metric in ("ncu", "stall")
    slack = 1 + BETWEEN_PROCESSES if varies and measure.stage == "capture" else 1.0
    slack = 1 + BETWEEN_SAMPLINGS if measure.stage == "sample" else slack
    ratio = _ratio(new, old, slack)
    slack = 1 + BETWEEN_LAUNCHES if measure.metric == "ncu" else slack
    return replace(
        untested,
        outcome=_outcome(prediction, ratio, slack, within or (margin if varies else 0.0)),
        before=median(old),
        after=median(new),
        ci_low=ratio.low if math.isfinite(ratio.low) else None,
        ci_high=ratio.high if math.isfinite(ratio.high) else None,
    )


def _ratio(new: Values, old: Values, slack: float) -> Ratio:
    def divide(a: float, b: float) -> float:
        return a / b if b else math.inf if a else 1.0

    repeated = min(len(new), len(old)) > 1
    if repeated and min(*new, *old) > 0 and (len(set(new)) > 1 or len(set(old)) > 1):
        return unpaired_ratio(new, old)
    # Exact counts, zeros or a single repetition: the interval is the range of what was seen.
    spread = 1.0 if repeated else slack
    low, high = divide(min(new), max(old)) / spread, divide(max(new), min(old)) * spread
    return Ratio(divide(median(new), median(old)), low, high)


def _outcome(prediction: Prediction, ratio: Ratio, slack: float, margin: float) -> Holding:
    lowest, highest = ratio.low / slack, ratio.high * slack
    by = None if prediction.by is None else prediction.by - 1e-9  # so that exactly `by` holds, despite rounding
    if prediction.change == "same":
        holds = 1 - margin <= ratio.low and ratio.high <= 1 + margin
        contradicted = lowest > 1 + margin or highest < 1 - margin
    elif prediction.change == "down":
        holds = ratio.high <= 1 - by if by else ratio.high < 1 - margin
        contradicted = lowest > 1 - by if by else lowest >= 1
    else:
        holds = ratio.low >= 1 + by if by else ratio.low > 1 + margin
        contradicted = highest < 1 + by if by else highest <= 1
    return "holds" if holds else "contradicted" if contradicted else "undecided"
