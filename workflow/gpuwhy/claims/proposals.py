"""For each finding, a claim that would test it. The user writes the fix and the control."""

import math
from dataclasses import dataclass

from gpuwhy.analysis.kernel import findings
from gpuwhy.analysis.timeline import causes
from gpuwhy.analysis.timeline.cause import LESS_IDLE, UNCHANGED, Expected
from gpuwhy.analysis.timeline.model.call_roles import role
from gpuwhy.analysis.timeline.result import Finding
from gpuwhy.claims import start_up
from gpuwhy.claims.facts import Facts
from gpuwhy.files import Json
from gpuwhy.study.model import DEFAULT_MARGIN

# A fix rarely removes all of a cause, so a claim promises this share of the predicted saving.
PROMISED = 0.5


@dataclass(frozen=True)
class Proposal:
    cause: str
    kernel: str | None
    mechanism: str
    fix: str
    saving: float  # predicted, of the diagnosed window
    predict: list[Json]
    rival: str  # its id
    control: str  # what the control variant must do
    moves: Json

    @property
    def least_saving(self) -> float:
        return promised(self.saving)


def promised(predicted: float) -> float:
    return max(math.floor(predicted * PROMISED * 100) / 100, DEFAULT_MARGIN)


def _that(measure: str, change: str, **about: object) -> Json:
    return {"measure": measure, **about, "change": change}


def of(facts: Facts) -> list[Proposal]:
    """The largest saving first."""
    found = []
    if diagnosis := facts.diagnosis:  # a claim is about a cause, at all of its sites
        whole = map(diagnosis.finding, dict.fromkeys(finding.cause for finding in diagnosis.findings))
        found += [_of_timeline(facts, finding) for finding in whole if finding]
    found += [_of_kernel(name, finding) for name, kernel in facts.kernels.items() for finding in kernel.findings]
    return sorted(found, key=lambda proposal: -proposal.saving)


def _of_timeline(facts: Facts, finding: Finding) -> Proposal:
    claim = causes.load()[finding.cause].claim
    predict = claim.predict
    if start_up.dominates(facts):
        predict = [_instead_of_idle(facts, claim.left_alone) if each == LESS_IDLE else each for each in predict]
    return Proposal(
        cause=finding.cause,
        kernel=None,
        mechanism=claim.mechanism,
        fix=finding.fix,
        saving=finding.saving,
        predict=[text for each in predict if (text := written(facts, each))],
        rival=claim.rival,
        control=claim.control,
        moves=written(facts, claim.moves),
    )


def written(facts: Facts, expected: Expected) -> Json:
    """As a study file has it. It is empty where it is about calls of which the capture has none."""
    name = expected.name
    if expected.roles:
        table = facts.repetitions.api if facts.repetitions else {}
        counts = {call: sum(row.count) for call, row in table.items() if role(call) in expected.roles}
        if not counts:
            return {}
        name = max(counts, key=counts.__getitem__)
    given = {"measure": expected.measure, "name": name, "change": expected.change, "within": expected.within}
    return {key: value for key, value in given.items() if value is not None}


def _instead_of_idle(facts: Facts, left_alone: str) -> Expected:
    """For a capture whose idle time is mostly start-up, and so would not be seen to fall."""
    if (metric := facts.subject.metric) and metric.follows_time:
        return Expected("metric", "down" if metric.better == "lower" else "up", name=metric.name)
    # A fix that leaves a value on the GPU adds a few operations.
    return Expected(left_alone, "same", within=UNCHANGED)


def _of_kernel(name: str, finding: findings.Finding) -> Proposal:
    watched = [_that("kernel.metric", each.change, name=name, metric=each.metric) for each in finding.watch[:1]]
    return Proposal(
        cause=finding.cause,
        kernel=name,
        mechanism=finding.summary,
        fix=finding.fix,
        saving=finding.end_to_end_saving or 0.0,
        predict=[*watched, _that("kernel.total_ns", "down", name=name), _that("kernel.count", "same")],
        rival=finding.rival.id,
        control=finding.rival.control,
        moves=_that("kernel.metric", "up", name=name, metric=finding.rival.metric),
    )
