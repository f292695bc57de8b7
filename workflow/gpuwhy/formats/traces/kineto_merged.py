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
        call = ordering.matching(
            (calls["process"],), calls["correlation"], (np.full(len(gpu), process),), work["correlation"]
        )
        lag = work["start"] - ordering.pick(calls["start"], call, 0)
        scores[position] = np.bincount(gpu, np.where((call < 0) | (lag < 0), -1, PROMPT_NS / (PROMPT_NS + np.abs(lag))))
    best = scores.argmax(0)
    if len(set(best.tolist())) < len(processes):
        return None
    return lambda events: processes[best][ordering.matching((), gpus, (), events["process"])]
