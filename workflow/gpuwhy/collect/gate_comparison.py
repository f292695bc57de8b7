"""Compare an output with its reference. Each function returns what is wrong, where and by how much, or None.

NumPy is imported where it is used: most gates compare text, and would wait longer for it than for their program.
"""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from gpuwhy.study.model import Gate
from gpuwhy.units import percent, shortened

if TYPE_CHECKING:
    from numpy.typing import NDArray

_NUMBER = re.compile(r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?|\b(?:nan|inf(?:inity)?)\b)", re.IGNORECASE)
_NAN = re.compile(r"\b(?:nan|NaN|NAN)\b")
_NPY = b"\x93NUMPY"


def named_arrays(found: Mapping[str, NDArray[Any]], expected: Mapping[str, NDArray[Any]], gate: Gate) -> str | None:
    if not expected:
        return "the reference is empty, so there is nothing to check"
    if set(found) != set(expected):
        return f"the result has {sorted(found)}, but the reference has {sorted(expected)}"
    return next(filter(None, (arrays(found[name], expected[name], gate, name) for name in expected)), None)


def arrays(found: NDArray[Any], expected: NDArray[Any], gate: Gate, name: str) -> str | None:
    import numpy as np

    if found.shape != expected.shape:
        return f"{name} has shape {found.shape}, but the reference has {expected.shape}"
    if expected.size == 0:
        return f"{name} is empty, so there is nothing to check"

    def place(flat: int) -> str:
        return name + (str([int(i) for i in np.unravel_index(flat, found.shape)]) if found.ndim else "")

    for array, whose in ((found, ""), (expected, "the reference's ")):
        if (nans := np.flatnonzero(array != array)).size:
            return f"{whose}{place(int(nans[0]))} is NaN or was never written ({nans.size:,} of {array.size:,} values)"

    a, b = found.ravel(), expected.ravel()
    rtol, atol = gate.rtol or 0.0, gate.atol or 0.0
    wide = np.complex128 if np.iscomplexobj(a) or np.iscomplexobj(b) else np.float64
    with np.errstate(invalid="ignore", over="ignore"):
        error, allowed = np.abs(a.astype(wide) - b.astype(wide)), atol + rtol * np.abs(b.astype(wide))
        # With no tolerance, equality decides: a double can't tell large integers apart.
        tolerated = np.isfinite(error) & (error <= allowed) & bool(rtol or atol)
        wrong = np.flatnonzero((a != b) & ~tolerated)
        if wrong.size <= gate.mismatch_share * a.size:
            return None
        worst = int(wrong[np.argmax(np.nan_to_num(error[wrong] - allowed[wrong], nan=np.inf))])
    return (
        f"{place(worst)} is {a[worst]}, but the reference has {b[worst]}: off by {error[worst]:.3g}, where "
        f"rtol {rtol:g} and atol {atol:g} allow {allowed[worst]:.3g}; {_share(wrong.size, a.size, 'values', gate)}"
    )


def outputs(found: bytes, expected: bytes, gate: Gate, name: str, clean: Callable[[str], str] = str) -> str | None:
    """Compare what a command printed or wrote: a NumPy file, raw numbers, text, or failing those, bytes.

    `clean` is only for what a message quotes, before it is cut short: a piece of a secret could not be found later.
    """
    if not expected.strip():
        return f"{name} of the reference is empty, so there is nothing to check"
    if not found:
        return f"{name} is empty"
    if gate.dtype or expected.startswith(_NPY):
        try:
            return arrays(_array(found, gate.dtype), _array(expected, gate.dtype), gate, name)
        except (ValueError, EOFError, TypeError) as error:
            return f"{name} can't be read as {gate.dtype or 'a NumPy array of numbers'}: {error}"
    if b"\0" in expected:
        if gate.rtol or gate.atol:
            return f"{name} is binary; give the gate a `dtype`, so that rtol and atol can apply"
        return arrays(_array(found, "uint8"), _array(expected, "uint8"), gate, f"{name}'s bytes")
    a_text, b_text = (data.decode("utf-8-sig", "backslashreplace").replace("\r\n", "\n") for data in (found, expected))
    if gate.pattern:
        return _matched_numbers(a_text, b_text, gate, name, clean)
    return _text(a_text, b_text, gate, name, clean)


def _array(data: bytes, dtype: str | None) -> NDArray[Any]:
    """Raw numbers, or with no dtype, a NumPy file."""
    import numpy as np

    return np.frombuffer(data, dtype) if dtype else np.load(io.BytesIO(data), allow_pickle=False)


def _numbers(text: str) -> NDArray[Any]:
    """As decimals, so that equality is exact for any number of digits."""
    import numpy as np

    return np.array([Decimal(word) for word in _NUMBER.findall(text)], object)


def _matched_numbers(found: str, expected: str, gate: Gate, name: str, clean: Callable[[str], str]) -> str | None:
    def matched(text: str) -> list[str]:
        matches = re.finditer(gate.pattern or "", text, re.MULTILINE)
        return [part for match in matches for part in match.groups() or [match[0]] if part]

    a, b = matched(found), matched(expected)
    if len(a) != len(b) or not b:
        return f"the pattern matches {len(a)} values in {name}, and {len(b)} in the reference"
    for x, y in zip(a, b, strict=True):
        if _NUMBER.sub("#", x).split() != _NUMBER.sub("#", y).split():
            ours, theirs = shortened(clean(x)), shortened(clean(y))
            return f'the pattern matches "{ours}" in {name}, but "{theirs}" in the reference'
    numbers = _numbers(" ".join(a)), _numbers(" ".join(b))
    return arrays(*numbers, gate, f"{name}'s matched number") if numbers[1].size else None


def _text(found: str, expected: str, gate: Gate, name: str, clean: Callable[[str], str]) -> str | None:
    if nan := _NAN.search(found):
        line = found.count("\n", 0, nan.start()) + 1
        return f"{name} has NaN on line {line}; if that is no result, give the gate a `pattern` for what is"
    numeric = gate.rtol is not None or gate.atol is not None
    a, b = (text.rstrip("\n").split("\n") for text in (found, expected))

    def wording(line: str) -> object:
        return _NUMBER.sub("#", line).split() if numeric else line

    wrong = [i for i, (x, y) in enumerate(zip(a, b, strict=False)) if wording(x) != wording(y)]
    if len(a) != len(b) and not wrong:
        return f"{name} has {len(a):,} lines, but the reference has {len(b):,}"
    if len(a) != len(b) or len(wrong) > (0 if numeric else gate.mismatch_share * len(b)):
        i = wrong[0]
        ours, theirs = clean(a[i]), clean(b[i])
        start = max(0, next((k for k, (x, y) in enumerate(zip(ours, theirs, strict=False)) if x != y), 0) - 40)
        return (
            f'line {i + 1} of {name} is "{shortened(ours[start:], 100)}", but the reference has '
            f'"{shortened(theirs[start:], 100)}"; {_share(len(wrong), len(b), "lines", gate)}'
        )
    if numeric and _NUMBER.search(expected):
        return arrays(_numbers(found), _numbers(expected), gate, f"{name}'s number")
    return None


def _share(wrong: int, total: int, unit: str, gate: Gate) -> str:
    allowed = f", and {percent(gate.mismatch_share)} may" if gate.mismatch_share else ""
    return f"{wrong:,} of {total:,} {unit} differ{allowed}"
