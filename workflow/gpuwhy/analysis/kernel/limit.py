"""What limits a launch, where its counters settle that."""

from collections.abc import Mapping
from dataclasses import dataclass

from gpuwhy.analysis.kernel import calibration, stalls
from gpuwhy.analysis.kernel import metrics as m
from gpuwhy.analysis.kernel.demand import LATENCY, UNITS, Demand, label
from gpuwhy.analysis.kernel.kernel import Kernel
from gpuwhy.units import percent

NEAR_ROOF = 0.8  # a unit this busy is the limit
LEAST_LIMIT = 0.5  # and one less busy than this never is
MUCH_IDLE = 0.2  # of the duration
SAME = 1.02  # a summary and the counter behind it differ this much, by rounding and from pass to pass


@dataclass(frozen=True)
class Limit:
    unit: str | None  # or latency; None where the profile does not show it
    sentence: str


def limit(kernel: Kernel, shares: Mapping[str, float], demand: Demand | None) -> Limit:
    if not shares:
        return Limit(None, "The profile does not show what limits it.")
    unseen = calibration.unseen(kernel)
    seen = {unit: share for unit, share in shares.items() if unit not in unseen}
    if any(share >= NEAR_ROOF for unit, share in seen.items() if unit != "blocks"):
        seen.pop("blocks", None)  # which is worked out, where the others are counted
    busiest = max(seen, key=seen.__getitem__, default=None)
    share, hidden = seen.get(busiest or "", 0.0), max(unseen.values(), default=0.0)
    if hidden >= LEAST_LIMIT and hidden > SAME * share:
        return Limit(
            None, f"The busiest hardware unit is at {percent(hidden)} of peak, and the profile does not show which."
        )
    if share >= NEAR_ROOF:
        unit = busiest
    elif demand and share < LEAST_LIMIT and kernel.has(m.GRID):  # without a grid, it may be the starting of blocks
        unit = LATENCY
    elif demand and not unseen and calibration.knows_waits(kernel):
        unit = demand.ceiling if shares.get(demand.ceiling, 0) >= LEAST_LIMIT else LATENCY
    else:
        most = f"No hardware unit is over {percent(max(share, hidden))} of its peak"
        return Limit(None, f"{most}, and the profile does not show what limits it.")

    idle = 1 - kernel[m.SM_CYCLES] / kernel[m.CYCLES]
    idling = f" The average SM is idle for {percent(idle)} of the duration." if idle > MUCH_IDLE else ""
    if unit is None or unit == LATENCY:
        waits = next((f", and its warps are mostly {stall.meaning}" for stall in stalls.breakdown(kernel)), "")
        return Limit(LATENCY, f"It is limited by latency: no unit is saturated{waits}.{idling}")
    return Limit(
        unit, f"It is limited by {label(unit)}, at {percent(shares[unit])} of peak.{idling * UNITS[unit].in_sm}"
    )
