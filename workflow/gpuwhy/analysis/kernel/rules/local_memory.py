"""Registers spill, or an array is indexed at run time, so a thread's own values go through memory."""

from collections.abc import Mapping
from dataclasses import replace

from gpuwhy.analysis.kernel import metrics as m
from gpuwhy.analysis.kernel import traffic, waits
from gpuwhy.analysis.kernel.demand import Demand
from gpuwhy.analysis.kernel.kernel import Kernel
from gpuwhy.analysis.kernel.rules.rule import Found, Share
from gpuwhy.analysis.kernel.traffic import ratio
from gpuwhy.formats.sass import Instruction

NEEDS = (m.INSTRUCTIONS, m.requests("local", "ld"), m.requests("local", "st"))
SAVING_NEEDS = (
    f"lts__throughput{m.ELAPSED}",
    m.L2_READ,
    m.L2_WRITE,
    m.sectors("global", "ld"),
    m.sectors("global", "st"),
    m.sectors("local", "ld"),
)
WATCH = {m.requests("local", "ld"): "down", m.requests("local", "st"): "down", m.REGISTERS: "up"}
LABEL = "the use of local memory"
FIX = "Allow more registers (launch bounds, maxrregcount), or index the array with constants by unrolling its loops."

LEAST_SHARE = 0.002  # of the instructions
SM_REGISTERS = 65_536


def _is_local(instruction: Instruction) -> bool:
    return instruction.space == "local"


def apply(kernel: Kernel, parents: Mapping[str, float]) -> Found | None:
    loads, stores = kernel[m.requests("local", "ld")], kernel[m.requests("local", "st")]
    if (share := (loads + stores) / kernel[m.INSTRUCTIONS]) < LEAST_SHARE:
        return None
    local = sum(kernel.get(m.sectors("local", operation)) for operation in ("ld", "st"))
    others = [kernel.get(m.sectors("global", operation)) for operation in ("ld", "st")]

    def fixed(demand: Demand) -> Demand:
        fewer = traffic.within(kernel, demand, *(sectors * m.SECTOR_BYTES for sectors in others))
        requests = sum(kernel.get(m.requests("global", operation)) for operation in ("ld", "st"))
        shared = kernel.get(m.SHARED_WAVEFRONTS)
        fewer = fewer.with_instructions(1 - min(share, 0.9), "fp64", "fma", "xu", "tensor", "lsu").scaled(
            l1=ratio(sum(others) + 4 * shared, sum(others) + 4 * shared + local),
            lsu=ratio(requests + shared, requests + shared + loads + stores),
        )
        remaining = waits.loads(kernel, "global")
        trips = waits.memory_trips(kernel, lambda each: waits.is_far(each) and not _is_local(each), remaining)
        return replace(
            fewer,
            trips=trips,
            loads_per_trip=max(remaining / max(trips, 1), 1),
            exposed=min(demand.exposed, 1),
            slots=min(demand.slots, _slots_with_more_registers(kernel)),
        )

    return Found(
        f"Warps make {loads:,.0f} loads from local memory and {stores:,.0f} stores to it.",
        Share(min(share, 1), "local loads and stores", "instructions executed"),
        fixed,
        blame=lambda step: step.count() * _is_local(step.instruction),
        blamed="local loads and stores",
    )


def _slots_with_more_registers(kernel: Kernel) -> float:
    """Each word of local memory that the code names becomes a register."""
    stores = [step.instruction for step in kernel.steps if _is_local(step.instruction) and step.instruction.stores]
    words = sum({each.operands[0]: (each.bytes_per_thread or 4) / 4 for each in stores if each.operands}.values())
    registers = max(min(kernel.get(m.REGISTERS) + words, 255), 1)
    return max(SM_REGISTERS // (registers * m.WARP_THREADS * kernel.block_warps), 1) * kernel.block_warps
