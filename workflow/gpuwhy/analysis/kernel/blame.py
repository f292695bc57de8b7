"""A warp is sampled at the instruction that can't issue. Find the one that it is waiting for."""

from collections.abc import Container, Sequence
from functools import cached_property
from typing import Self

from gpuwhy.analysis.instructions.flow import Flow
from gpuwhy.analysis.kernel import waits
from gpuwhy.analysis.kernel.kernel import Kernel
from gpuwhy.formats.sass import Instruction, instruction

# By stall reason, whether an instruction's result is one that a warp in that state waits for.
_AWAITED_IN = {"long_scoreboard": waits.is_far, "short_scoreboard": waits.is_near}
_JUST_AFTER = {"barrier": ("BAR",), "membar": ("MEMBAR", "ERRBAR")}
_MOST_BETWEEN = 4  # instructions from a barrier to the one that is sampled for it


class Blame:
    def __init__(self, code: Sequence[Instruction], ran: Container[int] | None = None) -> None:
        """`ran` has the offsets of the instructions that were executed, where a profile counted them."""
        self.code = code
        self._index = {each.offset: i for i, each in enumerate(code)}
        self._ran = self._index if ran is None else ran

    @classmethod
    def of(cls, kernel: Kernel) -> Self:
        return cls(kernel.instructions, {step.instruction.offset for step in kernel.steps} or None)

    @cached_property
    def _flow(self) -> Flow:
        return Flow(self.code)

    def at(self, offset: int) -> Instruction:
        """Where there is no listing, an instruction with no text."""
        return self.code[self._index[offset]] if offset in self._index else instruction("", offset)

    def awaited(self, offset: int, reason: str) -> Instruction | None:
        """Of several slow results that it reads, the last to be asked for, which is likely the last to come."""
        if (i := self._index.get(offset)) is None:
            return None
        if opcodes := _JUST_AFTER.get(reason):
            near = reversed(self.code[max(i - _MOST_BETWEEN, 0) : i + 1])
            return next((each for each in near if each.opcode in opcodes), None)
        if (is_slow := _AWAITED_IN.get(reason)) is None:
            return None
        setters = {j for name in self._flow.reads[i] for j in self._flow.setters(i, name)}
        slow = [j for j in setters if is_slow(self.code[j]) and self.code[j].offset in self._ran]
        return self.code[min(slow, key=lambda j: (i - j - 1) % len(self.code))] if slow else None
