"""Whether a case's intervals are narrow enough to stop timing."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from gpuwhy.claims import timings
from gpuwhy.claims.facts import Facts
from gpuwhy.claims.outcome import Comparison
from gpuwhy.study.model import Study


def is_settled(study: Study, variants: Mapping[str, Facts], threshold: float | None = None) -> bool:
    """`variants` holds the facts of a case's variants so far. `threshold` is the slowdown that fails a check."""
    if threshold is not None:
        variants = {name: for_check(study, facts) for name, facts in variants.items()}
    questions = list(_questions(study, variants, threshold))
    if precision := study.timing.precision:
        return all(_reach(comparison) <= precision for comparison, _ in questions)
    return all(_answers(comparison, limit, study.margin) for comparison, limit in questions)


def for_check(study: Study, facts: Facts) -> Facts:
    """A check has one verdict, so all of its cases share one chance of a false alarm."""
    comparisons = sum(subject.baseline is not None for subject in study.subjects)
    return replace(facts, design=replace(facts.design, comparisons=max(comparisons, 1)))


def _questions(
    study: Study, variants: Mapping[str, Facts], threshold: float | None
) -> Iterator[tuple[Comparison, float | None]]:
    """Each comparison that can be made, with the ratio that its interval must exclude, or None for any verdict."""
    for facts in variants.values():
        baseline = variants.get(facts.subject.baseline or "")
        if baseline and (comparison := timings.compare(facts, baseline, study.margin, study.time)):
            yield comparison, None if threshold is None else 1 + threshold
    (case,) = {facts.subject.case for facts in variants.values()}
    for claim in (claim for claim in study.claims if claim.case == case and threshold is None):
        pair = variants[claim.treatment], variants[claim.baseline]
        if comparison := timings.compare(*pair, study.margin, claim.time, for_claim=True):
            yield comparison, 1 - claim.least_saving
        for rival in claim.rivals:
            pair = variants[rival.control], variants[claim.controls_against]
            if comparison := timings.compare(*pair, study.margin, claim.time, for_claim=True):
                yield from ((comparison, (1 - claim.least_saving) ** way) for way in (1, -1))


def _reach(comparison: Comparison) -> float:
    return math.sqrt(comparison.ci_high / comparison.ci_low) - 1


def _answers(comparison: Comparison, limit: float | None, margin: float) -> bool:
    if limit is None:
        return comparison.verdict != "inconclusive" or comparison.start_up is not None
    # A ratio that lies on the limit could never be decided.
    return (
        not comparison.ci_low <= limit <= comparison.ci_high or _reach(comparison) <= min(margin, abs(limit - 1)) / 10
    )
