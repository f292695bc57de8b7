"""The slower variants of a server, each with the cause that its evidence points to."""

from collections.abc import Iterator, Sequence

from gpuwhy import units
from gpuwhy.analysis.requests import QUEUEING
from gpuwhy.analysis.timeline import causes
from gpuwhy.claims.facts import Facts
from gpuwhy.claims.outcome import Comparison, Outcome, Regression, Served
from gpuwhy.claims.regressions import KERNEL, SERVICE, TRANSFER, kernel_ns
from gpuwhy.report.render.blocks import Block, Bullets, Code, Heading, Link, Paragraph, Span, Strong, Table, Terms, Text
from gpuwhy.report.render.full_names import short
from gpuwhy.report.study import links
from gpuwhy.report.timeline import operator_text
from gpuwhy.report.timeline.diagnosis_text import signed

LEAST_SHOWN = 0.05  # of a variant's change: a cause that is below this in every variant gets no column
_WORDS = {
    QUEUEING: "Queueing",
    **{name: cause.label for name, cause in causes.load().items()},
    TRANSFER: "Other copies",
    KERNEL: "Kernels",
    SERVICE: "Service",
}


def leads(outcome: Outcome, subjects: Sequence[Facts]) -> Iterator[Block]:
    if not (regressions := outcome.regressions):
        return
    yield Table(
        ["Slower variant", "Symptom", "Cause", ">Predicted saving", ">Measured saving"],
        [
            [
                Code(row.label),
                _symptom(row.symptom),
                _cause(row),
                _predicted(row, links.subject_of(row, subjects)),
                links.timed(units.percent(row.measured_saving), row, subjects),
            ]
            for row in regressions
        ],
    )
    note = (
        "Each cause is found from the evidence, not from the study's claims. A saving is of the symptom's time: "
        "predicted from the slower variant alone, and measured against its baseline. "
    )
    yield Paragraph([note, Link("How they are told apart", "#regressions")], "note")


def _predicted(row: Regression, slow: Facts) -> Text:
    if row.predicted_saving is None:
        return "–"
    stage = "explain" if row.kernel in slow.kernels else _stage(row.cause, slow)
    return links.on(units.percent(row.predicted_saving), links.to(slow, stage, kernel=row.kernel))


def _stage(cause: str | None, slow: Facts) -> str:
    """Where a cause is seen."""
    return "timing" if cause in (QUEUEING, SERVICE) or not slow.diagnosis else "diagnose"


def _symptom(symptom: Comparison) -> str:
    return f"{symptom.time}: {units.duration(symptom.baseline_time_ns)} → {units.duration(symptom.time_ns)}"


def _cause(row: Regression) -> Text:
    if row.kernel:
        why: list[Span] = [": ", Code(row.kernel_cause)] if row.kernel_cause else []
        return [Strong("The kernel"), " ", short(row.kernel), *why]
    return Strong(_WORDS[row.cause]) if row.cause else "No one cause"


def section(outcome: Outcome, subjects: Sequence[Facts]) -> Iterator[Block]:
    if not (regressions := outcome.regressions):
        return
    yield Heading(2, "Where the extra time goes", "regressions")
    causes = [
        cause
        for cause in _WORDS
        if any(abs(row.growth_ns.get(cause, 0)) > LEAST_SHOWN * abs(row.change_ns) for row in regressions)
    ]
    yield Table(
        ["Change, for one request", ">Mean latency", *(f">{_WORDS[cause]}" for cause in causes), ">Knock-on wait"],
        [
            [
                Code(row.label),
                links.timed(signed(row.change_ns), row, subjects),
                *(_growth(row, cause) for cause in causes),
                _change(row.knock_on_ns) if QUEUEING in row.growth_ns else "–",
            ]
            for row in regressions
        ],
    )
    traced = (
        "The rest come from each variant's capture: the time of kernels and copies on the critical path, and what "
        "removing each other cause would save. They are separate estimates, and need not add up. "
    ) * any(KERNEL in row.growth_ns for row in regressions)
    yield Paragraph(
        "Each is against the variant's baseline. Latency and waits come from the timed requests. The knock-on wait is "
        f"behind requests that now take longer, so it is not counted as queueing. {traced}"
        "The largest is named if it explains half of the change.",
        "note",
    )
    facts = {each.key: each for each in subjects}
    served = {each.key: each for each in outcome.requests}
    terms: list[tuple[str, Text]] = []
    for row in regressions:
        slow, healthy = row.key, (row.baseline, row.case)
        seen = _queue(served[slow], served[healthy]) if row.cause == QUEUEING else _seen(row, facts[slow])
        seen += _kernel(row.kernel, facts[slow], facts[healthy]) if row.kernel else []
        cited: list[Span] = [" (", links.to(facts[slow], _stage(row.cause, facts[slow])), ")"]
        terms += [(row.label, seen + cited)] if seen else []
    if terms:
        yield Terms(terms)
    if limits := dict.fromkeys(limit for row in regressions for limit in row.limits):
        yield Bullets([f"Limit: {limit}" for limit in limits])


def _growth(row: Regression, cause: str) -> Text:
    if (ns := row.growth_ns.get(cause)) is None:
        return "–"
    return Strong(signed(ns)) if cause == row.cause else _change(ns)


def _change(ns: float) -> str:
    return signed(ns) if round(ns) else "0"


def _queue(slow: Served, healthy: Served) -> list[Span]:
    new, old = (units.duration(each.times["queue"].values_ns["mean"]) for each in (slow, healthy))
    idle = slow.idle_wait_share or 0
    remedy = "look at how requests are admitted" if idle > 0.5 else "the load is too near the capacity"
    return [
        f"A request waits {new} on average before its service starts, against {old}. For {units.percent(idle)} of "
        f"that wait no request is in service, so {remedy}."
    ]


def _seen(row: Regression, slow: Facts) -> list[Span]:
    """What the slower variant's own diagnosis says of the cause."""
    diagnosis = slow.diagnosis
    if not diagnosis or row.cause not in (found := [each.cause for each in diagnosis.findings]):
        return []
    position = found.index(row.cause)
    seen: list[Span] = [
        f"In {units.counted(diagnosis.instances, 'traced request')}: {diagnosis.findings[position].summary}"
    ]
    for group in [group for group in diagnosis.groups if group.cause == row.cause][:1]:
        seen += [f" A {group.kind} of {units.duration(group.added_ns / group.count)} repeats "]
        seen += [f"{group.count:,} times, before ", short(group.consumer)]
        seen += [" in ", short(group.range), "."] if group.range else ["."]
    for site in slow.attribution.findings[position].sites[:1] if slow.attribution else ():
        seen += [f" {units.percent(site.share)} of it is in ", *operator_text.function(site), "."]
    return seen


def _kernel(name: str, slow: Facts, healthy: Facts) -> list[Span]:
    new, old = (units.duration(kernel_ns(facts).get(name, 0)) for facts in (slow, healthy))
    seen: list[Span] = [short(name), f" takes {new} of a traced request, against {old}. "]
    if name not in slow.kernels:
        return [*seen, "It has no counters; ", Code("profile: {pick: grown}"), " sends such a kernel to ncu."]
    return [*seen, f"Under ncu: {slow.kernels[name].verdict} ", Link("Kernels", "#kernels")]
