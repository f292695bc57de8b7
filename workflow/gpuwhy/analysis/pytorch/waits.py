"""What in a PyTorch program makes the host wait for the GPU, and how to do without it."""

import re
from dataclasses import dataclass

import numpy as np

from gpuwhy.analysis.pytorch.operators import Operators, distinct
from gpuwhy.analysis.pytorch.sites import Sites
from gpuwhy.analysis.timeline.model.call_roles import Role
from gpuwhy.formats.traces.linking import NEW_TENSOR, SCALER_STEP, TO_LIST
from gpuwhy.formats.traces.trace import UNKNOWN, Direction, Flags, Ints


@dataclass(frozen=True)
class Reason:
    words: str
    fix: str
    code: str
    inside: str = ""  # a pattern for an operator or a frame around the wait
    copies: Direction | None = None  # the way of the copy just before it
    caller: str = ""  # a pattern for the innermost frame outside PyTorch
    apply: str | None = None
    of_batch: bool = False  # whether that copy follows a DataLoader's fetch


# Each is a fix, and its code.
_KEEP = (
    "Keep the value on the GPU, and read it back every so many steps.",
    "total += loss.detach()  # in place of loss.item()\nif step % 100 == 0: print(total.item())",
)
_MASK = (
    "Keep the tensor's shape, and mask its values. A result whose size depends on the data must wait.",
    "torch.where(mask, x, 0)  # in place of x[mask] or mask.nonzero()",
)
_LATER = (
    "Collect the tensors on the GPU, and copy them once after the loop.",
    "results.append(x.detach())  # after the loop: torch.stack(results).cpu()",
)
_ONCE = "Make the tensor once, or fill it on the GPU.", "torch.full((), value, device=device)  # or register_buffer"
_INDEX = "Keep the index on the GPU.", "index = torch.tensor(index, device=device)  # once, outside the loop"
_COUNT = "Count into a tensor of a fixed size.", "counts.scatter_add_(0, x, torch.ones_like(x))"
_SIZED = "Give it the size of its result.", "x.repeat_interleave(repeats, output_size=n)"
_UNCHECKED = "Use the function's `_ex` form, which does not check.", "factor, info = torch.linalg.cholesky_ex(x)"
_FUSED = "Let a fused optimizer skip bad steps on the GPU, or use bfloat16.", "torch.optim.AdamW(..., fused=True)"
_CHOOSE = "Choose on the GPU, or test less often.", "torch.where(condition, a, b)  # in place of `if condition:`"
_ASYNC = "Copy without waiting, or make the tensor once, outside the loop.", "x.to(device, non_blocking=True)"
PINNED_BATCHES = "DataLoader(..., pin_memory=True)\nbatch = batch.to(device, non_blocking=True)"
_ASYNC_BATCH = "Pin the DataLoader's batches, and copy them without waiting.", PINNED_BATCHES
_DROP = "Drop the call. PyTorch waits by itself where a result is needed.", "# torch.cuda.synchronize()  # delete it"
_UNFILTERED = (
    "Give Trainer `logging_nan_inf_filter=False`. Training stays as it is, but a NaN then shows in the logged loss.",
    "TrainingArguments(..., logging_nan_inf_filter=False)",
)
_TRAINER_LOOP = r"transformers/trainer\.py:\d+ \((_run_epoch|_inner_training_loop)\)"
_UP, _DOWN = Direction.TO_DEVICE, Direction.TO_HOST
# The first that fits is the reason.
REASONS = (
    Reason("indexing with a list or a CPU tensor", *_INDEX, r"^aten::(index|_?index_put)", _UP),
    Reason("indexing with a mask", *_MASK, r"^aten::(index\b|_?index_put|masked_select)"),
    Reason("`nonzero`", *_MASK, r"^aten::nonzero"),
    Reason("`unique`", *_COUNT, r"^aten::_?unique"),
    Reason("`bincount`", *_COUNT, r"^aten::bincount"),
    Reason("`repeat_interleave`", *_SIZED, r"^aten::repeat_interleave"),
    Reason("`torch.linalg`'s check for errors", *_UNCHECKED, r"^aten::_linalg_check_errors"),
    Reason("`GradScaler.step`", *_FUSED, SCALER_STEP, _DOWN),
    Reason("the NaN filter of the logs", *_UNFILTERED, r"^aten::is_nonzero", _DOWN, _TRAINER_LOOP, "no_nan_filter"),
    Reason("an `if` or `assert` on a tensor", *_CHOOSE, r"^aten::(is_nonzero|equal|allclose)"),
    Reason("`.item()`", *_KEEP, r"^aten::(item|_local_scalar_dense)"),
    Reason("`.tolist()`", *_LATER, TO_LIST, _DOWN),
    Reason("`.cpu()`", *_LATER, r"^aten::", _DOWN),
    Reason("a read-back such as `.item()` or `.cpu()`", *_KEEP, copies=_DOWN),
    Reason("`torch.tensor(..., device=...)`", *_ONCE, NEW_TENSOR, _UP),
    Reason("a batch's copy to the GPU", *_ASYNC_BATCH, copies=_UP, apply="non_blocking", of_batch=True),
    Reason("a copy to the GPU", *_ASYNC, copies=_UP),
    Reason("`synchronize()`", *_DROP),
)


@dataclass(frozen=True, eq=False)
class Site:
    reason: Reason
    site: str | None
    inner: str | None  # a library's function, where the wait is in one
    calls: Ints
    count: int  # a copy that blocks, and the wait after it, are one

    def in_words(self) -> str:
        return self.reason.words + (f" in `{self.inner}`" if self.inner else "")


def sites(operators: Operators, places: Sites, calls: Ints, of_batches: Flags) -> list[Site]:
    """Some calls that wait, by their site and reason. The commonest are first. `of_batches` is of all calls."""
    events = operators.events
    way = np.full(len(calls), Direction.NONE)
    copier = np.where(events.calls.role[calls] == Role.STREAM_SYNC, events.before_call[calls], calls)
    for direction in (_UP, _DOWN):
        way[np.append(events.calls_of(events.works.direction == direction), False)[copier]] = direction
    site, inner = places.of_call[calls], places.inner_of_call[calls]
    reason = np.full(len(calls), UNKNOWN)
    for code, each in enumerate(REASONS):
        fits = (reason == UNKNOWN) & (each.copies is None or way == each.copies)
        fits &= of_batches[calls] | (not each.of_batch)
        if each.caller:
            fits &= np.array([bool(re.search(each.caller, name)) for name in places.names])[inner]
        if each.inside and fits.any():
            fits &= operators.calls_under(each.inside)[calls]
        reason[fits] = code

    first, which = distinct(reason, site, inner)
    names, is_last = places.names, ~(events.launches[calls] & np.isin(calls, copier[copier != calls]))
    found = [
        Site(
            REASONS[reason[row]],
            names[site[row]] or None,
            names[inner[row]] if inner[row] != site[row] else None,
            calls[which == which[row]],
            int((is_last & (which == which[row])).sum()),
        )
        for row in first.tolist()
    ]
    return sorted(found, key=lambda each: (-each.count, each.site or "", each.in_words()))
