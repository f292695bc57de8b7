"""Make a trace's `Tables`: join each row to those around it and before it, whichever profiler wrote them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from gpuwhy.formats.traces import collectives, ordering, schemas, tensors
from gpuwhy.formats.traces.nesting import Nesting
from gpuwhy.formats.traces.ordering import pick
from gpuwhy.formats.traces.trace import (
    UNKNOWN,
    Columns,
    Ints,
    Program,
    Strings,
    Style,
    Tables,
    Trace,
    columns,
    per_text,
    taken,
)

FRAME = re.compile(r"(?P<file>.+)\((?P<line>\d{1,9})\): (?P<function>.+)")
TALLIED = 8
TALLY = f"<{TALLIED} frames left out>"  # in a cleaned trace, an instant that stands for so many
MODULE = "nn.Module: "
# Patterns for the frames of PyTorch's own that alone say why the host waits for the GPU.
SCALER_STEP = r"grad_scaler\.py\(\d+\): _maybe_opt_step"
TO_LIST, NEW_TENSOR = r"^<built-in method tolist ", r"^<built-in method (as_|new_)?tensor "
# And those of a DataLoader's thread for pinned memory: all that it does for one batch, and the pinning alone.
ONE_BATCH, PINNING = (rf"utils/data/_utils/pin_memory\.py\(\d+\): {name}$" for name in ("do_one_step", "pin_memory"))
_BUILT_IN = re.compile(r"<built-in function (.+)>")
BACKWARD = re.compile(r"Backward\d*$|^(torch::)?autograd::")


@dataclass(frozen=True)
class Details:
    """What a reader knows beyond its `Trace`. Text, and the JSON of a list, are positions in `strings`."""

    strings: Strings
    # For each row of `Trace.work`: mangled, the six dimensions, registers, shared_bytes and collective.
    work: Columns
    # For each row of `Trace.ranges`: operator (its name, if it is one), each of `INPUTS`, sequence, collective and
    # library.
    ranges: Columns
    ranks: Mapping[int, int]  # by process
    world_size: int | None


def program(trace: Trace, ranges: Columns, strings: Strings, flows: Columns) -> Program:
    """`ranges` is as in `Details`.

    `flows` has the arrows from forward operators to backward ones: process, thread, start, id and is_head.
    """
    every = columns(trace.ranges) | ranges
    is_range = ~np.isin(every["style"], (Style.OPERATOR, Style.PYTHON))
    named = {"name": every["operator"], "range": np.where(is_range, np.cumsum(is_range) - 1, UNKNOWN)}
    operators = taken(every | named | {"detail": every["shapes"]}, np.flatnonzero(every["operator"]))
    kept = {key: every[key] for key in ("start", "end", "process", "thread", "name", "library")}
    frames = taken(kept, np.flatnonzero(every["style"] == Style.PYTHON))
    for table in (operators, frames):
        table["parent"] = Nesting(table).parent
    operators["forward"] = _forward(operators, flows, strings.all())
    return Program(operators, frames | _located(frames["name"], strings), strings.all())


def tables(trace: Trace, details: Details) -> Tables:
    operators, frames = map(dict, trace.program()[:2])
    calls, work = columns(trace.calls), columns(trace.work) | details.work
    every = columns(trace.ranges) | details.ranges
    for table in (calls, work, every, operators, frames):
        table["rank"] = np.full(len(table["process"]), UNKNOWN)
        for process, rank in details.ranks.items():
            table["rank"][table["process"] == process] = rank

    ranges = taken(every, ~np.isin(every["style"], (Style.OPERATOR, Style.PYTHON)))

    # A call is timed by another clock than what is around it, and may stick out a little at either end.
    calls["middle"] = calls["start"] + (calls["end"] - calls["start"]) // 2
    for name, table in (("range", ranges), ("operator", operators), ("frame", frames)):
        nesting = Nesting(table)
        table["parent"] = nesting.parent
        calls[name] = nesting.innermost(calls["process"], calls["thread"], calls["middle"])
    operators["frame"] = Nesting(frames).innermost(*(operators[key] for key in ("process", "thread", "start", "end")))
    work["call"] = np.where(work["correlation"] > 0, ordering.launching_calls(calls, work), UNKNOWN)

    texts = details.strings.all()
    made = {
        "calls": calls,
        "work": work,
        "ranges": ranges,
        "operators": operators | _inputs(operators, texts),
        "frames": frames,
        **{name: columns(getattr(trace, name)) for name in ("waits", "records", "streams", "samples")},
    }
    about = {"source": trace.source, "gpus": trace.gpus, "world_size": details.world_size, "limits": trace.limits}
    return Tables(
        about=pa.Table.from_pylist([about], schemas.SCHEMAS["about"]),
        collectives=collectives.table(work, calls, every, texts),
        **{name: schemas.readable(name, table, texts) for name, table in made.items()},
    )


def _forward(operators: Columns, flows: Columns, strings: list[str]) -> Ints:
    """For each operator of a backward pass, the one whose gradient it helps to compute.

    The two share a sequence number. Operators that record no gradient repeat the next number, so it is the last that
    has it. Each thread counts by itself, so the trace's arrows decide where it has them.
    """
    nesting, process, sequence = Nesting(operators), operators["process"], operators["sequence"]
    is_node = per_text(strings, operators["name"], BACKWARD.search, bool)
    rows = np.flatnonzero((sequence >= 0) & (nesting.nearest(is_node) < 0))
    rows = rows[np.argsort(operators["start"][rows], kind="stable")]
    numbered = pick(rows, ordering.matching((process[rows],), sequence[rows], (process,), sequence), UNKNOWN)
    forward = np.where(is_node, numbered, UNKNOWN)
    if flows:
        flows = flows | {"operator": nesting.innermost(flows["process"], flows["thread"], flows["start"])}
        tails, heads = (taken(flows, (flows["is_head"] == end) & (flows["operator"] >= 0)) for end in (0, 1))
        arrow = ordering.matching((tails["process"],), tails["id"], (heads["process"],), heads["id"])
        source = pick(tails["operator"], arrow, UNKNOWN)
        for node in (heads["operator"], nesting.parent[heads["operator"]]):  # the engine wraps each in one of its own
            agrees = (source >= 0) & (node >= 0) & (sequence[source] == sequence[node])
            forward[node[agrees]] = source[agrees]
    return pick(forward, nesting.nearest(forward >= 0), UNKNOWN)


def _inputs(operators: Columns, strings: list[str]) -> dict[str, pa.Array]:
    def lists(name: str, parse: Callable[..., Any], *others: str) -> pa.Array:
        keys = [operators[key] for key in (name, *others)]
        _, first, which = np.unique(ordering.codes(*keys), return_index=True, return_inverse=True)
        parsed = [parse(*(strings[key[row]] for key in keys)) for row in first]
        return pa.array(parsed, schemas.COLUMNS["operators"][name].type).take(which)

    return {
        "shapes": lists("shapes", tensors.shapes),
        "strides": lists("strides", tensors.shapes),
        "dtypes": lists("dtypes", tensors.dtypes, "shapes"),
    }


def _located(names: Ints, strings: Strings) -> Columns:
    def parts(name: str) -> tuple[int, int, int, int]:
        if name.startswith(MODULE):
            return 0, 0, UNKNOWN, strings[name.removeprefix(MODULE)]
        if found := FRAME.fullmatch(name):
            return strings[found["function"]], strings[found["file"]], int(found["line"]), 0
        return strings[_BUILT_IN.sub(r"\1", name)], 0, UNKNOWN, 0

    found = per_text(strings.all(), names, parts).reshape(-1, 4)
    return dict(zip(("function", "file", "line", "module"), found.T, strict=True))
