"""In a PyTorch program, which of the host's time between CUDA calls is dispatch, and which is work of its own.

Dispatch is all that leads to the next launch: operators, autograd, modules, the optimizer, and the Python among them.
"""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gpuwhy.analysis.enclosing import NVTX
from gpuwhy.analysis.pytorch.operators import Operators
from gpuwhy.analysis.spans import Spans
from gpuwhy.analysis.timeline.model.columns import Ranges
from gpuwhy.analysis.timeline.model.events import Events
from gpuwhy.formats.traces import ordering
from gpuwhy.formats.traces.ordering import pick, typical
from gpuwhy.formats.traces.trace import UNKNOWN, Ints, Style, Trace, column

# These are untraced times. Outside the framework's own ranges, the way to a launch takes at most a multiple of the
# usual one. Real models take up to 15 times as long to enter a forward pass or to build a mask.
USUAL_FACTOR = 20
LEAST_LIMIT_NS = 100_000
MOST_USUAL_NS = 60_000  # where most launches are further apart than this, the time between them is not dispatch
# Autograd walks its whole graph before it starts, and an optimizer walks its parameters before it launches.
LONGEST_WALK_NS = 2_000_000

_KERNELS = re.compile(r"at::native::|^triton_(poi|red|per|tem)_")
_OPTIMIZER_KERNELS = re.compile("multi_tensor_apply")
# The framework's, whether or not they launch anything.
OWN_RANGES = re.compile(r"Optimizer\.(step|zero_grad)#|autograd::engine|Torch-Compiled Region|TorchDynamo Cache")


def is_pytorch(trace: Trace, events: Events) -> bool:
    """nsys records no operators, but ATen's and Inductor's kernels go by their names."""
    return bool((column(trace.ranges, "style") == Style.OPERATOR).any() or events.works.named(_KERNELS.search).any())


def of_threads(events: Events, ranges: Ranges) -> Iterator[tuple[Ranges, Ints]]:
    """Each thread's ranges, and the calls whose gap is spent on that thread. A hand-over's is spent on two."""
    calls = events.calls
    giver = pick(calls.thread, events.before_call, UNKNOWN)
    firsts = np.flatnonzero(ordering.changes(calls.process) | ordering.changes(calls.thread))
    for process, thread in zip(calls.process[firsts], calls.thread[firsts], strict=True):
        if len(own := ranges.take(ranges.on(process, thread))):
            yield own, np.flatnonzero((calls.process == process) & ((calls.thread == thread) | (giver == thread)))


def host_work(operators: Operators, gap: Ints, untraced: NDArray[np.float64]) -> tuple[Ints, int]:
    """The part of each gap that is the program's own work, and the usual time from one launch to the next.

    `untraced` is the share of each gap that is left with no profiler, so that the answer is the same with stacks.
    """
    events, calls = operators.events, operators.events.calls
    bare = np.maximum(gap - _in_framework(operators.trace, operators.origin, events), 0)
    between, traced = (np.diff(np.cumsum(each)[events.launches]) for each in (gap * untraced, gap))
    short = between <= MOST_USUAL_NS
    usual, usual_traced = (typical(each[short], 0) * (4 * short.sum() >= len(short)) for each in (between, traced))

    turn = 2 * calls.thread + operators.calls(operators.is_backward)
    walks = pick(turn, events.before_call, turn) != turn
    walks |= events.calls_of(events.works.named(_OPTIMIZER_KERNELS.search))
    limit = np.where(walks, LONGEST_WALK_NS, max(LEAST_LIMIT_NS, USUAL_FACTOR * usual))
    return np.where(bare * untraced > limit, np.maximum(bare - usual_traced, 0), 0), int(usual_traced)


def _in_framework(trace: Trace, origin: int, events: Events) -> Ints:
    """How much of the gap before each call lies in an operator that launches work, in autograd or in the optimizer.

    A long stretch there with no event in it is something else, such as arithmetic on a large CPU tensor.
    """
    calls, found = events.calls, np.zeros(len(events.calls), np.int64)
    for ranges, rows in of_threads(events, Ranges.of(trace, [*NVTX, Style.OPERATOR]).since(origin)):
        ours = rows[calls.thread[rows] == ranges.thread[0]]
        launches = calls.start[ours[events.launches[ours]]]
        # emit_nvtx marks operators with ranges.
        is_operator = (ranges.style == Style.OPERATOR) | ranges.named(lambda name: name.startswith("aten::"))
        launching = np.searchsorted(launches, ranges.end) > np.searchsorted(launches, ranges.start)
        chosen = (is_operator & launching) | ranges.named(OWN_RANGES.match)
        edges = np.sort(np.concatenate([ranges.start, ranges.end, calls.start[ours], calls.end[ours]]))
        busy = Spans.union(ranges.start[chosen], ranges.end[chosen]).holds(edges[:-1])
        busy &= np.diff(edges) <= LONGEST_WALK_NS
        spans = Spans.union(edges[:-1][busy], edges[1:][busy])
        found[rows] += spans.overlap(pick(calls.end, events.before_call[rows], 0), calls.start[rows])
    return found
