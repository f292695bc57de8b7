"""Build a launch's Demand from its counters, so that it takes the time that the launch took."""

import math
from collections.abc import Callable
from dataclasses import replace

from gpuwhy.analysis.kernel import atomics, waits
from gpuwhy.analysis.kernel import metrics as m
from gpuwhy.analysis.kernel.demand import BEST_OVERLAP, LATENCY, LOADED_LATENCY, UNITS, Demand
from gpuwhy.analysis.kernel.grid import SCHEDULERS
from gpuwhy.analysis.kernel.kernel import Kernel

# Without these no ceiling is known, and so no saving of the whole kernel.
NEEDS = (m.DURATION, m.CYCLES, m.SM_CYCLES, m.SM_THROUGHPUT, m.MEMORY_THROUGHPUT)
# And without these, how long the warps wait for memory is a guess.
WAITS = (*map(m.stall, ("selected", "long_scoreboard", "short_scoreboard")), m.L2_READ, m.sectors("global", "ld"))

# Measured on an H100.
BLOCK_START_CYCLES = 1.2  # for the whole GPU
TURNAROUND_CYCLES = 400  # from a block's end to the start of the next in its place
NEAR_TRIP_CYCLES = 25  # to shared memory or a special function, and back
MOST_START_NS = 2_500  # to start and end a launch. Longer with no SM busy is imbalance

# What stands in for a counter that the profile lacks.
USUAL_WARPS = 32  # on an SM, where occupancy is unknown
USUAL_NEAR_CYCLES = 4  # of short-scoreboard stall an instruction, where the instructions are unknown
USUAL_COMPUTE_CYCLES = 5  # an instruction, where the stall reasons are unknown
LEAST_EXPOSED = 0.01  # of a trip to memory. Next to nothing, but a factor can still raise it to match the duration

# When one of ncu's summaries shows a unit that its known counters do not.
L1_OVER_CROSSBAR = 2.2  # L1's summary covers the links to L2 too, so up to this many times their share it may be theirs
SM_OVER_PIPES = 1.05  # a smaller excess over the busiest known pipe is rounding, or the difference between two passes

# What holds a launch up.
SATURATED = 0.8  # a unit this busy is what holds up a slow kernel
SATURATED_BY_SCATTER = 0.55  # scattered requests never get a memory near its peak
DENSE = 0.8  # ideal sectors over those taken: above this, the requests are not scattered
DENSE_REQUEST_BYTES = 16 * m.WARP_THREADS  # no thread loads more at once, so a request that takes more is scattered
QUEUES_FROM = 0.7  # a memory less busy than this makes no long queue
MOSTLY = 0.4  # of the warps' time: stalls of one kind that take this much say what they wait for
FEW_SLOTS = 0.4  # with fewer of an SM's slots, a scheduler now and then has no warp ready
LOW_FILL = 0.55  # and so with less of its slots in use
DISPATCH_CYCLES = 1  # of that stall an instruction: from here on the register file slows a pipe, not a lack of warps
IN_STEP = 0.1  # time at barriers over all other time, from which a block's warps are taken to move as one
ATOMICS_COVER = 0.8  # of the time that the model misses. Atomics that can't have queued so long are not its cause
MOST_START_SHARE = 0.5  # of the duration, so that the shortest launch still has time in which its units work

# The search for the one factor that makes the model take the launch's time.
MOST_OVERLAP_FACTOR = 4  # beyond it, limits already hide each other almost wholly
MOST_UNIT_FACTOR = 100  # warps may queue for a unit that its counter shows nearly idle
MOST_WAITING_FACTOR = 1e9  # waiting is the last resort, so it must be able to reach any duration
HALVINGS = 24  # they find a factor in the widest of those ranges to about a millionth

