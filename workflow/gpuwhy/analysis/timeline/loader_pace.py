"""How quick a DataLoader lets a step become. No trace shows that, but the harness has timed the loader."""

from typing import NamedTuple

from gpuwhy.analysis.timeline.causes.data_loading import USUAL_FACTOR, WORKER_SLOWDOWN
from gpuwhy.formats.steps_json import Found

LEAST_SPARE = 0.05  # of the time: the pace is known no more exactly
FEW_CORES = " With more CPU cores for the workers, the fix would save more."


class Pace(NamedTuple):
    """The most that a fix can save, as a share of the step."""

    of_workers: float = 1.0  # the fix of that name, with as many as the machine has cores for
    of_others: float = 1.0  # the workers that there are must still make each batch


UNKNOWN = Pace()


def of(found: Found, on_gpu: bool) -> Pace:
    """With no GPU, the workers also have to share the cores with the model.

    Where there is a worker for each core already, adding more is the user's to do, and may need another machine.
    """
    work = found.loader_share * found.workers or WORKER_SLOWDOWN * found.paused.get("data_loading", 0)
    workers = found.most_workers if found.workers < found.most_workers else USUAL_FACTOR * found.workers
    with_more = work / workers if workers else 0
    if not on_gpu:
        with_more = max(with_more, WORKER_SLOWDOWN * found.core_share)
    return Pace(*(max(1 - share, LEAST_SPARE) for share in (with_more, found.loader_share)))
