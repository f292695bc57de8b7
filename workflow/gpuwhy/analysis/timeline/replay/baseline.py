"""Replay each cause's fix, and rank what it saves."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gpuwhy.analysis.ordering import pick
from gpuwhy.analysis.timeline import causes
from gpuwhy.analysis.timeline.cause import Predicted
from gpuwhy.analysis.timeline.model.call_roles import ALLOCATIONS, SYNCS
from gpuwhy.analysis.timeline.model.costs import NEVER, USUAL_QUEUE_NS, Costs, Model
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.analysis.timeline.result import Correction, Finding
from gpuwhy.formats.traces.trace import Flags, Ints

CAUSES = {name: importlib.import_module(f"{causes.__name__}.{name}") for name in causes.NAMES}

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
SEARCH_STEPS = 7


@dataclass(frozen=True)
class Replayed:
    predicted: dict[str, Predicted]  # by cause, for each that the trace has
    correction: Correction | None
    already_ns: int  # what the replay saves with no fix, by leaving out the one-off costs

    def saved_ns(self, cause: str) -> int:
        return self.predicted[cause].saved_ns if cause in self.predicted else 0

    def findings(self, base_ns: int) -> list[Finding]:
        """Each cause's saving as a share of `base_ns`, the largest first, however small."""
        findings = []
        for name, predicted in self.predicted.items():
            saved_ns, cause = min(predicted.saved_ns, base_ns), CAUSES[name]
            findings.append(
                Finding(name, saved_ns / max(base_ns, 1), saved_ns, cause.SCOPE, predicted.summary, cause.FIX)
            )
        return sorted(findings, key=lambda finding: -finding.saving)


def corrected(graph: Graph, untraced_ns: int | None) -> tuple[Costs, int, Correction | None]:
    """The costs that a fix starts from, and how much shorter than the trace their replay already is.

    They leave out the one-off costs, so that no fix is credited with hiding one.
    """
    costs, correction = _recurring(graph.model), None
    already_ns = 0 if costs is graph.model.costs else graph.replay(costs).saved_ns
    if untraced_ns is not None:
        host_scale, costs, already_ns = _fitted(graph, costs, already_ns, untraced_ns, _scaled, LEAST_HOST_SCALE)
        copy_scale = fault_scale = 1.0
        if graph.model.mended.faults.num_rows:
            fault_scale, costs, already_ns = _fitted(graph, costs, already_ns, untraced_ns, _faults, LEAST_FAULT_SCALE)
        if (graph.model.staged & graph.model.work_inside).any():
            copy_scale, costs, already_ns = _fitted(graph, costs, already_ns, untraced_ns, _copies, LEAST_COPY_SCALE)
        window_ns = max(graph.model.window.spans.total - already_ns, 0)
        correction = Correction(untraced_ns, host_scale, window_ns, copy_scale, fault_scale)
    return costs, already_ns, correction


def replay_all(graph: Graph, untraced_ns: int | None) -> Replayed:
    costs, already_ns, correction = corrected(graph, untraced_ns)
    found = {name: predicted for name, cause in CAUSES.items() if (predicted := cause.predict(graph, costs))}
    return Replayed(
        {name: replace(p, saved_ns=max(p.saved_ns - already_ns, 0)) for name, p in found.items()},
        correction,
        already_ns,
    )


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


def _scaled(model: Model, costs: Costs, scale: float) -> Costs:
    """The costs that tracing adds to: dispatch, and the time in calls that neither wait nor allocate."""
    traced = model.call_inside & ~model.events.calls.has_role(*ALLOCATIONS, *SYNCS) & ~model.blocks

    def scaled(values: Ints, rows: Flags, most: int | None = None) -> Ints:
        # What a slow call takes beyond a usual one is its real work.
        part = np.clip(values, 0, most)
        return values - np.where(rows, part * (1 - scale), 0).astype(np.int64)

    return replace(
        costs,
        dispatch=scaled(costs.dispatch, model.call_inside),
        own=scaled(costs.own, traced, 4 * model.usual_call_ns),
        duration=scaled(costs.duration, model.work_inside, KERNEL_TRACING_NS),
        submit=scaled(costs.submit, model.work_inside, model.usual_call_ns),
    )


def _copies(model: Model, costs: Costs, scale: float) -> Costs:
    """Large pageable copies, with the time that their calls spend in staging them."""
    copies = model.staged & model.work_inside

    def scaled(values: Ints, rows: Flags) -> Ints:
        return np.where(rows & (values > 0), (values * scale).astype(np.int64), values)

    return replace(
        costs,
        own=scaled(costs.own, model.calls_of(copies)),
        submit=scaled(costs.submit, copies),
        duration=scaled(costs.duration, copies),
    )


def _faults(model: Model, costs: Costs, scale: float) -> Costs:
    in_gap, in_work = ((ns * (1 - scale)).astype(np.int64) for ns in (model.faults.in_gap, model.faults.in_work))
    return replace(costs, fixed_gap=costs.fixed_gap - in_gap, duration=np.maximum(costs.duration - in_work, 0))


def _fitted(
    graph: Graph,
    costs: Costs,
    already_ns: int,
    untraced_ns: int,
    scaled: Callable[[Model, Costs, float], Costs],
    least: float,
) -> tuple[float, Costs, int]:
    """The scale that brings the replay down to the untraced time, its costs, and how much their replay saves."""

    def saved_ns(scale: float) -> int:
        return graph.replay(scaled(graph.model, costs, scale)).saved_ns - already_ns

    excess_ns = graph.model.window.spans.total - already_ns - untraced_ns
    if excess_ns <= GPU_INFLATION * untraced_ns:
        return 1.0, costs, already_ns
    low, high = least, 1.0
    # Where these costs can't explain it all, take the scale that explains nearly as much as any can.
    wanted_ns = min(excess_ns, 0.9 * saved_ns(low))
    for _ in range(SEARCH_STEPS):
        middle = (low + high) / 2
        low, high = (middle, high) if saved_ns(middle) >= wanted_ns else (low, middle)
    return low, scaled(graph.model, costs, low), already_ns + saved_ns(low)
