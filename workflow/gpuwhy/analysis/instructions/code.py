"""A kernel's instructions without their padding, and how often each ran."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from gpuwhy.analysis.instructions.flow import Flow
from gpuwhy.analysis.instructions.origins import Origins
from gpuwhy.analysis.instructions.remainders import Remainder, find_remainders
from gpuwhy.formats.sass import Instruction
from gpuwhy.formats.sass.listing import rebased


@dataclass(frozen=True)
class Code:
    instructions: tuple[Instruction, ...]
    executed: tuple[float, ...] | None  # by warps
    threads: tuple[float, ...] | None  # by threads whose guard held

    @cached_property
    def flow(self) -> Flow:
        return Flow(self.instructions)

    @cached_property
    def origins(self) -> Origins:
        return Origins(self.flow)

    @cached_property
    def remainders(self) -> list[Remainder]:
        return find_remainders(self.flow, self.origins)

    def ran(self, indices: Iterable[int]) -> float:
        return sum(self.executed[i] for i in indices) if self.executed else 0

    def share(self, indices: Iterable[int]) -> float | None:
        """Of all executed warp instructions. None without a profile."""
        return self.ran(indices) / sum(self.executed) if self.executed else None


def prepare(instructions: Sequence[Instruction]) -> Code:
    """Counters with no `inst_executed` among them are as good as none."""
    code = tuple(each for each in rebased(instructions) if not _is_padding(each))

    def column(name: str) -> tuple[float, ...] | None:
        values = tuple(each.count(name) for each in code)
        return values if sum(values) > 0 else None

    executed = column("inst_executed")
    return Code(code, executed, executed and (column("thread_inst_executed_true") or executed))


def _is_padding(each: Instruction) -> bool:
    """A NOP, or the branch to itself that closes a function."""
    return each.opcode in ("NOP", "") or (each.opcode == "BRA" and each.target == each.offset and not each.conditions)
