"""What the profiler adds to the host's time in a PyTorch program, from the events that it recorded.

A machine that is twice as slow takes twice as long to record an event. So each cost is a multiple of a yardstick that
the trace itself shows: for operators and frames, the shortest way from the start of one into the next; for CUDA calls,
the usual launch.
"""

from dataclasses import dataclass

import numpy as np

from gpuwhy.analysis.enclosing import NVTX
from gpuwhy.analysis.timeline.model.call_roles import Role
from gpuwhy.analysis.timeline.model.columns import Ranges
from gpuwhy.analysis.timeline.model.dispatch import of_threads
from gpuwhy.analysis.timeline.model.events import Events
from gpuwhy.formats.traces.linking import TALLIED, TALLY
from gpuwhy.formats.traces.ordering import pick
from gpuwhy.formats.traces.trace import Floats, Ints, Style, Trace

# What recording one event costs, in yardsticks: a least-squares fit to the untraced step times of the development pairs
# that the host limits. docs/accuracy.md has the error that is left.
OPERATOR_COST, FRAME_COST = 2.3, 3.0
LAUNCH_COST = 1.45  # half of it is spent in the call, and half on the way there
USUAL_OPERATOR_NS, USUAL_FRAME_NS = 1_200, 200  # the yardsticks of a trace with too few examples of its own
LEAST_EXAMPLES = 20
MOST_OF_A_STRETCH = 0.8  # however many events it holds, some of its time is the program's
MOST_LAUNCH_NS = 12_000  # a usual launch that takes longer is waiting for something


@dataclass(frozen=True)
class Inflation:
    """For each call: what tracing adds to its gap and to its own time, as a multiple of what they take untraced."""

    of_gap: Floats
    of_own: Floats


def inflation(trace: Trace, origin: int, events: Events, own: Ints, usual_call_ns: int) -> Inflation:
    calls = events.calls
    start = pick(calls.end, events.before_call, 0)
    in_call = np.where(events.launches, LAUNCH_COST * min(usual_call_ns, MOST_LAUNCH_NS) / 2, 0)
    in_gap = in_call.copy()
    operators, frames = (Ranges.of(trace, each).since(origin) for each in ([Style.OPERATOR, *NVTX], [Style.PYTHON]))
    operator_ns = _yardstick_ns(operators, USUAL_OPERATOR_NS)
    costs = [(operators, OPERATOR_COST * operator_ns)]
    if TALLY in trace.strings:  # the frames that would have been the yardstick are gone
        tallies = frames.take(frames.named(lambda name: name == TALLY))
        frame_ns = FRAME_COST * USUAL_FRAME_NS * operator_ns / USUAL_OPERATOR_NS
        costs += [(frames, frame_ns), (tallies, (TALLIED - 1) * frame_ns)]
    else:
        costs += [(frames, FRAME_COST * _yardstick_ns(frames, USUAL_FRAME_NS))]
    for ranges, event_ns in costs:
        edge_ns = event_ns / 2
        for of_thread, rows in of_threads(events, ranges):
            edges = np.sort(np.r_[of_thread.start, of_thread.end])
            in_gap[rows] += edge_ns * (
                np.searchsorted(edges, calls.start[rows], "right") - np.searchsorted(edges, start[rows])
            )
    # Nearly all of a graph's launch is the profiler's, which prepares a record for each node.
    in_call = np.where(calls.has_role(Role.GRAPH_LAUNCH), own - usual_call_ns, in_call)
    return Inflation(_ratio(in_gap, calls.start - start), _ratio(in_call, own))


def _ratio(added: Floats, traced: Ints) -> Floats:
    share: Floats = np.clip(added / np.maximum(traced, 1), 0, MOST_OF_A_STRETCH)
    return share / (1 - share)


def _yardstick_ns(ranges: Ranges, usual_ns: int) -> float:
    """From a range's start to that of the first one in it: the mean of the quicker half, which do little but record."""
    ranges = ranges.take(np.lexsort((ranges.start, ranges.thread, ranges.process)))
    nested = (ranges.start[1:] < ranges.end[:-1]) & (np.diff(ranges.thread) == 0) & (np.diff(ranges.process) == 0)
    leads = np.sort(np.diff(ranges.start)[nested])
    if len(leads) < LEAST_EXAMPLES:
        return usual_ns
    return min(float(leads[: len(leads) // 2].mean()), 4.0 * usual_ns)
