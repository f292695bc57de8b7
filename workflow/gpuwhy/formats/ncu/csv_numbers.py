"""Numbers as ncu and spreadsheets write them, in any locale.

Only one shape can be read in two ways: 1.234 or 1,234. The rest of the file has to tell which is meant.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal

_OTHER = {".": ",", ",": "."}
_SPACERS = " \u00a0\u202f\u2009'\u2019\u02bc"
_NUMBER = re.compile(
    r"(?P<sign>[-+\u2212]?)"
    rf"(?P<whole>\d{{1,40}}|[1-9]\d{{0,2}}(?P<group>[.,{_SPACERS}])(?:\d{{2,3}}(?P=group)){{0,12}}\d{{3}})"
    r"(?:(?!(?P=group))(?P<mark>[.,])(?P<fraction>\d{1,40}))?(?P<exponent>[eE][-+]?\d{1,2})?",
    re.ASCII,
)
_AMBIGUOUS = re.compile(r"[-+\u2212]?[1-9]\d{0,2}([.,])\d{3}", re.ASCII)
# ncu's raw page prints a scaled count with a point and this many decimals, whatever the locale of its other numbers.
_FIXED_DECIMALS = 6
_ALWAYS_GROUPED_DIGITS = 5  # some locales that group digits leave 1234 alone
_WHOLE = re.compile(r"device__attribute_\w+|launch__(?:(?:grid|block)_(?:size|dim_.)|thread_count)")
_UNDER_A_THOUSAND = re.compile(r".*\.avg\.pct_of_peak_sustained_\w+")


class AmbiguousError(Exception):
    """Its arguments are the number's two readings."""


@dataclass(frozen=True)
class Locale:
    decimal_marks: frozenset[str]  # which of "." and "," are known to start the decimals in 1.234 and 1,234
    group_marks: frozenset[str]

    def number(self, text: str) -> Decimal | None:
        """None if the text is not a number."""
        if ambiguous := _AMBIGUOUS.fullmatch(text):
            mark, text = ambiguous[1], text.replace("\u2212", "-")
            fraction, whole = Decimal(text.replace(mark, ".")), Decimal(text.replace(mark, ""))
            if (mark in self.decimal_marks) == (mark in self.group_marks):
                raise AmbiguousError(fraction, whole)
            return fraction if mark in self.decimal_marks else whole
        if not (parts := _NUMBER.fullmatch(text)):
            return None
        sign = "" if parts["sign"] in ("", "+") else "-"
        digits = parts["whole"].replace(parts["group"] or " ", "")
        return Decimal(f"{sign}{digits}.{parts['fraction'] or ''}{parts['exponent'] or ''}")


def locale_of(values: Iterable[tuple[str, str]]) -> Locale:
    """From a file's (metric, text) pairs. Hints settle a mark only where nothing firmer speaks of it."""
    firm: set[tuple[str, bool]] = set()  # a mark, and whether it starts the decimals
    hints: set[tuple[str, bool]] = set()
    seen: set[str] = set()
    for metric, text in values:
        if ambiguous := _AMBIGUOUS.fullmatch(text):
            if _WHOLE.fullmatch(metric):
                firm |= _decimal_mark_is(_OTHER[ambiguous[1]])
            elif _UNDER_A_THOUSAND.fullmatch(metric):
                hints |= _decimal_mark_is(ambiguous[1])
        elif text not in seen and (parts := _NUMBER.fullmatch(text)):
            seen.add(text)
            mark, group = parts["mark"], parts["group"]
            if group in _OTHER:
                firm |= _decimal_mark_is(_OTHER[group])
            elif mark and (group or len(parts["fraction"]) != _FIXED_DECIMALS):
                firm |= _decimal_mark_is(mark)
            elif mark:
                hints.add((_OTHER[mark], False))
            elif group or len(parts["whole"]) >= _ALWAYS_GROUPED_DIGITS:
                hints |= {(".", True), (",", True)}
    known = firm or hints
    return Locale(
        frozenset(mark for mark, is_decimal in known if is_decimal),
        frozenset(mark for mark, is_decimal in known if not is_decimal),
    )


def _decimal_mark_is(mark: str) -> set[tuple[str, bool]]:
    return {(mark, True), (_OTHER[mark], False)}
