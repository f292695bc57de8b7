"""A study's kernels: what limits each, and what its treatments changed, down to the instructions."""

from collections.abc import Iterator, Mapping, Sequence

from gpuwhy import units
from gpuwhy.analysis.instructions.comparison import compare
from gpuwhy.analysis.instructions.counting import count
from gpuwhy.analysis.instructions.questions import answers
from gpuwhy.analysis.kernel.demand import label
from gpuwhy.analysis.kernel.diagnosis import Diagnosed
from gpuwhy.claims import kernels as evidence
from gpuwhy.claims.facts import EXPLANATION, Facts, Missing
from gpuwhy.claims.stage_files import ListedKernel
from gpuwhy.evidence.record import Evidence
from gpuwhy.formats.names import kernel_name
from gpuwhy.formats.sass import Instruction
from gpuwhy.report.instructions import instructions_section
from gpuwhy.report.kernel import kernel_section, kernel_text
from gpuwhy.report.render.blocks import Block, Code, Folded, Heading, Link, Paragraph, Table, Text, joined
from gpuwhy.report.render.full_names import linked, short
from gpuwhy.report.study import links
from gpuwhy.study.model import Study

MOST_BESIDE = 3  # variants beside a baseline in one figure
MOST_IN_FULL = 8  # kernels; a long sweep reads better as a table


def kernels(study: Study, subjects: Sequence[Facts], reasons: Mapping[tuple[str, str, str], str]) -> Iterator[Block]:
    """`reasons` says why each variant, case and kernel was profiled."""
    shown = [(facts, about.name) for facts in subjects if _leads(facts, subjects, study) for about in facts.profiles]
    compiled = _compiled(subjects)
    if shown or compiled:
        yield Heading(2, "Kernels", "kernels")
    for number, (facts, name) in enumerate(shown[:MOST_IN_FULL], 1):
        subject = facts.subject
        blocks = list(_kernel(facts, name, _treatments(facts, subjects, study), f"kernel-{number}"))
        why = f"It was profiled because {reasons[subject.variant, subject.case, name]}."
        blocks.insert(0, Paragraph(f"{why} Each variant's counters are of one warmed launch under ncu.", "note"))
        if number == 1:
            yield from (Heading(3, [_named(facts, name), f" in {subject.label}"]), *blocks)
        else:
            top = f": {kernel_text.top(facts.kernels[name])}" if name in facts.kernels else ""
            yield Folded(f"{units.shortened(name)} in {subject.label}{top}", blocks)
    if rows := [_profiled(facts, name, kernel) for facts in subjects for name, kernel in facts.kernels.items()]:
        yield Heading(3, "All profiles and listings")
        yield Table(["Kernel", "Variant", ">Duration under ncu", "Limited by", "Top finding, of the kernel"], rows)
    if compiled:
        yield Table(
            ["SASS", "Variants", ">Instructions", ">Registers", ">Shared memory", "Spills and local arrays"], compiled
        )


def _named(facts: Facts, name: str) -> Code:
    return kernel_section.named(facts.kernels[name]) if name in facts.kernels else short(name)


def _treatments(baseline: Facts, subjects: Sequence[Facts], study: Study) -> list[Facts]:
    """The variants that are compared with it, but for those that are only a rival's control."""
    controls = {rival.control for claim in study.claims for rival in claim.rivals}
    controls -= {claim.treatment for claim in study.claims}
    own = baseline.subject.variant, baseline.subject.case
    compared = [facts for facts in subjects if (facts.subject.baseline, facts.subject.case) == own and not facts.failed]
    return [facts for facts in compared if facts.subject.variant not in controls][:MOST_BESIDE]


def _leads(facts: Facts, subjects: Sequence[Facts], study: Study) -> bool:
    return facts.subject.baseline is None or bool(_treatments(facts, subjects, study))


def _counterpart(name: str, baseline: Facts, other: Facts) -> str | None:
    """The kernel of the same name; or, where a fix renamed it, the heaviest one that the baseline lacks."""
    own, others = ([about.name for about in facts.profiles] for facts in (baseline, other))
    new = [each for each in others if each not in own]
    return name if name in others else evidence.heaviest(other, new) if new else None


