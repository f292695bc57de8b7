"""A study's report, with the answer first."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec

from gpuwhy import units
from gpuwhy.analysis.timeline.result import Diagnosis, View
from gpuwhy.claims.facts import DIAGNOSIS, VIEW, Facts
from gpuwhy.claims.outcome import Outcome, SavingClaim
from gpuwhy.report import wording
from gpuwhy.report.kernel import kernel_figures, kernel_section
from gpuwhy.report.render.blocks import (
    Block,
    Bullets,
    Code,
    Figure,
    Folded,
    Heading,
    Link,
    Paragraph,
    Span,
    Strong,
    Table,
    Terms,
    Verdict,
    joined,
    with_code,
)
from gpuwhy.report.render.full_names import short
from gpuwhy.report.study import (
    capacity_section,
    captures_section,
    claim_section,
    evidence_section,
    figures,
    kernels_section,
    links,
    operator_section,
    proposal_section,
    regression_section,
    request_section,
    stalls_section,
    timing_section,
    trial_section,
)
from gpuwhy.report.study.evidence_section import Trail
from gpuwhy.report.timeline import diagnosis_section, legend
from gpuwhy.report.timeline.answer import Answer
from gpuwhy.report.timeline.split_figure import split
from gpuwhy.study.folders import SHORT
from gpuwhy.study.model import Study

TIMELINES = "timelines"


class _Diagnosed(NamedTuple):
    facts: Facts
    diagnosis: Diagnosis
    view: View | None
    figure_name: str

    def summary(self) -> list[Block]:
        return list(diagnosis_section.summary(self.diagnosis, self.view, self.figure_name, self.facts.attribution))


def compose(
    study: Study,
    outcome: Outcome,
    subjects: Sequence[Facts],
    reasons: Mapping[tuple[str, str, str], str],
    trail: Trail,
    cleaned: Callable[[str], str],
) -> Iterator[Block]:
    yield Heading(1, study.question or study.name)
    replayed = " Nothing was measured for this report: it was derived afresh from that recording."
    recorded = outcome.evidence.origin == "recorded"
    yield Paragraph([Strong(study.name), f". {outcome.evidence.statement}{replayed * recorded}"], "note")
    diagnosed = list(_diagnosed(subjects))
    if outcome.trial:
        yield from trial_section.section(outcome.trial, _split(diagnosed))
        why = Heading(2, "Why the fixes work", is_open=True)
        yield from [why, *_claimed(outcome, subjects, trail, [])] * bool(outcome.claims)
    else:
        yield from _answer(outcome, subjects, trail, diagnosed)
    yield from operator_section.leads(subjects)
    if proposals := [] if subjects[0].subject.steps else list(proposal_section.section(study, subjects, cleaned)):
        yield Paragraph([Link("Test a finding", f"#{proposal_section.ANCHOR}"), ": each has a claim to paste in."])
    yield from evidence_section.attempts_note(trail)
    yield from request_section.section(outcome, subjects)
    yield from regression_section.section(outcome, subjects)
    yield from claim_section.section(outcome, subjects, trail)
    yield from capacity_section.section(outcome, subjects, trail)
    yield from _timelines(diagnosed, is_answered=_is_advised(outcome, diagnosed))
    yield from operator_section.section(subjects)
    kernels = list(kernels_section.kernels(study, _slower_first(subjects, outcome), reasons))
    kernels_matter = any(row.next_scope == "kernel" for row in outcome.diagnoses[:1])
    yield from kernels * kernels_matter
    yield from stalls_section.section(subjects)
    yield from proposals
    yield from timing_section.section(study, outcome, subjects)
    yield from captures_section.section(subjects)
    yield from kernels * (not kernels_matter)
    yield from _gates(subjects)
    if outcome.limits:
        yield Heading(2, "Limits")
        yield Bullets([with_code(limit) for limit in outcome.limits])
    yield from evidence_section.attempts(trail)
    yield from _provenance(subjects)
    yield from evidence_section.jobs(trail, [facts.subject.variant for facts in subjects])


def _slower_first(subjects: Sequence[Facts], outcome: Outcome) -> list[Facts]:
    """A kernel is shown from the slow variant to the fast one, so a profiled regression takes its baseline's place."""
    pairs = [row.key for row in outcome.regressions if row.kernel]
    pairs += [claim.key for claim in outcome.claims if claim.regression]
    slower = [f for f in subjects if f.profiles and f.key in pairs]
    grown = [f for f in slower if any(kernel.findings for kernel in f.kernels.values())] or slower
    baselines: dict[tuple[str | None, str], str | None] = {}
    for subject in (facts.subject for facts in grown):
        baselines[subject.variant, subject.case] = None
        baselines.setdefault((subject.baseline, subject.case), subject.variant)

    def turned(facts: Facts) -> Facts:
        own = facts.subject
        baseline = baselines.get(facts.key, None if (own.baseline, own.case) in baselines else own.baseline)
        return replace(facts, subject=replace(own, baseline=baseline))

    return [turned(facts) for facts in sorted(subjects, key=lambda facts: not any(facts is each for each in grown))]


