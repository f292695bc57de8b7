"""What every cause's module gives back."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Predicted:
    saved_ns: int
    summary: str  # what was seen in the trace
