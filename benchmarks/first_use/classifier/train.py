"""Training steps that read each gradient's norm back to the host."""

import os
import time

import torch
from torch import nn

VARIANT = os.environ.get("VARIANT")
device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
blocks = [layer for _ in range(12) for layer in (nn.Linear(512, 512), nn.LayerNorm(512), nn.GELU())]
model = nn.Sequential(*blocks, nn.Linear(512, 10)).to(device)
x, y = torch.randn(256, 512, device=device), torch.randint(10, (256,), device=device)
weights = list(model.parameters())
spare = torch.ones(2048, 2048, device=device)


def clip(gradients: list[torch.Tensor]) -> None:
    if VARIANT == "fix-blocking-sync":
        torch._foreach_mul_(gradients, 1 / torch.stack([each.norm() for each in gradients]).norm().clamp(min=1))
    else:
        torch._foreach_mul_(gradients, 1 / max(sum(each.norm().item() ** 2 for each in gradients) ** 0.5, 1))


def step() -> torch.Tensor:
    if VARIANT == "more-kernels":
        spare @ spare
    model.zero_grad()
    loss = nn.functional.cross_entropy(model(x), y)
    loss.backward()
    clip([p.grad for p in weights])
    with torch.no_grad():
        torch._foreach_add_(weights, [p.grad for p in weights], alpha=-0.01)
    return loss


for _ in range(5):
    step().item()
start = time.perf_counter()
for _ in range(60):
    loss = step()
print(f"loss {loss.item():.5f}")
print(f"{(time.perf_counter() - start) / 60 * 1000:.3f} ms/step")
