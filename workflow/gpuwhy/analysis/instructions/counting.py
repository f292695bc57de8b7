"""Count the instructions that match a pattern, such as LDG, LDG.128 or *MMA."""

import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

from gpuwhy.analysis.instructions.code import prepare
from gpuwhy.errors import GpuwhyError
from gpuwhy.formats.sass import Instruction

_PATTERN = re.compile(r"[A-Z*][A-Z0-9_*]*(?:\.\w+)*")


def matcher(pattern: str) -> Callable[[Instruction], bool]:
    """The opcode is matched whole, and `*` stands for any letters. The modifiers are among the instruction's own.

    A width in bits also matches an access that does not spell it: LDG.32 matches LDG.E, and LDG.8 matches LDG.E.U8.
    """
    if not _PATTERN.fullmatch(pattern.upper()):
        raise GpuwhyError(f'"{pattern}" is not an opcode with optional modifiers; write one such as LDG or LDG.128')
    opcode, *wanted = pattern.upper().split(".")

    def matches(each: Instruction) -> bool:
        if not fnmatchcase(each.opcode, opcode):
            return False
        width = [str(8 * size)] if (size := each.bytes_per_thread) else []
        return {*map(str.upper, each.modifiers), *width}.issuperset(wanted)

    return matches


def count(instructions: Sequence[Instruction], pattern: str = "*") -> int:
    """In the listing. Padding is never counted."""
    return sum(map(matcher(pattern), prepare(instructions).instructions))


def executions(instructions: Sequence[Instruction], pattern: str = "*") -> float | None:
    """Warp instructions that ran. None where the profile did not count them."""
    code, matches = prepare(instructions), matcher(pattern)
    return code.ran(i for i, each in enumerate(code.instructions) if matches(each)) if code.executed else None
