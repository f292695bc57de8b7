"""The content of claims.json, field for field. A default is what a file from before that field meant."""

import math
from dataclasses import dataclass, field
from typing import Literal, Self

import msgspec
from msgspec import UNSET, UnsetType

from gpuwhy.claims.trial_outcome import Trial
from gpuwhy.files import Json
from gpuwhy.statistics import intervals
from gpuwhy.study.metric import Metric, cost
from gpuwhy.study.model import label
from gpuwhy.units import amount, duration

CLAIMS = "claims.json"
SCHEMA_VERSION = 1
IN_STAGE = "in the {} stage"  # begins the fault of a variant that had passed its gate
WALL_TIME = "wall time"

Key = tuple[str, str]  # a variant and a case
Verdict = Literal["supported", "refuted", "inconclusive"]
Holding = Literal["holds", "contradicted", "undecided"]
Declared = Literal["before", "after", "unknown"]  # when a claim was written, against when its evidence was collected


class OfSubject:
    """A row that is about one variant at one case."""

    variant: str
    case: str

    @property
    def key(self) -> Key:
        return self.variant, self.case

    @property
    def label(self) -> str:
        return label(self.variant, self.case)


@dataclass(frozen=True)
class Provenance:
    origin: str  # live or recorded
    devices: list[str]
    date: str
    statement: str


@dataclass(frozen=True)
class Gate(OfSubject):
    variant: str
    case: str
    status: str  # passed, failed or none
    detail: str
    reference: str


@dataclass(frozen=True)
class MetricValues:
    """The study's metric in each process of one variant, as the program gives it."""

    name: str
    unit: str
    better: Literal["lower", "higher"]
    printed_unit: str | UnsetType = UNSET  # where the study gives no unit
    process_values: list[float] = field(default_factory=list)

    @property
    def words(self) -> str:
        return Metric(self.name, self.unit, self.better).words


@dataclass(frozen=True)
class Timing(OfSubject):
    variant: str
    case: str
    boundary: str
    wall_ns: float  # the median of the processes' medians
    gpu_ns: float | None  # likewise, between CUDA events
    process_medians_ns: list[float]
    repetitions: int  # in each process
    counters: dict[str, float]
    outliers: list[int]  # blocks, counted from 1
    harness: bool
    batch: int = 1  # runs in a repetition; the times and counters above are for one run
    graph: bool = False
    floor_ns: float | None = None  # an empty repetition
    cache: str = "warm"
    time: str = WALL_TIME  # what variants are compared by, unless there is a metric
    process_times_ns: list[float] = field(default_factory=list)  # of that time
    start_up_share: float | UnsetType | None = UNSET  # these two are only for a program with no harness
    start_up_may_dominate: bool | UnsetType = UNSET
    metric: MetricValues | UnsetType = UNSET

    @property
    def repetition_ns(self) -> float:
        """What the clock read, and what a capture's marked range covers: a whole batch."""
        return self.wall_ns * self.batch

    @property
    def name(self) -> str | None:
        """Of the figure that is compared. None for the wall time."""
        return self.metric.name if self.metric else None if self.time == WALL_TIME else self.time

    @property
    def values(self) -> list[float]:
        """That figure, in each process."""
        return self.metric.process_values if self.metric else self.process_times_ns or self.process_medians_ns

    @property
    def costs(self) -> list[float]:
        """The same, turned so that less is better."""
        return [cost(value, self.metric.better) for value in self.values] if self.metric else self.values

    @property
    def start_up_could_hide(self) -> bool:
        """Whether a change in the wall time could be lost in the program's start-up."""
        return not self.harness and self.start_up_may_dominate is not False

    def shown(self, value: float) -> str:
        return amount(value, self.metric.unit) if self.metric else duration(value)


@dataclass(frozen=True)
class Figures:
    """The study's metric in two variants, as the program gives it: each the median over processes."""

    name: str
    unit: str
    better: str
    value: float
    baseline_value: float


