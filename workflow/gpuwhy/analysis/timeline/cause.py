"""What a module in causes/ defines."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from gpuwhy.analysis.timeline.model.call_roles import Role
from gpuwhy.analysis.timeline.model.costs import Costs, Model
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.analysis.timeline.result import Option
from gpuwhy.formats.traces.trace import Flags, Ints

if TYPE_CHECKING:
    from gpuwhy.analysis.ranks.job import Job


@dataclass(frozen=True)
class Predicted:
    """It becomes one finding."""

    saved_ns: int
    summary: str  # what was seen in the trace
    site: str | None = None
    code: str | None = None  # the lines that make the fix
    fix: str | None = None  # in place of the cause's usual one
    options: tuple[Option, ...] = ()
    unlisted: tuple[Option, ...] = ()  # those that gain too little alone, but may gain more beside other fixes
    all_sites_ns: int = 0  # where the cause has a finding for each site: what fixing them all saves
    sets_pace: bool = False  # whatever another fix saves, the program would then wait that much longer for this
    least_ns: int = 0  # what the window takes with this fix, whatever else is made quicker
    apply: str | None = None  # the fix's name in harness/fixes/, where it can be made inside the running program
    ranks: tuple[int, ...] = ()  # of a job's own cause: those whose time the fix changes, if not all

    def without_costs(self) -> "Predicted":
        """See `Graph.saved`."""
        options = tuple(replace(each, saved_ns=int(each.saved_ns)) for each in self.options)
        saved_ns, all_sites_ns = int(self.saved_ns), int(self.all_sites_ns)
        return replace(self, saved_ns=saved_ns, all_sites_ns=all_sites_ns, options=options, unlisted=())

    def at_most(self, most_ns: int, why: str = "") -> "Predicted":
        options = tuple(replace(each, saved_ns=min(each.saved_ns, most_ns)) for each in self.options)
        saved_ns, all_sites_ns = min(self.saved_ns, most_ns), self.all_sites_ns and min(self.all_sites_ns, most_ns)
        return replace(self, saved_ns=saved_ns, all_sites_ns=all_sites_ns, options=options, summary=self.summary + why)


@dataclass(frozen=True)
class Expected:
    """A prediction of a claim, in the study file's words."""

    measure: str
    change: Literal["up", "down", "same"]
    name: str | None = None
    within: float | None = None
    roles: tuple[Role, ...] = ()  # in place of a name: the commonest call that has one of these


UNCHANGED = 0.2  # two captures' durations differ by up to 15% with no change at all
LESS_IDLE = Expected("gpu.idle_ns", "down")
SAME_KERNELS = Expected("kernel.count", "same")
SAME_BYTES = Expected("copy.bytes", "same")
SAME_GPU_TIME = Expected("kernel.total_ns", "same", within=UNCHANGED)


@dataclass(frozen=True)
class Claim:
    """The claim that would test a finding: what the fix must change, and what it must leave."""

    mechanism: str
    predict: list[Expected]
    left_alone: str = "kernel.count"  # a further count, which stands in for LESS_IDLE where start-up hides that
    rival: str = "kernels"
    control: str = "No fix, and kernels that do a quarter more work."
    moves: Expected = Expected("kernel.total_ns", "up")  # in that control


def less_idle(mechanism: str) -> Claim:
    """For a fix that takes work off the host, and leaves the GPU's as it is."""
    return Claim(mechanism, [LESS_IDLE, SAME_KERNELS, SAME_GPU_TIME], left_alone="copy.count")


def faster_kernels(mechanism: str) -> Claim:
    """For a fix that has the GPU do the same work in less time. The rival is that the host's calls set the pace."""
    return Claim(
        mechanism,
        [Expected("kernel.total_ns", "down"), Expected("gpu.busy_ns", "down"), SAME_BYTES],
        rival="calls",
        control="No fix, and a tenth more CUDA calls that give the GPU no work, such as recordings of an event.",
        moves=Expected("api.calls", "up"),
    )


def fewer_kernels(mechanism: str) -> Claim:
    fewer = [Expected(measure, "down") for measure in ("kernel.count", "kernel.total_ns", "api.calls")]
    return replace(faster_kernels(mechanism), predict=fewer)


@dataclass(frozen=True)
class OnCpu:
    """How a cause is told in a program that uses no GPU."""

    seen: str  # a sentence's start, before "for 3 ms of each step"
    apply: str | None = None
    fix: str | None = None  # where the cause's own needs a GPU
    unsuspected: "OnCpu | None" = None  # told instead, where the harness saw no call for `apply` to take out


@dataclass(frozen=True, kw_only=True)
class Cause:
    label: str
    colour: str
    scope: Literal["host", "kernel", "transfer"]
    fix: str  # the usual one, in words
    claim: Claim
    # Replays that fix, and yields nothing where the trace lacks the cause.
    predict: Callable[[Graph, Costs], Iterator[Predicted]] = lambda graph, costs: iter(())
    of_job: Callable[["Job"], Iterator[Predicted]] | None = None  # in its place, for a cause that lies between ranks
    # What it takes of the critical path: these calls, this GPU work, and so many ns of the gap before each call.
    calls: Callable[[Model], Flags] | None = None
    work: Callable[[Model], Flags] | None = None
    gap_ns: Callable[[Model], Ints] | None = None
    changes: Callable[[Model], Flags] | None = None  # in place of those: the kernels that its fix changes
    # By the name of a fix of its own: the other fixes, or causes, whose work that does too.
    includes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # Where its fix brings new kernels: the few other fixes that change those, each with the share of time it leaves.
    new_kernels: Mapping[str, float] | None = None
    precedence: int = 100  # where two causes would take the same time, the higher does
    is_wait: bool = False  # its time is spent in waiting, not in the host's own work
    doubt: float = 0.0  # where the fix's own effect is uncertain: by what share its saving may be off
    on_cpu: OnCpu | None = None

    def error(self, saving: float) -> float:
        """By how much a saving may be off. What is left of a step bounds that, as the saving itself does."""
        return self.doubt * min(saving, 2 * (1 - saving))
