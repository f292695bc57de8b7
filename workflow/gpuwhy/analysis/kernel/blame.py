"""A warp is sampled at the instruction that can't issue. Find the one that it is waiting for."""

from collections.abc import Sequence
from functools import cached_property

from gpuwhy.analysis.instructions.flow import Flow
from gpuwhy.analysis.kernel import waits
from gpuwhy.formats.sass import Instruction, instruction

# By stall reason, whether an instruction's result is one that a warp in that state waits for.
_AWAITED_IN = {"long_scoreboard": waits.is_far, "short_scoreboard": waits.is_near}
_JUST_AFTER = {"barrier": ("BAR",), "membar": ("MEMBAR", "ERRBAR")}
_MOST_BETWEEN = 4  # instructions from a barrier to the one that is sampled for it


class Blame:
    def __init__(self, code: Sequence[Instruction]) -> None:
        self.code = code
        self._index = {each.offset: i for i, each in enumerate(code)}
        self._is_counted = any(each.count() for each in code)  # then one that never ran is not waited for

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
        slow = [j for j in setters if is_slow(self.code[j]) and (self.code[j].count() or not self._is_counted)]
        return self.code[min(slow, key=lambda j: (i - j - 1) % len(self.code))] if slow else None
