"""Hold what a report says of each variant and claim to the values that the evidence gives.

Another version words and lays out its pages otherwise, so they can't be compared with today's. What every version
shares is enough: a passage names a variant or a claim, stresses its verdict, and gives a figure with its interval.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

from gpuwhy import files
from gpuwhy.audit import passages, values
from gpuwhy.audit.agreement import Fault
from gpuwhy.audit.manifest import Json
from gpuwhy.audit.measured import is_traced
from gpuwhy.audit.passages import LABEL, ROW, Passage, plain
from gpuwhy.claims.outcome import CLAIMS
from gpuwhy.study.model import label
from gpuwhy.units import shortened

PAGES = ("report.html", "report.md")
# The sections that hold only what was measured, beside each claim's own. The first is all that is above any heading.
MEASURED_SECTIONS = ("", "Timing", "Requests", "The workload's own metrics")
GATES_SECTION = "Gates and evidence"
QUOTING_SECTIONS = ("Other attempts", "Machine and provenance")  # they show what programs printed
_CLAIM = "Claim: "
_OF_A_CLAIM = {"supported", "refuted", "inconclusive"}
_OF_A_COMPARISON = {"faster", "slower", "same", "inconclusive"}
_OF_A_GATE = {"passed", "failed", "none"}
_OF_A_PREDICTION = {"holds", "contradicted", "undecided"}
_OF_A_RIVAL = {"rejected", "not rejected"}
_VERDICTS = _OF_A_CLAIM | _OF_A_COMPARISON | _OF_A_GATE | _OF_A_PREDICTION | _OF_A_RIVAL
# Those that are a verdict in any sentence; "same" and "failed" are also plain English.
_IN_PROSE = re.compile(r"\b(?:not )?(?:supported|refuted|inconclusive|faster|slower(?! variant))\b", re.IGNORECASE)

_NUMBER = r"[−-]?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?"
_SCALES = {"%": 0.01, "µs": 1e3, "ms": 1e6, "s": 1e9, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
_FIGURE = re.compile(rf"(?<![\w.])({_NUMBER}) ?(%|×|(?:x|times|ns|µs|ms|s|[KMG]iB)\b)?")
_INTERVAL = re.compile(rf"(?<![\w.])({_NUMBER}%?) \(({_NUMBER}%?) to ({_NUMBER}%?)\)")
_MOST = 5  # faults of one page
_QUOTED = 70  # characters of a passage

Mismatch = tuple[str, str]  # what a passage says, and what is so


@dataclass(frozen=True)
class Result:
    """What the evidence gives for one variant or claim."""

    name: str
    rows: list[Json]
    verdict: str | None = None
    interval: tuple[float, ...] = ()
    gate: str | None = None
    subject: str | None = None  # of a claim: the variant whose saving it is
    baseline: str | None = None


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value


def _numbers(value: Any) -> list[float]:
    """With those in its sentences."""
    found: list[float] = []
    for leaf in _leaves(value):
        if isinstance(leaf, str):
            found += [float(_decimal(text)) * _SCALES.get(unit, 1) for text, unit in _FIGURE.findall(leaf)]
        elif type(leaf) in (int, float):
            found.append(leaf)
    return found


def _decimal(text: str) -> Decimal:
    return Decimal(text.replace(",", "").replace("−", "-"))


def _shows(figure: str, value: float) -> bool:
    """Whether the figure is the value, rounded. A time may also be in a metric's own unit."""
    ((text, unit),) = _FIGURE.findall(figure)
    number = _decimal(text)
    half_digit = 0.5000001 * float(Decimal(1).scaleb(int(number.as_tuple().exponent)))
    scales = [_SCALES[unit]] if unit == "%" else [_SCALES.get(unit, 1), 1]
    return any(abs(value / scale - float(number)) <= half_digit for scale in scales)


def _with_stated(derived: Json, stated: Json) -> Json:
    """A page shows its own version's predictions, and its own reading of a profiler's files."""
    if is_traced(derived):
        return derived | {name: stated.get(name) for name in ("before", "after", "ci_low", "ci_high", "limit")}
    own = {name: stated.get(name) for name in derived if name.startswith("predicted_")}
    for name in derived.keys() & {"predictions", "rivals"}:
        own[name] = [_with_stated(*pair) for pair in zip(derived[name], stated[name], strict=True)]
    return derived | own | ({"moves": _with_stated(derived["moves"], stated["moves"])} if "moves" in derived else {})


