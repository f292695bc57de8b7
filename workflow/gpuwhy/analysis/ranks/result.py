"""What a job's diagnosis holds beyond a trace's. These are also the fields of its JSON."""

from dataclasses import dataclass, field

from gpuwhy.analysis.timeline.result import Diagnosis


@dataclass(frozen=True)
class RankTimes:
    """The five times are as traced, and each is the mean of one step. They overlap, so they do not add up."""

    rank: int
    step_ns: int
    compute_ns: int
    communication_ns: int
    exposed_ns: int  # the part of the communication with no compute beside it
    waiting_ns: int  # the part of the communication before the last rank arrives
    file: str
    process: int
    clock_offset_ns: int | None  # its clock, less the lowest rank's
    clock_error_ns: int | None
    late_ns: list[int] | None  # in each step: its own time less its peers'. None where it has no peer.
    waits_ns: list[int]  # in each step


@dataclass(frozen=True)
class Late:
    rank: int
    persistent: bool
    steps: list[int]
    late_ns: int  # the mean of those steps
    reason: str
    summary: str


@dataclass(frozen=True)
class Traffic:
    """One group's collectives of one kind and size."""

    group: str | None
    members: list[int]  # those whose traces were given
    size: int | None  # how many ranks it has in all
    kind: str
    bytes: int | None
    count: int
    transfer_ns: int  # the median
    waiting_ns: int  # the mean, for one rank in one collective
    bus_bytes_s: float | None
    complete: bool  # if not, the transfer may hold waiting for a rank that is not here, and the bandwidth is too low


@dataclass(frozen=True)
class Skipped:
    file: str
    why: str


@dataclass(frozen=True, kw_only=True)
class JobDiagnosis(Diagnosis):
    """Its window is the job's steps. `gpu_busy_ns` and `kernel_count` are a rank's mean."""

    kind: str = "ranks"
    world_size: int | None = None
    stragglers: list[int] = field(default_factory=list)
    late: list[Late] = field(default_factory=list)
    ranks: list[RankTimes] = field(default_factory=list)
    step_numbers: list[int] = field(default_factory=list)
    collectives: list[Traffic] = field(default_factory=list)
    clock_error_ns: int | None = None
    skipped: list[Skipped] = field(default_factory=list)
