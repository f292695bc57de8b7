"""How often a kernel's warps must stop for a result: the part of its latency that no queue explains."""

from collections.abc import Callable, Iterator

from gpuwhy.analysis.kernel import metrics as m
from gpuwhy.analysis.kernel.kernel import Kernel, Step
from gpuwhy.formats.sass import Instruction

USUAL_LOADS_IN_FLIGHT = 4  # nvcc unrolls a plain loop four times
_SHORT = frozenset(["LDS", "LDSM", "LDC", "MUFU", "S2R", "S2UR", "SHFL", "F2F", "F2I", "I2F", "ATOMS", "POPC", "FLO"])


def is_far(instruction: Instruction) -> bool:
    """Whether its result comes through L1."""
    loads = instruction.loads and instruction.space in ("global", "local", "generic")
    return loads or instruction.opcode in ("TEX", "TLD")


def is_near(instruction: Instruction) -> bool:
    """Whether its result comes from a unit that the SM's schedulers share."""
    return instruction.opcode in _SHORT


def is_special(instruction: Instruction) -> bool:
    """Whether it runs on the special-function pipe."""
    return instruction.opcode in ("MUFU", "F2F", "F2I", "I2F", "FRND", "POPC", "FLO", "BREV")


def round_trips(kernel: Kernel, slow: Callable[[Instruction], bool]) -> Iterator[tuple[Step, float]]:
    """Each instruction that first needs a slow result, and how often. Results in flight together cost one trip."""
    pending: dict[str, float] = {}
    for step in kernel.steps:
        instruction = step.instruction
        if pending and (awaited := [pending[name] for name in instruction.reads if name in pending]):
            yield step, min(step.count(), max(awaited))
            pending.clear()
        if slow(instruction):
            pending |= dict.fromkeys(instruction.writes, step.count())


def memory_trips(kernel: Kernel, slow: Callable[[Instruction], bool], loads: float) -> float:
    """Without the instructions, each warp is taken to wait once, and then once for each few loads."""
    if kernel.steps:
        return sum(count for _, count in round_trips(kernel, slow))
    return min(loads, max(kernel.warps, loads / USUAL_LOADS_IN_FLIGHT))


def loads(kernel: Kernel, *spaces: str) -> float:
    return sum(kernel.get(m.requests(space, "ld")) for space in spaces)
