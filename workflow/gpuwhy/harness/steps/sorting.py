"""Whether a program takes its batches in order of their size. A faster variant would then be timed on other sizes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import combinations

from gpuwhy.harness.steps import places
from gpuwhy.harness.steps.model import MOST_FIXED, Model

LEAST_ORDERED = 0.85  # of all pairs of calls. Texts are often sorted by their characters, and padded by their tokens.
_SORTS = r"\b(arg)?sort\w*\(.*(\blen\b|length|duration)|\bSentenceTransformer\("  # whose encode() sorts


def is_sorted(models: Sequence[Model], trains: bool) -> bool:
    """With few sizes, only the source tells. Long samples may be cut to one length, and generate() is called seldom."""
    if varied := [model.sizes for model in models if len(set(model.sizes)) > MOST_FIXED]:
        return any(map(is_ordered, varied))
    return bool(models and not trains and places.mentions(_SORTS))


def is_ordered(sizes: Sequence[int]) -> bool:
    rises = Counter(first < second for first, second in combinations(sizes, 2) if first != second)
    return max(rises.values()) >= LEAST_ORDERED * sum(rises.values())