@dataclass(frozen=True)
class Comparison(OfSubject):
    variant: str
    baseline: str
    case: str
    ratio: float
    ci_low: float
    ci_high: float
    verdict: intervals.Verdict
    processes: int
    notes: list[str]
    time: str = WALL_TIME  # what is compared, in words
    time_ns: float = math.nan  # the median over processes; beside a metric, of the wall time
    baseline_time_ns: float = math.nan
    confidence: float = intervals.CONFIDENCE  # of this one interval, so that all of its case's hold together
    more_processes: int | None = None  # where it is inconclusive: how many more of each variant should decide it
    metric: Figures | None = None  # where the ratio is of the study's metric, or of its inverse
    start_up: str | None = None  # why two times within the margin are not called the same

    @property
    def interval(self) -> intervals.Ratio:
        return intervals.Ratio(self.ratio, self.ci_low, self.ci_high)


@dataclass(frozen=True)
class Saving:
    cause: str
    saving: float


@dataclass(frozen=True)
class KernelSaving(Saving):
    end_to_end_saving: float | None


@dataclass(frozen=True)
class Timeline(OfSubject):
    variant: str
    case: str
    next_scope: str
    findings: list[Saving]
    stragglers: list[int] = field(default_factory=list)
    late: list[str] = field(default_factory=list)  # a sentence for each rank that the others wait for


@dataclass(frozen=True)
class Kernel(OfSubject):
    variant: str
    case: str
    name: str
    verdict: str
    limited_by: str | None
    near_roof: bool
    findings: list[KernelSaving]


@dataclass(frozen=True)
class Distribution:
    """One time, over the completed requests of all timed processes."""

    count: int
    values_ns: dict[str, float]  # by statistic
    too_few: list[str]  # the statistics that need more requests than there are


@dataclass(frozen=True)
class Served(OfSubject):
    variant: str
    case: str
    offered: int
    completed: int
    elapsed_ns: float  # each repetition's, from its first arrival to its last end, summed
    requests_per_s: float | None  # completed ones, over the elapsed time
    input_tokens_per_s: float | None  # likewise, of the completed requests
    output_tokens_per_s: float | None
    busy_share: float | None  # of the elapsed time, that in which some request was being served
    idle_wait_share: float | None  # of the queue time, that in which none was
    times: dict[str, Distribution]


@dataclass(frozen=True)
class Reported(OfSubject):
    """One of the workload's own metrics."""

    variant: str
    case: str
    name: str
    unit: str
    value: float  # the median of the processes' medians
    process_medians: list[float]


@dataclass(frozen=True)
class Regression(OfSubject):
    variant: str
    baseline: str
    case: str
    symptom: Comparison  # the time that surely grew by the largest factor
    change_ns: float  # in the mean latency
    growth_ns: dict[str, float]  # of each cause, for one request; the largest first
    knock_on_ns: float  # the wait behind other requests that is only due to their longer service
    cause: str | None
    kernel: str | None  # where the cause is `kernel`: the one that grew most
    kernel_cause: str | None  # and its profile's top finding
    predicted_saving: float | None  # of the symptom's time, from this variant's evidence alone
    measured_saving: float
    limits: list[str]


@dataclass(frozen=True)
class Tested:
    """One predicted change of one measure."""

    measure: str
    name: str | None
    change: str
    by: float | None
    within: float | None
    unit: str
    outcome: Holding = "undecided"
    before: float | None = None  # medians, for one repetition
    after: float | None = None
    ci_low: float | None = None  # of after over before; None where that is infinite
    ci_high: float | None = None
    limit: str | None = None
    metric: str | None = None

    @property
    def words(self) -> str:
        measure = f"{self.measure} {self.metric}" if self.metric else self.measure
        return f"{measure} of {self.name}" if self.name else measure


def printed(outcome: str) -> str:
    """The word for people. As data, a rival's outcome keeps the word that programs know."""
    return {"rejected": "ruled out", "not rejected": "not ruled out"}.get(outcome, outcome)


@dataclass(frozen=True)
class Challenge:
    """One rival, as its control showed it."""

    id: str
    mechanism: str | None
    control: str
    moves: Tested
    ratio: float | None  # the control's time over the baseline's
    largest_effect: float | None  # the top of the interval of 1 - shorter time / longer time
    rejected: bool

    @property
    def outcome(self) -> str:
        return "rejected" if self.rejected else "not rejected"


