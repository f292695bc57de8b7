"""For each finding, a claim that would test it. The user writes the fix and the control."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gpuwhy.analysis.timeline.model.call_roles import ALLOCATIONS, SYNCS, Role, role
from gpuwhy.claims import start_up
from gpuwhy.claims.facts import Facts
from gpuwhy.files import Json
from gpuwhy.study.model import DEFAULT_MARGIN

# A fix rarely removes all of a cause, so a claim promises this share of the predicted saving.
PROMISED = 0.5
# Two captures' durations differ by up to 15% with no change at all.
_UNCHANGED = 0.2


@dataclass(frozen=True)
class Proposal:
    cause: str
    kernel: str | None
    mechanism: str
    fix: str
    saving: float  # predicted, of the diagnosed window
    predict: list[Json]
    rival: str  # its id
    control: str  # what the control variant must do
    moves: Json

    @property
    def least_saving(self) -> float:
        return max(math.floor(self.saving * PROMISED * 100) / 100, DEFAULT_MARGIN)


def _that(measure: str, change: str, **about: object) -> Json:
    return {"measure": measure, **about, "change": change}


def _calls(facts: Facts, *roles: Role) -> Iterator[Json]:
    """Fewer of the commonest call that has one of these roles."""
    table = (facts.repetitions or {}).get("api", {})
    if counts := {name: sum(row["count"]) for name, row in table.items() if role(name) in roles}:
        yield _that("api.calls", "down", name=max(counts, key=counts.__getitem__))


_LESS_IDLE = _that("gpu.idle_ns", "down")
_SAME_KERNELS = _that("kernel.count", "same")
_SAME_GPU_TIME = _that("kernel.total_ns", "same") | {"within": _UNCHANGED}
# Each cause's mechanism, and what its fix must change and leave.
_TIMELINE: dict[str, tuple[str, Callable[[Facts], list[Json]]]] = {
    "host_work": (
        "The GPU idles while the host works between launches.",
        lambda facts: [_LESS_IDLE, _SAME_KERNELS, _SAME_GPU_TIME],
    ),
    "blocking_sync": (
        "The host waits for the GPU, which then idles until the next launch.",
        lambda facts: [*_calls(facts, *SYNCS, Role.BLOCKING_COPY), _LESS_IDLE, _SAME_GPU_TIME],
    ),
    "allocation": (
        "The GPU idles while memory or handles are made and freed.",
        lambda facts: [*_calls(facts, *ALLOCATIONS), _LESS_IDLE, _SAME_GPU_TIME],
    ),
    "launch_overhead": (
        "The kernels finish sooner than the host can launch them.",
        lambda facts: [_that("api.calls", "down"), _LESS_IDLE, _that("copy.bytes", "same")],
    ),
    "pageable_copy": (
        "Copies from pageable memory are staged by the host, and so are slow.",
        lambda facts: [_that("copy.total_ns", "down"), _that("copy.bytes", "same"), _SAME_KERNELS],
    ),
    "page_faults": (
        "Managed memory moves page by page, while a kernel or the host waits for it.",
        lambda facts: [_that("copy.count", "down"), _that("copy.total_ns", "down"), _SAME_KERNELS],
    ),
    "stream_dependency": (
        "Independent work takes turns.",
        lambda facts: [_that("gpu.busy_ns", "down"), _SAME_KERNELS, _SAME_GPU_TIME],
    ),
    "collective_wait": (
        "Ranks reach a collective at different times, and wait in it.",
        lambda facts: [_that("kernel.total_ns", "down"), _SAME_KERNELS, _that("copy.bytes", "same")],
    ),
}
# Of the causes that predict less idle time: a further count that none of their usual fixes changes.
_LEFT_ALONE = {
    "host_work": "copy.count",
    "blocking_sync": "kernel.count",
    "allocation": "kernel.count",
    "launch_overhead": "copy.count",  # fusing leaves fewer kernels
}
_INSTRUCTIONS = "smsp__inst_executed.sum"


def of(facts: Facts) -> list[Proposal]:
    """The largest saving first."""
    found = [_of_timeline(facts, finding) for finding in (facts.diagnosis or {}).get("findings", ())]
    found += [_of_kernel(name, finding) for name, kernel in facts.kernels.items() for finding in kernel["findings"]]
    return sorted(found, key=lambda proposal: -proposal.saving)


def _of_timeline(facts: Facts, finding: Json) -> Proposal:
    mechanism, changes = _TIMELINE[finding["cause"]]
    predict = changes(facts)
    if start_up.dominates(facts):
        predict = [_instead_of_idle(facts, finding["cause"]) if each == _LESS_IDLE else each for each in predict]
    return Proposal(
        cause=finding["cause"],
        kernel=None,
        mechanism=mechanism,
        fix=finding["fix"],
        saving=finding["saving"],
        predict=predict,
        rival="kernels",
        control="No fix, and kernels that do a quarter more work.",
        moves=_that("kernel.total_ns", "up"),
    )


def _instead_of_idle(facts: Facts, cause: str) -> Json:
    """For a capture whose idle time is mostly start-up, and so would not be seen to fall."""
    if (metric := facts.subject.metric) and metric.follows_time:
        return _that("metric", "down" if metric.better == "lower" else "up", name=metric.name)
    # A fix that leaves a value on the GPU adds a few operations.
    return _that(_LEFT_ALONE[cause], "same") | {"within": _UNCHANGED}


def _of_kernel(name: str, finding: Json) -> Proposal:
    cause = finding["cause"]
    # Where the cause is in the arithmetic, more arithmetic would be no rival.
    computes = cause in ("double_precision", "unused_matrix_units", "divergence")
    return Proposal(
        cause=cause,
        kernel=name,
        mechanism=finding["summary"],
        fix=finding["fix"],
        saving=finding.get("end_to_end_saving") or 0.0,
        predict=[
            *(
                _that("kernel.metric", each["change"], name=name, metric=each["metric"])
                for each in finding["watch"][:1]
            ),
            _that("kernel.total_ns", "down", name=name),
            _that("kernel.count", "same"),
        ],
        rival="bandwidth" if computes else "arithmetic",
        control=f"No fix, and a kernel that {'reads more bytes' if computes else 'does more arithmetic'}.",
        moves=_that("kernel.metric", "up", name=name, metric="dram__bytes_read.sum" if computes else _INSTRUCTIONS),
    )
