"""A study's timings and comparisons, as a table and as figures."""

from collections.abc import Iterator, Sequence
from statistics import median

from gpuwhy import units
from gpuwhy.claims.facts import Facts
from gpuwhy.claims.outcome import Comparison, Outcome, Timing
from gpuwhy.report import wording
from gpuwhy.report.render.blocks import Block, Code, Figure, Heading, Link, Paragraph, Table, Terms, Text, Verdict
from gpuwhy.report.study import figures, links
from gpuwhy.report.study.claim_section import boundary, workload
from gpuwhy.study.metric import Metric
from gpuwhy.study.model import DEFAULT_CASE, Study, label
from gpuwhy.study.requests import Time


def evidence(subjects: Sequence[Facts]) -> list[Link]:
    of_case = {facts.subject.case: links.to(facts, "timing") for facts in subjects}
    return [links.on(label("timing", case), link) for case, link in of_case.items()]


def section(study: Study, outcome: Outcome, subjects: Sequence[Facts]) -> Iterator[Block]:
    basis = study.time
    timings = [row for row in outcome.timings if not isinstance(basis, Time) or row.time == basis.words]
    if not timings:
        return
    first = subjects[0].subject
    yield Heading(2, "Timing")
    boundaries = dict.fromkeys(boundary(subject) for subject in study.subjects)
    servers = [("Server", Code(wording.command(server.start))) for server in [first.server] if server]
    yield Terms([*servers, ("Workload", workload(first)), *(("Boundary", text) for text in boundaries)])
    yield _table(study, timings, outcome.comparisons, subjects)
    yield from _notes(study, timings, outcome)
    for number, case in enumerate(study.cases if len(study.cases) <= figures.MOST else (), 1):
        if of_case := [row for row in timings if row.case == case]:
            where = "" if case == DEFAULT_CASE else f"Case {case}. "
            caption = f"{where}Each dot is one process's {_statistic(study)}, and each bar the median of the dots."
            rows, is_time = [(row.variant, row.values) for row in of_case], not isinstance(basis, Metric)
            wide, narrow = (figures.timings(rows, _axis(study), is_time=is_time, narrow=n) for n in (False, True))
            yield Figure(f"timing-{number}", wide, caption, evidence([links.subject_of(of_case[0], subjects)]), narrow)


def _statistic(study: Study) -> str:
    """What is taken of each process."""
    if isinstance(study.time, Metric):
        return f"median {study.time.name}"
    return study.time.words if study.time else "median"


def _axis(study: Study) -> str:
    if isinstance(metric := study.time, Metric):
        return f"{metric.name} ({', '.join(filter(None, [metric.unit, f'{metric.better} is better']))})"
    return _statistic(study) if study.time else "wall time of one repetition"


def _table(
    study: Study, timings: Sequence[Timing], comparisons: Sequence[Comparison], subjects: Sequence[Facts]
) -> Table:
    metric = study.time if isinstance(study.time, Metric) else None
    compared = {row.key: row for row in comparisons}
    events = not study.time and any(row.gpu_ns for row in timings)
    counted = any(row.counters for row in timings)
    rows = []
    for row in timings:
        comparison = compared.get(row.key)
        cells: list[Text] = [Code(row.label), links.timed(row.shown(median(row.values)), row, subjects)]
        cells += [units.duration(row.wall_ns)] * bool(metric)
        cells += [units.duration(row.gpu_ns) if row.gpu_ns else "–"] * events
        cells += [", ".join(f"{name} {units.number(value)}" for name, value in row.counters.items())] * counted
        if comparison:
            against = f" against {comparison.baseline}. {' '.join(comparison.notes)}"
            cells += [wording.ratio(comparison.interval), [Verdict(comparison.verdict), against.rstrip(". ")]]
        rows.append(cells if comparison or not comparisons else [*cells, "–", ""])
    own = [f">{metric.name}"] if metric else []
    time = _statistic(study).capitalize() if isinstance(study.time, Time) else "Wall time"
    headers = ["Variant", *own, f">{time}", *[">CUDA-event time"] * events, *["Work"] * counted]
    return Table([*headers, *[f">{_ratio(metric)}", "Verdict"] * bool(comparisons)], rows)


def _ratio(metric: Metric | None) -> str:
    """What is divided by what, so that a ratio below 1 is better."""
    if metric is None:
        return "Time / baseline's time"
    return f"{metric.name} / baseline's" if metric.better == "lower" else f"Baseline's {metric.name} / this one's"


def _notes(study: Study, timings: Sequence[Timing], outcome: Outcome) -> Iterator[Block]:
    counts = sorted({len(row.process_medians_ns) for row in timings})
    processes = str(counts[0]) if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
    what = "figure" if isinstance(study.time, Metric) else "time"
    widened = any(row.confidence > outcome.confidence for row in outcome.comparisons)
    allowance = ", widened to allow for the other variants and for stopping early" * widened
    each = f"Each {what} is the median over {processes} fresh processes of each one's {_statistic(study)}."
    ratios = (
        " The variants alternate in seeded blocks. A ratio is the geometric mean of the blocks' ratios, with its "
        f"{units.percent(outcome.confidence)} interval{allowance}; “same” means that the interval is within "
        f"{units.percent(outcome.margin)} of 1."
    )
    yield Paragraph(each + ratios * bool(outcome.comparisons), "note")
    if timings[0].cache == "cold":
        yield Paragraph("The GPU's caches were emptied before each repetition.", "note")
    if (batch := timings[0].batch) > 1 or timings[0].graph:
        how = "replayed as a CUDA graph" if timings[0].graph else "launched back to back"
        yield Paragraph(f"Times and work are for one run, from batches of {batch:,} {how}.", "note")
