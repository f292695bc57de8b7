"""What a report may say of each variant and claim, and how its verdicts and figures are recognised."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from decimal import Decimal
from typing import Any, get_args

import msgspec

from gpuwhy.audit.measured_fields import is_traced
from gpuwhy.audit.passages import ROW, Passage, plain
from gpuwhy.audit.values import leaves
from gpuwhy.claims.outcome import AnyClaim, Holding, Outcome, SavingClaim, Tested, Verdict
from gpuwhy.statistics import intervals

CLAIM = "Claim: "
OF_A_RESULT = {*get_args(Verdict), *get_args(intervals.Verdict)}  # a claim, or a comparison
OF_A_GATE = {"passed", "failed", "none"}
OF_A_PREDICTION = set(get_args(Holding))
OF_A_RIVAL = {"ruled out", "not ruled out", "rejected", "not rejected"}  # older pages have the last two
VERDICTS = OF_A_RESULT | OF_A_GATE | OF_A_PREDICTION | OF_A_RIVAL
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
    rows: Sequence[object]  # all that claims.json has on it
    verdict: str | None = None
    interval: tuple[float, ...] = ()
    baseline: str | None = None
    gate: str | None = None  # of a variant
    claim: AnyClaim | None = None

    @property
    def saving_claim(self) -> SavingClaim | None:
        return self.claim if isinstance(self.claim, SavingClaim) else None


def numbers(value: Any) -> list[float]:
    """With those in its sentences."""
    found: list[float] = []
    for leaf in leaves(msgspec.to_builtins(value)):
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


def _as_read(derived: Tested, stated: Tested) -> Tested:
    """A page shows its own version's reading of a profiler's files."""
    read = {name: getattr(stated, name) for name in ("before", "after", "ci_low", "ci_high", "limit")}
    return replace(derived, **read) if is_traced(derived.measure) else derived


def _of_saving(derived: SavingClaim, stated: SavingClaim) -> Result:
    """A page shows its own version's predicted savings."""
    rivals = zip(derived.rivals, stated.rivals, strict=True)
    claim = replace(
        derived,
        predicted_saving=stated.predicted_saving,
        predicted_kernel_saving=stated.predicted_kernel_saving,
        predictions=[_as_read(*pair) for pair in zip(derived.predictions, stated.predictions, strict=True)],
        rivals=[replace(rival, moves=_as_read(rival.moves, given.moves)) for rival, given in rivals],
    )
    interval = _known(claim.measured_saving, claim.saving_ci_low, claim.saving_ci_high)
    return Result(plain(claim.id), [claim], claim.verdict, interval, claim.baseline, claim=claim)


def _known(*figures: float | None) -> tuple[float, ...]:
    return tuple(figure for figure in figures if figure is not None)


def _could_mislead(words: str) -> bool:
    """Whether a user's text holds what could be taken for a result. One that is only a figure stays, to be checked."""
    return bool(re.search(r"\d", words) or IN_PROSE.search(words)) and not FIGURE.fullmatch(words)


class Evidence:
    """`stated` and `derived` are claims.json, which agree in all that is measured. `study` is the study's settings."""

    def __init__(self, stated: Outcome, derived: Outcome, study: Mapping[str, Any]) -> None:
        self.limits = derived.limits
        self.has_findings = bool(derived.diagnoses or derived.kernels)
        self.reasons = {plain(c.id): [plain(each.replace("`", "")) for each in c.reasons] for c in stated.all_claims}
        given = {claim.id: claim for claim in stated.claims}
        self.claims = {plain(claim.id): _of_saving(claim, given[claim.id]) for claim in derived.claims}
        for claim in derived.capacities:
            name, interval = plain(claim.id), _known(claim.capacity, claim.ci_low, claim.ci_high)
            self.claims[name] = Result(name, [claim], claim.verdict, interval, claim=claim)

        predicted = {row.key: row.predicted_saving for row in stated.regressions}
        slower = [replace(row, predicted_saving=predicted[row.key]) for row in derived.regressions]
        rows = [*derived.gates, *derived.timings, *derived.comparisons, *derived.requests, *derived.metrics, *slower]
        self.variants: dict[str, Result] = {}
        for gate in derived.gates:
            result = Result(plain(gate.label), [row for row in rows if row.key == gate.key], gate=gate.status)
            for row in (row for row in derived.comparisons if row.key == gate.key):
                result = replace(result, verdict=row.verdict, interval=astuple(row.interval), baseline=row.baseline)
            self.variants[result.name] = result

        # The study's words and a program's errors say what they like, and a kernel's summary is a finding.
        texts = [*leaves(dict(study)), *study["variants"], *self.variants, derived.evidence.statement]
        texts += [row.detail for row in derived.gates]
        texts += [row.verdict for row in stated.kernels if derived.kernels]
        words = {plain(text).rstrip(".") for text in texts if isinstance(text, str)}
        self._words = sorted(filter(_could_mislead, words), key=len, reverse=True)
        self.numbers = [1, derived.confidence, derived.margin, *numbers([dict(study), *study["variants"]])]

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
        title = result and (result.saving_claim.mechanism if result.saving_claim else result.name)
        if passage.kind == "p" and marks[1:] == [title]:
            marks.pop()
        return marks
