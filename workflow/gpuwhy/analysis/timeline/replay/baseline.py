"""The costs that each fix starts from: the trace's, less what is paid once and what tracing adds."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpuwhy.analysis.timeline.model.call_roles import ALLOCATIONS, Role
from gpuwhy.analysis.timeline.model.costs import NEVER, UNTIMED, USUAL_QUEUE_NS, Costs, Model, Timed
from gpuwhy.analysis.timeline.model.pauses import Pause
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.analysis.timeline.result import Correction
from gpuwhy.formats.traces.ordering import pick
from gpuwhy.formats.traces.trace import Flags, Ints

# Tracing has been seen to double the host's cost of a launch, and a little more.
LEAST_HOST_SCALE = 0.3
# It also lengthens GPU-bound work by up to this share. That much says nothing of the host's cost.
GPU_INFLATION = 0.03
# The part of each kernel that is scaled too: an empty one takes 1.15 µs in a traced graph, and 0.97 µs untraced (H100).
KERNEL_TRACING_NS = 600
# A pageable copy goes at the pace of the host's memory, which has been seen to differ 2.3-fold between processes.
LEAST_COPY_SCALE = 0.25
# Tracing records each move of pages, and has been seen to make faults take 1.8 times as long (H100).
LEAST_FAULT_SCALE = 0.3
# The profiler's true cost in a PyTorch program, as a multiple of what its events suggest.
LIKELY_STRENGTHS = (0.6, 1.6)
MOST_STRENGTH = 5.0
MOSTLY_BUSY = 0.7
# Where the GPU's work fills this share of the timed step, the timing says little of the host, whose work it hides.
HIDES_HOST, MOST_HIDDEN_STRENGTH = 0.8, 3.0
SEARCH_STEPS = 7


class Baseline:
    """It leaves out the one-off costs, so that no fix is credited with hiding one."""

    def __init__(self, graph: Graph, untraced_ns: int | None, strength: float = 1.0, timed: Timed = UNTIMED) -> None:
        self._graph, self._untraced_ns, self._timed, model = graph, untraced_ns, timed, graph.model
        self._traced = self.costs = _recurring(model)
        self.once_ns = 0 if self.costs is model.costs else graph.replay(self.costs).saved_ns
        self.already_ns = self.once_ns  # what the replay saves with no fix
        self.correction = self._correct(model, strength) if untraced_ns is not None or model.pytorch else None

    @property
    def window_ns(self) -> int:
        return max(self._graph.model.window.spans.total - self.already_ns, 0)

    def beyond(self, saved_ns: int) -> int:
        """Of what a replay with a fix saves, the part that is the fix's doing."""
        return max(saved_ns - self.already_ns, 0)

    def alternatives(self) -> list["Baseline"]:
        """The baselines at the ends of what the correction could be. A timing rules out those that would miss it."""
        if not self._graph.model.pytorch or self._timed.host_scale is not None:
            return []
        ends = [Baseline(self._graph, None, strength) for strength in LIKELY_STRENGTHS]
        timed = self._untraced_ns
        return [end for end in ends if timed is None or abs(end.window_ns - timed) <= GPU_INFLATION * timed]

    def _correct(self, model: Model, strength: float) -> Correction:
        if model.pytorch:
            strength = self._measured_strength() or strength
            self._take(self._at(strength))
        if (untraced_ns := self._untraced_ns) is None:
            return Correction(self.window_ns, self._host_scale(self.costs), self.window_ns, estimated=True)
        if model.pytorch:
            host = self._fit_profiler(model, untraced_ns, strength)
        else:
            host = self._fit(untraced_ns, _scaled, LEAST_HOST_SCALE)
        faults = self._fit(untraced_ns, _faults, LEAST_FAULT_SCALE) if model.mended.faults.num_rows else 1.0
        copies = self._fit(untraced_ns, _copies, LEAST_COPY_SCALE) if (model.staged & model.work_inside).any() else 1.0
        return Correction(untraced_ns, host, self.window_ns, copies, faults)

    def _at(self, strength: float) -> Costs:
        """A loader's time needs no estimate where it was measured. Workers may keep up with slower, traced steps."""
        model = self._graph.model
        costs, fetches = _untraced(model, self._traced, strength), model.pauses.kinds.get(Pause.FETCHING)
        if not (fetches and self._timed.fetch_ns):
            return costs
        timed_ns, traced_ns = self._timed.fetch_ns * model.steps.count, max(fetches.spans.total, 1)
        in_gap = fetches.in_gap * min(timed_ns / traced_ns, 1.0)
        # Any other pause in the same gap would be credited with a share of what is added.
        is_wait = model.call_inside & (fetches.in_gap > 0) & (fetches.in_gap == model.pauses.total)
        if fetches.has_workers and is_wait.any():
            in_gap += is_wait * max(timed_ns - traced_ns, 0) / is_wait.sum()
        return replace(costs, paused=model.pauses.without(costs.paused, Pause.FETCHING) + in_gap.astype(np.int64))

    def _measured_strength(self) -> float | None:
        """No less than the usual, since a model that waits for the GPU takes as long with no profiler."""
        if self._timed.host_scale is None:
            return None
        weak, strong = 1.0, MOST_STRENGTH
        for _ in range(SEARCH_STEPS):
            middle = (weak + strong) / 2
            is_enough = self._host_scale(self._at(middle)) <= self._timed.host_scale
            weak, strong = (weak, middle) if is_enough else (middle, strong)
        return weak

    def _fit_profiler(self, model: Model, untraced_ns: int, start: float) -> float:
        """Returns the scale that the host's costs end at."""
        gpu_ns = self._graph.busiest_stream_ns(self.costs)
        # A trace with no operators, as from nsys, has too few events to tell its own cost by. It needs the timing.
        is_hidden = bool(model.operators) and gpu_ns >= HIDES_HOST * untraced_ns
        # The host's pace was measured, so any difference is the GPU's, as where the traced batches were larger.
        if is_hidden and start > 1:
            return self._host_scale(self.costs)
        # Where the GPU takes most of the time, a small error in that would pass for a large one in the host's.
        least = LIKELY_STRENGTHS[0] * (gpu_ns >= MOSTLY_BUSY * self.window_ns)
        most = MOST_HIDDEN_STRENGTH if is_hidden else MOST_STRENGTH
        end = (max(most, start) if self.window_ns > untraced_ns else least) / start
        self._fit(untraced_ns, lambda _, __, scale: self._at(start * scale), end, end < 1)
        if not is_hidden:  # this takes what the profiler's events can't explain, such as a timing on a faster host
            self._fit(untraced_ns, _scaled, LEAST_HOST_SCALE)
        return self._host_scale(self.costs)

    def _take(self, costs: Costs) -> None:
        self.costs, self.already_ns = costs, self._graph.replay(costs).saved_ns

    def _host_scale(self, costs: Costs) -> float:
        launches = self._graph.model.events.launches
        now, traced = (int(each.dispatch.sum() + each.own[launches].sum()) for each in (costs, self._traced))
        return now / traced if traced > 0 else 1.0

    def _fit(
        self, untraced_ns: int, scaled: Callable[[Model, Costs, float], Costs], end: float, lengthens: bool = False
    ) -> float:
        """Move a scale on some of the costs from 1 toward `end`, until the replay takes the untraced time."""
        model = self._graph.model
        excess_ns = self.window_ns - untraced_ns
        # Only where tracing's cost was overestimated can a replay be too short.
        way = -1 if lengthens else 1

        def moved_ns(scale: float) -> int:
            return way * (self._graph.replay(scaled(model, self.costs, scale)).saved_ns - self.already_ns)

        if way * excess_ns <= GPU_INFLATION * untraced_ns:
            return 1.0
        far, near = end, 1.0
        # Where these costs can't explain it all, take the scale that explains nearly as much as any can.
        wanted_ns = min(way * excess_ns, 0.9 * moved_ns(far))
        for _ in range(SEARCH_STEPS):
            middle = (far + near) / 2
            far, near = (middle, near) if moved_ns(middle) >= wanted_ns else (far, middle)
        self._take(scaled(model, self.costs, far))
        return far


