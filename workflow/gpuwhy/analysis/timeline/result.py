"""What a trace's diagnosis holds. These are also the fields of its JSON, and loading them loads no analysis."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import msgspec
from msgspec import UNSET, UnsetType

from gpuwhy.files import Json
from gpuwhy.units import duration, shortened


def joined(fixes: Iterable[str]) -> str:
    """One name for several fixes, in whatever order they come."""
    return "+".join(sorted(fixes))


@dataclass(frozen=True)
class Option:
    """A further fix for a finding's cause."""

    fix: str
    code: str | None
    saved_ns: int
    saving: float = 0.0
    apply: str | None = None  # as in a Finding


@dataclass(frozen=True)
class Finding:
    cause: str
    saving: float
    saved_ns: int  # the saving's numerator
    scope: str
    summary: str
    fix: str
    site: str | None = None
    code: str | None = None  # the lines that make the fix
    options: list[Option] = field(default_factory=list)
    all_sites_ns: int = 0  # where the cause has a finding for each site: what fixing them all saves
    # The range in which the saving lies, where it is uncertain and large enough to matter.
    saving_low: float | None = None
    saving_high: float | None = None
    apply: str | None = None  # the fix's name, where gpuwhy can make it inside the running program
    ranks: list[int] | UnsetType = UNSET  # in a job: those whose time the fix changes


@dataclass(frozen=True)
class NextFix:
    """One of several fixes that are made in turn. Its other fields are as in a Finding."""

    cause: str
    fix: str
    code: str | None
    site: str | None
    apply: str | None
    saving: float  # of this fix and all those before it


@dataclass(frozen=True)
class OperatorTime:
    """An operator with one set of shapes, or a kernel that has no operator. The figures are totals for whole steps."""

    name: str
    shapes: list[list[int]]  # of its inputs that are tensors
    dtypes: list[str]  # one for each, where the trace has any
    calls: int
    gpu_ns: int
    flops: int | None
    bytes: int | None
    site: str | None  # this and the next two are those with most of its time
    module: str | None
    kernel: str
    arithmetic: str | None  # of a product, a convolution or attention: fp32, tf32, bf16 and so on
    bound: str | None  # the peak that it is nearer to: arithmetic or memory
    peak_share: float | None  # of that peak


@dataclass(frozen=True)
class Utilisation:
    """The model's FLOPs, as a share of what the card's peak would do in the same steps."""

    flops: int
    peak_flops_s: float
    arithmetic: str
    share: float
    card: str


@dataclass(frozen=True)
class Group:
    kind: str  # gap or serialisation
    cause: str
    producer: str
    consumer: str
    dependency: str
    range: str | None  # the innermost NVTX range around the consumer's launch
    operator: str | None
    filled_by: str | None
    count: int
    added_ns: int  # to the critical path


@dataclass(frozen=True)
class OneOff:
    name: str
    count: int
    duration_ns: int  # on the critical path


@dataclass(frozen=True)
class Stall:
    cause: str
    start_ns: int
    duration_ns: int
    call: str | None = None  # the CUDA call that the host was in
    next_call: str | None = None  # or, where it was in none, its next one
    operator: str | None = None  # or the call of the operating system
    frame: str | None = None  # the innermost Python function outside PyTorch
    range: str | None = None

    def in_words(self) -> str:
        places = [f"in {shortened(name, 160)}" for name in (self.call, self.operator, self.frame or self.range) if name]
        where = ", ".join([*places, *([f"before {self.next_call}"] if self.next_call else [])])
        return f"{duration(self.duration_ns)} with the host {where or 'in no CUDA call'}"


@dataclass(frozen=True)
class StartUp:
    """What came before the steps, where they are diagnosed alone."""

    duration_ns: int
    critical_path: dict[str, int]
    stalls: list[Stall]


@dataclass(frozen=True)
class Steady:
    start_ns: int
    end_ns: int
    repeats: int
    period_ns: int  # the median
    operations: int  # kernels and copies in one period


