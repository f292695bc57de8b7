"""Whether a launch's global atomics queue for the same addresses.

L2 serves one address at a time. ncu's utilisations are means over L2's slices and over time, so no unit looks busy.
"""

from gpuwhy.analysis.kernel import metrics as m
from gpuwhy.analysis.kernel.grid import SCHEDULERS
from gpuwhy.analysis.kernel.kernel import Kernel
from gpuwhy.formats.sass import Instruction

OPERATIONS = ("red", "atom")  # without a result, and with one
MEAN_BUSY, MOST_BUSY = (
    f"lts__d_atomic_input_cycles_active.{of}.pct_of_peak_sustained_elapsed" for of in ("avg", "max")
)
_COUNTS = tuple(count("global", operation) for count in (m.sectors, m.requests) for operation in OPERATIONS)
COUNTED = (*_COUNTS, MEAN_BUSY)  # any one of these shows that the profile covers atomics
_L2_REQUESTS = [f"lts__t_requests_srcunit_tex_op_{each}.sum" for each in ("red", "atom_dot_alu", "atom_dot_cas")]

SERIAL_CYCLES = 8  # the most that an atomic is taken to hold its address: a float's addition takes 3.5 on an H100
SECTOR_DUTY = 0.3  # of that time, each of its sectors keeps the slice's atomic unit busy for this share
USUAL_SLICES = 64
LEAST_QUEUED = 0.35  # of the duration. Less hides behind the rest of the work
LEAST_SKEW = 3.0  # the busiest slice's atomics, over the mean slice's
LEAST_REPEATS = 2.0  # sectors sent, over the distinct ones that the warps name
# A warp with nothing but trips to DRAM issues more often than this. With no unit busy, it is in a queue.
JAMMED_CYCLES, JAMMED_UTILISATION = 250, 0.3


def is_atomic(instruction: Instruction) -> bool:
    return instruction.opcode in ("RED", "REDG", "ATOM", "ATOMG", "ATOMS")


def is_global(instruction: Instruction) -> bool:
    return is_atomic(instruction) and instruction.space != "shared"


def sectors(kernel: Kernel) -> float:
    """Those sent to L2. Threads of a warp that add to one address send one each, which is taken where not counted."""
    if not any(map(kernel.has, _COUNTS)):  # the atomic unit takes a sector a cycle
        slices = kernel.get("device__attribute_num_l2s_per_fbp") * kernel.get("device__attribute_num_fbps")
        return kernel.get(MEAN_BUSY) / 100 * kernel[m.CYCLES] * (slices or USUAL_SLICES)
    return sum(
        kernel.get(m.sectors("global", each), kernel.get(m.requests("global", each)) * m.WARP_THREADS)
        for each in OPERATIONS
    )


def are_repeated(kernel: Kernel) -> bool:
    """Whether the threads of a warp go to the same addresses."""
    named = kernel.executed(is_global, m.SECTORS) or kernel.get(m.SECTORS)
    return 0 < LEAST_REPEATS * named < sectors(kernel)


def is_jammed(kernel: Kernel) -> bool:
    """Whether the warps wait far longer than memory's latency, though no unit is busy."""
    issuing = kernel.get(m.SM_THROUGHPUT) / 100 * kernel.get(m.CYCLES) / kernel.get(m.SM_CYCLES, 1)
    least_cycles = kernel.counted_warps / SCHEDULERS / issuing if issuing else 0
    cycles = max(least_cycles, kernel.get(m.CYCLES_PER_ISSUE), sum(kernel.stalls.values()))
    return cycles > JAMMED_CYCLES and kernel.get(m.MEMORY_THROUGHPUT) / 100 < JAMMED_UTILISATION


def most_queued_ns(kernel: Kernel) -> float:
    """The longest that the atomics can have queued, or 0 where nothing shows that they meet."""
    sent, most = sectors(kernel), kernel.get(MOST_BUSY)
    share = sent * SERIAL_CYCLES / kernel[m.CYCLES]
    if most > LEAST_SKEW * kernel.get(MEAN_BUSY, most):
        each = sent / requests if (requests := sum(map(kernel.get, _L2_REQUESTS))) else m.WARP_THREADS
        share = min(share, most / 100 / min(SECTOR_DUTY * max(each, 1), 0.9)) if not is_jammed(kernel) else share
    elif not (are_repeated(kernel) or is_jammed(kernel)):  # a spot that moves leaves the slices even
        return 0.0
    return share * kernel[m.DURATION] if share >= LEAST_QUEUED else 0.0


def in_doubt(kernel: Kernel) -> bool:
    """Whether atomics may hold the launch up, where the profile lacks what would tell."""
    if not any(map(kernel.has, COUNTED)):
        return is_jammed(kernel)
    many = sectors(kernel) * SERIAL_CYCLES >= LEAST_QUEUED * kernel[m.CYCLES]
    return many and not most_queued_ns(kernel) and not kernel.has(m.SECTORS, _L2_REQUESTS[0])
