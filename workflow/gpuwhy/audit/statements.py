"""Hold what a report says of each variant and claim to the values that the evidence gives.

Another version words and lays out its pages otherwise, so they can't be compared with today's. What every version
shares is enough: a passage names a variant or a claim, stresses its verdict, and gives a figure with its interval.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

import msgspec

from gpuwhy import files
from gpuwhy.audit import passages, values
from gpuwhy.audit.agreement import Fault
from gpuwhy.audit.allowed_statements import (
    CLAIM,
    FIGURE,
    IN_PROSE,
    INTERVAL,
    OF_A_GATE,
    OF_A_PREDICTION,
    OF_A_RESULT,
    OF_A_RIVAL,
    VERDICTS,
    Evidence,
    Result,
    numbers,
    shows,
)
from gpuwhy.audit.passages import LABEL, ROW, Passage, plain
from gpuwhy.claims.outcome import CLAIMS, CapacityClaim, Outcome, Regression, printed
from gpuwhy.files import Json
from gpuwhy.units import shortened

PAGES = ("report.html", "report.md")
# The sections that hold only what was measured, beside each claim's own. The first is all that is above any heading.
MEASURED_SECTIONS = ("", "Timing", "Requests", "The workload's own metrics")
GATES_SECTION = "Gates and evidence"
QUOTING_SECTIONS = ("Other attempts", "Machine and provenance")  # they show what programs printed
_MOST = 5  # faults of one page
_QUOTED = 70  # characters of a passage

Mismatch = tuple[str, str]  # what a passage says, and what is so


def check(results: Path, again: Path, manifest: Json, study: Mapping[str, Any]) -> list[Fault]:
    """`again` holds what was derived again. Call it once both claims.json agree in all that is measured."""
    if all((results / name).read_bytes() == (again / name).read_bytes() for name in PAGES):
        return []
    listed = {artifact["path"] for artifact in manifest["artifacts"] if not artifact["withheld"]}

    def read(top: Path) -> dict[str, list[Passage]]:
        def drawing(path: str) -> str:
            return values.text(top / path) if path in listed and (top / path).is_file() else ""

        return {name: passages.read(name, values.text(top / name), drawing) for name in PAGES}

    stated, derived = (Outcome.from_json(files.read_json(top / CLAIMS)) for top in (results, again))
    return faults(read(results), Evidence(stated, derived, study), chain(*read(again).values()))


def faults(pages: Mapping[str, Sequence[Passage]], evidence: Evidence, fresh: Iterable[Passage] = ()) -> list[Fault]:
    """`fresh` is what today's report says of the same evidence, which needs no check."""
    known = {(passage.section, passage.text, passage.stressed) for passage in fresh}
    found = [(name, fault) for name, page in pages.items() for fault in islice(_of_page(page, evidence, known), _MOST)]
    return list(dict.fromkeys(found or _disagreements(pages, evidence)))


def _of_page(
    page: Sequence[Passage], evidence: Evidence, known: set[tuple[str, str, tuple[str, ...]]]
) -> Iterator[str]:
    about = defaultdict(list)
    for passage in page:
        if result := evidence.about(passage):
            about[id(result)].append(passage)
        if (passage.section, passage.text, passage.stressed) not in known:
            for said, true in islice(_misstated(passage, result, evidence), 1):
                yield f'has {said} in "{shortened(passage.text, _QUOTED)}", but the evidence gives {true}'
    for result in (*evidence.claims.values(), *evidence.variants.values()):
        yield from (f"does not state {what}" for what in _unstated(about[id(result)], result, evidence))


def _misstated(passage: Passage, result: Result | None, evidence: Evidence) -> Iterator[Mismatch]:
    is_measured = passage.section in MEASURED_SECTIONS or (_is_claim(result) and passage.subsection != "Limits")
    # Where there is no finding, no section is another version's own account of one.
    is_held = is_measured or passage.section == GATES_SECTION
    is_held |= not evidence.has_findings and passage.section not in QUOTING_SECTIONS
    marks = evidence.marks(passage, result)
    yield from _wrong_marks(passage, marks, result, evidence)
    if not (is_held or (result and marks)):
        return
    prose = evidence.prose(passage, is_lead=bool(marks and passage.kind == "p"))
    rows = result.rows if result else evidence.limits
    if is_held and (passage.kind != LABEL or _is_claim(result)):
        for word in IN_PROSE.findall(prose):
            if word not in marks and word.lower() not in json.dumps(msgspec.to_builtins(rows)):
                yield f'"{word}"', _verdict(result)
    intervals = INTERVAL.findall(prose)
    yield from _wrong_intervals(passage, intervals, marks, result)

    figures = list(FIGURE.finditer(INTERVAL.sub("", prose))) if is_measured else []
    if passage.kind == LABEL:  # an axis has figures of its own
        figures = [figure for figure in figures if _is_claim(result) and figure[2] == "%"]
    elif not (marks or intervals or _is_claim(result) or passage.kind == ROW or passage.section):
        figures *= not evidence.has_findings  # the page's top also sums up the findings
    possible = [*numbers(rows), *evidence.numbers] if figures else []
    for figure in (each[0] for each in figures if each[2] or "." in each[1] or intervals):  # a count is none
        if not any(shows(figure, value) for value in possible):
            yield figure.strip(), "no such figure"


def _is_claim(result: Result | None) -> bool:
    return result is not None and result.claim is not None


def _verdict(result: Result | None) -> str:
    return f'"{result.verdict}"' if result and result.verdict else "no such verdict"


