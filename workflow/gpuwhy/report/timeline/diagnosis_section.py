"""A diagnosis as part of a page: in a study's report, or by itself."""

from collections.abc import Iterator, Sequence

from gpuwhy.analysis.operators.result import Attribution
from gpuwhy.analysis.ranks.result import JobDiagnosis
from gpuwhy.analysis.timeline.result import Diagnosis, View
from gpuwhy.formats.names import kernel_name
from gpuwhy.report.ranks import job_section
from gpuwhy.report.render.blocks import (
    Block,
    Bullets,
    Code,
    Folded,
    Heading,
    Paragraph,
    Span,
    Table,
    Terms,
    Text,
    as_sections,
    joined,
    with_code,
)
from gpuwhy.report.render.full_names import cut, short, standing_for
from gpuwhy.report.timeline import answer_section, legend, operator_text, roofline_figure, timeline_figure
from gpuwhy.report.timeline import diagnosis_text as text
from gpuwhy.report.timeline.answer import Answer
from gpuwhy.report.timeline.split_figure import split
from gpuwhy.units import duration, percent

GROUPS_SHOWN = 6
MOST_OPERATORS, OPERATORS_IN_BRIEF = 200, 20
LONGEST_PHRASE = 120  # characters
KERNELS_NAMED = 12
INSTANCES_NAMED = 4  # of one kernel template
_ROWS = (
    "The last row gives each moment to what the step was waiting for. "
    "The profiler slows the CPU, so the waits for it are longer here than in a normal run."
)
_FLAME = "It runs from ranges and modules down to operators and kernels."


def page(name: str, diagnosis: Diagnosis, view: View | None, kernels: Sequence[str] = ()) -> Iterator[Block]:
    yield Heading(1, f"What changed in {name}" if diagnosis.against else f"Where the time goes in {name}")
    yield Paragraph(f"Diagnosed from a trace by {', on '.join([diagnosis.source, *diagnosis.gpus])}.", "note")
    if diagnosis.against:
        yield from answer_section.change(diagnosis.against)
        yield Heading(2, "The new trace", is_open=True)
    yield from summary(diagnosis, view, "timeline")
    yield from as_sections(details(diagnosis, view, "timeline", kernels=kernels))


def summary(
    diagnosis: Diagnosis, view: View | None, figure_name: str, attribution: Attribution | None = None
) -> Iterator[Block]:
    """What is slow, what to change, and what that gains."""
    if isinstance(diagnosis, JobDiagnosis):
        yield from job_section.summary(diagnosis, view, figure_name)
        return
    yield from (*answer_section.opening(diagnosis), *split(diagnosis, view))
    sites = [each.sites for each in attribution.findings] if attribution else []
    places = [operator_text.place(each) if each else [] for each in sites]
    yield from answer_section.cards(diagnosis, places, timeline_figure.choices(figure_name, view, diagnosis.findings))


def details(
    diagnosis: Diagnosis,
    view: View | None,
    figure_name: str,
    attribution: Attribution | None = None,
    kernels: Sequence[str] = (),
    *,
    in_full: bool = True,
) -> Iterator[Folded]:
    """`kernels` are the trace's whole kernel names: a diagnosis has only their functions' names.

    Unless `in_full`, the timeline is the only figure.
    """
    if isinstance(diagnosis, JobDiagnosis):
        yield from job_section.details(diagnosis, view, figure_name)
        return
    if view:
        caption = f"Shown: {view.what}. {_ROWS}"
        yield Folded("Timeline", [timeline_figure.step(figure_name, view, diagnosis.findings, caption)], True)
    if in_full and view and any(lane.bars[1:] for lane in view.flame):
        each = " in one step" * bool(Answer(diagnosis).step.marked_by)
        caption = f"A box is as wide as its GPU time{each}, and the boxes under it are what it calls. {_FLAME}"
        yield Folded("Flame graph", [timeline_figure.flame(f"{figure_name}-flame", view.flame, caption)], True)
    if table := list(answer_section.operators(diagnosis, MOST_OPERATORS if in_full else OPERATORS_IN_BRIEF)):
        yield Folded("Operators and kernels", table, True)
    if in_full and (roofline := roofline_figure.of(f"{figure_name}-roofline", diagnosis)):
        yield Folded("Roofline", [roofline], True)
    if waits := list(_waits(diagnosis, attribution, kernels)):
        yield Folded("Where the GPU waits", waits)
    if diagnosis.window_ns:
        yield Folded("About this trace", [_about(diagnosis, view, kernels)])
    if limits := text.other_limits(diagnosis):
        yield Folded("What the trace can't show", [Bullets([with_code(limit) for limit in limits])], True)


