"""Set-up that a program does again in each repetition: a recurring cost, however much it looks like a one-off."""

import re
from dataclasses import dataclass

import numpy as np

from gpuwhy.analysis.enclosing import NVTX
from gpuwhy.analysis.timeline.model.call_roles import Role
from gpuwhy.analysis.timeline.model.columns import Ranges
from gpuwhy.analysis.timeline.model.events import Events
from gpuwhy.analysis.timeline.window import Window
from gpuwhy.formats.names import call_name
from gpuwhy.formats.traces.trace import Flags, Ints, Trace

LEAST_INSTANCES = 3  # fewer can't tell a warm-up from a habit
_HANDLE = re.compile(r"(cublas(Lt)?|cudnn|cusparse|cusolver(Dn|Sp)|cutensor)(Create|Destroy)")


@dataclass(frozen=True)
class RecurringSetUp:
    calls: Flags  # recurring set-up calls, and those below
    in_handle: Flags  # the calls that a library makes as it creates or destroys a handle


def find(trace: Trace, window: Window, events: Events) -> RecurringSetUp:
    calls = events.calls
    set_up, in_handle = np.zeros(len(calls), bool), np.zeros(len(calls), bool)
    if len(window.spans) < LEAST_INSTANCES:
        return RecurringSetUp(set_up, in_handle)
    rows = np.flatnonzero(calls.has_role(Role.SET_UP))
    set_up[rows[_recurs(window, calls.name[rows], calls.start[rows])]] = True

    ranges = Ranges.of(trace, NVTX).since(window.origin)
    handles = ranges.take(ranges.named(lambda name: _HANDLE.fullmatch(call_name(name))))
    for process, thread, spans in handles.take(_recurs(window, handles.name, handles.start)).by_thread():
        in_handle |= spans.holds(calls.start) & calls.on(process, thread)
    in_handle &= ~calls.has_role(Role.MARK)
    return RecurringSetUp(set_up | in_handle, in_handle)


def _recurs(window: Window, names: Ints, starts: Ints) -> Flags:
    """Those in the window whose name turns up in most of its instances."""
    instance = window.spans.position(starts)
    inside, least = instance >= 0, max(LEAST_INSTANCES, len(window.spans) // 2 + 1)
    recurring = [name for name in np.unique(names) if len(np.unique(instance[inside & (names == name)])) >= least]
    found: Flags = inside & np.isin(names, recurring)
    return found
