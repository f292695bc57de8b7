"""The head of a trial's report: the totals, the lines to change, and each fix that was tried."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from gpuwhy.claims.trial_outcome import Trial
from gpuwhy.report import trial_text as text
from gpuwhy.report.render.blocks import Block, Bullets, Folded, Heading, Listing, Paragraph, Strong, Table, with_code

KEEPING = "The lines for only the fixes that keep the precision"


def section(trial: Trial, bar: Iterable[Block]) -> Iterator[Block]:
    """`bar` shows where the unchanged program's time goes."""
    yield Heading(2, "What to change", is_open=True)
    if said := text.verdict(trial):
        yield Paragraph(Strong(said), "lead")
    for at, (what, gain) in enumerate(text.totals(trial)):
        yield Paragraph([Strong(f"{what}:"), f" {gain}"], "" if at else "lead")
    yield from (Paragraph(with_code(text.opening(trial))), *bar)
    for total in trial.totals:
        lines: list[Block] = [Listing(text.changes(total))] * bool(total.changes)
        if command := text.patch_command(total, Path("RESULTS")):
            lines += [Paragraph("Or run this, with this page's folder in place of RESULTS:"), Listing(command)]
            lines += [Paragraph(text.BY_HAND)] * bool(total.by_hand)
        lines += [Paragraph(text.AS_PATCHED, "note")] * total.ran_as_patched
        for sentence, code in text.by_hand(total).items():
            lines += [Paragraph(with_code(sentence)), *[Listing("\n".join(code))] * bool(code)]
        if total is trial.totals[0]:
            yield Paragraph([Strong(f"What helps: {total.words}."), f" To get the gain, {text.edits(total)}:"])
            yield from lines
        else:
            yield Folded(f"The lines for {total.words}" if text.are_named(trial) else KEEPING, lines)
    yield from (Paragraph(sentence, "note") for sentence in text.cautions(trial))
    if rows := [[fix, before, *rest] for before, some in text.tables(trial) for fix, *rest in some]:
        yield Heading(2, "The fixes that were tried", is_open=True)
        yield Table([text.HEADERS[0], "Added to", *text.HEADERS[1:]], rows)
    yield from (Paragraph(note, "note") for note in text.notes(trial))
    yield from [Bullets(list(map(with_code, rejected)))] if (rejected := text.rejections(trial)) else []
    yield from [Heading(2, text.left_title(trial), is_open=True)] * bool(trial.left)
    for each in trial.left:
        yield Paragraph(with_code(text.left(each)))
        yield from [Listing(each.code)] if each.code else []
