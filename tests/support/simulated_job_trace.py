"""Writes one rank of a simulated job as a synthetic trace, in the layout of PyTorch 2.11's profiler."""

import json
from functools import cache
from math import prod

BASE_NS, START_NS = 1_790_857_026 * 10**9, 7_654_321_098_765_432  # times are written from the base
READ_BACK = "Memcpy DtoH (Device -> Pinned)"
_KERNEL = "ncclDevKernel_{}(ncclDevKernelArgsStorage<4096ul>)".format
COLLECTIVES = {  # the operator, the kernel, and PyTorch's two names
    "all_reduce": ("c10d::allreduce_", _KERNEL("AllReduce_Sum_bf16_RING_LL"), "allreduce", "all_reduce"),
    "all_gather": ("c10d::_allgather_base_", _KERNEL("AllGather_RING_LL"), "_allgather_base", "_all_gather_base"),
    "reduce_scatter": (
        *("c10d::_reduce_scatter_base_", _KERNEL("ReduceScatter_Sum_bf16_RING_LL")),
        *("_reduce_scatter_base", "_reduce_scatter_base"),
    ),
    "send": ("c10d::send", _KERNEL("SendRecv"), "send", "send"),
    "recv": ("c10d::recv_", _KERNEL("SendRecv"), "recv", "recv"),
}
DEVICE = {
    **{"name": "NVIDIA H100 80GB HBM3", "totalGlobalMem": 85_017_493_504, "computeMajor": 9, "computeMinor": 0},
    **{"maxThreadsPerMultiprocessor": 2048, "regsPerMultiprocessor": 65536, "warpSize": 32},
    **{"sharedMemPerMultiprocessor": 233_472, "numSms": 132},
}
WAIT = {
    **{"Collective name": "wait", "dtype": "Byte", "In msg nelems": 0, "Out msg nelems": 0},
    **{"Process Group Name": "0", "Process Group Ranks": "[]", "Group size": 1},
}
MOST_LISTED = 30  # PyTorch cuts a longer list of ranks short


def mark(number, part):
    """The name of the range around a collective's launch. It numbers ranks within their group."""
    if part["peer"] is None:
        return f"nccl:{COLLECTIVES[part['kind']][3]}"
    own, other = map(part["group"].members.index, (number, part["peer"]))
    return f"nccl:{part['kind']} {own}{'->' if part['kind'] == 'send' else '<-'}{other}"