def _kernel(baseline: Facts, name: str, treatments: Sequence[Facts], figure: str) -> Iterator[Block]:
    named = [(baseline, name), *((f, other) for f in treatments if (other := _counterpart(name, baseline, f)))]
    sources = evidence.sources(baseline)
    if name in baseline.kernels:
        diagnosed = {facts.subject.variant: facts.kernels[own] for facts, own in named if own in facts.kernels}
        explained = [
            links.on(facts.subject.variant, links.to(facts, "explain", kernel=own))
            for facts, own in named
            if own in facts.kernels
        ]
        yield from kernel_section.section(diagnosed, sources, figure, explained)

    codes, answered, listings = {}, {}, {}
    for facts, own in named:
        try:
            codes[variant := facts.subject.variant] = evidence.instructions(facts, own)
        except Missing:
            continue
        listings[variant] = links.on(variant, _listing(facts, own))
        counted = own in facts.kernels and facts.kernels[own].instructions
        answered[variant] = counted or answers(codes[variant])
    if (first := baseline.subject.variant) not in codes:
        return
    yield Heading(3, "Instructions")
    yield from links.cited(instructions_section.answers(answered), list(listings.values()))
    for facts, _ in named[1:]:
        if (variant := facts.subject.variant) in codes:
            yield Heading(3, ["SASS of ", Code(first), " and ", Code(variant)])
            comparison = compare(codes[first], codes[variant], sources, evidence.sources(facts))
            yield from instructions_section.side_by_side(comparison, (first, variant), rows_shown=5)
            yield Paragraph(["The listings: ", *joined([listings[first], listings[variant]]), "."], "note")


def _listing(facts: Facts, name: str) -> Link:
    """A profiled kernel's listing; or, for one that the sass stage could not list, its profile."""
    mangled = next(about.mangled for about in facts.profiles if about.name == name)
    for kernel in evidence.listed(facts):
        if kernel.mangled == mangled:
            return links.to(facts, "sass", kernel.listing)
    return links.to(facts, "profile", kernel=name)


def _profiled(facts: Facts, name: str, kernel: Diagnosed) -> list[Text]:
    item = next(each for each in facts.of_stage("explain") if each.record.get("kernel") == name)
    return [
        linked(short(name), item.relative(EXPLANATION)),
        facts.subject.label,
        units.duration(kernel.duration_ns) if kernel.duration_ns else "–",
        label(kernel.limited_by) if kernel.limited_by else "–",
        kernel_text.top(kernel),
    ]


def _compiled(subjects: Sequence[Facts]) -> list[list[Text]]:
    users: dict[str, list[Facts]] = {}
    for facts in subjects:
        if facts.sass:
            users.setdefault(facts.of_stage("sass")[0].folder, []).append(facts)
    rows: list[list[Text]] = []
    for sharing in users.values():
        (item,), listings = sharing[0].of_stage("sass"), sharing[0].sass
        assert listings is not None
        for kernel in sorted(listings.kernels, key=lambda kernel: kernel.mangled):
            labels = kernel.subjects or [facts.subject.label for facts in sharing]
            named = linked(short(kernel_name(kernel.mangled)), item.relative(kernel.listing))
            named += [" (", Link("PTX", item.relative(kernel.ptx)), ")"] if kernel.ptx else []
            rows.append(
                [
                    named,
                    "all" if len(labels) == len(subjects) else ", ".join(labels),
                    f"{count(_code(item, kernel)):,}",
                    str(kernel.registers),
                    units.size(kernel.shared_bytes),
                    _spills(kernel),
                ]
            )
    return rows


def _code(item: Evidence, kernel: ListedKernel) -> Sequence[Instruction]:
    listed = evidence.functions(item.path(kernel.listing))
    return next((each.instructions for each in listed if each.mangled == kernel.mangled), ())


def _spills(kernel: ListedKernel) -> str:
    if not (kernel.stack_bytes or kernel.local_loads or kernel.local_stores):
        return "none"
    return f"{units.size(kernel.stack_bytes)} a thread; {kernel.local_stores} stores, {kernel.local_loads} loads"
