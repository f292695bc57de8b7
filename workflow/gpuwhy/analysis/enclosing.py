"""Which range encloses a moment on a thread."""

import re
from collections.abc import Sequence

import numpy as np

from gpuwhy.formats.traces import ordering
from gpuwhy.formats.traces.nesting import Nesting
from gpuwhy.formats.traces.trace import Ints, Style, Trace, column, columns

NVTX = (Style.PUSH_POP, Style.START_END)
_NUMBER = re.compile(
    r"""(^.*\S\(\d+\): .*|(?<!\S)\S+\.(?:py|ipynb|cu|cuh|c|cc|cpp|cxx|h|hpp|f90|jl|rs)(?:[:(]|"?, line )\d+)"""
    r"|#?(?<![A-Za-z\d])\d+(?![A-Za-z\d])"
)


class Enclosing(Nesting):
    """The ranges of some styles. Its answers are rows of `trace.ranges`, or UNKNOWN."""

    def __init__(self, trace: Trace, styles: Sequence[Style]) -> None:
        ranges = columns(trace.ranges)
        super().__init__(ranges, np.isin(ranges["style"], styles), name_ranks(trace)[ranges["name"]])


def name_ranks(trace: Trace) -> Ints:
    """Each string's place in alphabetical order: a tie-breaker that does not depend on the order of rows."""
    ranks = np.empty(len(trace.strings), np.int64)
    ranks[sorted(range(len(ranks)), key=trace.strings.__getitem__)] = np.arange(len(ranks))
    return ranks


def unnumbered(name: str) -> str:
    """Ranges called "step 1" and "step 2" are the same place in a program. "conv2d" keeps its digit.

    A file and line, as in `train.py(13): step` or `solver.cu:40`, is a place of its own, and stays whole.
    """
    return _NUMBER.sub(lambda found: found[1] or "#", name)


def places(trace: Trace, rows: Ints) -> tuple[Ints, list[str]]:
    """A code for the unnumbered name of each range, and those names. A row of UNKNOWN has the empty name."""
    names = ordering.pick(column(trace.ranges, "name"), rows, 0)
    used, code = np.flatnonzero(np.bincount(names, minlength=1)), np.zeros(len(trace.strings), np.int64)
    labels, code[used] = np.unique(
        np.array([unnumbered(trace.strings[name]) for name in used], object), return_inverse=True
    )
    return code[names], labels.tolist()


def range_name(trace: Trace, row: int, with_shapes: bool = False) -> str | None:
    if row < 0:
        return None
    name, detail = (trace.strings[trace.ranges[part][row].as_py()] for part in ("name", "detail"))
    return f"{name} {detail}" if with_shapes and detail else name
