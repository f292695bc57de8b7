"""One profiled launch, as a rule sees it."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from gpuwhy.analysis.kernel import metrics as m
from gpuwhy.formats import sass
from gpuwhy.formats.ncu.metric_names import usual_name
from gpuwhy.formats.ncu.profile import Launch

# Turing's two smallest chips, with at most 24 SMs, have no matrix units. These are the cards that are made of them.
_SMALL_TURING = re.compile(r"\bGTX|\bMX ?\d|\bT\d{3,4}\b|\b30HX")
_SMALL_TURING_SMS = 24
_INTEGRATED = frozenset([(7, 2), (8, 7), (10, 1), (11, 0), (12, 1)])  # Xavier, Orin, Thor and GB10


@dataclass(frozen=True)
class Step:
    """An instruction that ran."""

    instruction: sass.Instruction

    def count(self, counter: str = "inst_executed") -> float:
        """By default, how many times a warp executed it."""
        return self.instruction.counters.get(counter, 0.0)

    def excess(self, counter: str) -> float:
        """How far a counter of sectors or wavefronts is above its ideal."""
        return max(self.count(counter) - self.count(f"{counter}_ideal"), 0.0)


class Kernel:
    def __init__(self, launch: Launch) -> None:
        self.launch, self._derived = launch, dict[str, float]()
        # An older details page has no count of SMs, but it has the waves that follow from one.
        if self.get(m.WAVES) >= 1 and (blocks := self.get(m.THEORETICAL_WARPS) // self.block_warps):
            self._derived[m.SMS] = round(self.get(m.GRID) / self[m.WAVES] / blocks)

    def find(self, metric: str) -> float | None:
        """A metric's value, or None where it was not collected."""
        values = (self.launch.metrics.get(name) for name in (metric, usual_name(metric), *m.ALIASES.get(metric, ())))
        least = 1 if metric in m.NEVER_ZERO else 0
        sound = (value for value in (*values, self._derived.get(metric)) if value is not None)
        return next((value for value in sound if least <= value < math.inf), None)

    def get(self, metric: str, default: float = 0.0) -> float:
        return default if (value := self.find(metric)) is None else value

    def __getitem__(self, metric: str) -> float:
        if (value := self.find(metric)) is None:
            raise KeyError(metric)
        return value

    def has(self, *metrics: str) -> bool:
        return all(self.find(metric) is not None for metric in metrics)

    @cached_property
    def instructions(self) -> tuple[sass.Instruction, ...]:
        return sass.profiled(self.launch.instructions)

    @cached_property
    def steps(self) -> list[Step]:
        """The instructions that ran, in address order. Empty without source counters, as in every CSV."""
        return [Step(each) for each in self.instructions if each.count()]

    def executed(self, chosen: Callable[[sass.Instruction], object], counter: str = "inst_executed") -> float:
        """The sum of a source counter over some instructions."""
        return sum(step.count(counter) for step in self.steps if chosen(step.instruction))

    @cached_property
    def stalls(self) -> dict[str, float]:
        """By reason, the cycles that a warp spends in that state for each instruction that it issues."""
        return {
            name.removeprefix(m.STALL_PREFIX).removesuffix(m.STALL_SUFFIX): self.get(name)
            for name in self.launch.metrics
            if name.startswith(m.STALL_PREFIX) and name.endswith(m.STALL_SUFFIX)
        }

    @property
    def issue_rate(self) -> float | None:
        """Instructions a scheduler a cycle. A details page gives it to two digits, and as a percentage to four."""
        share = self.find(f"smsp__issue_active{m.ACTIVE}")
        return self.find(m.ISSUE_RATE) if share is None else share / 100

    @property
    def block_warps(self) -> int:
        return max(math.ceil(self.get(m.BLOCK) / m.WARP_THREADS), 1)

    @property
    def warps(self) -> float:
        """How many the launch runs in all."""
        return self.get(m.GRID) * self.block_warps

    @property
    def most_warps(self) -> float:
        """How many an SM can hold, of any kernel."""
        share = self.get(m.THEORETICAL) / 100
        held = round(self.get(m.THEORETICAL_WARPS) / share) if share else 0
        return self.get("device__attribute_max_warps_per_multiprocessor", held)

    @property
    def theoretical_warps(self) -> float:
        """How many an SM can hold, of this kernel."""
        return self.get(m.THEORETICAL_WARPS, self.most_warps * self.get(m.THEORETICAL) / 100)

    @property
    def counted_warps(self) -> float:
        """How many an SM held, while it had any."""
        return self.get("sm__warps_active.avg.per_cycle_active", self.get(m.ACHIEVED) / 100 * self.most_warps)

    @property
    def limited_by(self) -> list[str]:
        """What keeps one more block off an SM."""
        blocks = {name: value for name, metric in m.BLOCK_LIMITS.items() if (value := self.find(metric))}
        return [name for name, value in blocks.items() if value == min(blocks.values())]

    @property
    def capability(self) -> tuple[int, int]:
        major, minor = (int(self.get(f"device__attribute_compute_capability_{part}")) for part in ("major", "minor"))
        return major, minor

    @property
    def has_matrix_units(self) -> bool:
        """False too where the profile does not tell."""
        if self.capability != (7, 5):
            return self.capability >= (7, 0)
        return not _SMALL_TURING.search(gpu) if (gpu := self.launch.gpu) else self.get(m.SMS) > _SMALL_TURING_SMS

    @property
    def counts_dram(self) -> bool:
        """A GPU that shares the CPU's memory has no counters for it."""
        return self.capability not in _INTEGRATED

    def operations(self, *names: str) -> float:
        """Threads' executions of some arithmetic instructions, such as ffma, over the whole launch."""
        cycles = self.get("smsp__cycles_elapsed.avg", self.get(m.CYCLES))
        return sum(
            self.get(f"smsp__sass_thread_inst_executed_op_{name}_pred_on.sum", self.get(m.per_cycle(name)) * cycles)
            for name in names
        )
