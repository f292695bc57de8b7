"""One step of the late rank beside a typical one, small enough to draw."""

from collections.abc import Iterator

import numpy as np

from gpuwhy.analysis.ranks.job import Job
from gpuwhy.analysis.spans import Spans
from gpuwhy.analysis.timeline import causes
from gpuwhy.analysis.timeline.result import Bar, Lane, View
from gpuwhy.analysis.timeline.view import PIXELS

_WORDS = {
    "kernel": "compute",
    "collective_wait": "waiting",
    "transfer": "transfer",
    "blocking_sync": "waits for the GPU",
}


def of(job: Job) -> View:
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
    return View(f"step {job.step_numbers[step]} of {which}", max(end - start, 1), lanes)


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
    yield Lane(f"{name}: host", on_host if own.on_gpu else bars(own.compute, "kernel") + on_host)
    yield Lane(f"{name}: GPU", bars(own.compute, "kernel") if own.on_gpu else [])
    yield Lane(f"{name}: collectives", bars(job.waiting(rank), "collective_wait") + moving)
