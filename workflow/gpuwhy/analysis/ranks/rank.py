"""What is kept of one rank once its trace has been read. It is small enough for a whole job's to be in memory."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from gpuwhy.analysis.spans import Spans
from gpuwhy.analysis.timeline.cause import Predicted
from gpuwhy.formats.traces.trace import Floats, Ints

REDUCTIONS = ("all_reduce", "reduce_scatter")


class Spent(IntEnum):
    """The kinds of a rank's own time, in which it is compared with its peers."""

    LOADER = 0
    COLLECTION = 1
    HOST_WORK = 2
    DISPATCH = 3
    KERNELS = 4  # with no GPU, the operators


class Packed(NamedTuple):
    """A number for each edge of a graph. Most are 0 or small, so they compress well."""

    data: bytes
    length: int

    @classmethod
    def of(cls, values: Ints) -> Self:
        return cls(pa.compress(values.astype(np.int64).tobytes(), "zstd", asbytes=True), len(values))

    def values(self) -> Ints:
        return np.frombuffer(pa.decompress(self.data, 8 * self.length, "zstd"), np.int64)


@dataclass(frozen=True)
class Edges:
    """A rank's graph, in an order that respects dependencies. In it, a collective ends as soon as the rank arrives."""

    nodes: int  # the last is the start
    source: Ints
    target: Ints
    weight: Packed  # with no profiler
    step: Packed
    part: Packed  # the collective that the host is on its way to launch, or UNKNOWN
    spent: list[Packed]  # how much of the weight is of each kind of `Spent`
    by_strength: list[Packed]  # the weights for other estimates of the profiler's cost, where they were asked for
    step_ends: list[Ints]  # the nodes that are through when the steps begin, and when each ends


@dataclass(frozen=True)
class Fixed:
    """One fix, as a change to the weights."""

    change: Packed
    instead_of: Packed | None  # where it is measured from other weights than the baseline's
    saved_ns: int  # for this rank alone


@dataclass(frozen=True)
class Found:
    """One cause, as it is seen on one rank."""

    cause: str
    predicted: Predicted
    fixes: list[Fixed]  # its fix, and then each option


class Part(NamedTuple):
    """A rank's part in a collective. Times count from the rank's origin."""

    node: int
    step: int  # -1 before the steps, and their count after them
    start: int
    end: int
    kind: str
    group: str | None
    members: tuple[int, ...] | None
    group_size: int | None
    sequence: int | None
    peer: int | None
    bytes: int | None
    output_bytes: int | None
    dtype: str | None
    stream: int
    update: int  # how many of the optimizer's steps came before it, or with none in the trace, its step
    backward: int  # how many backward passes have begun since then
    is_gradient: bool  # a reduction of a group and size that the forward pass has none of
    feeds_ns: int  # the compute that needs its result and comes before the next collective


@dataclass(frozen=True)
class Rank:
    file: str
    process: int
    rank: int | None
    world_size: int | None
    source: str
    gpus: tuple[str, ...]
    on_gpu: bool
    origin: int  # in its own clock
    marked_by: str | None
    numbers: list[int] | None  # of its steps, where the trace gives them
    done: Ints  # as traced: when the steps begin, and when each is through with all that it launched
    edges: Edges
    parts: list[Part]  # in the order of their launches
    found: list[Found]
    # These have a column for each step.
    spent: Floats  # a row for each kind of `Spent`
    kernels: Ints
    sizes: Floats  # the elements of the operators' inputs, or else the kernels' threads
    largest: list[dict[str, str]]  # the shapes of the operators with most time, by name
    compute: Spans
    backward: Spans  # the part of the compute that backward passes launched
    on_host: dict[str, Spans]  # by cause
    damage: list[str]

    @property
    def steps(self) -> int:
        return len(self.done) - 1