def _whole(name: str, kernels: Sequence[str]) -> Code:
    found = [each for each in kernels if kernel_name(each) == name] or [name]
    more = f"and {len(found) - INSTANCES_NAMED:,} more" * (len(found) > INSTANCES_NAMED)
    return standing_for(short(name, 80).text, *found[:INSTANCES_NAMED], more)


def _about(diagnosis: Diagnosis, view: View | None, kernels: Sequence[str]) -> Terms:
    terms: list[tuple[str, Text]] = [(term, value) for term, value in _facts(diagnosis).items() if value]
    labels = dict.fromkeys(bar.label for lane in (view.lanes if view else ()) for bar in lane.bars)
    functions = {kernel_name(each) for each in kernels}
    drawn = [label for label in labels if label in functions]
    more = f", and {len(drawn) - KERNELS_NAMED:,} more" * (len(drawn) > KERNELS_NAMED)
    named = joined([_whole(label, kernels) for label in drawn[:KERNELS_NAMED]])
    return Terms([*terms, ("Kernels drawn", [*named, more])] if drawn else terms)


def _waits(diagnosis: Diagnosis, attribution: Attribution | None, kernels: Sequence[str]) -> Iterator[Block]:
    if groups := list(Answer(diagnosis).gaps().items())[:GROUPS_SHOWN]:
        where = ["In your code"] * bool(attribution)
        yield Table(
            ["Kind of wait", "Between", "Waiting for", "In", *where, ">Count", ">Time added"],
            [
                [
                    f"{legend.label(g.cause)} ({g.kind})",
                    [_whole(g.producer, kernels), " → ", _whole(g.consumer, kernels)],
                    joined([_phrase(each) for each in (g.dependency, g.filled_by) if each], "; "),
                    short(text.context(g)) if text.context(g) else "–",
                    *([operator_text.place(attribution.groups[i].sites)] if attribution else []),
                    f"{g.count:,}",
                    duration(g.added_ns),
                ]
                for i, g in groups
            ],
        )
        some = f" These are the largest {len(groups)} of {diagnosis.group_count:,}." * (
            diagnosis.group_count > len(groups)
        )
        yield Paragraph(f"Each row is a wait that repeats, with its total over all the diagnosed steps.{some}", "note")


def _phrase(words: str) -> Span:
    """It may quote a range, whose name can be of any length."""
    return words if len(words) <= LONGEST_PHRASE else cut(words)


def _facts(diagnosis: Diagnosis) -> dict[str, str | None]:
    corrected = diagnosis.tracing_correction
    return {
        "What was diagnosed": text.window(diagnosis),
        "Critical path": f"The chain of work that sets the pace. As traced, it is {text.critical_path(diagnosis)}.",
        "Where to look next": diagnosis.next_scope_reason,
        "What repeats": text.steady(diagnosis),
        "The profiler's cost": None
        if corrected is None or corrected.estimated
        else f"With no profiler the same work takes {duration(corrected.untraced_ns)}. "
        f"To match that, the predictions multiply each call's time on the CPU by {corrected.host_scale:.2f}.",
        "One-off costs": "; ".join(f"{duration(o.duration_ns)}, {o.name}" for o in diagnosis.one_offs[:GROUPS_SHOWN]),
        **text.apart(diagnosis),
        "Found, but not worth fixing": ", ".join(
            f"{legend.label(f.cause)} ({percent(f.saving)})" for f in diagnosis.negligible
        ),
    }