def _answer(
    outcome: Outcome, subjects: Sequence[Facts], trail: Trail, diagnosed: Sequence[_Diagnosed]
) -> Iterator[Block]:
    for failure in map(wording.gate_failure, outcome.failed_gates):
        yield Paragraph([Verdict("failed"), f" T{failure[1:]}. No figure of this variant is reported."], "lead")
    yield from regression_section.leads(outcome, subjects)
    yield from capacity_section.leads(outcome, subjects)
    yield from (Paragraph(with_code(late), "lead") for row in outcome.diagnoses[:1] for late in row.late)
    if not outcome.claims:
        yield from _unclaimed(outcome, subjects, diagnosed)
    else:
        # Each regression has a slow variant of its own, so no one bar tells of them all.
        bar = [] if outcome.regressions[1:] else list(_split_of(outcome.claims[0], subjects, diagnosed))
        yield from _claimed(outcome, subjects, trail, bar)


def _split_of(claim: SavingClaim, subjects: Sequence[Facts], diagnosed: Sequence[_Diagnosed]) -> Iterator[Block]:
    """The bar of its baseline's kernel, if it is about one, and otherwise of its baseline's step."""
    kernel = links.subject_of(claim, subjects).kernels.get(claim.kernel or "")
    of_kernel = list(kernel_figures.split(kernel, ", in ", Code(claim.baseline))) if kernel else []
    yield from of_kernel or _split([each for each in diagnosed if each.facts.key == claim.key])


def _split(diagnosed: Sequence[_Diagnosed]) -> Iterator[Block]:
    for each in diagnosed[:1]:
        yield from split(each.diagnosis, each.view, ", in ", Code(each.facts.subject.label))


def _is_advised(outcome: Outcome, diagnosed: Sequence[_Diagnosed]) -> bool:
    """Whether the page begins with the first timeline's findings, having no measured fix to begin with."""
    return not (outcome.claims or outcome.trial) and any(each.diagnosis.findings for each in diagnosed[:1])


def _claimed(outcome: Outcome, subjects: Sequence[Facts], trail: Trail, bar: Sequence[Block]) -> Iterator[Block]:
    yield from claim_section.leads(outcome, subjects, trail)
    yield from bar
    if measured := [claim for claim in outcome.claims if claim.measured_saving is not None]:
        caption = f"Each claim's saving, timed with no profiler. Intervals are at {units.percent(outcome.confidence)}."
        timings = timing_section.evidence([links.subject_of(claim, subjects) for claim in measured])
        wide, narrow = (figures.savings(measured, narrow=narrow) for narrow in (False, True))
        yield Figure("savings", wide, caption, [*timings, Link("claims.json", "claims.json")], narrow)


def _unclaimed(outcome: Outcome, subjects: Sequence[Facts], diagnosed: Sequence[_Diagnosed]) -> Iterator[Block]:
    for row in outcome.comparisons:
        ratio = links.timed(wording.ratio(row.interval), row, subjects)
        notes = " ".join([*row.notes, *filter(None, [row.start_up])]).replace("`", "")
        rest = f" {wording.against(row)}. {notes}"
        yield Paragraph([Verdict(row.verdict), " ", Strong(row.label), " takes ", ratio, rest], "lead")
    for timing in [] if outcome.comparisons else outcome.timings:
        inside = ", start-up included" * (not timing.harness and not timing.metric)
        taken = links.timed(wording.taken(timing), timing, subjects)
        yield Paragraph([Strong(timing.label), ": ", taken, f"{inside}."], "lead")
    for kernel in outcome.kernels[:1]:
        yield Paragraph([short(kernel.name), f": {kernel.verdict} ", Link("Kernels", "#kernels")], "lead")
    profiled = [kernel for facts in subjects[:1] for kernel in facts.kernels.values() if kernel.findings]
    if profiled and not _is_advised(outcome, diagnosed):
        yield Heading(2, ["What to change in ", kernel_section.named(profiled[0])], is_open=True)
        yield from (*kernel_figures.split(profiled[0]), *kernel_section.cards(profiled[0], None))
        return
    for first in diagnosed[:1]:
        label, more = first.facts.subject.label, Link("What the timeline shows", f"#{TIMELINES}")
        if _is_advised(outcome, diagnosed):
            yield from (Heading(2, ["What to change in ", Code(label)], is_open=True), *first.summary())
        else:
            said = Answer(first.diagnosis)
            yield Paragraph([Strong(label), f": {said.closing() or said.opening()} ", more], "lead")
            yield from _split(diagnosed)


def _diagnosed(subjects: Sequence[Facts]) -> Iterator[_Diagnosed]:
    """In a large study only baselines are drawn, since it is a baseline's trace that predicts a fix."""
    diagnosed = [(facts, facts.diagnosis) for facts in subjects if facts.diagnosis]
    baselines = {(facts.subject.baseline, facts.subject.case) for facts in subjects}
    for number, (facts, diagnosis) in enumerate(diagnosed, 1):
        (evidence,) = facts.of_stage("diagnose")
        drawn = facts.subject.baseline is None or facts.key in baselines or len(diagnosed) <= figures.MOST
        view = msgspec.convert(evidence.json(VIEW), View) if drawn and VIEW in evidence.names else None
        yield _Diagnosed(facts, diagnosis, view, f"timeline-{number}")


