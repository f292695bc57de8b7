"""The costs of a program that has several fixes, from the costs that each gives alone."""

from collections.abc import Callable, Iterable
from dataclasses import fields, replace
from typing import Any

import numpy as np

from gpuwhy.analysis.timeline.model.costs import Costs
from gpuwhy.analysis.timeline.replay.graph import Saved
from gpuwhy.formats.traces.trace import Ints


def combined(costs: Costs, fixes: Iterable[Saved]) -> Costs:
    """Each changes what the earlier ones have left, as it changed `costs`."""
    found = costs
    for fix in fixes:
        changes = {}
        for name in (each.name for each in fields(Costs)):
            left, old, new = (getattr(each, name) for each in (found, fix.instead_of or costs, fix.fixed))
            if new is not old:
                changes[name] = new if left is old else _RULES.get(name, _of_host)(left, old, new)
        found = replace(found, **changes)
    return found


def with_new_kernels(found: Costs, costs: Costs, fix: Saved, factor: float) -> Costs:
    """What the other fixes in `found` did to the kernels that one has replaced does not carry over."""
    new = fix.fixed.duration
    return replace(found, duration=np.where(new != costs.duration, new * factor, found.duration).astype(np.int64))


def _in_proportion(left: Ints, old: Ints, new: Ints) -> Ints:
    """A kernel that one fix halves, and another too, takes a quarter of its time."""
    return np.where(old > 0, left / np.maximum(old, 1) * new, np.maximum(left, new)).astype(np.int64)


def _of_host(left: Ints, old: Ints, new: Ints) -> Ints:
    """What a fix adds, such as the call of a CUDA graph, costs the same whatever is left."""
    return np.where(new >= old, left + new - old, _in_proportion(left, old, new))


def _of_lag(left: Ints, old: Ints, new: Ints) -> Ints:
    return np.where(new == old, left, np.minimum(left, new))


_RULES: dict[str, Callable[[Any, Any, Any], Any]] = {
    "duration": _in_proportion,
    **dict.fromkeys(("waits", "submit", "queue", "link_lag", "peer_lag"), _of_lag),
}
