"""A diagnosis as part of a page: in a study's report, or by itself."""

from collections.abc import Iterator, Sequence

from gpuwhy.analysis.operators.result import Attribution
from gpuwhy.analysis.timeline.result import Against, Change, Diagnosis, KernelChange, View
from gpuwhy.formats.names import kernel_name
from gpuwhy.report.render.blocks import (
    Block,
    Bullets,
    Code,
    Figure,
    Heading,
    Paragraph,
    Span,
    Strong,
    Table,
    Terms,
    Text,
    joined,
)
from gpuwhy.report.render.full_names import short, standing_for
from gpuwhy.report.timeline import diagnosis_text as text
from gpuwhy.report.timeline import operator_text
from gpuwhy.report.timeline.timeline_figure import timeline
from gpuwhy.units import duration, percent, shortened

GROUPS_SHOWN = 6
CHANGES_SHOWN = 12
LONGEST_PHRASE = 120  # characters
KERNELS_NAMED = 12
INSTANCES_NAMED = 4  # of one kernel template


def page(name: str, diagnosis: Diagnosis, view: View | None, kernels: Sequence[str] = ()) -> Iterator[Block]:
    yield Heading(1, f"Why {name} is slow")
    yield Paragraph(f"Diagnosed from a trace by {', on '.join([diagnosis.source, *diagnosis.gpus])}.", "banner")
    if diagnosis.against:
        yield from _against(diagnosis.against)
        yield Heading(2, "The new trace")
    yield from section(diagnosis, view, "timeline", kernels=kernels)


def section(
    diagnosis: Diagnosis,
    view: View | None,
    figure_name: str,
    attribution: Attribution | None = None,
    kernels: Sequence[str] = (),
) -> Iterator[Block]:
    """`kernels` are the trace's whole kernel names: a diagnosis has only their functions' names."""

    def whole(name: str) -> Code:
        found = [each for each in kernels if kernel_name(each) == name] or [name]
        more = f"and {len(found) - INSTANCES_NAMED:,} more" * (len(found) > INSTANCES_NAMED)
        return standing_for(short(name, 80).text, *found[:INSTANCES_NAMED], more)

    def places(rows: str, position: int) -> list[Text]:
        """The cell that names a function and an operator, where the PyTorch profiler ran too."""
        return [operator_text.place(getattr(attribution, rows)[position].sites)] if attribution else []

    where = ["In your code"] * bool(attribution)
    yield from (Paragraph([Strong("Damaged trace."), f" {damage}"], "banner") for damage in diagnosis.damage)
    yield Paragraph([Strong(f"Next scope: {diagnosis.next_scope}."), f" {diagnosis.next_scope_reason}"], "lead")
    if findings := diagnosis.findings:
        yield Table(
            ["Cause", ">Predicted saving", "In the trace", *where, "Usual fix"],
            [
                [Code(f.cause), percent(f.saving), f.summary, *places("findings", i), f.fix]
                for i, f in enumerate(findings)
            ],
        )
        note = f"Each saving is of {text.saving_base(diagnosis)}, from a replay with that one fix. They do not add up."
        yield Paragraph(note, "note")
    if view:
        yield Figure(figure_name, timeline(view), f"Shown: {view.what}. The last row gives each moment to one cause.")
    if diagnosis.window_ns:
        terms: list[tuple[str, Text]] = [(term, value) for term, value in _facts(diagnosis).items() if value]
        labels = dict.fromkeys(bar.label for lane in (view.lanes if view else ()) for bar in lane.bars)
        functions = {kernel_name(each) for each in kernels}
        drawn = [whole(label) for label in labels if label in functions]
        more = f", and {len(drawn) - KERNELS_NAMED:,} more" * (len(drawn) > KERNELS_NAMED)
        terms += [("Kernels drawn", [*joined(drawn[:KERNELS_NAMED]), more])] if drawn else []
        yield Terms(terms)
    if groups := diagnosis.groups[:GROUPS_SHOWN]:
        yield Table(
            ["What repeats", "After, and before", "Dependency", "In", *where, ">Count", ">Added to the path"],
            [
                [
                    [f"{g.kind}: ", Code(g.cause)],
                    [whole(g.producer), " → ", whole(g.consumer)],
                    joined([_phrase(each) for each in (g.dependency, g.filled_by) if each], "; "),
                    short(text.context(g)) if text.context(g) else "–",
                    *places("groups", i),
                    f"{g.count:,}",
                    duration(g.added_ns),
                ]
                for i, g in enumerate(groups)
            ],
        )
        if diagnosis.group_count > len(groups):
            yield Paragraph(f"The largest {len(groups)} of {diagnosis.group_count:,} groups.", "note")
    if limits := text.other_limits(diagnosis):
        yield Bullets([f"Limit: {limit}" for limit in limits])


def _phrase(words: str) -> Span:
    """It may quote a range, whose name can be of any length."""
    return words if len(words) <= LONGEST_PHRASE else standing_for(shortened(words), words)


def _facts(diagnosis: Diagnosis) -> dict[str, str | None]:
    corrected = diagnosis.tracing_correction
    return {
        "Window": text.window(diagnosis),
        "Critical path": f"Of the window: {text.critical_path(diagnosis)}.",
        "Steady part": text.steady(diagnosis),
        "Tracing": None
        if corrected is None
        else f"With no profiler the same work takes {duration(corrected.untraced_ns)}. "
        f"To match that, the replays scale the host's cost of each call by {corrected.host_scale:.2f}.",
        "One-off costs": "; ".join(f"{duration(o.duration_ns)}, {o.name}" for o in diagnosis.one_offs[:GROUPS_SHOWN]),
        **text.apart(diagnosis),
        "Present, but cheap": ", ".join(f"{f.cause} ({percent(f.saving)})" for f in diagnosis.negligible),
    }


def _against(against: Against) -> Iterator[Block]:
    def times(change: Against | Change | KernelChange) -> list[Text]:
        return [duration(change.old_ns), duration(change.new_ns), text.signed(change.change_ns)]

    what = "One instance" if against.per == "instance" else "The window"
    yield Paragraph([Strong("{} went from {} to {} ({}).".format(what, *times(against)))], "lead")
    columns = [">Old", ">New", ">Change"]
    for by, split in (("Cause", against.by_cause), ("Range", against.by_range)):
        yield Table(
            [f"{by}, on the critical path", *columns], [[short(c.name), *times(c)] for c in split[:CHANGES_SHOWN]]
        )
    rows = [*against.by_kernel[:CHANGES_SHOWN], *against.unmatched[:CHANGES_SHOWN]]
    yield Table(
        ["Old kernel", "New kernel", "Matched by", ">Old GPU time", ">New GPU time", ">Change"],
        [
            [
                *(standing_for(text.kernels(side), *side) for side in (c.old, c.new)),
                c.matched_by or "no match",
                *times(c),
            ]
            for c in rows
        ],
    )
    if against.limits:
        yield Bullets([f"Limit: {limit}" for limit in against.limits])