def _could_mislead(words: str) -> bool:
    """Whether a user's text holds what could be taken for a result. One that is only a figure stays, to be checked."""
    return bool(re.search(r"\d", words) or _IN_PROSE.search(words)) and not _FIGURE.fullmatch(words)


def _subject(row: Json) -> str:
    return plain(label(row["variant"], row["case"]))


class Evidence:
    """`stated` and `derived` are claims.json, which agree in all that is measured. `study` is the study's settings."""

    def __init__(self, stated: Json, derived: Json, study: Mapping[str, Any]) -> None:
        self.derived = derived
        self.has_findings = bool(derived["diagnoses"] or derived["kernels"])
        self.claims: dict[str, Result] = {}
        self.reasons: dict[str, list[str]] = {}
        for kind, fields in (
            ("claims", ("measured_saving", "saving_ci_low", "saving_ci_high")),
            ("capacities", ("capacity", "ci_low", "ci_high")),
        ):
            given = {row["id"]: row for row in stated.get(kind, ())}
            for row in derived[kind]:
                interval = tuple(row[name] for name in fields) if row[fields[0]] is not None else ()
                subject = plain(row["treatment"]) if "treatment" in row else _subject(row)
                name, own = plain(row["id"]), [_with_stated(row, given[row["id"]])]
                self.claims[name] = Result(name, own, row["verdict"], interval, None, subject, row.get("baseline"))
                self.reasons[name] = [plain(each.replace("`", "")) for each in given[row["id"]]["reasons"]]

        rows: dict[str, list[Json]] = defaultdict(list)
        slower = {_subject(row): row for row in stated.get("regressions", ())}
        for kind in ("gates", "timings", "comparisons", "requests", "metrics"):
            for row in derived[kind]:
                rows[_subject(row)].append(row)
        for row in derived["regressions"]:
            rows[_subject(row)].append(_with_stated(row, slower[_subject(row)]))
        compared = {_subject(row): row for row in derived["comparisons"]}
        self.variants: dict[str, Result] = {}
        for name, (gate, *others) in rows.items():
            row = compared.get(name, {})
            interval = tuple(row[field] for field in ("ratio", "ci_low", "ci_high") if row)
            self.variants[name] = Result(
                name, [gate, *others], row.get("verdict"), interval, gate["status"], None, row.get("baseline")
            )

        # The study's words and a program's errors say what they like, and a kernel's summary is a finding.
        texts = [*_leaves(dict(study)), *study["variants"], *rows, derived["evidence"]["statement"]]
        texts += [row["detail"] for row in derived["gates"]]
        texts += [row["verdict"] for row in stated.get("kernels", ()) if derived["kernels"]]
        words = {plain(text).rstrip(".") for text in texts if isinstance(text, str)}
        self._words = sorted(filter(_could_mislead, words), key=len, reverse=True)
        self.numbers = [1, derived["confidence"], derived["margin"], *_numbers([dict(study), *study["variants"]])]

    def prose(self, passage: Passage, *, is_lead: bool) -> str:
        """What gpuwhy itself says in it. Code is a command or a kernel's name, and a lead has neither."""
        text = passage.text
        for words in (*self._words, *filter(_could_mislead, () if is_lead else passage.code)):
            if words in text:
                text = re.sub(rf"(?<![\w.]){re.escape(words)}(?!\w)", "…", text)
        return text

    def claim_in(self, text: str) -> Result | None:
        _, found, rest = text.rpartition(_CLAIM)
        named = [name for name in self.claims if found and f"{rest} ".startswith(f"{name} ")]
        return self.claims[max(named, key=len)] if named else None

    def about(self, passage: Passage) -> Result | None:
        own = self.claim_in(passage.text) if not passage.section else None
        # A verdict comes before the name, and a variant may be called `faster`.
        is_led = passage.kind != ROW and len(passage.names) > 1 and passage.names[0] in _VERDICTS
        named = next((self.variants[name] for name in passage.names[is_led:] if name in self.variants), None)
        return self.claim_in(passage.section) or own or named

    def marks(self, passage: Passage, result: Result | None) -> list[str]:
        """The verdicts that it stresses."""
        marks = [each for each in passage.stressed if each in _VERDICTS]
        if result and passage.kind == "p" and marks[1:] == [result.rows[0].get("mechanism", result.name)]:
            marks.pop()
        return marks


