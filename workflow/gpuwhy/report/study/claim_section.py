"""The claims' part of the report. A capacity claim shares its lead, opening and closing."""

from collections.abc import Iterator, Mapping, Sequence

from gpuwhy import units
from gpuwhy.claims.facts import Facts
from gpuwhy.claims.measures import MEASURES
from gpuwhy.claims.outcome import WALL_TIME, AnyClaim, Challenge, Outcome, SavingClaim, Tested, printed
from gpuwhy.claims.predictions import BETWEEN_PROCESSES
from gpuwhy.claims.timings import OTHER_WORK
from gpuwhy.report import wording
from gpuwhy.report.render.blocks import (
    Block,
    Bullets,
    Code,
    Figure,
    Heading,
    Link,
    Paragraph,
    Span,
    Strong,
    Table,
    Terms,
    Text,
    Verdict,
    joined,
    with_code,
)
from gpuwhy.report.render.full_names import short
from gpuwhy.report.study import links
from gpuwhy.report.study.evidence_section import Trail
from gpuwhy.report.why import chain as chains
from gpuwhy.report.why import chain_figure
from gpuwhy.report.why.chain import Chain, Step
from gpuwhy.study.model import DEFAULT_CASE, Subject

LATE = "written after its evidence"


def _verdict(claim: AnyClaim) -> list[Span]:
    late: list[Span] = [" ", Verdict(LATE)] if claim.declared == "after" else []
    return [Verdict(claim.verdict), *late]


def lead(claim: AnyClaim, anchor: str, *text: Span) -> Paragraph:
    """A claim of either kind, at the top of the report."""
    return Paragraph([*_verdict(claim), " ", *text, Link(f"Claim: {claim.id}", f"#{anchor}")], "lead")


def why_not(claim: AnyClaim) -> list[Span]:
    """For the lead of a claim that is not supported."""
    reasons = wording.objections(claim)
    return [Strong("Why:"), *with_code(f" {' '.join(reasons)} ")] if reasons else []


def opening(claim: AnyClaim, anchor: str, terms: Sequence[tuple[str, Text]], trail: Trail) -> Iterator[Block]:
    """How the section of a claim of either kind begins."""
    earlier = [Link(trail.steps[path].label, path) for path in claim.declared_after]
    listed: list[Span] = [" It came after: ", *joined(earlier), "."] if earlier else []
    yield Heading(2, [f"Claim: {claim.id} ", *_verdict(claim)], anchor)
    yield Bullets([with_code(reason) for reason in claim.reasons])
    yield Terms([*terms, ("Written", [*with_code(wording.declared(claim)), *listed])])


def closing(chain: Chain, anchor: str) -> Iterator[Block]:
    yield Heading(3, "Evidence")
    drawn, linked = (chain_figure.draw(chain, linked=linked) for linked in (False, True))
    evidence = [Link("each job's files and commands", "#jobs")]
    yield Figure(f"{anchor}-chain", drawn, chain_figure.CAPTION, evidence, linked_svg=linked)
    command = Code(wording.command(["gpuwhy", "why", "PATH", chain.claim]))
    yield Paragraph([command, " prints this chain, and checks each file in it."], "note")


def leads(outcome: Outcome, subjects: Sequence[Facts], trail: Trail) -> Iterator[Block]:
    for number, claim in enumerate(outcome.claims, 1):
        saving = links.timed(wording.saving(claim), claim, subjects)
        effect: list[Span] = [" saves ", saving, f" of the {wording.time(claim)} of {claim.baseline}"]
        if claim.predicted_saving is not None:
            effect += ["; ", _predicted(claim, trail.chain(claim, outcome).steps), " was predicted"]
        effect += [". ", *with_code("".join(f"{note} " for note in claim.notes if note.startswith(OTHER_WORK)))]
        if claim.measured_saving is None:
            effect = [" was not compared. "]
        effect += [] if outcome.trial else why_not(claim)
        yield lead(claim, f"claim-{number}", Strong(claim.mechanism), " ", Code(claim.treatment), *effect)
        if claim.verdict == "supported" and not outcome.trial:
            yield from _change(claim, subjects)


