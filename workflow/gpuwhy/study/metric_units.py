"""The units that programs print after a figure, and how a figure goes from one to another."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

_POWERS = {"k": 1, "m": 2, "g": 3, "t": 4, "p": 5, "e": 6}
_LARGE = r"(?P<power>kilo|mega|giga|tera|peta|exa|kibi|mebi|gibi|tebi|[kmgtp]i?|ei?)?"
_DATA = re.compile(rf"{_LARGE}(?P<datum>bytes?|bits?|b)(?P<rate>ps)?", re.IGNORECASE)
_WORK = re.compile(rf"{_LARGE}(?:flop(?P<rate>s)?|(?P<hertz>hz))", re.IGNORECASE)
_MANY = re.compile(r"[kKMG]((?:it|iter|tok|token|sample|img|image|req|step|elem|row)s?)")
_ENERGY = re.compile(r"(?P<prefix>[uµμmkM]?)(?P<base>J|Wh|W)")
_SECONDS = {
    r"ns|n(?:ano)?sec(?:ond)?s?": 1e-9,
    r"[uµμ]s|(?:[uµμ]|micro)sec(?:ond)?s?": 1e-6,
    r"ms|millis|m(?:illi)?sec(?:ond)?s?": 1e-3,
    r"s|sec(?:ond)?s?": 1.0,
    r"min(?:ute)?s?": 60.0,
    r"h|hrs?|hours?": 3600.0,
    r"days?": 86400.0,
}
_TIMES = {"": 1.0, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "thousand": 1e3, "million": 1e6, "billion": 1e9}
_SMALL = {"u": 1e-6, "µ": 1e-6, "μ": 1e-6, "m": 1e-3}
_WORD = r"[^\W\d_]+"
_PER = r" ?/ ?| per "
# A word before a colon or an equals sign is the next figure's label, as `min` is in "mean: 5 min: 3".
UNIT = re.compile(
    rf"(?:(?P<times>{'|'.join(filter(None, _TIMES))})\b ?)?(?P<top>(?>{_WORD})(?![\d_]| ?[:=]))?"
    rf"(?P<bottom>(?:(?:{_PER}){_WORD})*)"
)


class Unlike(ValueError):
    """Two units measure different things."""


@dataclass(frozen=True)
class Unit:
    size: float  # in seconds, joules, operations, and bytes or bits
    powers: frozenset[tuple[str, int]]  # of time, data, flop and energy; a word such as `tokens` has none
    counted: str  # that word
    counted_power: int  # -1 where it is below the line, as in ms/step
    bits: int | None  # in one datum; None where it is written as `gb`, which people use for either

    @property
    def time(self) -> int:
        """1 for a time, and -1 for a rate."""
        return dict(self.powers).get("time", 0)


@lru_cache(maxsize=256)
def parse(text: str) -> Unit:
    # A study may spell its unit out: "output tokens/s".
    last_word = re.sub(r"^(?!\S+ ?/|\S+ per )[^/]* (?=[^\s/]+(?: ?/| per ))", "", text)
    found = UNIT.fullmatch(text) or UNIT.match(last_word)
    assert found  # each part is optional
    size, powers, counted, counted_power, bits = _TIMES[found["times"] or ""], Counter[str](), "", 1, None
    below = re.split(_PER, found["bottom"])[1:]
    for word, sign in [(found["top"] or "", 1), *((word, -1) for word in below)]:
        own, is_rate = 1.0, False
        if seconds := next((each for name, each in _SECONDS.items() if re.fullmatch(name, word, re.IGNORECASE)), None):
            own = seconds
            powers["time"] += sign
        elif part := _DATA.fullmatch(word):
            own, is_rate = _large(part["power"]), bool(part["rate"])
            is_bit = part["datum"] == "b" or part["datum"].lower().startswith("bit")
            bits = None if re.fullmatch(r"[kmgt]i?b", word) else 1 if is_bit else 8
            powers["data"] += sign
        elif part := _WORK.fullmatch(word):
            own, is_rate = _large(part["power"]), bool(part["hertz"] or part["rate"]) and not powers["time"]
            is_rate &= not any(parse(each).time for each in below)  # TFLOPs/s
            powers["flop"] += sign * (not part["hertz"])
        elif part := _ENERGY.fullmatch(word):
            own, is_rate = (_TIMES | _SMALL)[part["prefix"]] * (3600 if part["base"] == "Wh" else 1), word[-1] == "W"
            powers["energy"] += sign
        elif word and not counted:
            is_rate = word.lower() in ("fps", "qps", "rps", "tps")
            counted, counted_power = word[0] if is_rate else word, sign
            if part := _MANY.fullmatch(word):
                own, counted = _TIMES[word[0]], part[1]
        size *= own**sign
        powers["time"] -= sign * is_rate
    return Unit(size, frozenset(item for item in powers.items() if item[1]), counted, counted_power, bits)


def _large(prefix: str | None) -> float:
    """Of kilo, k, Ki and their like."""
    name = (prefix or "").lower()
    return float((1024 if name.endswith("i") else 1000) ** _POWERS[name[0]]) if name else 1.0


def _scale(word: str, other: str) -> float | None:
    """How many of `other` a `word` is, or None where they count different things.

    The T of `Tokens` is no prefix, so a first letter is taken for one only where the rests then match.
    """

    def readings(text: str) -> list[tuple[float, str]]:
        return [(1.0, text), *([(_TIMES[text[0]], text[1:])] if text[0] in _TIMES and len(text) > 2 else [])]

    def is_short_for(short: str, long: str) -> bool:
        return bool(re.match(".*".join(short.removesuffix("s") or short), long))

    for size, own in readings(word):
        for other_size, its in readings(other):
            if is_short_for(*sorted((own.lower(), its.lower()), key=len)):
                return size / other_size
    return None


def convert(value: float, given: str, wanted: str, *, renamed: bool = False) -> float:
    """Raises Unlike. With `renamed`, `wanted` may have its own word for what is counted: `steps/s` for `it/s`."""
    if given == wanted:
        return value
    old, new = parse(given), parse(wanted)
    scale = _scale(old.counted, new.counted) if old.counted and new.counted else 1.0
    if not (old.powers and new.powers):
        # A word with no size is any word that follows a figure. It matters only in such as MLUPS against GLUPS.
        return value * scale if scale and old.powers == new.powers else value
    is_inverse = {(name, -power) for name, power in old.powers} == new.powers and abs(old.time) == 1
    # A bare time is of no one thing, so it has no rate.
    is_inverse &= bool(old.counted or old.time < 0 or len(old.powers) > 1)
    if not (old.powers == new.powers or is_inverse) or not (scale or renamed):
        raise Unlike(f"{given} can't be converted to {wanted}")
    bits = (old.bits / new.bits) ** dict(old.powers)["data"] if old.bits and new.bits else 1.0
    value *= old.size * bits * (scale or 1) ** old.counted_power
    return (1 / value if value else math.inf) / new.size if is_inverse else value / new.size
