"""The parts of a report that show instructions: the four answers, and two builds side by side."""

from collections.abc import Iterator, Mapping, Sequence

from gpuwhy.analysis.instructions.answer import Answer
from gpuwhy.analysis.instructions.code import prepare
from gpuwhy.analysis.instructions.comparison import Comparison, Row, Side
from gpuwhy.analysis.instructions.pairing import file_name, source_line
from gpuwhy.analysis.instructions.questions import QUESTIONS
from gpuwhy.formats.sass import Instruction
from gpuwhy.report.render.blocks import (
    Block,
    Code,
    Folded,
    Pane,
    Paragraph,
    SideBySide,
    Span,
    Table,
    Text,
    Verdict,
    joined,
    with_code,
)
from gpuwhy.units import counted, printable, shortened

PLACES_SHOWN = 3
MNEMONICS_SHOWN = 8
ROWS_SHOWN = 8
ROWS_FOLDED = 30
RUNS_SHOWN = 8
CONTEXT_SHOWN = 2
SOURCE_WIDTH = 160
BEFORE_AND_AFTER = ("Before", "After")


def answers(columns: Mapping[str, Mapping[str, Answer]]) -> Iterator[Block]:
    """One table. Each column has a header, such as a variant's name, and that kernel's answers."""
    rows: list[list[Text]] = [
        [question, *(_cell(each[name]) for each in columns.values())] for name, (question, _) in QUESTIONS.items()
    ]
    yield Table(["Question", *(header.lstrip(">") for header in columns)], rows)


def _cell(answer: Answer) -> list[Span]:
    cell: list[Span] = [Verdict(answer.verdict.replace("n-a", "n/a")), " ", *with_code(answer.sentence)]
    if answer.lines:
        by_file: dict[str, list[int]] = {}
        for line in answer.lines[:PLACES_SHOWN]:
            by_file.setdefault(line.file, []).append(line.line)
        places = [Code(_place(file, ", ".join(map(str, sorted(lines))))) for file, lines in by_file.items()]
        more = len(answer.lines) - PLACES_SHOWN
        cell += [" At ", *joined(places), f" and {counted(more, 'more line')}." if more > 0 else "."]
    return cell


def _place(file: str, lines: object) -> str:
    return f"{shortened(file_name(file), 40)}:{lines}"


def side_by_side(
    comparison: Comparison, headers: tuple[str, str] = BEFORE_AND_AFTER, rows_shown: int = ROWS_SHOWN
) -> Iterator[Block]:
    """The rows that changed most, in the source's order. Other changed rows are folded, and the rest only counted."""
    changed = [row for row in comparison.rows if row.changed]
    ignored = "Register numbers, addresses (shown as …) and the order of instructions are ignored."
    if not changed:
        yield Paragraph(f"The {counted(comparison.instructions_after, 'instruction')} are the same. {ignored}")
        return
    total = f"{comparison.instructions_before:,} instructions before, and {comparison.instructions_after:,} after."
    if comparison.grouped_by == "line":
        yield Paragraph(f"{total} They differ on {len(changed):,} of {counted(len(comparison.rows), 'source line')}.")
    else:
        yield Paragraph(with_code(f"{total} They are grouped by kind: for source lines, build both with `-lineinfo`."))
    if shown := comparison.mnemonics[:MNEMONICS_SHOWN]:
        more = len(comparison.mnemonics) - len(shown)
        counts = [span for row in shown for span in (", ", Code(row.name), f" {row.before:,} → {row.after:,}")]
        yield Paragraph(["Counts that changed: ", *counts[1:], f", and {counted(more, 'other')}." if more else "."])
    ranked = sorted(range(len(changed)), key=lambda i: -changed[i].changed)
    first, rest = sorted(ranked[:rows_shown]), sorted(ranked[rows_shown : rows_shown + ROWS_FOLDED])
    yield SideBySide(headers, [_panes(changed[i]) for i in first])
    if rest:
        summary = f"{counted(len(rest), 'more line')}, with smaller changes"
        yield Folded(summary, [SideBySide(headers, [_panes(changed[i]) for i in rest])])
    left_out = len(changed) - len(first) - len(rest)
    cut = f" The {counted(left_out, 'line')} that changed least are left out." if left_out else ""
    yield Paragraph(f"{ignored} Counts are of the listing, not of what ran.{cut}", "note")


def _panes(row: Row) -> tuple[Pane | None, Pane | None]:
    return _pane(row.kind, row.before), _pane(row.kind, row.after)


def _pane(kind: str | None, side: Side | None) -> Pane | None:
    if side is None:
        return Pane(f"{kind}: none", None, []) if kind else None
    lines = []
    for changed, most, rest in ((True, RUNS_SHOWN, "more that differ"), (False, CONTEXT_SHOWN, "more on both sides")):
        runs = [run for run in side.runs if run.changed == changed]
        shown = runs if len(runs) <= most + 1 else runs[:most]
        lines += [(f"{run.count:>3} × {run.text}", changed) for run in shown]
        if count := sum(run.count for run in runs[len(shown) :]):
            lines.append((f"{count:>3} {rest}", changed))
    title = f"{kind or _place(side.file or '', side.line)}, {counted(side.instructions, 'instruction')}"
    return Pane(title, shortened(side.source, SOURCE_WIDTH) if side.source else None, lines)


def listing(instructions: Sequence[Instruction], sources: Mapping[str, str]) -> str:
    """Each instruction in order, with a comment wherever the source line changes."""
    lines, last = [], None
    for each in prepare(instructions).instructions:
        if each.place and each.place != last:
            lines.append(f"// {_place(*each.place)}  {shortened(source_line(sources, each.place) or '', SOURCE_WIDTH)}")
        last = each.place
        target = f"  // to {each.target:04x}" if each.target is not None else ""
        lines.append(f"{each.offset:04x}    {printable(each.text)}{target}")
    return "\n".join(line.rstrip() for line in lines)
