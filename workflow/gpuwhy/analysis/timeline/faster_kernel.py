"""What a faster kernel saves of the whole window."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuwhy.analysis.timeline.replay.baseline import Baseline
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.formats.traces.trace import Work


class Faster:
    """Replays a trace with some launches shortened, so that a saving stops where the host or another stream is next."""

    def __init__(self, graph: Graph, baseline: Baseline) -> None:
        self._graph, self._baseline = graph, baseline

    def saved_ns(self, starts: Sequence[int], saving: float) -> int:
        """`starts` picks the launches, by when each began in the trace's own clock."""
        model, costs = self._graph.model, self._baseline.costs
        works = model.events.works
        mended = [model.mended.moved.get(start, start) for start in starts]
        chosen = np.isin(works.start + model.window.origin, mended) & (works.kind == Work.KERNEL) & model.work_inside
        duration = np.where(chosen, costs.duration * (1 - saving), costs.duration).astype(np.int64)
        return self._baseline.beyond(self._graph.replay(replace(costs, duration=duration)).saved_ns)
