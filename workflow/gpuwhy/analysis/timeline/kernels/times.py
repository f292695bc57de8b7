"""What each kernel costs the GPU and the host, and the replay once a fix has changed those costs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from gpuwhy.analysis.timeline.kernels.order import KernelOrder
from gpuwhy.analysis.timeline.model.call_roles import Role
from gpuwhy.analysis.timeline.model.costs import NEVER, Costs, Model
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.formats.traces.ordering import changes, pick
from gpuwhy.formats.traces.trace import UNKNOWN, Flags, Floats, Ints
from gpuwhy.units import counted, duration

Found = TypeVar("Found")


def once(find: Callable[[Model], Found]) -> Callable[[Model], Found]:
    """What is found in a model serves each replay of it. It must not hold the model."""
    found = WeakKeyDictionary[Model, Found]()
    return lambda model: found[model] if model in found else found.setdefault(model, find(model))


@once
def order_of(model: Model) -> KernelOrder:
    return KernelOrder(model.operators, model.work_inside)


@once
def _position_of_calls(model: Model) -> Ints:
    """The position that each call launches or leads up to. A wait, a graph's launch and the like have none."""
    events, order = model.events, order_of(model)
    calls, launching = events.calls, np.full(len(events.calls) + 1, UNKNOWN)
    launching[events.works.launch] = order.position
    stops = events.launches | ~calls.has_role(Role.OTHER) | np.roll(changes(calls.thread), -1)
    launching[:-1][model.syncs | calls.has_role(Role.GRAPH_LAUNCH)] = UNKNOWN
    return launching[np.flatnonzero(stops)[np.cumsum(stops) - stops]]


@dataclass(frozen=True)
class Times:
    """In nanoseconds, for each position of the kernels' order. A kernel that takes the GPU none is gone."""

    gpu: Floats
    host: Floats

    @staticmethod
    def of(model: Model, costs: Costs) -> "Times":
        order, spent = order_of(model), costs.dispatch + np.maximum(costs.own, 0) * ~costs.waits
        host = np.bincount(_position_of_calls(model) + 1, spent, len(order) + 1)[1:]
        return Times(order.total(costs.duration), host.astype(float))

    def merged(self, group: Ints, gpu_ns: Floats, host_ns: Floats | float) -> "Times":
        """Each group becomes one kernel, with these times. `group` numbers them from 0, and is UNKNOWN elsewhere."""
        numbers, first = np.unique(group, return_index=True)
        gpu, host = (np.where(group >= 0, 0.0, each) for each in (self.gpu, self.host))
        gpu[first[numbers >= 0]], host[first[numbers >= 0]] = gpu_ns, host_ns
        return Times(gpu, host)


def saved_ns(graph: Graph, costs: Costs, new: Times) -> int:
    """What a replay with these times saves."""
    return saved_with(graph, costs, with_times(graph.model, costs, new))


def saved_with(graph: Graph, costs: Costs, fixed: Costs) -> int:
    """The host's time for work from before the trace is unknown, so that work is taken to gain as the rest does."""
    model = graph.model
    if not (earlier := model.events.before_trace).any():
        return graph.replay(fixed).saved_ns

    def without_earlier(each: Costs) -> Costs:
        gone = {name: np.where(earlier, 0, getattr(each, name)) for name in ("duration", "queue")}
        return replace(each, submit=np.where(earlier, NEVER, each.submit), **gone)

    total = model.window.spans.total
    whole, before, after = (
        total - graph.replay(each).saved_ns for each in (costs, without_earlier(costs), without_earlier(fixed))
    )
    return graph.saved(total - round(whole * after / max(before, 1)), fixed)


def with_times(model: Model, costs: Costs, new: Times) -> Costs:
    old = Times.of(model, costs)
    of_gpu, of_host = (
        np.append(np.where(before > 0, after / np.maximum(before, 1), 1), 1)
        for before, after in ((old.gpu, new.gpu), (old.host, new.host))
    )
    of_work, of_call = of_gpu[order_of(model).position], of_host[_position_of_calls(model)]
    own = np.where(costs.waits, costs.own, costs.own * of_call).astype(np.int64)
    sooner = np.minimum(np.maximum(costs.submit, 0), pick(costs.own - own, model.events.works.launch, 0))
    return replace(
        costs,
        duration=(costs.duration * of_work).astype(np.int64),
        queue=np.where(of_work > 0, costs.queue, np.minimum(costs.queue, 0)),
        submit=np.where(of_work > 0, costs.submit - sooner, np.minimum(costs.submit, 0)),
        own=own,
        dispatch=(costs.dispatch * of_call).astype(np.int64),
    )


def calls_at(model: Model, positions: Flags) -> Flags:
    """Those that launch them, or lead up to that."""
    return np.asarray(np.append(positions, False)[_position_of_calls(model)])


def kernels_at(positions: Callable[[Model], Flags]) -> Callable[[Model], Flags]:
    """For a cause's `changes`."""
    return lambda model: order_of(model).works(positions(model))


def amount(model: Model, chosen: Flags) -> str:
    """Such as "96 kernels and 2.1 ms of GPU time a step"."""
    order, spent, steps, per = order_of(model), model.costs.duration, 1, "in the trace"
    if model.steps.marked_by:  # Their count includes the work from before the trace, which has no position.
        traced = order.total(spent).sum() / max(spent[model.work_inside].sum(), 1)
        steps, per = max(round(model.steps.count * traced), 1), "a step"
    kernels = counted(max(round(int(chosen.sum()) / steps), 1), "kernel")
    return f"{kernels} and {duration(order.total(spent)[chosen].sum() / steps)} of GPU time {per}"


def module(model: Model, chosen: Flags) -> str:
    """Such as " in `Block/Attention`", or nothing where the trace has no modules."""
    work = order_of(model).works(chosen)
    name = model.sites.heaviest(model.sites.module_of_work[work], model.costs.duration[work])
    return f" in `{name}`" if name else ""


def site(model: Model, chosen: Flags) -> str | None:
    return model.sites.of_heaviest_work(order_of(model).works(chosen))
