"""Name the operators, shapes and functions behind a diagnosis. Every duration here is the nsys capture's."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuwhy.analysis import repetitions
from gpuwhy.analysis.enclosing import NVTX, Enclosing, places, unnumbered
from gpuwhy.analysis.operators.join import Join
from gpuwhy.analysis.operators.result import (
    Attribution,
    FindingSites,
    Function,
    FunctionShare,
    GroupSites,
    KernelSites,
    SiteShare,
)
from gpuwhy.analysis.operators.sites import Site, Sites
from gpuwhy.analysis.timeline import causes
from gpuwhy.analysis.timeline.diagnosis import Examined
from gpuwhy.analysis.timeline.replay.critical_path import CAUSES, PARTS, CriticalPath
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.analysis.timeline.result import Group
from gpuwhy.formats.names import kernel_name
from gpuwhy.formats.traces.trace import Trace, Work, column
from gpuwhy.units import percent

Weights = Counter[Site | None]

MOST_SITES = 5
MOST_ROWS = 10
LEAST_SHARE = 0.01
LEAST_MATCHED = 0.95  # below this, the two processes did visibly different work


def attribute(traced: Trace, examined: Examined | None) -> Attribution:
    """`traced` is the PyTorch profiler's trace. With no diagnosis, there are only its heaviest parts."""
    sites, found = Sites(traced), Attribution()
    if examined and examined.graph and examined.path:
        found = _Attributor(examined.graph, examined.path, sites).of(examined)
    functions, operators = _heaviest(sites)
    limits = _limits(found.matched, found.launches, operators)
    return replace(found, functions=functions, operators=operators, limits=list(limits))


def _limits(matched: int, launches: int, operators: list[SiteShare]) -> Iterator[str]:
    if matched < LEAST_MATCHED * launches:
        yield (
            f"Only {matched:,} of the capture's {launches:,} launches ({percent(matched / launches)}) were found in "
            "the PyTorch profiler's trace. The rest have no operator or function."
        )
    if not operators:
        yield "No PyTorch operator ran in the repetitions. A replayed CUDA graph runs none."


def _ranked(weights: Weights, most: int = MOST_SITES) -> list[SiteShare]:
    """One row for each function and operator, with its commonest shapes. A share is of all the weights."""
    merged: dict[Site, Counter[Site]] = defaultdict(Counter)
    for site, weight in weights.items():
        if site and (site.function or site.operator):
            # What follows host work may differ from one time to the next, and is not what did that work.
            merged[Site(site.function, None, "" if site.before else site.operator)][site] += weight
    rows: list[SiteShare] = []
    total = max(weights.total(), 1)
    for alike in sorted(merged.values(), key=lambda each: -each.total())[:most]:
        ((site, _),) = alike.most_common(1)
        if not rows or alike.total() >= LEAST_SHARE * total:
            rows.append(
                SiteShare(
                    function=site.function,
                    library=site.library,
                    operator=site.operator or None,
                    before_operator=site.before,
                    shapes=site.shapes or None,
                    other_shapes=len({each.shapes for each in alike if each.operator == site.operator}) - 1,
                    share=alike.total() / total,
                )
            )
    return rows


def _heaviest(sites: Sites) -> tuple[list[FunctionShare], list[SiteShare]]:
    """Shares of the host's time in the profiled repetitions. The profiler inflates it, so no duration is given."""
    windows, spent = repetitions.marked(sites.trace), Counter[Site]()
    for start, end in zip(windows.start.tolist(), windows.end.tolist(), strict=True):
        spent += sites.time_by_site(sites.main_thread, start, end)
    total = max(spent.total(), 1)
    own, in_operators = Counter[Function](), Counter[Function]()
    libraries = defaultdict[Function, Counter[Function | None]](Counter)
    operators: Weights = Counter()
    for site, time_ns in spent.items():
        operators[site if site.operator else None] += time_ns
        if site.function:
            (in_operators if site.operator else own)[site.function] += time_ns
            libraries[site.function][site.library] += time_ns
    functions = [
        FunctionShare(frame, libraries[frame].most_common(1)[0][0], time_ns / total, in_operators[frame] / total)
        for frame, time_ns in (own + in_operators).most_common(MOST_ROWS)
        if time_ns >= LEAST_SHARE * total
    ]
    return functions, _ranked(operators, MOST_ROWS)


