"""The answer to one question about a kernel's instructions."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from gpuwhy.analysis.instructions.code import Code
from gpuwhy.units import percent

Verdict = Literal["yes", "no", "partly", "n-a"]


@dataclass(frozen=True)
class Line:
    file: str
    line: int
    instructions: int
    executed: float | None  # warp instructions


@dataclass(frozen=True)
class Answer:
    verdict: Verdict
    sentence: str  # opcodes are between backticks, and nothing in it is a user's text
    counts: Mapping[str, int]  # in the listing; a question always has the same keys
    lines: tuple[Line, ...]  # where the instructions that it is about come from, the heaviest first
    executed_share: float | None  # those instructions, over all executed warp instructions; None without a profile


def answer(code: Code, verdict: Verdict, sentence: str, counts: Mapping[str, int], about: Iterable[int]) -> Answer:
    indices = sorted(about)
    by_place = defaultdict(list)
    for i in indices:
        if place := code.instructions[i].place:
            by_place[place].append(i)
    lines = [Line(*place, len(own), code.ran(own) if code.executed else None) for place, own in by_place.items()]
    lines.sort(key=lambda line: (-(line.executed or 0), -line.instructions, line.file, line.line))
    return Answer(verdict, sentence, counts, tuple(lines), code.share(indices))


def executed_sentence(code: Code, indices: Sequence[int]) -> str:
    """Empty without a profile."""
    if (share := code.share(indices)) is None:
        return ""
    return f" They are {percent(share)} of the executed warp instructions." if share else " None of them ran."


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
