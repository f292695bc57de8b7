"""Memory or a library's handle is made and destroyed again and again, and each free also waits for the GPU."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuwhy.analysis.timeline.cause import LESS_IDLE, SAME_GPU_TIME, Cause, Claim, Expected, Predicted
from gpuwhy.analysis.timeline.model.call_roles import ALLOCATIONS, Role
from gpuwhy.analysis.timeline.model.costs import Costs, Model
from gpuwhy.analysis.timeline.model.pauses import Pause
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.analysis.timeline.replay.removal import dispatch_without
from gpuwhy.formats.traces.trace import Flags
from gpuwhy.units import counted, duration


def predict(graph: Graph, costs: Costs) -> Iterator[Predicted]:
    model = graph.model
    recurring = model.call_inside & ((costs.own != 0) | (model.one_offs.in_call == 0))
    recurring &= ~model.pauses.calls(*Pause)
    memory = model.events.calls.has_role(*ALLOCATIONS) & recurring
    gone = memory | (model.set_up.calls & recurring)
    if not gone.any():
        return
    fixed = replace(
        costs,
        waits=costs.waits & ~gone,
        own=np.where(gone, 0, costs.own),
        dispatch=dispatch_without(model, costs, gone),
        host_work=np.where(model.set_up.in_handle, 0, costs.host_work),
    )
    saved_ns, sentences = graph.replay(fixed).saved_ns, []
    if model.pytorch and memory.any():
        yield _of_pytorch(model, costs, memory, saved_ns)
        return
    if memory.any():
        cost = duration(int(np.maximum(costs.own[memory], 0).sum()))
        times = counted(int(memory.sum()), "time")
        sentences.append(f"Memory is allocated or freed {times}, which takes {cost} apart from waiting for the GPU.")
    if (set_up := gone & ~memory).any():
        cost = duration(int(np.maximum(costs.own[set_up], 0).sum() + (costs.host_work - fixed.host_work).sum()))
        sentences.append(f"Set-up and tear-down happen again and again. They take {cost}, apart from memory.")
    yield Predicted(saved_ns, " ".join(sentences))


def _of_pytorch(model: Model, costs: Costs, memory: Flags, saved_ns: int) -> Predicted:
    """PyTorch keeps what tensors free, so a CUDA call for memory means that its cache was emptied or had no room."""
    calls, own = model.events.calls, np.maximum(costs.own, 0)
    on_host = memory & calls.named(lambda name: "Host" in name)
    frees = memory & calls.has_role(Role.FREE) & ~on_host
    took = f"{counted(int(memory.sum()), 'time')} in the trace, which takes {duration(int(own[memory].sum()))}"
    # Inside an operator, the allocator frees only when it has run out.
    emptied = frees & (model.operators.calls_under("empty_cache|emptyCache") | (model.operators.of_call < 0))
    if 2 * own[on_host].sum() > own[memory].sum():
        chosen, seen = (
            on_host,
            f"Memory is allocated or freed {took}. Most of that is pinned memory, which is slow to get.",
        )
        fix, code = "Pin one buffer before the loop, and copy into it.", "buffer = torch.empty(shape, pin_memory=True)"
    elif emptied.sum() > 1:  # a library frees a null pointer once, as it starts
        chosen = emptied
        seen = f"`torch.cuda.empty_cache()` gives back memory that is needed again. It is freed or allocated {took}."
        fix = "Take the call out of the loop. PyTorch reuses its cached memory, so it makes no more room for tensors."
        code = "# torch.cuda.empty_cache()  # delete this line"
    else:
        chosen, seen = memory, f"PyTorch's cache has no block that fits, so memory is allocated or freed {took}."
        fix = "Keep tensors' sizes the same from step to step, free those that pile up, or let the cache's blocks grow."
        code = "export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True  # in the shell"
    apply = "no_empty_cache" if chosen is emptied else None
    return Predicted(saved_ns, seen, model.sites.of_heaviest_calls(chosen, own + 1), code, fix, apply=apply)


CAUSE = Cause(
    label="Allocation",
    colour="#c49be0",
    scope="host",
    fix="Allocate once and reuse the memory, or take it from a pool. Keep a library's handle likewise.",
    predict=predict,
    claim=Claim(
        "The GPU idles while memory or handles are made and freed.",
        [Expected("api.calls", "down", roles=ALLOCATIONS), LESS_IDLE, SAME_GPU_TIME],
    ),
    calls=lambda model: model.events.calls.has_role(*ALLOCATIONS) | model.set_up.calls,
    precedence=30,
)
