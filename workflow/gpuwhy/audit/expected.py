"""What a report may say of each variant and claim, and how its verdicts and figures are recognised."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from gpuwhy.audit.measured import is_traced
from gpuwhy.audit.passages import ROW, Passage, plain
from gpuwhy.files import Json
from gpuwhy.study.model import label

CLAIM = "Claim: "
OF_A_CLAIM = {"supported", "refuted", "inconclusive"}
OF_A_COMPARISON = {"faster", "slower", "same", "inconclusive"}
OF_A_GATE = {"passed", "failed", "none"}
OF_A_PREDICTION = {"holds", "contradicted", "undecided"}
OF_A_RIVAL = {"rejected", "not rejected"}
VERDICTS = OF_A_CLAIM | OF_A_COMPARISON | OF_A_GATE | OF_A_PREDICTION | OF_A_RIVAL
# Those that are a verdict in any sentence; "same" and "failed" are also plain English.
IN_PROSE = re.compile(r"\b(?:not )?(?:supported|refuted|inconclusive|faster|slower(?! variant))\b", re.IGNORECASE)

_NUMBER = r"[−-]?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?"
_SCALES = {"%": 0.01, "µs": 1e3, "ms": 1e6, "s": 1e9, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
FIGURE = re.compile(rf"(?<![\w.])({_NUMBER}) ?(%|×|(?:x|times|ns|µs|ms|s|[KMG]iB)\b)?")
INTERVAL = re.compile(rf"(?<![\w.])({_NUMBER}%?) \(({_NUMBER}%?) to ({_NUMBER}%?)\)")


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


def numbers(value: Any) -> list[float]:
    """With those in its sentences."""
    found: list[float] = []
    for leaf in _leaves(value):
        if isinstance(leaf, str):
            found += [float(_decimal(text)) * _SCALES.get(unit, 1) for text, unit in FIGURE.findall(leaf)]
        elif type(leaf) in (int, float):
            found.append(leaf)
    return found


def _decimal(text: str) -> Decimal:
    return Decimal(text.replace(",", "").replace("−", "-"))


def shows(figure: str, value: float) -> bool:
    """Whether the figure is the value, rounded. A time may also be in a metric's own unit."""
    ((text, unit),) = FIGURE.findall(figure)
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
    return bool(re.search(r"\d", words) or IN_PROSE.search(words)) and not FIGURE.fullmatch(words)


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
        self.numbers = [1, derived["confidence"], derived["margin"], *numbers([dict(study), *study["variants"]])]

    def prose(self, passage: Passage, *, is_lead: bool) -> str:
        """What gpuwhy itself says in it. Code is a command or a kernel's name, and a lead has neither."""
        text = passage.text
        for words in (*self._words, *filter(_could_mislead, () if is_lead else passage.code)):
            if words in text:
                text = re.sub(rf"(?<![\w.]){re.escape(words)}(?!\w)", "…", text)
        return text

    def claim_in(self, text: str) -> Result | None:
        _, found, rest = text.rpartition(CLAIM)
        named = [name for name in self.claims if found and f"{rest} ".startswith(f"{name} ")]
        return self.claims[max(named, key=len)] if named else None

    def about(self, passage: Passage) -> Result | None:
        own = self.claim_in(passage.text) if not passage.section else None
        # A verdict comes before the name, and a variant may be called `faster`.
        is_led = passage.kind != ROW and len(passage.names) > 1 and passage.names[0] in VERDICTS
        named = next((self.variants[name] for name in passage.names[is_led:] if name in self.variants), None)
        return self.claim_in(passage.section) or own or named

    def marks(self, passage: Passage, result: Result | None) -> list[str]:
        """The verdicts that it stresses."""
        marks = [each for each in passage.stressed if each in VERDICTS]
        if result and passage.kind == "p" and marks[1:] == [result.rows[0].get("mechanism", result.name)]:
            marks.pop()
        return marks