def _recurring(model: Model) -> Costs:
    """The costs without the one-offs, and without the delays of work whose launch is unknown."""
    costs, once, orphans = model.costs, model.one_offs, model.events.orphans
    if not (once.in_call.any() or once.in_gap.any() or orphans.any()):
        return costs
    in_call = np.where(model.call_inside, once.in_call, 0)
    sooner = costs.submit - pick(in_call, model.events.works.launch, 0)
    return replace(
        costs,
        fixed_gap=costs.fixed_gap - np.where(model.call_inside, once.in_gap, 0),
        fixed_own=costs.fixed_own - in_call,
        submit=np.where(orphans, NEVER, np.maximum(sooner, np.minimum(costs.submit, model.usual_submit_ns))),
        queue=np.where(orphans, np.minimum(costs.queue, USUAL_QUEUE_NS), costs.queue),
        link_lag=np.where(orphans[model.links.waiter], NEVER, costs.link_lag),
    )


def _untraced(model: Model, costs: Costs, strength: float) -> Costs:
    """Without what the profiler added for each event that it recorded."""
    assert model.inflation is not None
    of_gap, of_own = (1 / (1 + strength * each) for each in (model.inflation.of_gap, model.inflation.of_own))
    own = np.where(model.call_inside & ~costs.waits, costs.own * of_own, costs.own).astype(np.int64)
    sooner = np.clip(costs.submit, 0, pick(np.maximum(costs.own - own, 0), model.events.works.launch, 0))
    gaps = {name: (getattr(costs, name) * of_gap).astype(np.int64) for name in ("paused", "host_work", "dispatch")}
    return replace(costs, own=own, submit=costs.submit - sooner, **gaps)


