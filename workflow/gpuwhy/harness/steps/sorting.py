"""Whether a program takes its batches in order of their size. A faster variant would then be timed on other sizes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import combinations

from gpuwhy.harness.steps import places
from gpuwhy.harness.steps.model import LEAST_VARYING, MOST_FIXED
from gpuwhy.harness.steps.program import Program

LEAST_ORDERED = 0.85  # of all pairs of calls. Texts are often sorted by their characters, and padded by their tokens.
_SORTS = r"\b(arg)?sort\w*\(.*(\blen\b|length|duration)|\bSentenceTransformer\("  # whose encode() sorts


def is_sorted(program: Program) -> bool:
    """With few sizes, only the source tells. Long samples may be cut to one length, and generate() is called seldom."""
    most_calls = round((program.calls_in_turn - 1) * len(program.models)) + 1
    kinds = [sizes for model in program.models for sizes in _by_kind(model.sizes, most_calls)]
    if any(map(is_ordered, kinds)):
        return True
    is_shuffled = any(isinstance(each.sampler, program.torch.utils.data.RandomSampler) for each in program.loaders)
    has_told = is_shuffled or any(len(set(sizes)) > MOST_FIXED for sizes in kinds)
    return bool(program.models and not has_told and places.mentions(_SORTS))


def _by_kind(sizes: list[int], most_calls: int) -> list[list[int]]:
    """Those that vary. A step may give one model several kinds of input in turn, such as queries and passages."""
    parts = (sizes[first::calls] for calls in range(2, min(most_calls, len(sizes)) + 1) for first in range(calls))
    return [sizes] * (len(set(sizes)) >= LEAST_VARYING) + [each for each in parts if len(set(each)) > MOST_FIXED]


def is_ordered(sizes: Sequence[int]) -> bool:
    rises = Counter(first < second for first, second in combinations(sizes, 2) if first != second)
    return max(rises.values()) >= LEAST_ORDERED * sum(rises.values())
