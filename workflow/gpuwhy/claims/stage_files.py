"""What the claims read of the stages' JSON files. A default is what a file from before that field meant."""

from dataclasses import dataclass, field

from gpuwhy.formats import sass
from gpuwhy.formats.harness_json import Repetition
from gpuwhy.formats.request_events import Number, Request
from gpuwhy.formats.steps_json import Found


@dataclass(frozen=True)
class Jit:
    elsewhere: list[str]  # the variables with which the study keeps a JIT's cache in a place of its own


@dataclass(frozen=True)
class GateRun:
    """gate.json"""

    status: str  # passed, failed or none
    detail: str | None
    reference: str
    harness: bool
    jit: Jit | None = None
    steps: Found | None = None


@dataclass(frozen=True)
class GpuState:
    sm_mhz: int | None
    memory_mhz: int | None
    throttled: list[str]
    other_processes: int | None


@dataclass(frozen=True)
class Process:
    """One timed process, in its block's file."""

    fault: str | None
    warmups: list[Repetition]
    repetitions: list[Repetition]
    process_wall_ns: Number
    process_cpu_ns: Number
    cpus: list[int]
    threads: int | None
    gpu_before: GpuState | None
    gpu_after: GpuState | None
    throttled_ns: dict[str, Number]  # by reason
    other_processes: int = 0
    sweep: list[Repetition] = field(default_factory=list)
    metric: list[Number] = field(default_factory=list)  # the study's, each time that the process gave it
    metric_unit: str | None = None  # None in evidence from before units were converted
    batch: int = 1
    graph: bool = False
    cache: str = "warm"
    floor_ns: Number | None = None
    compiled: list[str] = field(default_factory=list)
    patched: bool = False  # whether it ran the gate's patch

    @property
    def requests(self) -> list[list[Request]]:
        """Of each repetition."""
        return [repetition.requests for repetition in self.repetitions]

    @property
    def gpu_states(self) -> list[GpuState]:
        return [state for state in (self.gpu_before, self.gpu_after) if state]


@dataclass(frozen=True)
class Capture:
    """capture.json"""

    status: str
    warmed: bool = False
    compiled: list[str] = field(default_factory=list)
    counters: list[dict[str, float]] = field(default_factory=list)  # of each repetition
    ranks: list[int] = field(default_factory=list)  # where it has several


@dataclass(frozen=True)
class Amounts:
    """Of the events of one name, in each captured repetition."""

    count: list[int]
    total_ns: list[int]
    bytes: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Repetitions:
    """repetitions.json"""

    whole_graphs: bool
    window_ns: list[int]
    busy_ns: list[int]
    api: dict[str, Amounts]
    kernel: dict[str, Amounts]
    copy: dict[str, Amounts]
    range: dict[str, Amounts]

    @property
    def count(self) -> int:
        return len(self.window_ns)


@dataclass(frozen=True)
class Phases:
    """phases.json: the share of each cause, and of each kernel, that comes before a request's first token."""

    requests: int
    causes: dict[str, float]
    kernels: dict[str, float]


@dataclass(frozen=True)
class Status:
    """How a stage that runs the program again ended, in the file that is named for the stage."""

    fault: str | None  # of the gate, in this stage
    limit: str | None = None  # why the stage has no evidence


@dataclass(frozen=True, kw_only=True)
class Profile(Status):
    """profile.json"""

    name: str
    mangled: str


@dataclass(frozen=True)
class ListedKernel(sass.Kernel):
    listing: str  # the name of its file
    ptx: str | None = None
    subjects: list[str] | None = None  # those whose JIT made it; None for a kernel of the build


@dataclass(frozen=True)
class Listings:
    """sass.json"""

    kernels: list[ListedKernel]
    limit: str | None
    omitted: int = 0