def _change(claim: SavingClaim, subjects: Sequence[Facts]) -> Iterator[Block]:
    """In the words of the study's author, where it has some."""
    described = {facts.subject.variant: facts.subject.description for facts in subjects}
    if described[claim.treatment]:
        old, new = (
            f" (“{(described[name] or '').rstrip('.')}”)" * bool(described[name])
            for name in (claim.baseline, claim.treatment)
        )
        change: list[Span] = [" go from ", Code(claim.baseline), f"{old} to ", Code(claim.treatment), f"{new}."]
        yield Paragraph([Strong("What to change:"), *change])


def section(outcome: Outcome, subjects: Sequence[Facts], trail: Trail) -> Iterator[Block]:
    for number, claim in enumerate(outcome.claims, 1):
        variants = {facts.subject.variant: facts for facts in subjects if facts.subject.case == claim.case}
        yield from _claim(claim, f"claim-{number}", variants, trail.chain(claim, outcome), trail)


def _claim(
    claim: SavingClaim, anchor: str, variants: Mapping[str, Facts], chain: Chain, trail: Trail
) -> Iterator[Block]:
    timing = links.to(variants[claim.baseline], "timing")
    baseline, treatment = variants[claim.baseline].subject, variants[claim.treatment].subject
    slow, fast = ("Regression", "Healthy") if claim.regression else ("Baseline", "With the change")
    terms: list[tuple[str, Text]] = [
        ("The explanation", claim.mechanism),
        ("Workload", workload(baseline)),
        ("What is timed", _boundaries(baseline, treatment)),
        (slow, _variant(baseline)),
        (fast, _variant(treatment)),
        ("Effect on the time", _effect(claim, chain.steps, timing)),
    ]
    yield from opening(claim, anchor, terms, trail)
    if claim.predictions:
        yield Heading(3, "What the explanation predicts")
        rows = [_prediction(tested, claim, chain.steps) for tested in claim.predictions]
        yield Table(["Measure", "Prediction", f">{slow}", f">{fast}", "Outcome"], rows)
        yield Paragraph("Each figure is for one repetition, or for one profiled launch.", "note")
    if claim.rivals:
        against = claim.treatment if claim.regression else claim.baseline
        yield Heading(3, "Other explanations")
        yield Table(
            ["Explanation", "Variant that tests it", "What that changed", ">Effect on time, at most", "Outcome"],
            [_rival(rival, against, chain.steps, timing) for rival in claim.rivals],
        )
        note = (
            "Each has a variant that changes only what that explanation blames. If the time hardly moves, the "
            f"explanation is wrong. The effect is 1 − shorter / longer, of the {wording.time(claim)} of that variant "
            f"and of {against}. {wording.NARROWER}"
        )
        yield Paragraph(note, "note")

    yield Heading(3, "Limits")
    limits = [*claim.limits, "The verdict is for this workload, at these parameters, on this machine."]
    if variants[claim.baseline].capture and any(map(_is_captured_time, claim.predictions)):
        limits.append(
            "Durations in a trace come from one process of each variant, and tracing slows the CPU. They show the "
            "mechanism, and do not measure speed. They count against a prediction only when they miss it by over "
            f"{BETWEEN_PROCESSES:.0%}."
        )
    yield Bullets([with_code(limit) for limit in limits])
    yield from closing(chain, anchor)


def _predicted(claim: SavingClaim, steps: Sequence[Step]) -> Span:
    return _read_from(wording.or_dash(units.percent, claim.predicted_saving), chains.of_predicted_saving(steps, claim))


def _read_from(figure: str, steps: Sequence[Step]) -> Span:
    """Where a variant has several profiles and the claim names no kernel, claims.json has the figure itself."""
    return Link(figure, steps[0].link if len(steps) == 1 else "claims.json")


def _is_captured_time(tested: Tested) -> bool:
    return tested.unit == "ns" and MEASURES[tested.measure].stage == "capture"


