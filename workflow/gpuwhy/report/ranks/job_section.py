"""A job's diagnosis as part of a page: in a study's report, in a notebook, or by itself."""

from collections.abc import Iterator, Sequence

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
    with_code,
)
from gpuwhy.report.timeline import answer_section
from gpuwhy.report.timeline.diagnosis_text import other_limits

RANKS_SHOWN = 16
TRAFFIC_SHOWN = 12
MOST_TRAFFIC = 500  # with those in the fold


def page(name: str, job: JobDiagnosis, view: View) -> Iterator[Block]:
    yield Heading(1, f"Where the time goes in {name}")
    source = ", on ".join([job.source, *job.gpus])
    yield Paragraph(f"Diagnosed from {job_words.extent(job)}, traced by {source}.", "banner")
    yield from section(job, view, "ranks")


def section(job: JobDiagnosis, view: View | None, figure_name: str | None) -> Iterator[Block]:
    """With no `figure_name` it has no figures."""
    yield Paragraph(Strong(job_words.verdict(job)), "lead")
    answer = list(answer_section.findings(job))
    # Where a rank is late, the figures show that at a glance, so they come straight after the step's time.
    at = len(job.damage) + 1 if job.late else len(answer)
    yield from (*answer[:at], *(_figures(job, view, figure_name) if figure_name else ()), *answer[at:])
    yield Paragraph(Strong("Each rank"), "finding")
    shown, every = (
        [job_words.rank_row(job, each) for each in ranks] for ranks in (job_words.notable(job, RANKS_SHOWN), job.ranks)
    )
    yield from _table(job_words.RANK_HEADERS, shown, every, "ranks")
    yield Paragraph(" ".join(filter(None, [job_words.RANKS_NOTE, job_words.clocks(job)])), "note")
    if rows := [job_words.traffic_row(job, each) for each in job.collectives[:MOST_TRAFFIC]]:
        yield Paragraph(Strong("Collectives, by group, kind and size"), "finding")
        yield from _table(job_words.TRAFFIC_HEADERS, rows[:TRAFFIC_SHOWN], rows, "rows")
        yield Paragraph(
            "Transfer is what one collective takes once its last rank has arrived. Waiting is one rank's mean before "
            "that. Bus bandwidth is counted as nccl-tests counts it, so it can be held against the links' own rate.",
            "note",
        )
    notes: list[Text] = [*filter(None, [job_words.skipped(job)])]
    if notes := notes + [with_code(f"Limit: {each}") for each in other_limits(job)]:
        yield Bullets(notes)


def _table(headers: Sequence[str], shown: list[list[str]], every: list[list[str]], what: str) -> Iterator[Block]:
    yield Table(headers, shown)
    if len(every) > len(shown):
        yield Folded(f"All {len(every):,} {what}", [Table(headers, every)])


def _figures(job: JobDiagnosis, view: View | None, name: str) -> Iterator[Block]:
    from gpuwhy.report.ranks.map_figure import ranks_by_steps  # matplotlib takes a while to load
    from gpuwhy.report.timeline.timeline_figure import timeline

    if any(each.late_ns for each in job.ranks):
        yield Paragraph(Strong("Who is late, in each step"), "finding")
        yield Figure(
            f"{name}-map",
            ranks_by_steps(job),
            "A cell is how much longer a rank's own work took than its peers' did, with all waiting left out. "
            "A dark row is a rank that is late step after step. Scattered dark cells are lateness that moves about.",
            narrow_svg=ranks_by_steps(job, narrow=True),
        )
    if view and view.lanes:
        yield Paragraph(Strong("One step, side by side"), "finding")
        yield Figure(name, timeline(view), f"Shown: {view.what}.")