# These states are queues, or follow from other warps' delays. The rest would remain for a warp that ran alone.
_QUEUES = frozenset(
    ["not_selected", "dispatch_stall", "math_pipe_throttle", "mio_throttle", "lg_throttle", "tex_throttle", "drain"]
)
_MODELLED = frozenset(["long_scoreboard", "short_scoreboard", "barrier"])
_PIPES = {
    "issue": ("sm__issue_active", "sm__inst_issued", "smsp__issue_active"),
    "fp64": ("sm__pipe_fp64_cycles_active", "sm__inst_executed_pipe_fp64"),
    "fma": ("sm__pipe_fma_cycles_active", "sm__pipe_fmaheavy_cycles_active", "sm__inst_executed_pipe_fma"),
    "alu": ("sm__pipe_alu_cycles_active", "sm__inst_executed_pipe_alu"),
    "xu": ("sm__inst_executed_pipe_xu",),
    "lsu": ("sm__inst_executed_pipe_lsu", "l1tex__lsuin_requests"),
    "tensor": ("sm__pipe_tensor_cycles_active",),
    "crossbar": ("l1tex__m_l1tex2xbar_req_cycles_active", "l1tex__m_xbar2l1tex_read_sectors"),
    "l1": ("l1tex__data_pipe_lsu_wavefronts", "l1tex__lsu_writeback_active", "l1tex__data_pipe_tex_wavefronts"),
}


def cycle_ns(kernel: Kernel) -> float:
    return kernel[m.DURATION] / kernel[m.CYCLES]


def utilisation(kernel: Kernel) -> dict[str, float]:
    """For each unit that the profile covers, its busy time at peak rate over the launch's duration."""
    active = min(kernel[m.SM_CYCLES] / kernel[m.CYCLES], 1)

    def of(*counters: str) -> float | None:
        forms = ((m.ELAPSED, 1.0), (m.ACTIVE, active))
        found = [(kernel.find(counter + ending), scale) for counter in counters for ending, scale in forms]
        return max((value * scale / 100 for value, scale in found if value is not None), default=None)

    found = {unit: of(*counters) for unit, counters in _PIPES.items()}
    found |= {"dram": of("gpu__dram_throughput", "dram__throughput"), "l2": of("lts__throughput")}
    shares = {unit: share for unit, share in found.items() if share is not None}
    # ncu's summaries are the largest of many counters. What they have over the known ones is a unit of its own.
    if (l1 := of("l1tex__throughput")) is not None and (l1 > SATURATED_BY_SCATTER or "l1" not in shares):
        is_own = l1 > L1_OVER_CROSSBAR * shares.get("crossbar", 0)
        shares["l1"] = max(l1, shares.get("l1", 0)) if is_own else shares.get("l1", l1)
    in_sm = max((share for unit, share in shares.items() if UNITS[unit].group == "compute" or unit == "lsu"), default=0)
    if (whole := kernel[m.SM_THROUGHPUT] / 100) > SM_OVER_PIPES * in_sm:
        shares["sm"] = whole
    if kernel.has(m.GRID):
        shares["blocks"] = kernel[m.GRID] * BLOCK_START_CYCLES / kernel[m.CYCLES]
    return {unit: min(shares[unit], 1.0) for unit in UNITS if unit in shares}


def memory_needs(kernel: Kernel) -> dict[str, str]:
    """By unit, the metric that says how busy it is."""
    needs = {"l1": f"l1tex__throughput{m.ACTIVE}", "l2": f"lts__throughput{m.ELAPSED}"}
    return needs | {"dram": m.DRAM_THROUGHPUT} if kernel.counts_dram else needs


def unseen(kernel: Kernel) -> dict[str, float]:
    """For the units that the profile does not cover, the most that they can be busy: ncu's summaries take in all."""
    shares = utilisation(kernel)
    most = {unit: kernel[m.MEMORY_THROUGHPUT] / 100 for unit in memory_needs(kernel) if unit not in shares}
    if not shares.keys() >= {"issue", "fma", "alu", "xu", "lsu", "fp64"}:
        most["sm"] = kernel[m.SM_THROUGHPUT] / 100
    return {unit: min(share, 1.0) for unit, share in most.items()}


def knows_waits(kernel: Kernel) -> bool:
    """Whether the profile has what tells waiting for a busy unit from waiting for a distant one."""
    return kernel.has(*WAITS, m.ACHIEVED, m.THEORETICAL, m.GRID, m.BLOCK, m.SMS, m.SECTORS, m.IDEAL_SECTORS)


def calibrated(kernel: Kernel) -> Demand:
    duration_ns, shares = kernel[m.DURATION], utilisation(kernel)
    demand = Demand({unit: share * duration_ns for unit, share in shares.items()})
    demand = _with_waits(kernel, _with_slots(kernel, demand), max(shares.get("dram", 0), shares.get("l2", 0)))
    return _matched(kernel, demand)


