"""Why a variant serves its requests more slowly than its baseline. Nothing here reads a name, a setting or a claim."""

from collections.abc import Iterator
from statistics import fmean

from gpuwhy.analysis.requests import QUEUEING, times
from gpuwhy.analysis.requests.service import Fix
from gpuwhy.analysis.timeline import causes
from gpuwhy.analysis.timeline.model.call_roles import SYNCS, Role, role
from gpuwhy.claims import requests, savings, timings
from gpuwhy.claims.facts import Facts
from gpuwhy.claims.outcome import Regression
from gpuwhy.study.requests import Time

KERNEL, TRANSFER, SERVICE = "kernel", "transfer", "service"
# What a client feels. Queue and service time are parts of these, so they explain a symptom and are none themselves.
SYMPTOMS = (Time("ttft"), Time("tpot"), Time("latency"))
SYNC = "blocking_sync"
MORE_WAITS = 1.05  # times the baseline's count
LEAST_EXPLAINED = 0.5  # of the change: a cause that explains less is not named


def explain(slow: Facts, baseline: Facts, margin: float) -> Regression | None:
    """None unless a symptom is slower, by more than the margin."""
    compared = [(time, timings.compare(slow, baseline, margin, time)) for time in SYMPTOMS]
    slower = [(time, each) for time, each in compared if each and each.verdict == "slower" and each.ratio > 1 + margin]
    if not slower:
        return None
    time, symptom = max(slower, key=lambda pair: pair[1].ci_low)
    change_ns = _mean_ns(slow, "latency") - _mean_ns(baseline, "latency")
    growth, knock_on_ns = _traced_growth(slow, baseline), 0.0
    if requests.services(slow) and requests.services(baseline):
        growth = growth or {SERVICE: _mean_ns(slow, "service") - _mean_ns(baseline, "service")}
        knock_on_ns = _knock_on_ns(slow, baseline, margin)
        growth[QUEUEING] = _mean_ns(slow, "queue") - _mean_ns(baseline, "queue") - knock_on_ns
    growth = dict(sorted(growth.items(), key=lambda item: -item[1]))
    least_ns = max(LEAST_EXPLAINED * (change_ns - knock_on_ns), 0)
    cause = next((name for name, ns in growth.items() if ns > least_ns), None)
    kernel = _most_grown(slow, baseline) if cause == KERNEL else None
    findings = slow.kernels[kernel].findings if kernel in slow.kernels else []
    kernel_cause = findings[0].cause if findings else None
    return Regression(
        variant=slow.subject.variant,
        baseline=baseline.subject.variant,
        case=slow.subject.case,
        symptom=symptom,
        change_ns=change_ns,
        growth_ns=growth,
        knock_on_ns=knock_on_ns,
        cause=cause,
        kernel=kernel,
        kernel_cause=kernel_cause,
        predicted_saving=savings.predicted_saving(
            slow, cause if cause in (QUEUEING, *causes.NAMES) else kernel_cause, kernel, time
        ).saving,
        measured_saving=1 - 1 / symptom.ratio,
        limits=list(_limits(slow, baseline)),
    )


def _mean_ns(facts: Facts, of: str) -> float:
    return fmean(requests.process_times_ns(facts, Time(of, "mean")))


def _traced_growth(slow: Facts, baseline: Facts) -> dict[str, float]:
    if not (slow.phases and baseline.phases):
        return {}
    new, old = _costs_ns(slow), _costs_ns(baseline)
    growth = {cause: new[cause] - old[cause] for cause in new}
    # A wait exposes the host's time that follows it, so removing either saves that time. It goes to what is new.
    if _waits(slow) < MORE_WAITS * _waits(baseline):
        on_host = [name for name, cause in causes.load().items() if cause.scope == "host" and not cause.is_wait]
        exposed_ns = sum(max(growth.get(cause, 0), 0) for cause in on_host)
        growth[SYNC] -= min(exposed_ns, max(growth[SYNC], 0))
    return growth


def _waits(facts: Facts) -> float:
    """How often the host waits for the GPU, in one traced request."""
    assert facts.repetitions and facts.phases
    rows = [row for name, row in facts.repetitions.api.items() if role(name) in (*SYNCS, Role.BLOCKING_COPY)]
    return sum(sum(row.count) for row in rows) / facts.phases.requests


def _costs_ns(facts: Facts) -> dict[str, float]:
    """For one traced request: what each cause's fix would save, and the GPU's work on the critical path."""
    assert facts.diagnosis and facts.phases
    path, correction = facts.diagnosis.critical_path, facts.diagnosis.tracing_correction
    found = {cause: facts.diagnosis.finding(cause) for cause in causes.load() if cause in path}
    costs: dict[str, float] = {cause: finding.saved_ns if finding else 0 for cause, finding in found.items()}
    pageable_ns = path["pageable_copy"] * (correction.copy_scale if correction else 1)  # as its saving was scaled
    # Pinned, a pageable copy would still be a transfer.
    costs |= {KERNEL: path[KERNEL], TRANSFER: path[TRANSFER] + max(pageable_ns - costs["pageable_copy"], 0)}
    return {cause: ns / facts.phases.requests for cause, ns in costs.items()}


def _knock_on_ns(slow: Facts, baseline: Facts, margin: float) -> float:
    """How much less a request would have waited, with the baseline's service time."""
    saving, services = 1 - _mean_ns(baseline, "service") / _mean_ns(slow, "service"), requests.services(slow)
    if all(service.is_serial for service in services):
        waits = [
            times.times_ns(requests.pooled([service.replay(fix) for service in services]), "queue")
            for fix in (Fix(), Fix(saving, saving))
        ]
        return fmean(waits[0]) - fmean(waits[1])
    # An unknown scheduler can't be replayed, so longer service is charged with all of the growth in a busy wait.
    return max(_busy_wait_ns(slow) - _busy_wait_ns(baseline), 0) if saving > margin else 0.0


def _busy_wait_ns(facts: Facts) -> float:
    served = requests.served(facts)
    return _mean_ns(facts, "queue") * (1 - ((served and served.idle_wait_share) or 0))


def kernel_ns(facts: Facts) -> dict[str, float]:
    """Each kernel's time, for one traced request."""
    assert facts.repetitions and facts.phases
    return {name: sum(row.total_ns) / facts.phases.requests for name, row in facts.repetitions.kernel.items()}


def _most_grown(slow: Facts, baseline: Facts) -> str | None:
    new, old = kernel_ns(slow), kernel_ns(baseline)
    return max(new, key=lambda name: new[name] - old.get(name, 0), default=None)


def _limits(slow: Facts, baseline: Facts) -> Iterator[str]:
    if not (requests.services(slow) and requests.services(baseline)):
        yield "Requests do not say when their service started, so queueing can't be told from service."
    elif not all(service.is_serial for service in requests.services(slow)):
        yield "Requests overlap, so a heavier load also lengthens their service, and may read as another cause."
    if not (slow.phases and baseline.phases):
        yield "No trace marks the requests, so their service time is not split by cause."
