"""What a rule is, and what it gives back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Self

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
class Rule:
    """A module with `NEEDS`, `FIX` and `apply(kernel, parents)`, and perhaps `SAVING_NEEDS`, `WATCH` and `PARENTS`."""

    cause: str  # the module's name
    needs: tuple[str | tuple[str, ...], ...]  # the metrics that it can't run without; of a tuple, any one will do
    parents: tuple[str, ...]  # rules whose fix comes first where it saves nearly as much; `apply` gets their savings
    watch: Mapping[str, str]  # the metrics that the fix should move, and which way: up or down
    fix: str
    apply: Callable[[Kernel, Mapping[str, float]], Found | None]
    file: Path | None = None  # where it is a user's own
    saving_needs: tuple[str | tuple[str, ...], ...] = ()  # as `needs`: without these it finds, and predicts nothing

    @classmethod
    def of(cls, module: ModuleType, cause: str, file: Path | None = None) -> Self:
        parents, watch = getattr(module, "PARENTS", ()), getattr(module, "WATCH", {})
        saving_needs = tuple(getattr(module, "SAVING_NEEDS", ()))
        return cls(
            cause, tuple(module.NEEDS), tuple(parents), dict(watch), module.FIX, module.apply, file, saving_needs
        )
