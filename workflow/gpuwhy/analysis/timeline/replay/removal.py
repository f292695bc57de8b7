"""The costs of a program that no longer makes some of its calls."""

from dataclasses import replace

import numpy as np

from gpuwhy.analysis.timeline.model.costs import NEVER, Costs, Model
from gpuwhy.analysis.timeline.model.pauses import Pause
from gpuwhy.formats.traces.trace import Flags, Ints

CALL_DISPATCH_NS = 4_000  # PyTorch's own way to one copy, wait or allocation


def dispatch_without(model: Model, costs: Costs, gone: Flags) -> Ints:
    """In PyTorch, the gap before a call also holds whatever else Python has done since the last one, and that stays."""
    return np.where(gone, np.maximum(costs.dispatch - CALL_DISPATCH_NS, 0) if model.pytorch else 0, costs.dispatch)


def without_calls(model: Model, costs: Costs, gone: Flags) -> Costs:
    """Their waits and their GPU work go with them. The gaps before them stay."""
    work = model.events.work_of(gone)
    return replace(
        costs,
        waits=costs.waits & ~gone,
        own=np.where(gone, 0, costs.own),
        submit=np.where(work, NEVER, costs.submit),
        queue=np.where(work, np.minimum(costs.queue, 0), costs.queue),
        duration=np.where(work, 0, costs.duration),
    )


def without_pause(model: Model, costs: Costs, kind: Pause) -> Costs:
    fixed = without_calls(model, costs, model.pauses.calls(kind) & model.call_inside)
    return replace(fixed, paused=model.pauses.without(costs.paused, kind))