def _resident_warps(kernel: Kernel) -> float:
    """On an SM, while it has any. Where they were not counted, no slot is taken to stand empty."""
    return kernel.counted_warps or kernel.theoretical_warps or kernel.most_warps or USUAL_WARPS


def _warp_ns(kernel: Kernel) -> float:
    """The lives of all warps together."""
    return _resident_warps(kernel) * kernel[m.SM_CYCLES] * cycle_ns(kernel) * (kernel.get(m.SMS) or 1)


def _with_slots(kernel: Kernel, demand: Demand) -> Demand:
    """Split the warp slots' empty time by its cause: idle SMs, the gaps between blocks, and unequal work."""
    sms, grid, cycle = kernel.get(m.SMS) or 1, kernel.get(m.GRID), cycle_ns(kernel)
    duration_ns, mean_ns = kernel[m.DURATION], kernel[m.SM_CYCLES] * cycle
    used = min(grid / sms, 1) or 1
    busiest_ns = kernel.get("sm__cycles_active.max") * cycle
    start_ns = min(max(duration_ns - (busiest_ns or mean_ns / used), 0), MOST_START_NS, MOST_START_SHARE * duration_ns)
    span_ns = duration_ns - start_ns

    slots = kernel.theoretical_warps or _resident_warps(kernel)
    slots = min(slots, max(kernel.warps / sms, kernel.block_warps)) if grid else slots
    replaced = max(kernel.warps - slots * sms, 0)
    turnaround_ns = replaced * TURNAROUND_CYCLES * cycle
    if not busiest_ns:  # an SM of one block is idle between blocks, which is no imbalance
        busiest_ns = span_ns - (turnaround_ns / slots / sms if slots <= kernel.block_warps else 0)
    spread = min(mean_ns / max(busiest_ns, 1), 1)

    warp_ns = _warp_ns(kernel)
    empty_ns = max(slots * sms * spread * span_ns - warp_ns, 0)
    turnaround_ns = min(turnaround_ns, empty_ns)
    starved = demand.busy_ns.get("blocks", 0) > SATURATED * span_ns  # slots are empty as blocks can't start faster
    fill = 1.0 if starved else warp_ns / (warp_ns + (empty_ns - turnaround_ns))
    return replace(
        demand,
        sms=sms,
        slots=slots,
        block_warps=kernel.block_warps,
        spread=spread,
        schedulers=min(kernel.get("smsp__cycles_active.avg") / kernel[m.SM_CYCLES], 1) or 1,
        fill=fill,
        turnaround_ns=turnaround_ns,
        start_ns=start_ns,
    )


def _with_waits(kernel: Kernel, demand: Demand, load: float) -> Demand:
    """Take the queues out of the warps' stalls."""
    stalls, warp_ns, cycle = kernel.stalls, _warp_ns(kernel), cycle_ns(kernel)
    loads = waits.loads(kernel, "global", "local")
    if not (stalls.get("selected") and kernel.has(*WAITS, *[m.DRAM_READ] * kernel.counts_dram)):
        compute_ns = min(kernel.get(m.INSTRUCTIONS) * USUAL_COMPUTE_CYCLES * cycle, warp_ns)
        return replace(
            demand, compute_ns=compute_ns, trips=kernel.warps or 1, l2_share=1, dram_share=1, exposed=LEAST_EXPOSED
        )

    each_ns = warp_ns / sum(stalls.values())
    own = sum(cycles for reason, cycles in stalls.items() if reason not in _QUEUES | _MODELLED)
    near_ns = USUAL_NEAR_CYCLES * each_ns
    if kernel.steps:
        near_ns = sum(count for _, count in waits.round_trips(kernel, waits.is_near)) * NEAR_TRIP_CYCLES * cycle
    trips = waits.memory_trips(kernel, waits.is_far, loads) or kernel.warps or 1
    loaded = sum(kernel.get(m.sectors(space, "ld")) for space in ("global", "local")) * m.SECTOR_BYTES
    barrier = stalls.get("barrier", 0)
    demand = replace(
        demand,
        compute_ns=own * each_ns + min(stalls.get("short_scoreboard", 0) * each_ns, near_ns),
        trips=trips,
        loads_per_trip=max(loads / trips, 1),
        l2_share=min(kernel.get(m.L2_READ, loaded) / loaded, 1) if loaded else 1,
        dram_share=min(kernel.get(m.DRAM_READ, loaded) / loaded, 1) if loaded else 1,
        barriers=barrier / max(sum(stalls.values()) - barrier, stalls["selected"]),
    )
    # The warps of a block that meets at barriers all use one unit at a time, so only other blocks overlap with them.
    together = min(demand.barriers / IN_STEP, 1)
    independent = together * demand.slots / demand.block_warps + (1 - together) * demand.slots
    seen_ns = stalls.get("long_scoreboard", 0) * each_ns / (1 + LOADED_LATENCY * load)
    queues = load > QUEUES_FROM or loaded > loads * DENSE_REQUEST_BYTES or atomics.most_queued_ns(kernel)
    if not (kernel.steps or queues) and seen_ns > trips * demand.trip_ns:  # fewer loads were in flight than guessed
        trips = max(min(seen_ns / demand.trip_ns, loads), trips)
        demand = replace(demand, trips=trips, loads_per_trip=max(loads / trips, 1))
    return replace(
        demand,
        exposed=min(seen_ns / (trips * demand.trip_ns), 1),
        overlap=min(math.log(2) / math.log1p(1 / max(independent, 1)), BEST_OVERLAP),
    )


