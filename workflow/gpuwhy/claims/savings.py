"""The saving predicted for a cause, from the slow variant's evidence alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

from gpuwhy.analysis.kernel.diagnosis import Diagnosed
from gpuwhy.analysis.requests import QUEUEING, times
from gpuwhy.analysis.requests.service import Fix, Service
from gpuwhy.analysis.timeline.causes import NAMES as TIMELINE_CAUSES
from gpuwhy.analysis.timeline.result import Diagnosis
from gpuwhy.claims import requests, start_up
from gpuwhy.claims.facts import Facts
from gpuwhy.formats.names import is_called
from gpuwhy.harness import fixes
from gpuwhy.study.metric import Metric
from gpuwhy.study.model import Basis
from gpuwhy.study.requests import Time


@dataclass(frozen=True)
class Predicted:
    saving: float | None = None  # of the time that was asked about
    kernel: str | None = None
    of_kernel: float | None = None


def predicted_saving(slow: Facts, cause: str | None, kernel: str | None = None, time: Basis = None) -> Predicted:
    """A cause that the evidence does not have saves nothing. One that it can't show has no prediction."""
    if isinstance(time, Metric):
        predicted = Predicted() if cause == QUEUEING else _of_window(slow, cause, kernel)
        return predicted if time.follows_time and slow.phases is None else replace(predicted, saving=None)
    if cause == QUEUEING:
        return Predicted(_replayed(slow, Fix(no_queue=True), time))
    predicted = _of_window(slow, cause, kernel)
    if predicted.saving is None or cause is None:
        return predicted
    if slow.phases is None:
        return replace(predicted, saving=None if time else predicted.saving * (1 - (start_up.share(slow) or 0)))
    early = slow.phases.kernels.get(predicted.kernel) if predicted.kernel else slow.phases.causes.get(cause)
    fix = _by_phase(slow, predicted.saving, early)
    return replace(predicted, saving=_replayed(slow, fix, time) if fix else None)


def of_fixes(diagnosis: Diagnosis | None, names: Sequence[str]) -> float | None:
    """For fixes of `apply`. Savings do not add up, so several have none unless they were replayed together."""
    made = as_predicted(names)
    return diagnosis.saving_of("+".join(made)) if diagnosis and len(made) == len(names) else None


def of_timed_step(slow: Facts, names: Sequence[str]) -> float | None:
    """Likewise. A timed step holds a share of the wait at each epoch's start, which no trace shows and no fix saves."""
    saving = of_fixes(slow.diagnosis, names)
    return saving and saving * (1 - slow.found.epoch_ns / (slow.found.step_ns or 1))


def pairs() -> list[tuple[str, str]]:
    """Of fixes that a trial may make in one round."""
    return [(other, name) for name, fix in fixes.load().items() for other in fix.goes_with]


def as_predicted(names: Sequence[str]) -> list[str]:
    """As a diagnosis calls them. A control has no such name."""
    return [fix.predicted_as or name for name, fix in fixes.load().items() if name in names]


def _of_window(slow: Facts, cause: str | None, kernel: str | None) -> Predicted:
    if cause is None or slow.diagnosis is None:
        return Predicted()
    if cause in TIMELINE_CAUSES:
        found = slow.diagnosis.finding(cause)
        return Predicted(found.saving if found else 0.0)
    named = {name: diagnosed for name, diagnosed in slow.kernels.items() if is_called(name, kernel)}
    each = [_of_kernel(name, diagnosed, cause) for name, diagnosed in named.items()]
    return max(each, key=lambda predicted: predicted.saving or 0, default=Predicted())


def _of_kernel(name: str, kernel: Diagnosed, cause: str) -> Predicted:
    if found := next((each for each in (*kernel.findings, *kernel.negligible) if each.cause == cause), None):
        return Predicted(found.end_to_end_saving, name, found.saving)
    untold = [*(each.cause for each in kernel.unranked), *(kernel.missing.parts if kernel.missing else ())]
    return Predicted(None, name) if cause in untold else Predicted(0.0, name, 0.0)


def _by_phase(slow: Facts, saving: float, early: float | None) -> Fix | None:
    """Share out a saving of the traced requests' service. `early` is how much of it comes before first tokens."""
    assert slow.phases and slow.diagnosis and slow.repetitions
    repetitions = slow.repetitions.count
    untraced = requests.untraced_ns(slow, max(round(slow.phases.requests / repetitions), 1))
    if untraced is None:
        return None
    # Where the traced requests were slower for no known reason, the cause keeps its share, not its traced time.
    busy_ns, first_ns, later_ns = untraced
    saved_ns = saving * min(slow.diagnosis.saving_base_ns / repetitions, busy_ns)
    early = first_ns / max(first_ns + later_ns, 1) if early is None else early
    return Fix(min(saved_ns * early / max(first_ns, 1), 1), min(saved_ns * (1 - early) / max(later_ns, 1), 1))


def _replayed(slow: Facts, fix: Fix, time: Time | None) -> float | None:
    """Replay each timed process's requests with the fix. The median process gives the saving."""
    savings = []
    for timed in slow.processes:
        repetitions = timed.requests
        services = [Service.of(each) for each in repetitions if each]
        if not (services and all(services)):
            return None
        replayed = [service.replay(fix) for service in services if service]
        old: float | None
        new: float | None
        if time is None:
            old = sum(repetition.wall_ns for repetition in timed.repetitions) * timed.batch
            new = old - sum(map(times.elapsed_ns, repetitions)) + sum(map(times.elapsed_ns, replayed))
        else:
            old, new = (times.of_requests(requests.pooled(each), time) for each in (repetitions, replayed))
        if not old or new is None:
            return None
        savings.append(max(1 - new / old, 0.0))
    return median(savings) if savings else None
