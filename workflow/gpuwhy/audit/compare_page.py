"""`gpuwhy compare`, as blocks for a pull request and as lines for a terminal."""

from collections.abc import Iterator

from gpuwhy.audit.changes import Cause
from gpuwhy.audit.compare import Compared, Row
from gpuwhy.report import wording
from gpuwhy.report.render.blocks import Block, Bullets, Code, Heading, Paragraph, Strong, Table, Text
from gpuwhy.report.timeline.diagnosis_text import signed
from gpuwhy.statistics.intervals import Ratio
from gpuwhy.units import counted, duration, percent, printable, shortened

MOST_DIFFERENCES = 20
_NOTE = (
    "The two were timed in separate runs, so the intervals leave out any drift of the machine between them; "
    "`gpuwhy run --check` has no such limit."
)


def summary(compared: Compared) -> str:
    outcomes = [row.outcome for row in compared.comparisons]
    threshold = f"the threshold of {percent(compared.threshold)}"
    if compared.failed_gates:
        return f"{counted(len(compared.failed_gates), 'gate')} failed in the new result"
    if regressed := outcomes.count("regressed"):
        return f"{counted(regressed, 'regression')} past {threshold}"
    if undecided := outcomes.count("undecided"):
        return f"No regression was shown, but {undecided:,} of {len(outcomes):,} could be past {threshold}"
    return f"No regression past {threshold}"


def _verdict(row: Row) -> str:
    return "regression" if row.outcome == "regressed" else row.verdict


def _what(row: Row) -> str:
    return row.metric.name if row.metric else row.time


def _ratio(row: Row) -> str:
    return wording.ratio(Ratio(row.ratio, row.ci_low, row.ci_high))


def _cause(found: Cause) -> str:
    parts = []
    if found.cause and (split := found.against):
        change = next(change for change in split.by_cause if change.name == found.cause)
        kernel = f" {shortened(found.kernel)}" if found.kernel else ""
        finding = f" ({found.kernel_cause})" if found.kernel_cause else ""
        parts.append(
            f"{found.cause}{kernel}{finding}: {signed(change.change_ns)} in the work that sets the pace, of "
            f"{signed(split.change_ns)} in a traced {'repetition' if split.per == 'instance' else 'run'}"
        )
    if found.queue_ns:
        parts.append(f"a request's mean queue time went from {' to '.join(map(duration, found.queue_ns))}")
    return "; ".join([*parts, *filter(None, [found.limit])]) + "."


def _sides(compared: Compared) -> list[str]:
    sides = {"Old": compared.old, "New": compared.new}
    return [f"{name}: {side.path}. {side.evidence.statement}" for name, side in sides.items()]


def _differences(compared: Compared) -> tuple[list[list[str]], str | None]:
    every = [*compared.claims, *compared.differences]
    rows = [
        [row.kind, row.name, *(shortened(side or "(none)", 80) for side in (row.old, row.new))]
        for row in every[:MOST_DIFFERENCES]
    ]
    if not every:
        return rows, "The machine, the tools, the sources and the study file are the same."
    return rows, f"And {len(every) - len(rows):,} more, which --json lists." if len(every) > len(rows) else None


def compose(compared: Compared) -> Iterator[Block]:
    yield Heading(3, f"{compared.new.study}: {summary(compared)}")
    yield Bullets(_sides(compared))
    for gate in compared.failed_gates:
        yield Paragraph([Strong("Failed:"), f" {wording.gate_failure(gate)}"], "banner")
    for warning in compared.warnings:
        yield Paragraph([Strong("Warning:"), f" {warning}"], "banner")
    rows: list[list[Text]] = [
        [
            Code(row.label),
            _what(row),
            *wording.figures(row.metric, row.old_ns, row.new_ns),
            _ratio(row),
            Strong(_verdict(row)) if row.outcome == "regressed" else _verdict(row),
        ]
        for row in compared.comparisons
    ]
    if rows:
        yield Table(["Variant", "Time", ">Old", ">New", ">New / old", "Verdict"], rows)
        yield Paragraph(f"The intervals hold together at {percent(compared.confidence)}. {_NOTE.replace('`', '')}")
    if compared.causes:
        yield Heading(4, "Causes")
        yield Bullets([[Code(found.label), f": {_cause(found)}"] for found in compared.causes])
    yield Heading(4, "What differs")
    differences, closing = _differences(compared)
    if differences:
        yield Table(["Kind", "Name", "Old", "New"], differences)
    if closing:
        yield Paragraph(closing)


def terminal(compared: Compared) -> str:
    differences, closing = _differences(compared)
    causes = {found.key: found for found in compared.causes}
    lines = [f"{compared.new.study}: {summary(compared)}.", *_sides(compared)]
    lines += [f"Failed: {wording.gate_failure(gate)}" for gate in compared.failed_gates]
    lines += [f"Warning: {warning}" for warning in compared.warnings]
    for row in compared.comparisons:
        times = " → ".join(wording.figures(row.metric, row.old_ns, row.new_ns))
        lines.append(f"  {row.label}: {_verdict(row)}; {_what(row)} {times}, a ratio of {_ratio(row)}")
        if found := causes.get(row.key):
            lines.append(f"    cause: {_cause(found)}")
    lines += ["What differs:"] * bool(differences)
    lines += [f"  {kind} {name}: {old} → {new}" for kind, name, old, new in differences]
    return "\n".join(map(printable, [*lines, *filter(None, [closing]), _NOTE]))
