"""A study's report, with the answer first."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import msgspec

from gpuwhy import units
from gpuwhy.analysis.timeline.result import View
from gpuwhy.claims.facts import DIAGNOSIS, VIEW, Facts
from gpuwhy.claims.outcome import Outcome
from gpuwhy.report import wording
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
from gpuwhy.report.timeline import diagnosis_section
from gpuwhy.report.timeline.answer import Answer
from gpuwhy.study.folders import SHORT
from gpuwhy.study.model import Study

TIMELINES = "timelines"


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
    yield Paragraph([Strong(study.name), f". {outcome.evidence.statement}{replayed * recorded}"], "banner")
    if outcome.trial:
        yield from trial_section.section(outcome.trial)
        yield from [Heading(2, "Why the fixes work"), *_claimed(outcome, subjects, trail)] * bool(outcome.claims)
    else:
        yield from _answer(outcome, subjects, trail)
    yield from operator_section.leads(subjects)
    if proposals := [] if subjects[0].subject.steps else list(proposal_section.section(study, subjects, cleaned)):
        yield Paragraph([Link("Test a finding", f"#{proposal_section.ANCHOR}"), ": each has a claim to paste in."])
    yield from evidence_section.attempts_note(trail)
    yield from request_section.section(outcome, subjects)
    yield from regression_section.section(outcome, subjects)
    yield from claim_section.section(outcome, subjects, trail)
    yield from capacity_section.section(outcome, subjects, trail)
    yield from _timelines(subjects)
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


def _answer(outcome: Outcome, subjects: Sequence[Facts], trail: Trail) -> Iterator[Block]:
    for failure in map(wording.gate_failure, outcome.failed_gates):
        yield Paragraph([Verdict("failed"), f" T{failure[1:]}. No figure of this variant is reported."], "lead")
    yield from regression_section.leads(outcome, subjects)
    yield from capacity_section.leads(outcome, subjects)
    yield from _claimed(outcome, subjects, trail)
    if not outcome.claims:
        yield from _unclaimed(outcome, subjects)


def _claimed(outcome: Outcome, subjects: Sequence[Facts], trail: Trail) -> Iterator[Block]:
    yield from claim_section.leads(outcome, subjects, trail)
    if measured := [claim for claim in outcome.claims if claim.measured_saving is not None]:
        caption = f"Each claim's saving, timed with no profiler. Intervals are at {units.percent(outcome.confidence)}."
        timings = timing_section.evidence([links.subject_of(claim, subjects) for claim in measured])
        wide, narrow = (figures.savings(measured, narrow=narrow) for narrow in (False, True))
        yield Figure("savings", wide, caption, [*timings, Link("claims.json", "claims.json")], narrow)


def _unclaimed(outcome: Outcome, subjects: Sequence[Facts]) -> Iterator[Block]:
    for row in outcome.comparisons:
        ratio = links.timed(wording.ratio(row.interval), row, subjects)
        notes = " ".join([*row.notes, *filter(None, [row.start_up])]).replace("`", "")
        rest = f" {wording.against(row)}. {notes}"
        yield Paragraph([Verdict(row.verdict), " ", Strong(row.label), " takes ", ratio, rest], "lead")
    for timeline in outcome.diagnoses[:1]:
        facts = links.subject_of(timeline, subjects)
        assert facts.diagnosis
        said, more = Answer(facts.diagnosis), Link("What the timeline shows", f"#{TIMELINES}")
        found = "fixes that the trace suggests, with their predicted gains." if timeline.findings else said.closing()
        yield Paragraph([Strong(timeline.label), f": {found or said.opening()} ", more], "lead")
        yield from (Paragraph(with_code(sentence)) for sentence in timeline.late)
        yield from [Bullets([advice.headline() for advice in said.findings()])] * bool(timeline.findings)
    for kernel in outcome.kernels[:1]:
        yield Paragraph([short(kernel.name), f": {kernel.verdict} ", Link("Kernels", "#kernels")], "lead")
    for timing in [] if outcome.comparisons else outcome.timings:
        inside = ", start-up included" * (not timing.harness and not timing.metric)
        taken = links.timed(wording.taken(timing), timing, subjects)
        yield Paragraph([Strong(timing.label), ": ", taken, f"{inside}."], "lead")


def _timelines(subjects: Sequence[Facts]) -> Iterator[Block]:
    """In a large study only baselines are drawn, since it is a baseline's trace that predicts a fix."""
    diagnosed = [(facts, facts.diagnosis) for facts in subjects if facts.diagnosis]
    if not diagnosed:
        return
    yield Heading(2, "What the timeline shows", TIMELINES)
    baselines = {(facts.subject.baseline, facts.subject.case) for facts in subjects}
    for number, (facts, diagnosis) in enumerate(diagnosed, 1):
        subject, (evidence,) = facts.subject, facts.of_stage("diagnose")
        drawn = subject.baseline is None or facts.key in baselines or len(diagnosed) <= figures.MOST
        view = msgspec.convert(evidence.json(VIEW), View) if drawn and VIEW in evidence.names else None
        section = diagnosis_section.section(diagnosis, view, f"timeline-{number}", facts.attribution, _kernels(facts))
        blocks = list(links.cited(section, [links.on(DIAGNOSIS, links.to(facts, "diagnose"))]))
        if number == 1 and not diagnosis.findings and facts.kernels:  # the answer is further down, in the kernel
            lead = len(diagnosis.damage) + 2
            yield from (*blocks[:lead], Folded(f"The timeline of {subject.label}", blocks[lead:]))
        elif number == 1:
            yield from (Heading(3, subject.label), *blocks)
        else:
            top = [f"{f.cause} {units.percent(f.saving)}" for f in diagnosis.findings[:1]]
            yield Folded(f"{subject.label}: {', '.join([*top, 'next scope ' + diagnosis.next_scope])}", blocks)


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
    yield Paragraph(
        [
            *(
                Link("claims.json", "claims.json"),
                " holds the verdicts as data. ",
                Link("manifest.json", "manifest.json"),
            ),
            *(" holds each file's SHA-256, inputs and commands; check it with ", Code("gpuwhy verify"), "."),
        ]
    )
