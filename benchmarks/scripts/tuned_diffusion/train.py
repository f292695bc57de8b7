# mypy: ignore-errors
"""Train a small diffusion transformer to denoise synthetic images of coloured blobs."""

import itertools
import os
import time

import torch
import torch.nn.functional as F
from torch import nn

SMALL = os.environ.get("SMALL") == "1"
BATCH, SIZE, DIM, LAYERS, IMAGES = (8, 16, 64, 1, 256) if SMALL else (384, 64, 768, 3, 8192)
PATCH, HEAD_DIM = 4, 64
TOKENS, CHANNELS = (SIZE // PATCH) ** 2, 3 * PATCH**2
device = "cuda" if torch.cuda.is_available() else "cpu"
CUDA = device == "cuda"


def make_patches():
    axis = torch.linspace(0, 1, SIZE, device=device)
    centres = torch.rand(2, IMAGES, 5, 1, device=device)
    radii = 0.05 + 0.15 * torch.rand(IMAGES, 5, 1, device=device)
    rows, cols = torch.exp(-0.5 * ((axis - centres) / radii) ** 2)
    colours = torch.randn(IMAGES, 5, 3, device=device)
    images = torch.einsum("nbc,nbh,nbw->nchw", colours, rows, cols).tanh()
    return F.pixel_unshuffle(images, PATCH).flatten(2).transpose(1, 2).contiguous()


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.proj = nn.Linear(DIM, 3 * DIM, bias=False), nn.Linear(DIM, DIM, bias=False)
        self.up, self.down = nn.Linear(DIM, 4 * DIM, bias=False), nn.Linear(4 * DIM, DIM, bias=False)

    def forward(self, x):
        q, k, v = self.qkv(F.layer_norm(x, (DIM,))).unflatten(-1, (3, -1, HEAD_DIM)).unbind(2)
        context = F.scaled_dot_product_attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2))
        x = x + self.proj(context.transpose(1, 2).flatten(2))
        return x + self.down(F.silu(self.up(F.layer_norm(x, (DIM,)))))


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("frequencies", torch.logspace(0, 2, 64))
        self.position = nn.Parameter(0.02 * torch.randn(TOKENS, DIM))
        self.embed, self.time = nn.Linear(CHANNELS, DIM, bias=False), nn.Linear(128, DIM, bias=False)
        self.blocks = nn.Sequential(*[Block() for _ in range(LAYERS)])
        self.out = nn.Linear(DIM, CHANNELS, bias=False)

    def forward(self, noisy, t):
        angles = t * self.frequencies
        x = self.embed(noisy)
        x = x + (self.time(torch.cat([angles.sin(), angles.cos()], -1)) + self.position).to(x.dtype)
        return self.out(F.layer_norm(self.blocks(x), (DIM,)))


def velocity_loss(model, clean, noise, t):
    alpha, sigma = torch.cos(t * torch.pi / 2), torch.sin(t * torch.pi / 2)
    with torch.autocast(device, dtype=torch.bfloat16, enabled=CUDA):
        velocity = model(alpha * clean + sigma * noise, t)
    return F.mse_loss(velocity.float(), alpha * noise - sigma * clean)


def main():
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("high")
    data = make_patches()
    model = Denoiser().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, betas=(0.9, 0.95), fused=True)
    loss_fn = torch.compile(velocity_loss, mode="reduce-overhead", fullgraph=True) if CUDA else velocity_loss
    total = torch.zeros((), device=device)

    start = time.perf_counter()
    for step in itertools.count(1):
        torch.compiler.cudagraph_mark_step_begin()
        clean = data[torch.randint(IMAGES, (BATCH,), device=device)]
        loss = loss_fn(model, clean, torch.randn_like(clean), torch.rand(BATCH, 1, 1, device=device))
        total += loss.detach()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=True)

        if step % 50 == 0:
            if CUDA:
                torch.cuda.synchronize()
            ms = (time.perf_counter() - start) * 1000 / 50
            print(f"step {step}  loss {total.item() / 50:.4f}  {ms:.3f} ms/step", flush=True)
            total.zero_()
            start = time.perf_counter()


if __name__ == "__main__":
    main()
