"""What a diagnosis begins with, as part of a page or of a notebook's cell."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gpuwhy.analysis.timeline.result import Against, Change, Diagnosis, KernelChange, OperatorChange
from gpuwhy.report.render.blocks import (
    Block,
    Bullets,
    Choice,
    Code,
    Folded,
    Link,
    Listing,
    Paragraph,
    Span,
    Strong,
    Table,
    Text,
    with_code,
)
from gpuwhy.report.render.full_names import cut, short, standing_for
from gpuwhy.report.timeline import answer, legend
from gpuwhy.report.timeline import diagnosis_text as text
from gpuwhy.report.timeline.answer import Answer, Fix, Row
from gpuwhy.units import duration

OPERATORS_SHOWN = 8
CHANGES_SHOWN = 12
LONGEST_INPUTS = 80  # characters


def opening(diagnosis: Diagnosis) -> Iterator[Block]:
    yield from (Paragraph(answer.damaged(damage), "banner") for damage in diagnosis.damage)
    yield Paragraph(Answer(diagnosis).opening(), "lead")


def findings(diagnosis: Diagnosis) -> Iterator[Block]:
    yield from (*opening(diagnosis), *cards(diagnosis))


def cards(
    diagnosis: Diagnosis, places: Sequence[list[Span]] = (), choices: Mapping[int, Choice] | None = None
) -> Iterator[Block]:
    """One for each finding. `choices` are their places in a timeline.

    `places` are their functions and operators, where a study ran the PyTorch profiler beside nsys.
    """
    said = Answer(diagnosis)
    best = answer.best_fix(every := said.findings())
    for at, advice in enumerate(every):
        site = places[at] if at < len(places) and places[at] else [_cut(advice.site)] if advice.site else []
        seen: list[Span] = [Strong("What is slow:"), " ", *(["In ", *site, ". "] * bool(site)), *with_code(advice.seen)]
        if choices and at in choices:
            seen += [" ", Link("Show it on the timeline", f"#{choices[at].anchor}")]
        blocks = [Paragraph(seen), *_fix("What to change:", advice.fix)]
        for lead, option in advice.others():
            words: list[Span] = [f"{lead} ", *with_code(option.words)]
            blocks.append(Folded(words, [Listing(option.code)], option is best) if option.code else Paragraph(words))
        title: list[Span] = [Strong(f"{at + 1}. {advice.label}"), " (", Code(advice.cause), "). Predicted gain: "]
        is_open = at == 0 or any(option is best for option in advice.options)
        yield Folded([*title, Strong(advice.fix.gain)], blocks, is_open, legend.colour(advice.cause))
    if closing := said.closing():
        yield Paragraph(with_code(closing), "note" if diagnosis.findings else "lead")
    if together := said.plan_title():
        steps = (block for fix in said.plan() for block in _fix(f"To {duration(fix.after_ns)}:", fix))
        yield Folded(Strong(together), [Paragraph(answer.IN_ORDER), *steps], True, legend.colour("kernel"))


def _fix(title: str, fix: Fix) -> list[Block]:
    return [Paragraph([Strong(title), " ", *with_code(fix.words)]), *([Listing(fix.code)] if fix.code else [])]


def operators(diagnosis: Diagnosis, most: int = OPERATORS_SHOWN) -> Iterator[Block]:
    said = Answer(diagnosis)
    if not (rows := said.operators(most)):
        return
    yield replace(_operators(rows), shown=OPERATORS_SHOWN if len(rows) > OPERATORS_SHOWN else None)
    peak = " The peak is the GPU's, in arithmetic or in memory traffic, whichever is nearer."
    each = " Calls and times are for one step." * bool(said.step.marked_by)
    note = f"A share is the row's GPU time over the step's time.{each}" + peak * any(row.peak for row in rows)
    yield Paragraph(note, "note")
    yield from map(Paragraph, filter(None, [said.utilisation()]))


def _operators(rows: Sequence[Row]) -> Table:
    columns: dict[str, list[Text]] = {
        "Operator or kernel": [short(row.name) for row in rows],
        "Inputs": [row.inputs and _cut(row.inputs) for row in rows],
        ">Calls": [row.calls for row in rows],
        ">GPU time": [row.time for row in rows],
        ">Share": [row.share for row in rows],
        ">Of the peak": [row.peak for row in rows],
        "Called from": [row.site and _cut(row.site) for row in rows],
    }
    filled = {header: cells for header, cells in columns.items() if any(cells)}
    return Table(list(filled), list(zip(*filled.values(), strict=True)))


def _cut(words: str) -> Code:
    return cut(words, LONGEST_INPUTS)


def change(against: Against) -> Iterator[Block]:
    def times(row: Change | KernelChange | OperatorChange) -> list[Text]:
        return [duration(row.old_ns), duration(row.new_ns), text.signed(row.change_ns)]

    *differences, changed = answer.changed(against)
    yield from (Paragraph(difference, "banner") for difference in differences)
    yield Paragraph(Strong(changed), "lead")
    gpu_times = [">Old GPU time", ">New GPU time", ">Change"]
    if by_operator := against.by_operator[:CHANGES_SHOWN]:
        yield Table(
            ["Operator and inputs", ">Calls", *gpu_times],
            [
                [_cut(text.operator(c)), f"{answer.calls(c.old_calls)} → {answer.calls(c.new_calls)}", *times(c)]
                for c in by_operator
            ],
        )
    for by, split in (("Cause", against.by_cause), ("Range", against.by_range)):
        rows = [[short(c.name), *times(c)] for c in split[:CHANGES_SHOWN]]
        yield Table([f"{by}, on the critical path", ">Old", ">New", ">Change"], rows)
    kernels = Table(
        ["Old kernel", "New kernel", "Matched by", *gpu_times],
        [
            [
                *(standing_for(text.kernels(side), *side) for side in (c.old, c.new)),
                c.matched_by or "no match",
                *times(c),
            ]
            for c in (*against.by_kernel[:CHANGES_SHOWN], *against.unmatched[:CHANGES_SHOWN])
        ],
    )
    yield Folded("By kernel", [kernels]) if by_operator else kernels
    if against.limits:
        yield Bullets([f"Limit: {limit}" for limit in against.limits])