def _matched(kernel: Kernel, demand: Demand) -> Demand:
    """Give what the model misses to contended atomics, or the unit that is saturated, or else to the warps' waiting."""
    duration_ns = kernel[m.DURATION]
    span_ns = duration_ns - demand.start_ns
    limits = demand.limits_ns(span_ns)
    busiest = max(limits.keys() - {LATENCY}, key=lambda unit: (limits[unit], unit), default=LATENCY)

    def waiting(factor: float) -> Demand:
        if kernel.stalls and kernel.stalls.get("long_scoreboard", 0) < MOSTLY * sum(kernel.stalls.values()):
            return replace(demand, compute_ns=demand.compute_ns * factor, exposed=demand.exposed * factor)
        return replace(demand, exposed=max(demand.exposed, LEAST_EXPOSED) * factor)

    if demand.time_ns > duration_ns:
        return _solved(
            lambda factor: replace(demand, overlap=demand.overlap * factor), duration_ns, MOST_OVERLAP_FACTOR, 1
        )
    group = UNITS[busiest].group if busiest in UNITS else LATENCY
    queued_ns = atomics.most_queued_ns(kernel)
    if limits[busiest] < SATURATED * span_ns and ATOMICS_COVER * (duration_ns - demand.time_ns) < queued_ns:
        return _solved(lambda ns: demand.with_busy(atomics=ns), duration_ns, 1, duration_ns)
    starved = demand.slots < FEW_SLOTS * kernel.most_warps or demand.fill < LOW_FILL
    starved = starved and kernel.stalls.get("dispatch_stall", 0) < DISPATCH_CYCLES
    if group == "compute" and starved and limits[busiest] > limits[LATENCY]:
        return _solved(
            lambda factor: replace(demand, schedulers=demand.schedulers / factor), duration_ns, 1, SCHEDULERS
        )
    dense = kernel.has(m.SECTORS) and kernel.get(m.IDEAL_SECTORS) > DENSE * kernel[m.SECTORS]
    dense = dense and not waits.loads(kernel, "local") and not kernel.get(m.requests("global", "red"))
    saturated = SATURATED if dense and group == "memory" else SATURATED_BY_SCATTER
    queued = sum(kernel.stalls.get(reason, 0) for reason in _QUEUES) > MOSTLY * sum(kernel.stalls.values())
    if limits[busiest] > max(0 if queued else saturated * span_ns, limits[LATENCY]):
        return _solved(lambda factor: demand.scaled(**{busiest: factor}), duration_ns, 1, MOST_UNIT_FACTOR)
    return _solved(waiting, duration_ns, 1, MOST_WAITING_FACTOR)


def _solved(changed: Callable[[float], Demand], duration_ns: float, fast: float, slow: float) -> Demand:
    for _ in range(HALVINGS):
        middle = math.sqrt(fast * slow)
        fast, slow = (middle, slow) if changed(middle).time_ns < duration_ns else (fast, middle)
    return changed(slow)