def elements(part):
    """Of the input and of the output, in bf16."""
    whole, ranks = part["size"] // 2, len(part["group"].members)
    return tuple(whole // ranks if part["kind"] == kind else whole for kind in ("all_gather", "reduce_scatter"))


def _listed(members):
    cut = members if len(members) <= MOST_LISTED else (*members[: MOST_LISTED - 1], "...", members[-1])
    return f"[{', '.join(map(str, cut))}]"


def _description(group):
    return "default_pg" if group.name == "0" else "undefined"


def _collective(part, sequences):
    if part["kind"] == "wait":
        return WAIT
    group, (given, made) = part["group"], elements(part)
    args = {"Collective name": COLLECTIVES[part["kind"]][2], "In msg nelems": given, "Out msg nelems": made}
    args |= {"Group size": len(group.members), "dtype": "BFloat16", "In split size": "[]", "Out split size": "[]"}
    args |= {"Process Group Name": group.name, "Process Group Description": _description(group)}
    args["Process Group Ranks"] = _listed(group.members)
    if part["peer"] is not None:
        args["Dst Rank" if part["kind"] == "send" else "Src Rank"] = part["peer"]
    return args | ({"Seq": part["sequence"]} if sequences else {})


@cache
def _inputs(shapes):
    strides = [[prod(shape[axis + 1 :]) for axis in range(len(shape))] for shape in shapes]
    types = ["c10::BFloat16"] * len(shapes)
    return {"Concrete Inputs": [""] * len(shapes), "Input type": types, "Input Strides": strides, "Input Dims": shapes}


def _microseconds(ns):
    return f"{ns // 1000}.{ns % 1000:03}"


def _events(rank, stacks, sync_events, sequences):
    zero = START_NS + rank.run.clock_ns[rank.number]
    process, device = 4000 + rank.number % rank.job.ranks_a_host, rank.number % rank.job.ranks_a_host
    launches = {work.correlation for work in rank.works}

    def event(category, name, pid, tid, start, end, args):
        head = f'"ph": "X", "cat": "{category}", "name": "{name}", "pid": {pid}, "tid": {tid}'
        times = f'"ts": {_microseconds(zero + start)}, "dur": {_microseconds(end - start)}'
        return f'  {{\n    {head},\n    {times},\n    "args": {{\n      {json.dumps(args)[1:-1]}\n    }}\n  }}'

    def arrow(phase, number, pid, tid, at):
        head = f'"ph": "{phase}", "id": {number}, "pid": {pid}, "tid": {tid}, "ts": {_microseconds(zero + at)}'
        return f'  {{\n    {head},\n    "cat": "ac2g", "name": "ac2g"\n  }}'

    def on_gpu(stream, correlation):
        return {"device": device, "context": 1, "stream": stream, "correlation": correlation}

    for category, name, thread, start, end, own, operator, inputs in rank.spans:
        thread = process + 100 * thread
        if category == "cuda_runtime":
            category = "cuda_runtime" if name.startswith("cuda") else "cuda_driver"
            args = {"External id": operator, "cbid": 211, "correlation": own}
            yield arrow("s" if own in launches else "f", own, process, thread, start)
        elif category == "python_function":
            args = {"Python id": own, "Ev Idx": own}
        else:
            args = {"External id": own, "Record function id": 0, "Ev Idx": own}
            args |= _collective(inputs, sequences) if isinstance(inputs, dict) else _inputs(inputs) if inputs else {}
        if stacks or category != "python_function":
            yield event(category, name, process, thread, start, end, args)
    for work in rank.works:
        args = {"External id": work.operator, **on_gpu(work.stream, work.correlation)}
        if work.name == READ_BACK:
            yield event("gpu_memcpy", work.name, device, work.stream, work.start, work.end, args | {"bytes": 4})
        else:
            grid, block = (16, 544) if work.part else (2112, 384)
            args |= {"registers per thread": 96, "shared memory": 0, "grid": [grid, 1, 1], "block": [block, 1, 1]}
            args |= _collective(work.part, sequences) if work.part else {}
            yield event("kernel", work.name, device, work.stream, work.start, work.end, args)
        if work.part:
            name, args = mark(rank.number, work.part), {"External id": work.operator}
            yield event("gpu_user_annotation", name, device, work.stream, work.start - 1, work.end + 1, args)
        yield arrow("f", work.correlation, device, work.stream, work.start)
    for at, correlation, stream, record, recorded_on in rank.waits if sync_events else ():
        args = {"cuda_sync_kind": "Stream Wait Event", "wait_on_stream": recorded_on}
        args |= {"wait_on_cuda_event_record_corr_id": record, **on_gpu(stream, correlation)}
        yield event("cuda_sync", "Stream Wait Event", device, stream, at + 1000, at + 2000, args)


def write(folder, rank, stacks=True, sync_events=False, sequences=False):
    """`stacks` and `sync_events` are the profiler's options. Only a later PyTorch numbers its collectives."""
    groups = [
        {"pg_name": group.name, "pg_desc": _description(group), "backend_config": "cuda:nccl"}
        | {"pg_size": len(group.members), "ranks": group.members}
        for group in rank.groups.values()
    ]
    job = {"backend": "nccl", "rank": rank.number, "world_size": rank.job.world_size, "pg_count": len(rank.run.groups)}
    head = {
        "schemaVersion": 1,
        "deviceProperties": [{"id": number, **DEVICE} for number in range(rank.job.ranks_a_host)],
        "record_shapes": 1,
        "distributedInfo": job | {"pg_config": groups, "nccl_version": "2.28.9"},
        "displayTimeUnit": "ms",
        "baseTimeNanoseconds": BASE_NS,
    }
    lines = "".join(f'  "{key}": {json.dumps(value)},\n' for key, value in head.items())
    events = ",\n".join(_events(rank, stacks, sync_events, sequences))
    path = folder / f"rank-{rank.number}.json"
    path.write_text(f'{{\n{lines}  "traceEvents": [\n{events}\n  ],\n  "traceName": "synthetic"\n}}\n')
    return path