@dataclass(frozen=True, kw_only=True)
class SavingClaim:
    id: str
    verdict: Verdict
    reasons: list[str]
    mechanism: str
    cause: str | None
    treatment: str
    baseline: str
    case: str
    regression: bool = False  # the baseline is the slower variant, and the treatment the healthy one
    time: str = WALL_TIME  # what each saving is of
    baseline_time_ns: float | None = None
    treatment_time_ns: float | None = None
    notes: list[str] = field(default_factory=list)
    least_saving: float
    predicted_saving: float | None
    kernel: str | None = None  # for a kernel's cause: the kernel whose profile gave the prediction
    predicted_kernel_saving: float | None = None  # and the saving of that kernel's own time
    measured_saving: float | None
    saving_ci_low: float | None
    saving_ci_high: float | None
    predictions: list[Tested]
    rivals: list[Challenge]
    evidence: list[str]  # the record of each job that the verdict rests on
    more_processes: int | None = None  # where the saving's interval includes `least_saving`
    metric: Figures | None = None  # where each saving is of the study's metric, or of its inverse
    limits: list[str] = field(default_factory=list)
    declared: Declared = "unknown"
    declared_after: list[str] = field(default_factory=list)  # the records of the measurements that came before it

    @property
    def key(self) -> Key:
        """Its baseline's."""
        return self.baseline, self.case

    @property
    def variants(self) -> list[str]:
        return list(dict.fromkeys([self.baseline, self.treatment, *(rival.control for rival in self.rivals)]))


@dataclass(frozen=True)
class Point:
    """One load of a sweep, over all timed processes."""

    load: float
    arrivals_per_s: float | None  # as the requests were in fact scheduled
    offered: int
    met: int  # completed, and inside every limit
    processes_within: int  # in which enough of the requests met the objective
    processes: int
    met_per_s: float  # over the time from the first arrival to the last end
    process_met_per_s: list[float]
    elapsed_ns: float  # of one process
    percentiles_ns: dict[str, float]  # each limited time, at the objective's share of the completed requests


@dataclass(frozen=True)
class CapacityClaim(OfSubject):
    id: str
    verdict: Verdict
    reasons: list[str]
    variant: str
    case: str
    objective: str
    limits_ns: dict[str, float]
    share: float
    at_least: float
    capacity: float | None  # requests a second that met the objective, at `load`
    ci_low: float | None
    ci_high: float | None
    load: float | None  # the highest up to which every process is within the objective
    missed_from: float | None  # the lowest from which none is
    sweep: list[Point]
    limits: list[str]
    evidence: list[str]
    declared: Declared = "unknown"
    declared_after: list[str] = field(default_factory=list)

    @property
    def variants(self) -> list[str]:
        return [self.variant]


AnyClaim = SavingClaim | CapacityClaim


@dataclass(frozen=True)
class Flag:
    """Something that may have disturbed the timing."""

    kind: Literal["drift", "warm_up", "two_humps", "throttling", "other_tenants"]
    value: float  # a change or a share, as the text says; for other tenants, their number
    text: str
    variant: str | None = None  # None where it is about the GPU
    case: str | None = None


@dataclass(frozen=True, kw_only=True)
class Outcome:
    schema_version: int = SCHEMA_VERSION
    study: str
    evidence: Provenance
    confidence: float
    margin: float
    gates: list[Gate]
    timings: list[Timing]
    comparisons: list[Comparison]
    diagnoses: list[Timeline] = field(default_factory=list)
    kernels: list[Kernel] = field(default_factory=list)
    requests: list[Served] = field(default_factory=list)
    metrics: list[Reported] = field(default_factory=list)
    regressions: list[Regression] = field(default_factory=list)
    claims: list[SavingClaim]
    capacities: list[CapacityClaim] = field(default_factory=list)
    flags: list[Flag] = field(default_factory=list)
    limits: list[str]
    trial: Trial | UnsetType = UNSET  # only with `steps`

    @classmethod
    def from_json(cls, content: object) -> Self:
        """Raises ValueError, which names the field, where it is not as gpuwhy writes it."""
        return msgspec.convert(content, cls)

    def to_json(self) -> Json:
        content: Json = msgspec.to_builtins(self)
        return content

    @property
    def all_claims(self) -> list[AnyClaim]:
        return [*self.claims, *self.capacities]

    @property
    def failed_gates(self) -> list[Gate]:
        return [gate for gate in self.gates if gate.status == "failed"]