def check(results: Path, again: Path, manifest: Json, study: Mapping[str, Any]) -> list[Fault]:
    """`again` holds what was derived again. Call it once both claims.json agree in all that is measured."""
    if all((results / name).read_bytes() == (again / name).read_bytes() for name in PAGES):
        return []
    listed = {artifact["path"] for artifact in manifest["artifacts"] if not artifact["withheld"]}

    def read(top: Path) -> dict[str, list[Passage]]:
        def drawing(path: str) -> str:
            return values.text(top / path) if path in listed and (top / path).is_file() else ""

        return {name: passages.read(name, values.text(top / name), drawing) for name in PAGES}

    evidence = Evidence(files.read_json(results / CLAIMS), files.read_json(again / CLAIMS), study)
    return faults(read(results), evidence, chain(*read(again).values()))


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
    rows = result.rows if result else evidence.derived["limits"]
    if is_held and (passage.kind != LABEL or _is_claim(result)):
        for word in _IN_PROSE.findall(prose):
            if word not in marks and word.lower() not in json.dumps(rows):
                yield f'"{word}"', _verdict(result)
    intervals = _INTERVAL.findall(prose)
    yield from _wrong_intervals(passage, intervals, marks, result)

    figures = list(_FIGURE.finditer(_INTERVAL.sub("", prose))) if is_measured else []
    if passage.kind == LABEL:  # an axis has figures of its own
        figures = [figure for figure in figures if _is_claim(result) and figure[2] == "%"]
    elif not (marks or intervals or _is_claim(result) or passage.kind == ROW or passage.section):
        figures *= not evidence.has_findings  # the page's top also sums up the findings
    possible = [*_numbers(rows), *evidence.numbers] if figures else []
    for figure in (each[0] for each in figures if each[2] or "." in each[1] or intervals):  # a count is none
        if not any(_shows(figure, value) for value in possible):
            yield figure.strip(), "no such figure"


def _is_claim(result: Result | None) -> bool:
    return result is not None and result.subject is not None


def _verdict(result: Result | None) -> str:
    return f'"{result.verdict}"' if result and result.verdict else "no such verdict"


def _wrong_marks(passage: Passage, marks: list[str], result: Result | None, evidence: Evidence) -> Iterator[Mismatch]:
    for mark in marks:
        if mark in _OF_A_GATE and passage.section in ("", GATES_SECTION):
            gates = [result] if result else [v for v in evidence.variants.values() if f'"{v.name}"' in passage.text]
            if mark not in (gate.gate for gate in gates):
                yield f'"{mark}"', f'"{gates[0].gate}"' if gates else "no such gate"
        elif mark in _OF_A_CLAIM | _OF_A_COMPARISON and not (result and mark == result.verdict):
            yield f'"{mark}"', _verdict(result)
    if result and _is_claim(result) and passage.kind == "h2" and not marks:
        yield "no verdict", _verdict(result)
    if result and _is_claim(result) and passage.kind == LABEL and passage.text in _OF_A_RIVAL:
        rejected = [rival["rejected"] for rival in result.rows[0].get("rivals", ())]
        yield from [(f'"{passage.text}"', "no such rival")] * ((passage.text == "rejected") not in rejected)