class _Attributor:
    def __init__(self, graph: Graph, path: CriticalPath, sites: Sites) -> None:
        self.graph, self.path, self.trace = graph, path, graph.model.trace
        self.join = Join(self.trace, sites)
        ours, works, self.origin = self.join.ours, graph.model.events.works, graph.model.window.origin
        self.names = [kernel_name(self.trace.strings[name]) for name in column(self.trace.work, "name")[ours.work]]
        codes, labels = places(self.trace, Enclosing(self.trace, NVTX).innermost(ours.process, ours.thread, ours.start))
        self.ranges = [labels[code] for code in codes]
        # The graph has its own order of the work. A launch is known in both by its call, and its start on the GPU.
        keys = zip(*(column(self.trace.work, c)[ours.work].tolist() for c in ("correlation", "start")), strict=True)
        position = {key: i for i, key in enumerate(keys)}
        in_graph = zip(works.correlation.tolist(), (works.start + self.origin).tolist(), strict=True)
        self.launch_of = [position.get(key) for key in in_graph]

    def of(self, examined: Examined) -> Attribution:
        by_cause, by_gap = self._on_the_path()
        diagnosis, model = examined.diagnosis, self.graph.model
        for name in {each.cause for each in diagnosis.findings}:
            if changes := causes.load()[name].changes:
                for row in np.flatnonzero(changes(model)).tolist():
                    site = None if (launch := self.launch_of[row]) is None else self.join.of_launch(launch)
                    by_cause[name][site] += int(model.costs.duration[row])
        return Attribution(
            findings=[FindingSites(each.cause, _ranked(by_cause[each.cause])) for each in diagnosis.findings],
            groups=[self._group(group, by_gap) for group in diagnosis.groups],
            kernels=self._kernels(),
            launches=len(self.join.matched),
            matched=sum(position >= 0 for position in self.join.matched),
        )

    def _on_the_path(self) -> tuple[dict[str, Weights], dict[tuple[str, ...], Weights]]:
        """The critical path's time by site: for each cause, and for each cause between two kernels in a range."""
        path, works = self.path, self.graph.model.events.works
        pieces = np.flatnonzero((path.inside > 0) & path.is_of(*CAUSES))
        by_start = np.argsort(works.start, kind="stable")
        following = np.searchsorted(works.start[by_start], path.end[pieces])
        by_cause, by_gap = defaultdict[str, Weights](Counter), defaultdict[tuple[str, ...], Weights](Counter)
        for piece, after in zip(pieces.tolist(), following.tolist(), strict=True):
            cause, site, time_ns = PARTS[path.part[piece]], self._site(piece), int(path.inside[piece])
            by_cause[cause][site] += time_ns
            if 0 < after < len(by_start):
                producer, consumer = (self.launch_of[row] for row in by_start[after - 1 : after + 1])
                if producer is not None and consumer is not None:
                    by_gap[cause, self.names[producer], self.names[consumer], self.ranges[consumer]][site] += time_ns
        return by_cause, by_gap

    def _site(self, piece: int) -> Site | None:
        graph, node, part = self.graph, int(self.path.node[piece]), PARTS[self.path.part[piece]]
        if node >= graph.first_work:
            launch = self.launch_of[node - graph.first_work] if node < graph.finish else None
            return None if launch is None else self.join.of_launch(launch)
        calls = graph.model.events.calls
        time = int(calls.start[node]) + self.origin
        if part == "host_work":
            return self.join.of_host_work(time)
        if part == "launch_overhead" or graph.model.events.launches[node]:
            return self.join.of_next_launch(time)
        return self.join.of_call(time, self.trace.strings[calls.name[node]])

    def _group(self, group: Group, by_gap: dict[tuple[str, ...], Weights]) -> GroupSites:
        """Where a gap has no site of its own, and for a serialisation, the sites are those of the consumer."""
        place = unnumbered(group.range or "")
        sites = _ranked(by_gap.get((group.cause, group.producer, group.consumer, place), Counter()))
        if not sites or group.kind != "gap":
            consumers = (i for i, name in enumerate(self.names) if (name, self.ranges[i]) == (group.consumer, place))
            sites = _ranked(Counter(map(self.join.of_launch, consumers)))
        return GroupSites(group.kind, group.cause, group.producer, group.consumer, group.range, sites)

    def _kernels(self) -> list[KernelSites]:
        start, end, kind = (column(self.trace.work, name)[self.join.ours.work] for name in ("start", "end", "kind"))
        kernels = defaultdict[str, Weights](Counter)
        for i in np.flatnonzero(kind == Work.KERNEL).tolist():
            kernels[self.names[i]][self.join.of_launch(i)] += int(end[i] - start[i])
        total = max(sum(weights.total() for weights in kernels.values()), 1)
        return [
            KernelSites(name, weights.total(), weights.total() / total, _ranked(weights))
            for name, weights in sorted(kernels.items(), key=lambda item: -item[1].total())[:MOST_ROWS]
        ]