@dataclass(frozen=True)
class Correction:
    untraced_ns: int  # what the window takes with no profiler
    host_scale: float  # applied to the host's cost of each call, to match that
    window_ns: int  # the replay's length with the scales
    copy_scale: float = 1.0  # applied to large pageable copies, for what the host's costs don't explain
    fault_scale: float = 1.0  # likewise, to the time in page faults
    estimated: bool = False  # there is no timing: `untraced_ns` comes from the events that the profiler recorded


@dataclass(frozen=True)
class Step:
    """One step's time. A fix leaves `untraced_ns * (1 - saving)`."""

    count: float  # in the window, which need not hold whole steps
    traced_ns: int
    untraced_ns: int  # as timed, or else as corrected
    marked_by: str | None  # None where no steps were found, and the window counts as one


@dataclass(frozen=True)
class WholeSteps:
    """The steps of which the trace has all the work."""

    count: int
    gpu_busy_ns: int


@dataclass(frozen=True)
class Change:
    name: str
    old_ns: float
    new_ns: float
    change_ns: float


@dataclass(frozen=True)
class KernelChange:
    old: list[str]
    new: list[str]
    matched_by: str | None  # name, operator, range or order; None where the other trace has no counterpart
    old_count: float
    new_count: float
    old_ns: float
    new_ns: float
    change_ns: float


@dataclass(frozen=True)
class OperatorChange:
    name: str
    shapes: list[list[int]]
    dtypes: list[str]
    old_dtypes: list[str]  # where they were others
    old_calls: float
    new_calls: float
    old_ns: float
    new_ns: float
    change_ns: float


