"""Give each piece of GPU work its process, in a file into which several ranks' traces were merged.

A GPU event's pid is its device, and every process counts its correlation ids from the same start. So neither says whose
the work is. Its `rank` argument does, where the merging added one. Or else its place in the file does, where the traces
were joined end to end. Or else the times do: a GPU that is idle starts a kernel just after its launch.
"""

from collections.abc import Callable

import numpy as np

from gpuwhy.formats.traces import ordering
from gpuwhy.formats.traces.trace import UNKNOWN, Columns, Ints

PROMPT_NS = 50_000
LEAST_POSSIBLE = 0.5  # of a GPU's work follows a launch by its process; the rest may be from before the trace


def owners(calls: Columns, work: Columns) -> Callable[[Columns], Ints] | None:
    """What gives the process of each of some GPU events. None where the file does not tell."""
    processes, first = np.unique(calls["process"], return_index=True)
    ranks = calls["rank"][first]
    if len(set(ranks.tolist()) - {UNKNOWN}) == len(processes) and np.isin(work["rank"], ranks).all():
        return lambda events: processes[ordering.matching((), ranks, (), events["rank"])]

    if np.count_nonzero(ordering.changes(calls["process"])) == len(processes):
        first = np.sort(first)
        if work["position"].min(initial=calls["position"][0]) >= calls["position"][0]:
            edges = calls["position"][first[1:]]
        else:  # each trace has its GPU's events before its calls
            edges = calls["position"][first[1:] - 1]
        return lambda events: calls["process"][first][np.searchsorted(edges, events["position"])]

    gpus, gpu = np.unique(work["process"], return_inverse=True)
    if len(gpus) < len(processes):
        return None
    scores = np.zeros((len(processes), len(gpus)))
    for position, process in enumerate(processes):
        whose = (np.full(len(gpu), process),)
        call = ordering.matching((calls["process"],), calls["correlation"], whose, work["correlation"])
        lag = work["start"] - ordering.pick(calls["start"], call, 0)
        is_possible = (call >= 0) & (lag >= 0)
        fits = np.bincount(gpu, is_possible) >= LEAST_POSSIBLE * np.bincount(gpu)
        scores[position] = np.where(fits, np.bincount(gpu, is_possible / (PROMPT_NS + np.abs(lag))), 0)
    # Each process gets one GPU, the clearest first. Two that can be mistaken for each other keep the same time anyway.
    best, left = scores.argmax(0), scores.copy()
    for _ in processes:
        position, own = divmod(int(left.argmax()), len(gpus))
        if not left[position, own]:
            return None
        best[own], left[position], left[:, own] = position, 0, 0
    return lambda events: processes[best][ordering.matching((), gpus, (), events["process"])]
