"""A warp's threads touch scattered addresses, so each request takes more sectors than its bytes need."""

from collections.abc import Mapping

from gpuwhy.analysis.kernel import metrics as m
from gpuwhy.analysis.kernel import traffic
from gpuwhy.analysis.kernel.demand import Demand
from gpuwhy.analysis.kernel.kernel import Kernel
from gpuwhy.analysis.kernel.rules.rule import Found, Share
from gpuwhy.analysis.kernel.traffic import ratio

NEEDS = (m.SECTORS, m.IDEAL_SECTORS)
SAVING_NEEDS = (m.SMS, f"lts__throughput{m.ELAPSED}", (m.DRAM_RATE, m.DRAM_READ, m.L2_READ))
WATCH = {m.SECTORS: "down", m.sectors("global", "ld"): "down", m.sectors("global", "st"): "down"}
LABEL = "uncoalesced accesses"
FIX = (
    "Let neighbouring threads touch neighbouring addresses: swap the indices, give each field of a struct its own "
    "array, or stage a tile in shared memory."
)

LEAST_EXCESS = 0.1  # an access that is only misaligned wastes about this much
LINE_SECTORS = 4


def apply(kernel: Kernel, parents: Mapping[str, float]) -> Found | None:
    total, ideal = kernel[m.SECTORS], kernel[m.IDEAL_SECTORS]
    if (excess := 1 - ratio(ideal, total)) < LEAST_EXCESS:
        return None
    stores = _ideal_stores(kernel, ideal, total)

    def fixed(demand: Demand) -> Demand:
        local = [kernel.get(m.sectors("local", operation)) for operation in ("ld", "st")]
        needed = [(own + other) * m.SECTOR_BYTES for own, other in zip((ideal - stores, stores), local, strict=True)]
        fewer = traffic.within(kernel, demand, *needed)
        if "l1" not in demand.busy_ns or not kernel.has(m.requests("global", "ld")):
            return fewer.scaled(l1=1 - excess)
        requests = sum(kernel.get(m.requests("global", operation)) for operation in ("ld", "st"))
        wavefronts = max(requests, ideal / LINE_SECTORS) + sum(local) / LINE_SECTORS + kernel.get(m.SHARED_WAVEFRONTS)
        return fewer.with_busy(l1=min(demand.busy_ns["l1"], wavefronts * traffic.wavefront_ns(kernel)))

    return Found(
        f"Global accesses take {total:,.0f} sectors of 32 bytes, where {ideal:,.0f} would hold their bytes.",
        Share(excess, "excess sectors", "global sectors"),
        fixed,
        blame=lambda step: step.excess(m.SECTORS),
        blamed="excess sectors",
    )


def _ideal_stores(kernel: Kernel, ideal: float, total: float) -> float:
    if kernel.steps:
        return kernel.executed(lambda instruction: instruction.stores, m.IDEAL_SECTORS)
    # Loads and stores are taken to be equally wide, and neither to need more sectors than it took.
    loads, stores = (kernel.get(m.requests("global", operation), 1) for operation in ("ld", "st"))
    by_count = ideal * stores / max(loads + stores, 1)
    return min(max(by_count, ideal - kernel.get(m.sectors("global", "ld"), total)), ideal)