def workload(subject: Subject) -> list[Span]:
    program = ":".join(subject.workload).rpartition("/")[2] if subject.workload else wording.command(subject.command)
    params = ", ".join(f"{name} = {value}" for name, value in subject.params.items())
    case = "" if subject.case == DEFAULT_CASE else f" (case {subject.case})"
    return [Code(program), f", with {params}{case}" if params else ""]


def boundary(subject: Subject) -> str:
    given = subject.boundary
    parts = [
        f"{word} {text.rstrip('.')}."
        for word, text in (("Includes", given.includes), ("Excludes", given.excludes))
        if text
    ]
    return f"“{given.name}”. {' '.join(parts) or 'One repetition of the workload; the study says no more.'}"


def _boundaries(baseline: Subject, treatment: Subject) -> str:
    if baseline.boundary == treatment.boundary:
        return boundary(baseline)
    return f"They differ. {baseline.variant}: {boundary(baseline)} {treatment.variant}: {boundary(treatment)}"


def _variant(subject: Subject) -> Text:
    return [Code(subject.variant), f": {subject.description}" if subject.description else ""]


def _effect(claim: SavingClaim, steps: Sequence[Step], timing: Link) -> Text:
    if claim.measured_saving is None:
        return "Not reported, since a gate failed or a time is missing."
    old, new = wording.figures(claim.metric, claim.baseline_time_ns, claim.treatment_time_ns)
    whose = "regression's" if claim.regression else "baseline's"
    what = "a repetition" if claim.time == WALL_TIME else f"in {claim.metric.name if claim.metric else claim.time}"
    text: list[Span] = [f"From {old} to {new} {what}, with no profiler. The saving is "]
    text += [links.on(wording.saving(claim), timing), f" of the {whose} {claim.time if claim.metric else 'time'}."]
    if claim.predicted_saving is not None:
        text += [f" From the {whose} evidence alone, ", _predicted(claim, steps), " was predicted."]
    if claim.kernel and claim.predicted_kernel_saving:
        share = units.percent(claim.predicted_kernel_saving)
        text += [" It comes from replaying the timeline with ", short(claim.kernel), f" {share} shorter."]
    return [*text, *with_code("".join(f" {note}" for note in claim.notes))]


def _measure(tested: Tested) -> list[Span]:
    measure: list[Span] = joined([Code(word) for word in (tested.measure, tested.metric) if word], " ")
    if tested.name and MEASURES[tested.measure].choices:
        return [*measure, f", {tested.name}"]
    return [*measure, " of ", short(tested.name)] if tested.name else measure


def _amounts(tested: Tested, steps: Sequence[Step], *variants: str) -> list[Span]:
    return [
        amount if amount == "–" else _read_from(amount, chains.of_measure(steps, tested, variant))
        for amount, variant in zip(wording.amounts(tested), variants, strict=True)
    ]


def _prediction(tested: Tested, claim: SavingClaim, steps: Sequence[Step]) -> list[Text]:
    why = tested.limit
    if tested.outcome == "undecided" and None not in (tested.ci_low, tested.ci_high):
        why = f"the ratio may be {tested.ci_low:.2f} to {tested.ci_high:.2f}"
    outcome: Text = [Verdict(tested.outcome), *(with_code(f" {why}") if why else [])]
    amounts = _amounts(tested, steps, claim.baseline, claim.treatment)
    return [_measure(tested), wording.change(tested), *amounts, outcome]


def _rival(rival: Challenge, against: str, steps: Sequence[Step], timing: Link) -> list[Text]:
    moves = rival.moves
    moved = [moves.limit] if moves.limit else joined(_amounts(moves, steps, against, rival.control), " → ")
    return [
        [Code(rival.id), f": {rival.mechanism}" if rival.mechanism else ""],
        Code(rival.control),
        [*_measure(moves), ": ", *moved],
        "–" if rival.largest_effect is None else links.on(units.percent(rival.largest_effect), timing),
        Verdict(printed(rival.outcome)),
    ]
