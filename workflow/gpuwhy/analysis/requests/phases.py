"""How much of each cause, and of each kernel, comes before a request's first token."""

from collections import Counter
from typing import Any

import numpy as np

from gpuwhy.analysis import repetitions
from gpuwhy.analysis.timeline.diagnosis import Examined
from gpuwhy.analysis.timeline.replay.critical_path import PARTS
from gpuwhy.formats.names import kernel_name
from gpuwhy.formats.traces.trace import Ints, Work
from gpuwhy.harness.protocol import FIRST_PHASE_RANGE, REQUEST_RANGE


def split(examined: Examined) -> dict[str, Any] | None:
    """None unless the diagnosis is of requests. A cause's share is of its time on the critical path."""
    graph, path = examined.graph, examined.path
    if examined.diagnosis.range != REQUEST_RANGE or graph is None or path is None:
        return None
    trace, window, works = graph.model.trace, graph.model.window, graph.model.events.works
    # A program that marks only whole requests has one phase.
    first = repetitions.marked(trace, FIRST_PHASE_RANGE) or repetitions.marked(trace, REQUEST_RANGE)

    def early(start: Ints, end: Ints) -> Ints:
        return first.overlap(start + window.origin, end + window.origin)

    early_ns, all_ns = (np.bincount(path.part, ns, len(PARTS)) for ns in (early(path.start, path.end), path.inside))
    kernels = works.kind == Work.KERNEL
    kernel_early, kernel_all = Counter[str](), Counter[str]()
    for totals, ns in ((kernel_early, early), (kernel_all, window.spans.overlap)):
        sums = np.bincount(works.name[kernels], ns(works.start[kernels], works.end[kernels]))
        for name in np.flatnonzero(sums):
            totals[kernel_name(trace.strings[name])] += int(sums[name])
    return {
        "requests": examined.diagnosis.instances,
        "causes": {PARTS[code]: float(early_ns[code] / all_ns[code]) for code in np.flatnonzero(all_ns)},
        "kernels": {name: kernel_early[name] / total_ns for name, total_ns in sorted(kernel_all.items())},
    }
