# mypy: ignore-errors
"""Pretrain a small GPT on text from a Markov chain."""

import os
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

SMALL = os.environ.get("SMALL") == "1"
VOCAB, CONTEXT, WIDTH, HEADS, LAYERS, BATCH = (64, 16, 32, 2, 2, 8) if SMALL else (4096, 256, 512, 8, 4, 32)
device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.proj = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, x):
        B, T, C = x.shape
        q, k, v = self.qkv(self.norm1(x)).view(B, T, 3, HEADS, C // HEADS).permute(2, 0, 3, 1, 4)
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.proj(y.transpose(1, 2).reshape(B, T, C))
        return x + self.mlp(self.norm2(x))


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCAB, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCAB, bias=False)

    def forward(self, idx, targets):
        x = self.tokens(idx) + self.positions(torch.arange(idx.size(1), device=idx.device))
        for block in self.blocks:
            x = block(x)
        return F.cross_entropy(self.head(self.norm(x)).flatten(0, 1), targets.flatten())


successors = torch.randint(VOCAB, (VOCAB, 4))
columns = [torch.randint(VOCAB, (8192,))]
for _ in range(CONTEXT):
    columns.append(successors[columns[-1], torch.randint(4, (8192,))])
data = torch.stack(columns, dim=1).to(device)

model = GPT().to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=6e-4, weight_decay=0.1)

start = time.perf_counter()
for step in range(1, 100_000_000):
    batch = data[torch.randint(len(data), (BATCH,), device=device)]
    optimizer.zero_grad()
    loss = model(batch[:, :-1], batch[:, 1:])
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    last_loss = loss.item()
    torch.cuda.empty_cache()

    if step % 50 == 0:
        if device == "cuda":
            torch.cuda.synchronize()
        print(f"step {step}: loss {last_loss:.4f}, {(time.perf_counter() - start) * 1000 / 50:.3f} ms/step", flush=True)
        if step % 100 == 0:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
            torch.save(state, Path(__file__).parent / "checkpoint.pt")
        start = time.perf_counter()
