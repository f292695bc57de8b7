"""Each rank's part in each collective, from whatever a trace says of it.

New PyTorch traces describe a collective on its kernel, or on the operator around the launch. Older ones have only a
range such as `nccl:all_reduce`, with its input. With neither, the kernel's name gives the kind.
"""

import json
import math
import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from gpuwhy.formats.names import function_name, is_collective
from gpuwhy.formats.traces import schemas, tensors
from gpuwhy.formats.traces.nesting import Nesting
from gpuwhy.formats.traces.ordering import pick
from gpuwhy.formats.traces.trace import UNKNOWN, Columns, Flags, Ints, per_text, taken

# A name is of the first kind whose letters it holds, as `_allgather_base` and `ncclKernel_AllGather_RING` do.
_KINDS = (
    *("all_reduce", "all_gather", "all_to_all", "reduce_scatter", "send_recv"),
    *("broadcast", "barrier", "reduce", "gather", "scatter", "send", "recv"),
)
_ON_GPU, ON_HOST = re.compile(r"(nccl|rccl|xccl|ucc):\w"), re.compile(r"(gloo|mpi):\w")


def table(work: Columns, calls: Columns, ranges: Columns, strings: Sequence[str]) -> pa.Table:
    """In the order of their starts. `calls` has each call's `middle`."""
    kernels = np.flatnonzero(per_text(strings, work["name"], is_collective, bool) | (work["collective"] > 0))
    is_called = work["call"][kernels] >= 0
    launches = taken(calls, work["call"][kernels][is_called])

    def around_launch(chosen: Flags) -> Ints:
        found = np.full(len(kernels), UNKNOWN)
        found[is_called] = Nesting(ranges, chosen).innermost(
            launches["process"], launches["thread"], launches["middle"]
        )
        return found

    own = work["collective"][kernels]
    described = np.where(own, own, pick(ranges["collective"], around_launch(ranges["collective"] > 0), 0))
    marked = around_launch(per_text(strings, ranges["name"], _ON_GPU.match, bool))
    on_host = np.flatnonzero(per_text(strings, ranges["name"], ON_HOST.match, bool))
    marks = np.r_[marked, on_host]
    found = {
        key: np.r_[work[key][kernels], ranges[key][on_host]] for key in ("name", "start", "end", "rank", "process")
    }
    found["work"] = np.r_[kernels, np.full(len(on_host), UNKNOWN)]

    @cache
    def facts(name: int, description: int, mark: int, shapes: int, dtypes: int) -> dict[str, Any]:
        if description:
            return _described(json.loads(strings[description]))
        if mark:
            return _marked(strings[mark], strings[shapes], strings[dtypes])
        return {"kind": _kind(function_name(strings[name]))}

    sources = [found["name"], np.r_[described, ranges["collective"][on_host]]]
    sources += [pick(ranges[key], marks, 0) for key in ("name", "shapes", "dtypes")]
    order = np.argsort(found["start"], kind="stable")
    rows = [facts(*codes) for codes in np.stack(sources, axis=1)[order].tolist()]
    told = pa.Table.from_pylist(rows, schemas.SCHEMAS["collectives"])
    columns = {key: told[key].combine_chunks() for key in told.column_names if key != "id"}
    return schemas.readable("collectives", columns | {key: values[order] for key, values in found.items()}, strings)


def _kind(name: str) -> str | None:
    letters = name.lower().replace("_", "")
    return next((kind for kind in _KINDS if kind.replace("_", "") in letters), None)


def _described(args: dict[str, Any]) -> dict[str, Any]:
    """`args` has the names of `kineto_columns.COLLECTIVE`."""
    counts = {key: value for key, value in args.items() if tensors.is_shape([value]) and value >= 0}
    dtype, members = tensors.dtype(args.get("dtype")), str(args.get("members"))
    return {
        "kind": _kind(str(args["collective"])) or str(args["collective"]),
        "group": str(args["group"]) if "group" in args else None,
        "group_size": counts.get("group_size"),
        # PyTorch cuts a long list short, with dots.
        "members": json.loads(members)
        if re.fullmatch(r"\[(0|[1-9]\d{0,8})(, ?(0|[1-9]\d{0,8}))*\]", members)
        else None,
        "sequence": counts.get("number"),
        "peer": counts.get("source", counts.get("target")),
        "dtype": dtype,
        "bytes": tensors.size_bytes(counts.get("elements"), dtype),
        "output_bytes": tensors.size_bytes(counts.get("output_elements"), dtype),
    }


def _marked(name: str, shapes_text: str, dtypes_text: str) -> dict[str, Any]:
    shapes, dtypes = tensors.shapes(shapes_text), tensors.dtypes(dtypes_text, shapes_text)
    dtype = dtypes[0] if dtypes else None
    elements = sum(map(math.prod, shapes)) if shapes else None
    return {"kind": _kind(name.partition(",")[0]), "dtype": dtype, "bytes": tensors.size_bytes(elements, dtype)}
