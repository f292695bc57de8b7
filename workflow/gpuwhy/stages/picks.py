"""The select stage's file. It imports no analysis, since Snakemake's own process reads it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from gpuwhy.collect.target import Target
from gpuwhy.evidence.record import Evidence, Finished, Reads
from gpuwhy.files import Json

SELECTION = "selection.json"


@dataclass(frozen=True)
class Pick:
    target: Target
    reason: str


@dataclass(frozen=True)
class Picks:
    targets: list[Pick] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def from_json(cls, content: Json) -> Self:
        targets = [Pick(Target.from_json(entry["target"]), entry["reason"]) for entry in content["targets"]]
        return cls(targets, content["notes"])

    @classmethod
    def of(cls, reads: Reads, selected: Iterable[Finished]) -> Self:
        """A cpu study has no select stage, and so no picks."""
        return next((cls.from_json(Evidence(reads, job).json(SELECTION)) for job in selected), cls())
