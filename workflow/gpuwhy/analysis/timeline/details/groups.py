"""Group the gaps and serialisations that repeat, however short each one is."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property

import numpy as np

from gpuwhy.analysis.enclosing import NVTX, Enclosing, places, range_name, unnumbered
from gpuwhy.analysis.spans import Spans
from gpuwhy.analysis.timeline.model.columns import Works
from gpuwhy.analysis.timeline.model.costs import Model
from gpuwhy.analysis.timeline.model.dependencies import Link
from gpuwhy.analysis.timeline.replay.critical_path import CODE, OFF_GPU, PARTS, CriticalPath
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.analysis.timeline.result import Group
from gpuwhy.formats.names import call_name, kernel_name
from gpuwhy.formats.traces import ordering
from gpuwhy.formats.traces.trace import Ints, Style, column

LEAST_COUNT = 3
MOST_GROUPS = 100
EXAMPLES = 16  # of a group, looked at to say what fills its gaps
# From the positions of some of a group's members: its dependency in words, and what fills its gaps.
_Explain = Callable[[Ints], tuple[str, str | None]]


class Surroundings:
    """What the groups need that does not depend on the critical path, so that another thread can find it meanwhile."""

    def __init__(self, model: Model) -> None:
        trace, works = model.trace, model.events.works
        self.nvtx, operators = Enclosing(trace, NVTX), Enclosing(trace, [Style.OPERATOR])
        launched = model.events.places(works.launch, model.window.origin)
        # For each piece of work, the range and the operator around its launch.
        self.around = [each.innermost(*launched).astype(np.int32) for each in (self.nvtx, operators)]
        self.idle = {device: _idle(works, device) for device in sorted({lane.device for lane in model.lanes})}


def _idle(works: Works, device: int) -> tuple[Ints, Ints]:
    """For each time that a GPU is idle, the work that ended last before it, and the work that ends it."""
    rows = np.flatnonzero(works.device == device)
    rows = rows[np.argsort(works.start[rows], kind="stable")]
    reach = np.maximum.accumulate(works.end[rows])
    latest = np.maximum.accumulate(np.where(works.end[rows] == reach, np.arange(len(rows)), 0))
    idle = np.flatnonzero(works.start[rows[1:]] > reach[:-1])
    return rows[latest[idle]], rows[idle + 1]


def find(graph: Graph, path: CriticalPath, known: Surroundings, freed_ns: Callable[[], int]) -> tuple[list[Group], int]:
    """The groups that add most, and how many there are in all.

    `freed_ns` gives what freeing the streams saves. It is called last, since another thread may be finding that.
    """
    grouper = _Grouper(graph, path, known)
    found = [group for device in known.idle for group in grouper.gaps(device)]
    found += grouper.serialisations(freed_ns())
    found.sort(
        key=lambda g: (-g.added_ns, g.cause, g.producer, g.consumer, g.dependency, g.range or "", g.operator or "")
    )
    return found[:MOST_GROUPS], grouper.total


class _Grouper:
    def __init__(self, graph: Graph, path: CriticalPath, known: Surroundings) -> None:
        self.graph, self.path, self.trace = graph, path, graph.model.trace
        self.calls, self.works = graph.model.events.calls, graph.model.events.works
        self.origin, self.total = graph.model.window.origin, 0
        self.known, self.nvtx = known, known.nvtx

    @cached_property
    def _fillers(self) -> list[tuple[str, Enclosing]]:
        kinds = (("Python", Style.PYTHON), ("OS call", Style.OS_CALL), ("operator", Style.OPERATOR))
        return [*((kind, Enclosing(self.trace, [style])) for kind, style in kinds), ("range", self.nvtx)]

    def gaps(self, device: int) -> list[Group]:
        works, path = self.works, self.path
        producer, consumer = self.known.idle[device]
        start, end = works.end[producer], works.start[consumer]

        # Host pieces of the path count for the GPU whose work they lead to.
        ours = path.inside > 0
        if any(lane.device != device for lane in self.graph.model.lanes):
            work = self.graph.work_at(path.node)
            if len(on_gpu := np.flatnonzero(work >= 0)):
                following = on_gpu[np.minimum(np.searchsorted(on_gpu, np.arange(len(work))), len(on_gpu) - 1)]
                ours &= works.device[work[following]] == device
        added, most, cause = (np.zeros(len(start), np.int64) for _ in range(3))
        waited = np.zeros(len(start), bool)
        for part in OFF_GPU:
            if not (pieces := ours & (path.part == CODE[part])).any():
                continue
            opens, closes = pieces.copy(), pieces.copy()
            opens[1:] &= ~pieces[:-1]
            closes[:-1] &= ~pieces[1:]
            amount = Spans(path.start[opens], path.end[closes]).overlap(start, end)
            cause, most = np.where(amount > most, CODE[part], cause), np.maximum(most, amount)
            added += amount * (part != "one_off")
            waited |= (amount > 0) & (part == "blocking_sync")
        # After a wait the GPU idles until the next launch. That is the wait's doing, not the launch's.
        cause = np.where(waited & (cause == CODE["launch_overhead"]), CODE["blocking_sync"], cause)
        counts = (added > 0) & ~np.isin(PARTS, ("one_off", "missing", "stream_dependency"))[cause]
        cause, producer, consumer, added, start, end = (
            values[counts] for values in (cause, producer, consumer, added, start, end)
        )

        def explain(examples: Ints) -> tuple[str, str | None]:
            one = examples[0]
            stream, launch = works.stream[consumer[one]], works.launch[consumer[one]]
            if cause[one] == CODE["launch_overhead"] and launch >= 0:
                return f"stream {stream} waits for a launch by {call_name(self.calls.text(launch))}", None
            return self._explain_gaps(cause[one], start[examples], end[examples], stream)

        return self._grouped("gap", cause, producer, consumer, added, explain)

    def serialisations(self, saved_ns: int) -> list[Group]:
        links, works = self.graph.model.links, self.works
        taken = self.path.links[links.link[self.path.links] != Link.RESOURCE]
        taken = taken[self.graph.model.work_inside[links.waiter[taken]]]
        producer, consumer = links.awaited[taken], links.waiter[taken]
        # Each could overlap the other for the shorter one's length. The replay's saving is shared out by that.
        overlap = np.minimum(*((works.end - works.start)[rows] for rows in (producer, consumer))) + 1
        added = (overlap * (saved_ns / max(int(overlap.sum()), 1))).astype(np.int64)
        cause = np.full(len(taken), CODE["stream_dependency"])

        def explain(examples: Ints) -> tuple[str, None]:
            one = examples[0]
            way = "an event" if links.link[taken[one]] == Link.EVENT else "the default stream's rule"
            waiter, awaited = works.stream[consumer[one]], works.stream[producer[one]]
            return f"stream {waiter} waits for stream {awaited}, through {way}", None

        return self._grouped("serialisation", cause, producer, consumer, added, explain)

    def _grouped(
        self, kind: str, cause: Ints, producer: Ints, consumer: Ints, added: Ints, explain: _Explain
    ) -> list[Group]:
        if len(consumer) < LEAST_COUNT:
            return []
        ranges, operators = (rows[consumer] for rows in self.known.around)
        groups = []
        for members in self._largest(self._keys(cause, producer, consumer, ranges, operators), added):
            one, examples = members[0], members[:: -(-len(members) // EXAMPLES)]
            dependency, filler = explain(examples)
            groups.append(
                Group(
                    kind=kind,
                    cause=PARTS[cause[one]],
                    producer=kernel_name(self.works.text(producer[one])),
                    consumer=kernel_name(self.works.text(consumer[one])),
                    dependency=dependency,
                    range=self._shared_name(ranges[examples]),
                    operator=self._shared_name(operators[examples]),
                    filled_by=filler,
                    count=len(members),
                    added_ns=int(added[members].sum()),
                )
            )
        return groups

    def _keys(self, cause: Ints, producer: Ints, consumer: Ints, *enclosing: Ints) -> Ints:
        """Small numbers, equal within a group. Kernels go by the name that a reader sees, whatever their templates."""
        works, trace = self.works, self.trace
        used = np.flatnonzero(np.bincount(works.name, minlength=1))
        short = np.zeros(len(trace.strings), np.int64)
        short[used] = np.unique([kernel_name(trace.strings[name]) for name in used], return_inverse=True)[1]
        key = ordering.codes(cause, short[works.name[producer]], short[works.name[consumer]])
        contexts = [places(trace, rows)[0] for rows in enclosing]
        key = ordering.codes(ordering.codes(key, *contexts), works.stream[producer], works.stream[consumer])
        return np.unique(key, return_inverse=True)[1] if key.max(initial=0) > len(key) else key

    def _largest(self, key: Ints, added: Ints) -> list[Ints]:
        """The members of each group that could be among those that add most. All groups count towards `total`."""
        counts, totals = np.bincount(key), np.bincount(key, added)
        repeated = np.flatnonzero(counts >= LEAST_COUNT)
        self.total += len(repeated)
        least = np.sort(totals[repeated])[::-1][:MOST_GROUPS].min(initial=np.inf)
        return [np.flatnonzero(key == code) for code in repeated[totals[repeated] >= least]]

    def _shared_name(self, rows: Ints) -> str | None:
        """What some ranges are all called: with its shapes and numbers where they agree on those."""
        for with_shapes in (True, False):
            if len(names := {range_name(self.trace, int(row), with_shapes) for row in rows}) == 1:
                return names.pop()
        return unnumbered(range_name(self.trace, int(rows[0])) or "")

    def _commonest_name(self, rows: Ints) -> str | None:
        code = places(self.trace, rows)[0]
        return self._shared_name(rows[code == np.bincount(code).argmax()])

    def _explain_gaps(self, cause: int, first: Ints, last: Ints, stream: int) -> tuple[str, str | None]:
        """The dependency, and what the host was doing, in the longest piece of that cause in each gap."""
        path, calls = self.path, self.calls
        first, last = (
            np.searchsorted(path.end, first, "right"),
            np.minimum(np.searchsorted(path.end, last), len(path.end) - 1),
        )
        lengths = [
            np.where(path.part[a : b + 1] == cause, path.inside[a : b + 1], 0) for a, b in zip(first, last, strict=True)
        ]
        pieces = first + np.array([int(each.argmax()) for each in lengths])
        pieces = pieces[path.node[pieces] < self.graph.first_work]
        if not len(pieces):
            return f"the order of stream {stream}", None
        call = path.node[pieces]
        name = call_name(_commonest([calls.text(row) for row in call]))
        if cause != CODE["host_work"]:
            return f"the host waits in {name}", None

        process, thread = calls.process[call], calls.thread[call]
        start, end = path.start[pieces] + self.origin, path.end[pieces] + self.origin
        quarter, fillers = (end - start) // 4, list[str]()
        for kind, ranges in self._fillers:
            rows = ranges.innermost(process, thread, start + quarter, end - quarter)
            if 2 * np.count_nonzero(rows >= 0) >= len(rows) and not (fillers and kind == "range"):
                fillers.append(f"{kind} {self._commonest_name(rows[rows >= 0])}")
        time, threads, names = (column(self.trace.samples, part) for part in ("time", "thread", "name"))
        sampled = [
            n
            for a, b, t in zip(start, end, thread, strict=True)
            for n in names[(time >= a) & (time < b) & (threads == t)]
        ]
        if sampled:
            fillers.append(f"CPU samples in {_commonest([self.trace.strings[name] for name in sampled])}")
        return f"host thread {int(thread[0])} works before {name or 'the range ends'}", "; ".join(fillers) or None


def _commonest(names: list[str]) -> str:
    return min(Counter(names).items(), key=lambda item: (-item[1], item[0]))[0]
