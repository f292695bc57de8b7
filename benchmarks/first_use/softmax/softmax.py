"""A Triton softmax down the columns of a row-major matrix, one column to a program."""

import os
import time

import torch
import triton
import triton.language as tl

N = 4096


@triton.jit  # type: ignore[untyped-decorator]
def column_softmax(x, out, N: tl.constexpr, COLUMNS: tl.constexpr, DETOURS: tl.constexpr):  # type: ignore[no-untyped-def]
    where = tl.arange(0, N)[:, None] * N + tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    values = tl.load(x + where)
    powers = tl.exp(values - tl.max(values, axis=0)[None, :])
    for _ in tl.static_range(DETOURS):
        powers = tl.sqrt(powers * powers)
    tl.store(out + where, powers / tl.sum(powers, axis=0)[None, :])


columns = 8 if os.environ.get("VARIANT") == "fix-uncoalesced-access" else 1
detours = 8 if os.environ.get("VARIANT") == "more-arithmetic" else 0
torch.manual_seed(0)
x = torch.randn(N, N, device="cuda")
out = torch.empty_like(x)
column_softmax[(N // columns,)](x, out, N, columns, detours, num_warps=16)
torch.cuda.synchronize()
start = time.perf_counter()
for _ in range(200):
    column_softmax[(N // columns,)](x, out, N, columns, detours, num_warps=16)
torch.cuda.synchronize()
print(f"time {(time.perf_counter() - start) / 200 * 1e6:.1f} us")
print(f"checksum {(out * x).sum().item():.3f}")
