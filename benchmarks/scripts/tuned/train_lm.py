# mypy: ignore-errors
"""Pretrain a shallow, wide decoder language model on a token stream that is kept on the GPU."""

import itertools
import os
import time

import torch
import torch.nn.functional as F
from torch import nn

SMALL = os.environ.get("SMALL") == "1"
VOCAB, DIM, HEADS, LAYERS, SEQ, BATCH = (64, 32, 2, 1, 16, 2) if SMALL else (8192, 1536, 12, 2, 1024, 32)
device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(1337)
torch.set_float32_matmul_precision("high")


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.norm2 = nn.RMSNorm(DIM), nn.RMSNorm(DIM)
        self.qkv = nn.Linear(DIM, 3 * DIM, bias=False)
        self.proj = nn.Linear(DIM, DIM, bias=False)
        self.up = nn.Linear(DIM, 4 * DIM, bias=False)
        self.down = nn.Linear(4 * DIM, DIM, bias=False)

    def forward(self, x):
        b, t, _ = x.shape
        q, k, v = (z.transpose(1, 2) for z in self.qkv(self.norm1(x)).view(b, t, 3, HEADS, -1).unbind(2))
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.proj(y.transpose(1, 2).reshape(b, t, DIM))
        return x + self.down(F.relu(self.up(self.norm2(x))).square())


class LM(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCAB, DIM)
        self.pos = nn.Parameter(0.02 * torch.randn(SEQ, DIM))
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.norm = nn.RMSNorm(DIM)
        self.head = nn.Linear(DIM, VOCAB, bias=False)

    def forward(self, tokens):
        x = self.blocks(self.embed(tokens[:, :-1]) + self.pos)
        return F.cross_entropy(self.head(self.norm(x)).flatten(0, 1).float(), tokens[:, 1:].flatten())


def main():
    with torch.device(device):
        model = LM()
        walk = torch.randint(1, 9, (10_000 if SMALL else 100_000_000,)).cumsum(0) % VOCAB
        corpus = torch.randperm(VOCAB)[walk]
        window = torch.arange(SEQ + 1)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, betas=(0.9, 0.95), weight_decay=0.1, fused=True)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda s: min(1.0, (s + 1) / 100))
    if device == "cuda":
        model = torch.compile(model)

    start = time.perf_counter()
    for step in itertools.count(1):
        offsets = torch.randint(len(corpus) - SEQ, (BATCH, 1), device=device)
        with torch.autocast(device, dtype=torch.bfloat16):
            loss = model(corpus[offsets + window])
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad(set_to_none=True)
        if step % 50 == 0:
            if device == "cuda":
                torch.cuda.synchronize()
            ms = (time.perf_counter() - start) * 1000 / 50
            print(f"step {step}: loss {loss.item():.4f}, {ms:.3f} ms/step", flush=True)
            start = time.perf_counter()


if __name__ == "__main__":
    main()
