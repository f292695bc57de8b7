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
    Figure,
    Folded,
    Heading,
    Paragraph,
    Span,
    Table,
    Terms,
    Text,
    joined,
    with_code,
)
from gpuwhy.report.render.full_names import short, standing_for
from gpuwhy.report.timeline import answer_section, operator_text
from gpuwhy.report.timeline import diagnosis_text as text
from gpuwhy.report.timeline.answer import Answer
from gpuwhy.report.timeline.timeline_figure import timeline
from gpuwhy.units import duration, percent, shortened

GROUPS_SHOWN = 6
LONGEST_PHRASE = 120  # characters
KERNELS_NAMED = 12
INSTANCES_NAMED = 4  # of one kernel template


def page(name: str, diagnosis: Diagnosis, view: View | None, kernels: Sequence[str] = ()) -> Iterator[Block]:
    yield Heading(1, f"What changed in {name}" if diagnosis.against else f"Where the time goes in {name}")
    yield Paragraph(f"Diagnosed from a trace by {', on '.join([diagnosis.source, *diagnosis.gpus])}.", "banner")
    if diagnosis.against:
        yield from answer_section.change(diagnosis.against)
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
    if isinstance(diagnosis, JobDiagnosis):
        yield from job_section.section(diagnosis, view, figure_name)
        return
    places = [each.sites for each in attribution.findings] if attribution else []
    yield from answer_section.findings(diagnosis, [operator_text.place(sites) if sites else [] for sites in places])
    yield from answer_section.operators(diagnosis)
    if diagnosis.window_ns:
        yield Folded(
            "The timeline, and the GPU's waits", list(_details(diagnosis, view, figure_name, attribution, kernels))
        )
    if limits := text.other_limits(diagnosis):
        yield Bullets([with_code(f"Limit: {limit}") for limit in limits])


def _details(
    diagnosis: Diagnosis, view: View | None, figure_name: str, attribution: Attribution | None, kernels: Sequence[str]
) -> Iterator[Block]:
    def whole(name: str) -> Code:
        found = [each for each in kernels if kernel_name(each) == name] or [name]
        more = f"and {len(found) - INSTANCES_NAMED:,} more" * (len(found) > INSTANCES_NAMED)
        return standing_for(short(name, 80).text, *found[:INSTANCES_NAMED], more)

    if view:
        yield Figure(figure_name, timeline(view), f"Shown: {view.what}. The last row gives each moment to one cause.")
    terms: list[tuple[str, Text]] = [(term, value) for term, value in _facts(diagnosis).items() if value]
    labels = dict.fromkeys(bar.label for lane in (view.lanes if view else ()) for bar in lane.bars)
    functions = {kernel_name(each) for each in kernels}
    drawn = [whole(label) for label in labels if label in functions]
    more = f", and {len(drawn) - KERNELS_NAMED:,} more" * (len(drawn) > KERNELS_NAMED)
    terms += [("Kernels drawn", [*joined(drawn[:KERNELS_NAMED]), more])] if drawn else []
    yield Terms(terms)
    if groups := list(Answer(diagnosis).gaps().items())[:GROUPS_SHOWN]:
        where = ["In your code"] * bool(attribution)
        yield Table(
            ["What repeats", "After, and before", "Dependency", "In", *where, ">Count", ">Added to the path"],
            [
                [
                    [f"{g.kind}: ", Code(g.cause)],
                    [whole(g.producer), " → ", whole(g.consumer)],
                    joined([_phrase(each) for each in (g.dependency, g.filled_by) if each], "; "),
                    short(text.context(g)) if text.context(g) else "–",
                    *([operator_text.place(attribution.groups[i].sites)] if attribution else []),
                    f"{g.count:,}",
                    duration(g.added_ns),
                ]
                for i, g in groups
            ],
        )
        if diagnosis.group_count > len(groups):
            yield Paragraph(f"The largest {len(groups)} of {diagnosis.group_count:,} groups.", "note")


def _phrase(words: str) -> Span:
    """It may quote a range, whose name can be of any length."""
    return words if len(words) <= LONGEST_PHRASE else standing_for(shortened(words), words)


def _facts(diagnosis: Diagnosis) -> dict[str, str | None]:
    corrected = diagnosis.tracing_correction
    return {
        "Window": text.window(diagnosis),
        "Critical path": f"Of the window: {text.critical_path(diagnosis)}.",
        "Next scope": f"{diagnosis.next_scope.capitalize()}. {diagnosis.next_scope_reason}",
        "Steady part": text.steady(diagnosis),
        "Tracing": None
        if corrected is None or corrected.estimated
        else f"With no profiler the same work takes {duration(corrected.untraced_ns)}. "
        f"To match that, the replays scale the host's cost of each call by {corrected.host_scale:.2f}.",
        "One-off costs": "; ".join(f"{duration(o.duration_ns)}, {o.name}" for o in diagnosis.one_offs[:GROUPS_SHOWN]),
        **text.apart(diagnosis),
        "Present, but cheap": ", ".join(f"{f.cause} ({percent(f.saving)})" for f in diagnosis.negligible),
    }
