"""One launch of one subject, as ncu must be told it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Target:
    variant: str
    case: str
    name: str
    mangled: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    skip: int  # launches of this kernel that come before it

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        return cls(**{**entry, "grid": tuple(entry["grid"]), "block": tuple(entry["block"])})

    @property
    def identity(self) -> tuple[str, tuple[int, ...], tuple[int, ...]]:
        return self.mangled, self.grid, self.block
