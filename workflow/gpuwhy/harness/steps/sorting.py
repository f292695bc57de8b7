"""Whether a program takes its batches in order of their size. A faster variant would then be timed on other sizes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import combinations

from gpuwhy.harness.steps import places
from gpuwhy.harness.steps.model import Model

LEAST_SIZES = 6
LEAST_ORDERED = 0.85  # of all pairs of calls. Texts are often sorted by their characters, and padded by their tokens.
_SORTS = r"\b(arg)?sort\w*\(.*(\blen\b|length|duration)|\bSentenceTransformer\("  # whose encode() sorts


def is_sorted(model: Model) -> bool:
    """Where the longest samples are all cut to one length, the first batches are alike, and only the source tells."""
    if model.method != "forward":
        return False
    if len(set(model.sizes)) < LEAST_SIZES:
        return not model.trains and bool(places.mentions(_SORTS))
    return is_ordered(model.sizes)


def is_ordered(sizes: Sequence[int]) -> bool:
    rises = Counter(first < second for first, second in combinations(sizes, 2) if first != second)
    return max(rises.values()) >= LEAST_ORDERED * sum(rises.values())
