"""How quick a DataLoader lets a step become. No trace shows that, but the harness has timed the loader and the host."""

from typing import NamedTuple

from gpuwhy.analysis.timeline.cause import Predicted
from gpuwhy.analysis.timeline.causes.data_loading import USUAL_FACTOR, WORKER_SLOWDOWN
from gpuwhy.analysis.timeline.model.costs import UNTIMED, Timed
from gpuwhy.formats.steps_json import Found

LEAST_SPARE = 0.05  # of the time: the pace is known no more exactly
NEVER_AHEAD = 0.8  # workers that are busy for less of the time keep up, and are only waited for as an epoch starts
FEW_CORES = " With more CPU cores for the workers, the fix would save more."
FEW_WORKERS = " With more workers for the DataLoader, the fix would save more."


class Pace(NamedTuple):
    """The most that a fix can save, as a share of the step."""

    of_workers: float = 1.0  # the fix of that name, with as many as the machine has cores for
    of_others: float = 1.0  # the workers that there are must still make each batch
    beside: float = 0.0  # the waits at the starts of epochs, which no fix shortens, over the rest of the time
    timed: Timed = UNTIMED
    of_ranks: tuple[tuple[int, Timed], ...] = ()  # where their workers can't keep up

    def limit(self, found: Predicted, whole_ns: int, already_ns: int = 0) -> Predicted:
        """A step can't be quicker than the workers make its batch. `already_ns` is saved with no fix at all."""
        most, why = (self.of_workers, FEW_CORES) if found.apply == "workers" else (self.of_others, FEW_WORKERS)
        most_ns = already_ns + round(most * whole_ns)
        return found if most == 1 else found.at_most(most_ns, why * (found.saved_ns > most_ns))


UNKNOWN = Pace()


def of(found: Found, on_gpu: bool) -> Pace:
    """With no GPU, the workers also have to share the cores with the model.

    Where there is a worker for each core already, adding more is the user's to do, and may need another machine.
    """
    waits = max(paused.get("data_loading", 0) for paused in (found.paused, *(rank.paused for rank in found.ranks)))
    work = found.loader_share * found.workers or WORKER_SLOWDOWN * waits
    workers = found.most_workers if found.workers < found.most_workers else USUAL_FACTOR * found.workers
    with_more = work / workers if workers else 0
    if not on_gpu:
        with_more = max(with_more, WORKER_SLOWDOWN * found.core_share)
    step_ns, are_behind = (found.step_ns or 0) - found.epoch_ns, found.loader_share >= NEVER_AHEAD
    beside = found.epoch_ns / step_ns if found.step_ns else 0
    fetch_ns = waits * step_ns * (are_behind or not found.workers)
    timed = Timed(fetch_ns, found.host_scale, found.busy_scale, are_behind and found.workers < found.most_workers)
    of_ranks = tuple(
        (each.rank, Timed(each.paused.get("data_loading", 0) * step_ns)) for each in found.ranks if are_behind
    )
    return Pace(max(1 - with_more, LEAST_SPARE), max(1 - found.loader_share, LEAST_SPARE), beside, timed, of_ranks)
