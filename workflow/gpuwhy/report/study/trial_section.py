"""The head of a trial's report: the totals, the lines to change, and each fix that was tried."""

from collections.abc import Iterator

from gpuwhy.claims.trial_outcome import Trial
from gpuwhy.report import trial_text as text
from gpuwhy.report.render.blocks import Block, Bullets, Folded, Heading, Listing, Paragraph, Strong, Table, with_code


def section(trial: Trial) -> Iterator[Block]:
    yield Heading(2, "What to change")
    yield Paragraph(text.opening(trial))
    if said := text.verdict(trial):
        yield Paragraph(Strong(said), "lead")
    for what, gain in text.totals(trial):
        yield Paragraph([Strong(f"{what}: "), gain], "lead")
    for total in trial.totals:
        lines: list[Block] = [Listing(text.changes(total))] * bool(total.changes)
        lines += [Bullets([with_code(each) for each in total.by_hand])] * bool(total.by_hand)
        yield from lines if total is trial.totals[0] else [Folded(f"The lines for {total.words}", lines)]
    yield from [Paragraph(text.SHORT_RUN, "note")] * (trial.trains and bool(trial.totals))
    yield from [Heading(2, "The fixes that were tried")] * bool(trial.tried)
    for heading, rows in text.tables(trial):
        yield from (Heading(3, heading), Table(text.HEADERS, rows))
    yield from (Paragraph(note, "note") for note in text.notes(trial))
    yield from [Bullets(list(map(with_code, rejected)))] if (rejected := text.rejections(trial)) else []
    yield from [Heading(2, "Left for you to change")] * bool(trial.left)
    for each in trial.left:
        yield Paragraph(with_code(text.left(each)))
        yield from [Listing(each.code)] if each.code else []