def _wrong_intervals(
    passage: Passage, intervals: list[tuple[str, ...]], marks: list[str], result: Result | None
) -> Iterator[Mismatch]:
    true = "{:.4g} ({:.4g} to {:.4g})".format(*result.interval) if result and result.interval else "none"
    for figures in intervals:
        if not (result and _is_interval(figures, result)):
            yield "{} ({} to {})".format(*figures), true
    if not (result and result.interval) or passage.kind == LABEL or passage.section.startswith(_CLAIM):
        return
    # Outside a claim's own section, a result is stated whole: its verdict, its figure, and what is compared with what.
    if bool(intervals) != (result.verdict in marks):
        yield ("no verdict", _verdict(result)) if intervals else ("no interval", true)
    if not intervals:
        return
    # Markdown has no code for a name with a bar or an angle bracket in it.
    if result.subject and not (result.subject in passage.code or re.search("[`|<>]", result.subject)):
        yield "another variant", result.subject
    if result.baseline and not re.search(rf"(?:of|against) {re.escape(plain(result.baseline))}(?!\w)", passage.text):
        yield "another baseline", result.baseline


def _is_interval(figures: Sequence[str], result: Result) -> bool:
    return bool(result.interval) and all(map(_shows, figures, result.interval))


def _unstated(own: Sequence[Passage], result: Result, evidence: Evidence) -> Iterator[str]:
    """Leaving a result out, or putting another of its figures in its place, misleads as well."""
    own = [passage for passage in own if passage.kind != LABEL]
    marks = [mark for passage in own for mark in evidence.marks(passage, result)]

    def last_share(found: Iterable[Passage], value: float) -> bool:
        shares = ([each[0] for each in _FIGURE.finditer(passage.text) if each[2] == "%"] for passage in found)
        return any(_shows(each[-1], value) for each in shares if each)

    for verdict in filter(None, (result.verdict, result.gate)):
        if verdict not in marks:
            yield f'that {result.name} is "{verdict}"'
    # A claim's own section gives its saving, whatever the page's top says.
    texts = {passage.text for passage in own if passage.section or "treatment" not in result.rows[0]}
    if result.interval and not any(_is_interval(each, result) for text in texts for each in _INTERVAL.findall(text)):
        yield f"the measured figure of {result.name}, with its interval"
    for row in (row for row in result.rows if "symptom" in row):
        if not last_share((p for p in own if p.kind == ROW and not p.section), row["measured_saving"]):
            yield f"the measured saving of undoing {result.name}"
    if result.subject is None:
        return
    (row,) = result.rows
    yield from (f'the reason "{reason}"' for reason in evidence.reasons[result.name] if reason not in texts)
    predictions, rivals = row.get("predictions", []), row.get("rivals", [])
    if [mark for mark in marks if mark in _OF_A_PREDICTION] != [tested["outcome"] for tested in predictions]:
        yield f"the outcomes of the predictions of {result.name} as the evidence gives them"
    of_rivals = [passage for passage in own if _OF_A_RIVAL & set(passage.stressed)]
    for rival, passage in zip_longest(rivals, of_rivals):
        if not (rival and passage) or ("not rejected" if rival["rejected"] else "rejected") in passage.stressed:
            yield f"which rivals of {result.name} are rejected as the evidence gives it"
        elif rival["largest_effect"] is not None and not last_share([passage], rival["largest_effect"]):
            yield f"the effect of the rival {rival['id']}"


def _disagreements(pages: Mapping[str, Sequence[Passage]], evidence: Evidence) -> Iterator[Fault]:
    """Every version has made its pages from one text, so they state their results in the same words."""

    def stated(page: Sequence[Passage]) -> Iterator[tuple[list[str], str]]:
        for passage in (each for each in page if each.kind != LABEL and evidence.about(each)):
            is_measured = passage.section in (*MEASURED_SECTIONS, GATES_SECTION) or evidence.claim_in(passage.section)
            is_statement = set(passage.stressed) & _VERDICTS or _INTERVAL.search(passage.text) or passage.kind == ROW
            if is_measured and is_statement:
                yield re.findall(r"[\w.%−]+", passage.text), passage.text

    (first, page), (second, other) = pages.items()
    for (words, text), (other_words, other_text) in zip_longest(stated(page), stated(other), fillvalue=([], "")):
        if words != other_words:
            quoted = (f'"{shortened(each, 2 * _QUOTED)}"' for each in (text, other_text))
            yield first, "and {} disagree: one has {}, and the other {}".format(second, *quoted)
            return
