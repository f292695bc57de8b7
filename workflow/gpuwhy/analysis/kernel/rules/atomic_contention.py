"""Many threads' atomics go to the same addresses, so they are served one at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from gpuwhy.analysis.kernel import atomics, calibration, traffic, waits
from gpuwhy.analysis.kernel import metrics as m
from gpuwhy.analysis.kernel.demand import Demand
from gpuwhy.analysis.kernel.kernel import Kernel, Step
from gpuwhy.analysis.kernel.rules.rule import Found, Share
from gpuwhy.analysis.kernel.traffic import ratio
from gpuwhy.formats.sass import Instruction
from gpuwhy.units import number

_SHARED = "smsp__inst_executed_op_shared_atom.sum"
_SHARED_WAVEFRONTS = "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_atom.sum"
NEEDS = ((*atomics.COUNTED, _SHARED_WAVEFRONTS),)
LABEL = "contended atomics"
FIX = (
    "Combine values before the atomic: in a register, across the warp with shuffles, or in the block's shared memory. "
    "Let each block do more of the work, and make one atomic for each address."
)
_SHARED_FIX = "Combine a warp's values with shuffles before the atomic, or give each warp or lane its own copy."

KEPT = 1 / m.WARP_THREADS  # of the global atomics, after the fix
LEAST_TURNS = 5.0  # for a warp's atomic. Random addresses take 3.5, by meeting in banks


def apply(kernel: Kernel, parents: Mapping[str, float]) -> Found | None:
    if kernel.has(*calibration.NEEDS) and "atomics" in calibration.calibrated(kernel).busy_ns:
        return _in_l2(kernel)
    repeated = kernel.has(m.CYCLES) and atomics.are_repeated(kernel)  # too briefly to queue, but L2 serves them all
    return _in_shared_memory(kernel) or (_in_l2(kernel) if repeated else None)


def _in_l2(kernel: Kernel) -> Found:
    sent = atomics.sectors(kernel)
    others = sum(kernel.get(m.sectors(space, each)) for space in ("global", "local") for each in ("ld", "st"))
    kept = ratio(others + sent * KEPT, others + sent)
    retries = _retries(kernel, "global")

    def fixed(demand: Demand) -> Demand:
        in_shared = ratio(kernel.get(m.SHARED_WAVEFRONTS) * traffic.wavefront_ns(kernel), demand.busy_ns.get("l1", 1))
        fewer = demand.with_instructions(1 - ratio(sum(retries.values()), kernel.get(m.INSTRUCTIONS, 1)))
        fewer = fewer.scaled(atomics=KEPT, l2=kept, crossbar=kept, l1=max(kept, in_shared))
        if "atomics" not in demand.busy_ns:
            return fewer
        trips = waits.memory_trips(kernel, _is_load, waits.loads(kernel, "global", "local"))
        # Slots and SMs stood empty, and blocks at their barriers, while the last warps queued.
        return replace(fewer, trips=min(trips, demand.trips), fill=1, barriers=0)

    counted = sorted(filter(kernel.has, atomics.COUNTED[:2]), key=kernel.get, reverse=True)
    return Found(
        f"Atomics send {sent:,.0f} sectors to L2, where those for one address wait their turn.",
        Share(1 - kept, "sectors that combined atomics would not send", "global and local sectors"),
        fixed,
        blame=lambda step: step.count("thread_inst_executed_true") * atomics.is_global(step.instruction),
        blamed="threads' atomics",
        watch=dict.fromkeys(counted[:1], "down"),
    )


def _is_load(instruction: Instruction) -> bool:
    return waits.is_far(instruction) and not atomics.is_atomic(instruction)


def _in_shared_memory(kernel: Kernel) -> Found | None:
    """An integer's atomic takes a wavefront for each thread at an address. A float's is a loop, which goes round."""
    retries = _retries(kernel, "shared")
    steps = [step for step in kernel.steps if step.instruction.opcode == "ATOMS"]
    executed = sum(step.count() for step in steps) or kernel.get(_SHARED)
    wanted = executed - sum(retries.get(step.instruction.offset, 0) for step in steps)
    wavefronts = kernel.get(_SHARED_WAVEFRONTS)
    if not wanted or wavefronts < LEAST_TURNS * wanted * (2 if retries else 1):  # a swap takes two wavefronts
        return None
    loads = sum(retries.get(step.instruction.offset, 0) for step in kernel.steps if step.instruction.opcode == "LDS")
    excess = wavefronts - wanted + loads

    def fixed(demand: Demand) -> Demand:
        busy_ns = calibration.utilisation(kernel).get("l1", 0) * kernel[m.DURATION]
        kept = 1 - ratio(excess * traffic.wavefront_ns(kernel), busy_ns)
        fewer = demand.with_instructions(1 - ratio(sum(retries.values()), kernel.get(m.INSTRUCTIONS, 1)))
        return fewer.scaled(l1=kept)

    return Found(
        f"A warp's atomic in shared memory takes {number(wavefronts / wanted)} wavefronts on average.",
        Share(1 - wanted / wavefronts, "excess wavefronts", "atomics' wavefronts"),
        fixed,
        blame=lambda step: step.count(m.WAVEFRONTS) * (step.instruction.opcode == "ATOMS"),
        blamed="atomics' wavefronts",
        fix=_SHARED_FIX,
        watch={_SHARED_WAVEFRONTS: "down"},
    )


def _retries(kernel: Kernel, space: str) -> dict[int, float]:
    """By offset, the executions that come of a compare-and-swap having failed."""
    return {
        step.instruction.offset: max(step.count() - before.count(), 0)
        for before, body in _loops(kernel)
        if any(each.instruction.space == space and {"CAS", "CAST"} & {*each.instruction.modifiers} for each in body)
        for step in body
    }


def _loops(kernel: Kernel) -> Iterator[tuple[Step, list[Step]]]:
    """Each innermost loop: the step before it, and its own."""
    positions = {step.instruction.offset: i for i, step in enumerate(kernel.steps)}
    last = 0
    for end, step in enumerate(kernel.steps):
        if step.instruction.opcode == "BRA" and 0 < (start := positions.get(step.instruction.target or 0, 0)) <= end:
            if start > last:
                yield kernel.steps[start - 1], kernel.steps[start : end + 1]
            last = end
