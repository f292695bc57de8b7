"""A kernel profile, whichever file it came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from gpuwhy.formats.ncu.metric_names import usual_name

# What a file can hold: a report has everything, a raw page every metric, and a details page only those with labels.
Form = Literal["report", "raw", "details"]
Numbers = Mapping[str, int | float]  # not float alone, which would make a stored count one


@dataclass(frozen=True)
class Advice:
    """A result of one of ncu's own rules."""

    rule: str  # its identifier, such as AchievedOccupancy
    scope: Literal["local", "global"] | None = None  # None where it gives no estimate
    saving: float | None = None  # 0 to 1


@dataclass(frozen=True)
class Executed:
    """One instruction, with the counters that fell on it. A counter that is absent is zero."""

    offset: int
    sass: str
    file: str | None
    line: int | None
    counters: Numbers


@dataclass(frozen=True)
class Launch:
    """What ncu measured as one: a kernel launch, or a graph or range of several."""

    name: str  # the short one, from `kernel_name`
    demangled: str
    mangled: str | None = None
    gpu: str | None = None
    kind: Literal["kernel", "graph", "range"] = "kernel"
    # By ncu's raw name, in base units: ns, bytes, Hz, a second, and percent from 0 to 100.
    metrics: Numbers = field(default_factory=dict)
    # The parts of a metric that has them: by opcode, by block size, or by launch within a graph or range.
    instances: Mapping[str, Numbers] = field(default_factory=dict)
    members: Mapping[str, str] = field(default_factory=dict)  # in a graph or range: each instance's kernel name
    advice: tuple[Advice, ...] = ()
    instructions: tuple[Executed, ...] = ()
    sources: Mapping[str, str] = field(default_factory=dict)  # the text of each file that the report holds
    settings: Mapping[str, str] = field(default_factory=dict)  # cache_control, clock_control, replay_mode, if known
    form: Form = "report"

    def __post_init__(self) -> None:
        """Each metric that its chip renames is there under both names."""
        usual = {usual_name(name): value for name, value in self.metrics.items()}
        object.__setattr__(self, "metrics", {**usual, **self.metrics})
