"""One step of the late rank beside a typical one, small enough to draw."""

from collections.abc import Iterator, Sequence

import numpy as np

from gpuwhy.analysis.ranks.job import Job
from gpuwhy.analysis.spans import Spans
from gpuwhy.analysis.timeline import causes
from gpuwhy.analysis.timeline.result import Bar, Finding, Lane, View
from gpuwhy.analysis.timeline.view import MOST_PLACED

PIXELS = 4000  # across the step: neighbours closer than one of these are drawn as one
_WORDS = {
    "compute": "compute",
    "collective_wait": "waiting",
    "transfer": "transfer",
    "blocking_sync": "waits for the GPU",
}
_SHOWS_AS = {"straggler": "collective_wait", "exposed_communication": "transfer", "small_collectives": "transfer"}


def of(job: Job, findings: Sequence[Finding]) -> View:
    found = job.lateness
    late_ns = np.nan_to_num(found.late_ns)
    if found.late:
        late = job.numbers.index(found.late[0].rank)
        steps = np.flatnonzero(found.is_late[late])
    else:
        late, steps = int(late_ns.mean(1).argmax()), np.arange(job.steps)
    # The first step also holds the difference between the starts of the ranks' profilers.
    steps = steps[1:] if len(steps) > 1 and steps[0] == 0 else steps
    step = int(steps[np.argsort(late_ns[late, steps], kind="stable")[len(steps) // 2]])
    peers = next((each for each in found.peers if late in each), np.arange(len(job.ranks)))
    others = sorted(peers[peers != late].tolist(), key=lambda rank: abs(late_ns[rank, step]))
    shown = {late: "late" if found.late else "slowest" if others else "", **dict.fromkeys(others[:1], "typical")}
    start, end = int(job.traced_ends[[*shown], step].min()), int(job.traced_ends[[*shown], step + 1].max())
    lanes = [lane for rank, role in shown.items() for lane in _lanes(job, rank, role, start, end) if lane.bars]
    which = " beside ".join(f"rank {job.numbers[rank]}" + f" ({role})" * bool(role) for rank, role in shown.items())
    places = [_places(each, lanes) for each in findings[:MOST_PLACED]]
    return View(f"step {job.step_numbers[step]} of {which}", max(end - start, 1), lanes, places)


def _places(finding: Finding, lanes: Sequence[Lane]) -> list[Bar]:
    """A late rank shows where the others wait, and exposed communication where nothing computes beside a transfer."""

    def spans(part: str) -> Spans:
        bars = [(bar.start_ns, bar.end_ns) for lane in lanes for bar in lane.bars if bar.part == part]
        return Spans.union(*np.array(bars, np.int64).reshape(-1, 2).T)

    found = spans(_SHOWS_AS.get(finding.cause, finding.cause))
    if finding.cause == "exposed_communication":
        found = found.without(spans("compute"))
    return [Bar(*edges, finding.cause, "") for edges in zip(found.start.tolist(), found.end.tolist(), strict=True)]


def _lanes(job: Job, rank: int, role: str, start: int, end: int) -> Iterator[Lane]:
    own, pixel = job.ranks[rank], (end - start) // PIXELS

    def bars(spans: Spans, part: str) -> list[Bar]:
        first, last = (job.matched.clocks.common(np.array(rank), edge) - start for edge in (spans.start, spans.end))
        shown = (last > np.maximum(first, 0)) & (first < end - start)
        joined = Spans.union(np.maximum(first[shown], 0), last[shown] + pixel)
        label = _WORDS.get(part) or causes.load()[part].label.lower()
        edges = zip(joined.start.tolist(), np.minimum(joined.end - pixel, end - start).tolist(), strict=True)
        return [Bar(begun, ended, part, label) for begun, ended in edges]

    name = f"{role} rank {job.numbers[rank]}".strip()
    rows, (_, waited, ended) = job.rows(rank), job.own_times
    moving = bars(Spans.union(waited[rows], ended[rows]), "transfer")
    on_host = [bar for part, spans in own.on_host.items() for bar in bars(spans, part)]
    yield Lane(f"{name}: CPU", on_host if own.on_gpu else bars(own.compute, "compute") + on_host)
    yield Lane(f"{name}: GPU", bars(own.compute, "compute") if own.on_gpu else [])
    yield Lane(f"{name}: collectives", bars(job.waiting(rank), "collective_wait") + moving)