def _wrong_marks(passage: Passage, marks: list[str], result: Result | None, evidence: Evidence) -> Iterator[Mismatch]:
    for mark in marks:
        if mark in OF_A_GATE and passage.section in ("", GATES_SECTION):
            gates = [result] if result else [v for v in evidence.variants.values() if f'"{v.name}"' in passage.text]
            if mark not in (gate.gate for gate in gates):
                yield f'"{mark}"', f'"{gates[0].gate}"' if gates else "no such gate"
        elif mark in OF_A_RESULT and not (result and mark == result.verdict):
            yield f'"{mark}"', _verdict(result)
    if result and _is_claim(result) and passage.kind == "h2" and not marks:
        yield "no verdict", _verdict(result)
    if result and _is_claim(result) and passage.kind == LABEL and passage.text in OF_A_RIVAL:
        rivals = result.saving_claim.rivals if result.saving_claim else []
        if printed(passage.text) not in (printed(rival.outcome) for rival in rivals):
            yield f'"{passage.text}"', "no such other explanation"


def _wrong_intervals(
    passage: Passage, intervals: list[tuple[str, ...]], marks: list[str], result: Result | None
) -> Iterator[Mismatch]:
    true = "{:.4g} ({:.4g} to {:.4g})".format(*result.interval) if result and result.interval else "none"
    for figures in intervals:
        if not (result and _is_interval(figures, result)):
            yield "{} ({} to {})".format(*figures), true
    if not (result and result.interval) or passage.kind == LABEL or passage.section.startswith(CLAIM):
        return
    # Outside a claim's own section, a result is stated whole: its verdict, its figure, and what is compared with what.
    if bool(intervals) != (result.verdict in marks):
        yield ("no verdict", _verdict(result)) if intervals else ("no interval", true)
    if not intervals:
        return
    # Markdown has no code for a name with a bar or an angle bracket in it.
    if claim := result.claim:
        variant = plain(claim.label if isinstance(claim, CapacityClaim) else claim.treatment)
        if not (variant in passage.code or re.search("[`|<>]", variant)):
            yield "another variant", variant
    if result.baseline and not re.search(rf"(?:of|against) {re.escape(plain(result.baseline))}(?!\w)", passage.text):
        yield "another baseline", result.baseline


def _is_interval(figures: Sequence[str], result: Result) -> bool:
    return bool(result.interval) and all(map(shows, figures, result.interval))


def _unstated(own: Sequence[Passage], result: Result, evidence: Evidence) -> Iterator[str]:
    """Leaving a result out, or putting another of its figures in its place, misleads as well."""
    own = [passage for passage in own if passage.kind != LABEL]
    marks = [mark for passage in own for mark in evidence.marks(passage, result)]

    def last_share(found: Iterable[Passage], value: float) -> bool:
        shares = ([each[0] for each in FIGURE.finditer(passage.text) if each[2] == "%"] for passage in found)
        return any(shows(each[-1], value) for each in shares if each)

    for verdict in filter(None, (result.verdict, result.gate)):
        if verdict not in marks:
            yield f'that {result.name} is "{verdict}"'
    # A claim's own section gives its saving, whatever the page's top says.
    texts = {passage.text for passage in own if passage.section or not result.saving_claim}
    if result.interval and not any(_is_interval(each, result) for text in texts for each in INTERVAL.findall(text)):
        yield f"the measured figure of {result.name}, with its interval"
    for row in (row for row in result.rows if isinstance(row, Regression)):
        if not last_share((p for p in own if p.kind == ROW and not p.section), row.measured_saving):
            yield f"the measured saving of undoing {result.name}"
    if result.claim is None:
        return
    yield from (f'the reason "{reason}"' for reason in evidence.reasons[result.name] if reason not in texts)
    claim = result.saving_claim
    predictions, rivals = (claim.predictions, claim.rivals) if claim else ([], [])
    if [mark for mark in marks if mark in OF_A_PREDICTION] != [tested.outcome for tested in predictions]:
        yield f"the outcomes of the predictions of {result.name} as the evidence gives them"
    of_rivals = [passage for passage in own if OF_A_RIVAL & set(passage.stressed)]
    for rival, passage in zip_longest(rivals, of_rivals):
        said = {printed(word) for word in passage.stressed if word in OF_A_RIVAL} if passage else set()
        if not (rival and passage) or said != {printed(rival.outcome)}:
            yield f"which other explanations of {result.name} the evidence rules out"
        elif rival.largest_effect is not None and not last_share([passage], rival.largest_effect):
            yield f"the effect of the other explanation, {rival.id}"


def _disagreements(pages: Mapping[str, Sequence[Passage]], evidence: Evidence) -> Iterator[Fault]:
    """Every version has made its pages from one text, so they state their results in the same words."""

    def stated(page: Sequence[Passage]) -> Iterator[tuple[list[str], str]]:
        for passage in (each for each in page if each.kind != LABEL and evidence.about(each)):
            is_measured = passage.section in (*MEASURED_SECTIONS, GATES_SECTION) or evidence.claim_in(passage.section)
            is_statement = set(passage.stressed) & VERDICTS or INTERVAL.search(passage.text) or passage.kind == ROW
            if is_measured and is_statement:
                yield re.findall(r"[\w.%−]+", passage.text), passage.text

    (first, page), (second, other) = pages.items()
    for (words, text), (other_words, other_text) in zip_longest(stated(page), stated(other), fillvalue=([], "")):
        if words != other_words:
            quoted = (f'"{shortened(each, 2 * _QUOTED)}"' for each in (text, other_text))
            yield first, "and {} disagree: one has {}, and the other {}".format(second, *quoted)
            return
