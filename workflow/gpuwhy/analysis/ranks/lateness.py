"""Find the ranks that are late, and why.

Who waits for whom is a poor guide, since a rank that waited for a late one is itself late for its next group. So each
rank is replayed with no waiting, and its own pace is compared with that of its peers: the ranks that take part in the
same kinds of collective, as those of one pipeline stage do.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gpuwhy.analysis.ranks import graph
from gpuwhy.analysis.ranks.matching import PAIRED
from gpuwhy.analysis.ranks.rank import Rank, Spent
from gpuwhy.analysis.ranks.result import Late
from gpuwhy.formats.traces.trace import Flags, Floats, Ints
from gpuwhy.units import duration

if TYPE_CHECKING:
    from gpuwhy.analysis.ranks.job import Job

# To be late step after step, a rank is so in this share of the steps, by this share of a step, and beyond the jitter.
MOST_STEPS, LEAST_LATE = 0.75, 0.03
JITTERS_OF_ONE_STEP, LEAST_JITTERS = 5.0, 2.0  # standard deviations: over n steps, the first over √n or the second
# A rank is late in a single step by the first of these shares of it, if that is rare; or by the second, however usual.
LEAST_EPISODE, LARGE_EPISODE = 0.05, 0.15
LONE_EPISODE = 0.25  # where it happens only once
# Nobody is named unless mending them would save the job this share of its time.
LEAST_SAVING, LEAST_RARE_SAVING, LEAST_LARGE_SAVING = 0.02, 0.04, 0.1
TRIMMED_SPREAD = 0.75  # of normal values without their top quarter, in standard deviations
LEAST_LARGER = 0.03
LARGER_OF_SLOWER = 0.2  # sizes explain a rank's kernels if they exceed its peers' by this share of what the times do
_PAUSES = (Spent.LOADER, Spent.COLLECTION, Spent.HOST_WORK)
# By the kind of time that makes a rank late: those that its fix brings down. More work also takes more launches.
_MENDED = {
    Spent.LOADER: [Spent.LOADER],
    Spent.COLLECTION: [Spent.COLLECTION],
    Spent.HOST_WORK: [Spent.HOST_WORK, Spent.DISPATCH],
    Spent.DISPATCH: [Spent.HOST_WORK, Spent.DISPATCH, Spent.KERNELS],
    Spent.KERNELS: list(Spent),
}


@dataclass(frozen=True)
class Lateness:
    """Each table has a row for each rank, and a column for each step."""

    late_ns: Floats  # NaN for a rank with no peer
    peers: list[Ints]  # the sets of ranks that are compared
    is_late: Flags
    late: list[Late]  # the latest first
    harmless: list[int]  # the numbers of ranks that are slower step after step, and hold nobody up
    saved_ns: int  # if the late ranks were like their peers
    shared_ns: int  # if their extra work were spread over their peers


def find(job: "Job") -> Lateness:
    pace, sets, step_ns = job.pace, _peers(job), job.time_ns / job.steps
    compared, late_ns, excess_ns = _Compared(job, sets), np.full(pace.shape, np.nan), np.zeros(pace.shape)
    persistent, (rare, large) = np.zeros(len(pace), bool), np.zeros((2, *pace.shape), bool)
    # Ranks that leave a collective at different times meet different conditions, through no fault of their own.
    blur_ns = job.matched.leaving_ns
    for peers in sets:
        late_ns[peers] = pace[peers] - _typical(pace[peers])
        # A pause stands out by itself, even where the rest of a rank's time varies by as much.
        pauses = [compared.holding_up(peers, kind, LEAST_LATE * step_ns) for kind in _PAUSES]
        for times, least_ns in ((pace[peers], blur_ns), *((each, 0) for each in pauses)):
            beyond = times - _typical(times)
            always = _is_persistent(times, step_ns) & (np.median(late_ns[peers], 1) > least_ns)
            jitter = _jitter_between_ranks(times[~always]) if (~always).sum() > 1 else 0
            is_rare = beyond > max(JITTERS_OF_ONE_STEP * jitter, LEAST_EPISODE * step_ns, least_ns)
            is_large = beyond > max(LARGE_EPISODE * step_ns, least_ns)
            excess_ns[peers] = np.maximum(excess_ns[peers], beyond * (always[:, None] | is_rare | is_large))
            persistent[peers] |= always
            rare[peers] |= is_rare
            large[peers] |= is_large
    is_late, harmless = persistent[:, None] & (excess_ns > 0), []
    if (saved_ns := compared.saved_ns(is_late)) < LEAST_SAVING * job.time_ns:
        harmless = np.array(job.numbers)[persistent].tolist()
        is_late[:], persistent[:], saved_ns = False, False, 0
    for moving, least in ((rare, LEAST_RARE_SAVING), (rare | large, LEAST_LARGE_SAVING)):
        new = moving & ~is_late
        if new.sum() > 1 or (excess_ns[new] > LONE_EPISODE * step_ns).any():
            with_moving_ns = compared.saved_ns(is_late | new)
            if with_moving_ns - saved_ns >= least * job.time_ns:
                is_late, saved_ns = is_late | new, with_moving_ns
    late = [
        Late(
            job.numbers[rank],
            bool(persistent[rank]),
            np.array(job.step_numbers)[is_late[rank]].tolist(),
            round(excess_ns[rank, is_late[rank]].mean()),
            *compared.reason(rank, is_late[rank]),
        )
        for rank in np.flatnonzero(is_late.any(1)).tolist()
    ]
    late.sort(key=lambda each: (not each.persistent, -each.late_ns * len(each.steps)))
    has_more = any(each.reason in ("larger_shapes", "more_work") for each in late)
    return Lateness(
        late_ns, sets, is_late, late, harmless, saved_ns, compared.saved_ns(is_late, True) if has_more else 0
    )


def _role(rank: Rank) -> Hashable:
    parts = [part for part in rank.parts if 0 <= part.step < rank.steps]
    first_pair = next((part.kind for part in parts if part.kind in PAIRED), None)
    kinds = {(part.kind, part.group_size, part.peer is not None and part.peer > (rank.rank or 0)) for part in parts}
    neighbours = len({part.stream for part in parts if part.kind in (*PAIRED, "send_recv")})
    return rank.on_gpu, first_pair, neighbours, frozenset(kinds)


def _peers(job: "Job") -> list[Ints]:
    roles = defaultdict(list)
    for position, rank in enumerate(job.ranks):
        roles[_role(rank)].append(position)
    return [np.array(each) for each in roles.values() if len(each) > 1]


def _typical(values: Floats) -> Floats:
    """The median of some ranks, or the lower of the middle two."""
    found: Floats = np.sort(values, 0)[(len(values) - 1) // 2]
    return found


def _jitter_between_ranks(pace: Floats) -> float:
    """A standard deviation. Lateness goes one way, so the slowest ranks of each step are left out."""
    quick = np.sort(pace, 0)[: len(pace) - max(len(pace) // 4, 1)]
    return float(np.sqrt(quick.var(0, ddof=1).mean())) / TRIMMED_SPREAD if len(quick) > 1 else _jitter_in_time(pace)


def _jitter_in_time(pace: Floats) -> float:
    return float(_typical(pace).std(ddof=1)) / TRIMMED_SPREAD if pace.shape[1] > 1 else 0.0


def _is_persistent(pace: Floats, step_ns: float) -> Flags:
    late_ns, steps = pace - _typical(pace), pace.shape[1]
    if steps < 2:
        return np.zeros(len(pace), bool)
    usual_ns = np.median(late_ns, 1)
    jitters = max(JITTERS_OF_ONE_STEP / np.sqrt(steps), LEAST_JITTERS)
    # Several late ranks would pass for jitter, so it is measured without each rank's usual lateness too.
    steady = _jitter_between_ranks(pace - usual_ns[:, None]) * np.sqrt(steps / (steps - 1))
    beyond_ns = min(jitters * _jitter_between_ranks(pace), max(jitters * steady, LARGE_EPISODE * step_ns / 2))
    least_ns = max(LEAST_LATE * step_ns, beyond_ns)
    # A rank that is far later in some steps than in the others is late in those alone.
    is_late = late_ns > np.maximum(least_ns / 2, np.quantile(late_ns, MOST_STEPS, 1, keepdims=True) / 5)
    found: Flags = (usual_ns > least_ns) & (is_late.mean(1) >= MOST_STEPS)
    return found


class _Compared:
    """Each rank's time of each kind, beside its peers'."""

    def __init__(self, job: "Job", sets: list[Ints]) -> None:
        self._job, self._sets = job, sets
        self._spent, self._usual = self._beside([each.spent for each in job.ranks])

    def _beside(self, values: list[Floats] | list[Ints]) -> tuple[Floats, Floats]:
        own = self._job.of_steps(values)
        usual = own.copy()
        for peers in self._sets:
            usual[peers] = _typical(own[peers])
        return own, usual

    def _weights(self, rank: int, gone_ns: Floats) -> Ints:
        """A rank's, less so much of each kind of time in each step."""
        job, edges = self._job, self._job.ranks[rank].edges
        weight, shares = job.weights.own[rank], np.zeros((len(Spent), job.ranks[rank].steps + 2))
        shares[:, job.first[rank] + 1 :][:, : job.steps] = gone_ns / np.maximum(self._spent[rank], 1)
        if not shares.any():
            return weight
        step = edges.step.values() + 1
        gone = sum(shares[kind, step] * edges.spent[kind].values() for kind in Spent if shares[kind].any())
        left: Ints = weight - np.rint(gone).astype(np.int64)
        return left

    def saved_ns(self, is_late: Flags, is_shared: bool = False) -> int:
        if not is_late.any():
            return 0
        gone = np.zeros_like(self._spent)
        for rank in np.flatnonzero(is_late.any(1)).tolist():
            kinds = _MENDED[self._kind(rank, is_late[rank])]
            gone[rank, kinds] = self._excess(rank, is_late[rank])[kinds]
        for peers in self._sets if is_shared else ():
            gone[peers, Spent.KERNELS] -= gone[peers, Spent.KERNELS].mean(0)
        return self._job.saved_ns(own=[self._weights(*each) for each in enumerate(gone)])

    def _excess(self, rank: int, steps: Flags) -> Floats:
        found: Floats = np.maximum(self._spent[rank] - self._usual[rank], 0) * steps
        return found

    def holding_up(self, peers: Ints, kind: Spent, least_ns: float) -> Floats:
        """Some ranks' time of one kind. A rank's excess is left out where its GPU's work hides it."""
        job = self._job
        times: Floats = self._spent[peers, kind]
        for at, rank in enumerate(peers.tolist()):
            excess = self._excess(rank, np.ones(job.steps, bool)) * (np.arange(len(Spent)) == kind)[:, None]
            if excess.max() > least_ns:
                before, after = (graph.alone(job.ranks[rank], self._weights(rank, each * excess)) for each in (0, 1))
                hidden = excess[kind] - (before - after)[job.first[rank] :][: job.steps]
                times[at] -= np.clip(hidden, 0, excess[kind])
        return times

    def _kind(self, rank: int, steps: Flags) -> Spent:
        """The kind of time whose excess holds a rank up most."""
        own, excess, kinds = self._job.ranks[rank], self._excess(rank, steps), np.arange(len(Spent))[:, None]
        left = [graph.alone(own, self._weights(rank, excess * (kinds == kind))).sum() for kind in Spent]
        return min(Spent, key=lambda each: (left[each], -excess[each].sum()))

    def reason(self, rank: int, steps: Flags) -> tuple[str, str]:
        """Its name, and what was seen."""
        job, kind = self._job, self._kind(rank, steps)
        own_ns, usual_ns = (float(each[rank, kind, steps].mean()) for each in (self._spent, self._usual))
        times = f"{duration(own_ns)} a step, against {duration(usual_ns) if usual_ns else 'none'} on its peers"
        if kind is Spent.LOADER:
            return "loader", f"It waits for its DataLoader for {times}."
        if kind is Spent.COLLECTION:
            return "garbage_collection", f"Python collects garbage there for {times}."
        if kind is Spent.HOST_WORK:
            return "host_work", f"The program's own work on the host takes {times}."

        def ratio(values: list[Floats] | list[Ints]) -> float:
            own, usual = (float(each[rank, steps].sum()) for each in self._beside(values))
            return own / usual if usual else 1.0

        on_gpu = job.ranks[rank].on_gpu
        what = "launches" if kind is Spent.DISPATCH else "kernels" if on_gpu else "operators"
        least = 1 + max(LEAST_LARGER, LARGER_OF_SLOWER * min(own_ns / max(usual_ns, 1) - 1, 1))
        more, larger = ratio([each.kernels for each in job.ranks]), ratio([each.sizes for each in job.ranks])
        if larger >= least and (larger >= least * more or more < least) and kind is Spent.KERNELS:
            example = self._example(rank, int(np.argmax(steps)))
            return (
                "larger_shapes",
                f"Its tensors are about {larger:.2g} times as large{example}. Its {what} take {times}.",
            )
        if more >= least:
            return "more_work", f"It runs {more:.2g} times as many kernels. Its {what} take {times}."
        if kind is Spent.DISPATCH:
            return "host_work", f"Its host is slower to launch the same kernels, which takes {times}."
        return "slower_kernels", f"The same {what}, on tensors of the same sizes, take {times}."

    def _example(self, rank: int, step: int) -> str:
        job, (sizes, usual) = self._job, self._beside([each.sizes for each in self._job.ranks])
        peers = next(each for each in self._sets if rank in each)
        peer = peers[np.argmax(sizes[peers, step] == usual[rank, step])]
        own, theirs = (job.ranks[each].largest[job.first[each] + step] for each in (rank, peer))
        name = next((name for name in own if theirs.get(name, own[name]) != own[name]), None)
        return f" (`{name}` has {own[name]}, where rank {job.numbers[peer]} has {theirs[name]})" if name else ""
