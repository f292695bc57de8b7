"""Whether a profile ran exactly the code that a listing shows."""

import re
from collections.abc import Sequence

from gpuwhy.analysis.instructions.code import prepare
from gpuwhy.formats.sass import Instruction

_DESCRIPTOR = re.compile(r"\bdesc\[UR\d+\]")  # printed for sm_80 to sm_89 only by some versions
_SYMBOL = re.compile(r"(?:32@(?:lo|hi)|`)\(.*\)")  # the loader fills these in
_ANY = "?"


def same_code(a: Sequence[Instruction], b: Sequence[Instruction]) -> bool:
    """The same instructions, registers, constants and branch targets, at the same offsets.

    Either may be a listing's or a profile's. No code at all is the same as nothing.
    """
    left, right = prepare(a).instructions, prepare(b).instructions
    return 0 < len(left) == len(right) and all(map(_same, left, right))


def _same(a: Instruction, b: Instruction) -> bool:
    if (a.offset, a.predicate, a.mnemonic) != (b.offset, b.predicate, b.mnemonic):
        return False
    if None not in (a.target, b.target) and a.target != b.target and "ABS" not in a.modifiers:
        return False
    left, right = _words(a), _words(b)
    return len(left) == len(right) and all(x == y or _ANY in (x, y) for x, y in zip(left, right, strict=True))


def _words(each: Instruction) -> list[str]:
    """The tools disagree about commas between operands."""
    words = [word for operand in each.operands for word in _SYMBOL.sub(_ANY, _DESCRIPTOR.sub("", operand)).split()]
    words = [_ANY if _ANY in word else word for word in words]
    return [*words[:-1], _ANY] if each.target is not None else words