def _scaled(model: Model, costs: Costs, scale: float) -> Costs:
    """The costs that tracing adds to: dispatch, and the time in calls that neither wait nor allocate."""
    traced = model.call_inside & ~model.events.calls.has_role(*ALLOCATIONS) & ~model.syncs

    def scaled(values: Ints, rows: Flags, most: int | Ints | None = None) -> Ints:
        part = np.clip(values, 0, most)
        return values - np.where(rows, part * (1 - scale), 0).astype(np.int64)

    # What a slow call takes beyond a usual one is its real work. But a graph's launch is slow because it is traced.
    graphs = model.events.calls.has_role(Role.GRAPH_LAUNCH)
    in_graph = model.events.work_of(graphs)
    return replace(
        costs,
        dispatch=scaled(costs.dispatch, model.call_inside),
        own=scaled(costs.own, traced, np.where(graphs, np.abs(costs.own), 4 * model.usual_call_ns)),
        duration=scaled(costs.duration, model.work_inside, KERNEL_TRACING_NS),
        submit=scaled(costs.submit, model.work_inside, np.where(in_graph, np.abs(costs.submit), model.usual_call_ns)),
    )


def _copies(model: Model, costs: Costs, scale: float) -> Costs:
    """Large pageable copies, with the time that their calls spend in staging them."""
    copies = model.staged & model.work_inside

    def scaled(values: Ints, rows: Flags) -> Ints:
        return np.where(rows & (values > 0), (values * scale).astype(np.int64), values)

    return replace(
        costs,
        own=scaled(costs.own, model.events.calls_of(copies)),
        submit=scaled(costs.submit, copies),
        duration=scaled(costs.duration, copies),
    )


def _faults(model: Model, costs: Costs, scale: float) -> Costs:
    in_gap, in_work = ((ns * (1 - scale)).astype(np.int64) for ns in (model.faults.in_gap, model.faults.in_work))
    return replace(costs, fixed_gap=costs.fixed_gap - in_gap, duration=np.maximum(costs.duration - in_work, 0))
