"""What a rule is, and what it gives back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Self

from gpuwhy.analysis.kernel import metrics as m
from gpuwhy.analysis.kernel.demand import Demand
from gpuwhy.analysis.kernel.kernel import Kernel, Step


@dataclass(frozen=True)
class Share:
    """A ratio that names its terms."""

    value: float
    numerator: str
    denominator: str


@dataclass(frozen=True)
class Found:
    """Give `fixed`, or else `saving`, for an estimate of the whole kernel. With neither, it is local alone."""

    summary: str  # what was seen
    local: Share | None = None  # the share of one kind of work that the fix removes
    fixed: Callable[[Demand], Demand] | None = None  # the kernel's demand after the fix
    saving: float | None = None
    blame: Callable[[Step], float] | None = None  # each instruction's part in the cause
    blamed: str = "excess"  # what `blame` counts
    fix: str | None = None  # in place of the rule's, where this launch or its GPU calls for another
    watch: Mapping[str, str] | None = None  # likewise


@dataclass(frozen=True)
class Rival:
    """The other explanation that a claim about a cause must reject."""

    id: str
    control: str  # what its control variant must do
    metric: str  # which that sends up


ARITHMETIC = Rival("arithmetic", "No fix, and a kernel that does more arithmetic.", m.INSTRUCTIONS)
# For a cause that is in the arithmetic, where more arithmetic would be no rival.
BANDWIDTH = Rival("bandwidth", "No fix, and a kernel that reads more bytes.", m.DRAM_READ)

Needs = Sequence[str | tuple[str, ...]]  # metrics; of a tuple, any one will do


@dataclass(frozen=True)
class Rule:
    """A module with `apply(kernel, parents)`, and the later fields in capitals: FIX, NEEDS, and any of the rest."""

    cause: str  # the module's name
    file: Path | None  # where it is a user's own
    apply: Callable[[Kernel, Mapping[str, float]], Found | None]
    fix: str
    needs: Needs  # it can't run without these
    saving_needs: Needs  # without these it finds, and predicts nothing
    parents: tuple[str, ...]  # rules whose fix comes first where it saves nearly as much; `apply` gets their savings
    watch: Mapping[str, str]  # the metrics that the fix should move, and which way: up or down
    rival: Rival
    of_one_shape: bool  # whether the kernel's launches with another grid or block are free of the cause

    @classmethod
    def of(cls, module: ModuleType, cause: str, file: Path | None = None) -> Self:
        return cls(
            cause,
            file,
            module.apply,
            module.FIX,
            needs=tuple(module.NEEDS),
            saving_needs=tuple(getattr(module, "SAVING_NEEDS", ())),
            parents=tuple(getattr(module, "PARENTS", ())),
            watch=dict(getattr(module, "WATCH", {})),
            rival=getattr(module, "RIVAL", ARITHMETIC),
            of_one_shape=getattr(module, "OF_ONE_SHAPE", False),
        )