def _timelines(diagnosed: Sequence[_Diagnosed], *, is_answered: bool) -> Iterator[Block]:
    """With `is_answered`, the first one's findings are at the top of the page."""
    for each in diagnosed:
        facts, diagnosis, view, name = each
        is_first, label = each is diagnosed[0], facts.subject.label
        details = diagnosis_section.details(diagnosis, view, name, facts.attribution, _kernels(facts), in_full=is_first)
        section = [*([] if is_first and is_answered else each.summary()), *details]
        blocks = list(links.cited(section, [links.on(DIAGNOSIS, links.to(facts, "diagnose"))]))
        if is_first:
            yield from (Heading(2, "What the timeline shows", TIMELINES, is_answered), Heading(3, label), *blocks)
        else:
            top = [f"{legend.label(f.cause)}, a predicted gain of {f.saving:.0%}" for f in diagnosis.findings[:1]]
            yield Folded(f"{label}: {top[0] if top else 'no finding'}", blocks)


def _kernels(facts: Facts) -> list[str]:
    """The whole name of each captured kernel."""
    return list(captures_section.summary(facts, "cuda_gpu_kern_sum")["Name"].to_pylist())


def _gates(subjects: Sequence[Facts]) -> Iterator[Block]:
    def rule(facts: Facts) -> str:
        gate = facts.subject.gate
        if gate and gate.compare == "steps":
            return "see the fixes above"
        if gate is None or gate.compare in ("checker", "harness"):
            return "–"
        tolerance = f"rtol {gate.rtol or 0:g}, atol {gate.atol or 0:g}" if gate.rtol or gate.atol else "exact"
        return tolerance + (
            f"; {units.percent(gate.mismatch_share)} of values may differ" if gate.mismatch_share else ""
        )

    yield Heading(2, "Gates and evidence")
    yield Paragraph("A gate checks that a variant gives the right answer, before and after it is measured.", "note")
    yield Table(
        ["Variant", "Gate", "Checked against", "Tolerance", "Evidence"],
        [
            [
                Code(f.subject.label),
                Verdict(f.gate.status),
                wording.REFERENCES[f.gate.reference],
                rule(f),
                _evidence_links(f),
            ]
            for f in subjects
        ],
    )


def _evidence_links(facts: Facts) -> list[Span]:
    found = []
    for item in (each for each in facts.evidence if "rank" not in each.record):  # the table of jobs has every rank's
        kernel = item.record.get("kernel")
        named = f"{item.stage} of {units.shortened(kernel, 40)}" if kernel else item.stage
        found.append(links.on(named, links.to(facts, item.stage, kernel=kernel)))
    return joined(found)


def _provenance(subjects: Sequence[Facts]) -> Iterator[Block]:
    records = [item.record for facts in subjects for item in facts.evidence if "machine" in item.record]
    # A job that ran on unlike GPUs has their names together. Each gate has its own.
    machines = [record["machine"] for record in records if "gpus" not in record["machine"]]
    processes = [timed for facts in subjects for timed in facts.processes]
    states = [timed.gpu_after for timed in processes if timed.gpu_after]
    builds = [item.json("build.json") for facts in subjects for item in facts.of_stage("build")]

    def spread(values: Sequence[int | None], unit: str) -> list[str]:
        known = sorted({value for value in values if value is not None})
        return [f"{known[0]}{f' to {known[-1]}' * (len(known) > 1)} {unit}"] if known else []

    terms = {
        "GPU": [f"{m['gpu']['name']}, {m['gpu']['arch']}, driver {m['gpu']['driver']}" for m in machines if m["gpu"]],
        "Clocks": [
            *spread([state.sm_mhz for state in states], "MHz (SM)"),
            *spread([state.memory_mhz for state in states], "MHz (memory), read after each timed process"),
        ],
        "Host": [
            *(f"{machine['cpu']}, {machine['system']}" for machine in machines),
            *spread([len(timed.cpus) for timed in processes], "CPUs allowed"),
            *spread([timed.threads for timed in processes], "threads a process"),
        ],
        "Revisions": [f"{r['variant']} is commit {r['commit'][:SHORT]}" for r in records if "commit" in r],
        "Build": [" ".join([build["compiler"], *build["flags"]]) for build in builds if build["compiler"]],
        "Tools": [f"{name} {version}" for record in records for name, version in record["tools"].items()],
    }
    yield Heading(2, "Machine and provenance")
    yield Terms([(term, "; ".join(dict.fromkeys(values))) for term, values in terms.items() if values])
    claims, manifest = Link("claims.json", "claims.json"), Link("manifest.json", "manifest.json")
    holds = " holds each file's SHA-256, inputs and commands; check it with "
    yield Paragraph([claims, " holds the verdicts as data. ", manifest, holds, Code("gpuwhy verify"), "."])