@dataclass(frozen=True)
class Against:
    differences: list[str]  # what else than the program is unlike: the GPU, the number of ranks, the profiler
    per: str  # what each figure is for: one "instance" of the step or the range, or the whole "window"
    old_ns: float
    new_ns: float
    change_ns: float
    untraced_ns: list[int]  # the old step and the new, without the profiler's own time; empty where `per` is "window"
    by_cause: list[Change]  # of the critical path: these add up to the change
    by_range: list[Change]  # likewise, by the innermost NVTX range
    by_operator: list[OperatorChange]  # of GPU time, for each operator and its shapes
    by_kernel: list[KernelChange]  # of GPU time, which may overlap or be hidden, so these need not add up
    unmatched: list[KernelChange]
    limits: list[str]

    def ranked(self) -> dict[str, list[Change]]:
        """The splits in one shape, each with its largest change first."""
        kernels = [
            Change(", ".join(row.new or row.old), row.old_ns, row.new_ns, row.change_ns)
            for row in self.by_kernel + self.unmatched
        ]
        kernels.sort(key=lambda row: -abs(row.change_ns))
        operators = [
            Change(f"{row.name} {row.shapes or ''}".strip(), row.old_ns, row.new_ns, row.change_ns)
            for row in self.by_operator
        ]
        splits = {"by_cause": self.by_cause, "by_range": self.by_range, "by_operator": operators, "by_kernel": kernels}
        return {name: [row for row in rows if row.change_ns] for name, rows in splits.items()}


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    """A new field needs a default, so that stored diagnoses still load."""

    schema_version: int = 1
    kind: str = "timeline"
    source: str
    gpus: tuple[str, ...]
    range: str | None = None
    instances: int = 0
    window_start_ns: int = 0  # in the trace's own clock; every other time counts from here
    window_ns: int = 0
    saving_base_ns: int = 0  # each saving's denominator: the window, less what the profiler added to it
    gpu_busy_ns: int = 0
    kernel_count: int = 0
    kernels_beside_model: int = 0  # of those, in PyTorch: the ones that compiling the model and its loss would leave
    next_scope: str = "none"
    next_scope_reason: str = "There is no GPU work in the part of the trace that was diagnosed."
    findings: list[Finding] = field(default_factory=list)
    negligible: list[Finding] = field(default_factory=list)  # causes that are there, and cost next to nothing
    plan: list[NextFix] = field(default_factory=list)  # in PyTorch, where several fixes save more than any one
    combined: dict[str, float] = field(default_factory=dict)  # in a study: the savings of its variants with several
    whole_steps: WholeSteps | None = None  # with none, the operators and the utilisation are of the window
    operators: list[OperatorTime] = field(default_factory=list)
    operator_count: int = 0
    utilisation: Utilisation | None = None
    critical_path: dict[str, int]
    groups: list[Group] = field(default_factory=list)
    group_count: int = 0
    one_offs: list[OneOff] = field(default_factory=list)
    stalls: list[Stall] = field(default_factory=list)
    start_up: StartUp | None = None
    steady: Steady | None = None
    step: Step | None = None
    tracing_correction: Correction | None = None
    damage: list[str] = field(default_factory=list)  # the first of the limits: what the trace lacks, or had wrong
    limits: list[str] = field(default_factory=list)
    against: Against | UnsetType = UNSET  # in the JSON only where an older trace was given

    def steps_of_work(self) -> float:
        """How many steps the totals of `operators` and `utilisation` are for."""
        if self.whole_steps:
            return self.whole_steps.count
        # A span of GPU work lacks the idle time at its ends.
        count = self.step.count if self.step else max(self.instances, 1)
        idle = 1 - self.gpu_busy_ns / max(self.window_ns, 1)
        return math.ceil(count) if math.ceil(count) - count <= min(2 * idle, 0.5) or count < 1 else count

    def kernels_of_model(self) -> float:
        """In one step."""
        return max(self.kernel_count - self.kernels_beside_model, 0) / self.steps_of_work()

    def finding(self, cause: str) -> Finding | None:
        """Its largest, however little that saves, with the saving of a fix at all of its sites."""
        found = next((each for each in self.findings + self.negligible if each.cause == cause), None)
        if found is None or found.all_sites_ns <= found.saved_ns:
            return found
        saving = found.all_sites_ns / self.saving_base_ns
        return replace(found, saved_ns=found.all_sites_ns, saving=saving, saving_low=None, saving_high=None)

    def saving_of(self, fix: str) -> float | None:
        """For a fix that gpuwhy can make, or for `a+b`. None where the trace does not show its cause."""
        found: list[Finding | Option] = [*self.findings, *self.negligible]
        found += [option for each in (*self.findings, *self.negligible) for option in each.options]
        return max(
            (each.saving for each in found if each.apply == fix), default=self.combined.get(joined(fix.split("+")))
        )

    def to_json(self) -> Json:
        return dict(msgspec.to_builtins(self))

    @staticmethod
    def from_json(content: Json) -> "Diagnosis":
        from gpuwhy.analysis.ranks.result import JobDiagnosis  # which builds on this class

        return msgspec.convert(content, JobDiagnosis if content.get("kind") == JobDiagnosis.kind else Diagnosis)


class Bar(msgspec.Struct, frozen=True, omit_defaults=True):
    start_ns: int
    end_ns: int
    part: str  # a part of the critical path, a cause, "range" or "operator"
    label: str
    critical: bool = False
    count: int = 1  # neighbours too thin to draw are one bar, as long as they are together, and named for the longest
    within: str = ""  # the operator that launched it


@dataclass(frozen=True)
class Lane:
    name: str
    bars: list[Bar]


@dataclass(frozen=True)
class View:
    """One step, small enough to draw."""

    what: str
    duration_ns: int
    lanes: list[Lane]
    places: list[list[Bar]] = field(default_factory=list)  # of each of the first findings, in this step
    flame: list[Lane] = field(default_factory=list)  # one step's GPU time, from the outermost module to the kernel
    gpu_ns: dict[str, int] = field(default_factory=dict)  # the steps' GPU time, by the part that it is drawn as
