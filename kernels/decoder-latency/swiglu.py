"""The MLP's activation over a whole prompt, as one Triton kernel."""

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK = 1024


@triton.jit  # type: ignore[untyped-decorator]
def swiglu(source, target, length, up_offset, source_line, source_step, target_line, target_step, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    line = tl.program_id(1)
    along = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = along < length
    at = source + line * source_line + along * source_step
    gate = tl.load(at, mask=inside).to(tl.float32)
    up = tl.load(at + up_offset, mask=inside).to(tl.float32)
    result = (gate * tl.sigmoid(gate) * up).to(tl.bfloat16)
    tl.store(target + line * target_line + along * target_step, result, mask=inside)


def activate(gate: Tensor, up: Tensor, target: Tensor) -> None:
    """Neighbouring threads take neighbours along the last axis, so transposed views make a scattered kernel."""
    lines, length = target.shape
    up_offset = up.storage_offset() - gate.storage_offset()
    assert gate.stride() == up.stride() and target.dtype == torch.bfloat16
    swiglu[triton.cdiv(length, BLOCK), lines](
        gate, target, length, up_offset, *gate.stride(), *target.stride(), BLOCK=BLOCK
    )
