"""A job's diagnosis as part of a page: in a study's report, in a notebook, or by itself."""

from collections.abc import Iterator

from gpuwhy.analysis.ranks.result import JobDiagnosis
from gpuwhy.analysis.timeline.result import View
from gpuwhy.report.ranks import job_words
from gpuwhy.report.render.blocks import (
    Block,
    Bullets,
    Figure,
    Folded,
    Heading,
    Paragraph,
    Strong,
    Table,
    Text,
    as_sections,
    with_code,
)
from gpuwhy.report.timeline import answer_section
from gpuwhy.report.timeline.diagnosis_text import other_limits
from gpuwhy.report.timeline.split_figure import split

RANKS_SHOWN = 16
TRAFFIC_SHOWN = 12
MOST_TRAFFIC = 500  # with those that are shown on request


def page(name: str, job: JobDiagnosis, view: View) -> Iterator[Block]:
    yield Heading(1, f"Where the time goes in {name}")
    source = ", on ".join([job.source, *job.gpus])
    yield Paragraph(f"Diagnosed from {job_words.extent(job)}, traced by {source}.", "note")
    yield from (*summary(job, view, "ranks"), *as_sections(details(job, view, "ranks")))


def for_a_notebook(job: JobDiagnosis) -> list[Block]:
    return [_verdict(job), *answer_section.findings(job), *details(job, None, None)]


def _verdict(job: JobDiagnosis) -> Paragraph:
    return Paragraph(Strong(job_words.verdict(job)), "lead")


def summary(job: JobDiagnosis, view: View | None, figure_name: str) -> Iterator[Block]:
    from gpuwhy.report.timeline.timeline_figure import choices  # matplotlib takes a while to load

    yield from (_verdict(job), *answer_section.opening(job), *split(job, view))
    yield from answer_section.cards(job, choices=choices(figure_name, view, job.findings))


def details(job: JobDiagnosis, view: View | None, figure_name: str | None) -> Iterator[Folded]:
    """With no `figure_name` it has no figures."""
    if figure_name:
        yield from _figures(job, view, figure_name)
    first = job_words.notable(job, RANKS_SHOWN)
    ranks = [*first, *(each for each in job.ranks if each not in first)]
    rows = [job_words.rank_row(job, each) for each in ranks]
    note = Paragraph(" ".join(filter(None, [job_words.RANKS_NOTE, job_words.clocks(job)])), "note")
    yield Folded("Each rank", [Table(job_words.RANK_HEADERS, rows, RANKS_SHOWN), note], True)
    if rows := [job_words.traffic_row(job, each) for each in job.collectives[:MOST_TRAFFIC]]:
        note = Paragraph(
            "A row is one group's collectives of one kind and size. Transfer is what one takes once its last rank has "
            "arrived. Waiting is one rank's mean before that. Bus bandwidth is counted as nccl-tests counts it, so you "
            "can compare it with the links' own rate.",
            "note",
        )
        yield Folded("Collectives", [Table(job_words.TRAFFIC_HEADERS, rows, TRAFFIC_SHOWN), note])
    notes: list[Text] = [*filter(None, [job_words.skipped(job)]), *map(with_code, other_limits(job))]
    if notes:
        yield Folded("What the traces can't show", [Bullets(notes)], True)


def _figures(job: JobDiagnosis, view: View | None, name: str) -> Iterator[Folded]:
    from gpuwhy.report.ranks.map_figure import ranks_by_steps
    from gpuwhy.report.timeline import timeline_figure

    if any(each.late_ns for each in job.ranks):
        caption = (
            "A cell is how much longer a rank's own work took than its peers' did, with all waiting left out. "
            "A red row is a rank that is late step after step. Scattered red cells are lateness that moves about."
        )
        figure = Figure(f"{name}-map", ranks_by_steps(job), caption, narrow_svg=ranks_by_steps(job, narrow=True))
        yield Folded("Who is late, in each step", [figure], bool(job.late))
    if view and view.lanes:
        yield Folded("Timeline", [timeline_figure.step(name, view, job.findings, f"Shown: {view.what}.")], True)
