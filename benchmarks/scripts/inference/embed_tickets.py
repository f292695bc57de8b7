# mypy: ignore-errors
"""Embed a stream of support tickets and route each one to the queue with the nearest centroid."""

import itertools
import math
import os
import time

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

SMALL = os.environ.get("SMALL") == "1"
VOCAB, DIM, HEADS, LAYERS, MAX_LEN, BATCH = (512, 32, 2, 1, 16, 4) if SMALL else (30000, 768, 12, 3, 192, 96)
QUEUES = 16
device = "cuda" if torch.cuda.is_available() else "cpu"


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(DIM, DIM) for _ in range(4))
        self.ffn = nn.Sequential(nn.Linear(DIM, 4 * DIM), nn.GELU(), nn.Linear(4 * DIM, DIM))
        self.norm1, self.norm2 = nn.LayerNorm(DIM), nn.LayerNorm(DIM)

    def forward(self, x, mask):
        b, t, _ = x.shape
        q, k, v = (proj(x).view(b, t, HEADS, -1).transpose(1, 2) for proj in (self.query, self.key, self.value))
        scores = q @ k.transpose(-1, -2) / math.sqrt(DIM // HEADS)
        scores = scores.masked_fill(~mask[:, None, None, :], float("-inf"))
        context = scores.softmax(dim=-1) @ v
        x = self.norm1(x + self.out(context.transpose(1, 2).reshape(b, t, DIM)))
        return self.norm2(x + self.ffn(x))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(VOCAB, DIM, padding_idx=0)
        self.positions = nn.Parameter(0.02 * torch.randn(MAX_LEN, DIM))
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))

    def forward(self, ids):
        mask = ids != 0
        x = self.words(ids) + self.positions
        for layer in self.layers:
            x = layer(x, mask)
        pooled = (x * mask.unsqueeze(-1)).sum(1) / mask.sum(1, keepdim=True)
        return F.normalize(pooled, dim=-1)


def make_batch(rng, queues):
    ids = rng.integers(1, VOCAB, (len(queues), MAX_LEN))
    keywords = 1 + 20 * queues[:, None] + rng.integers(0, 20, ids.shape)
    ids = np.where(rng.random(ids.shape) < 0.3, keywords, ids)
    lengths = rng.integers(MAX_LEN // 3, MAX_LEN + 1, (len(queues), 1))
    ids[np.arange(MAX_LEN) >= lengths] = 0
    return torch.from_numpy(ids)


@torch.no_grad()
def main():
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    model = Encoder().to(device).eval()
    centroids = [model(make_batch(rng, np.full(BATCH, q)).to(device)).mean(0) for q in range(QUEUES)]
    centroids = F.normalize(torch.stack(centroids), dim=-1)

    correct, similarity, start = 0, 0.0, time.perf_counter()
    for step in itertools.count(1):
        queues = rng.integers(0, QUEUES, BATCH)
        embeddings = model(make_batch(rng, queues).to(device))
        score, routed = (embeddings @ centroids.T).max(dim=1)
        correct += (routed.cpu().numpy() == queues).sum()
        similarity += score.mean().item()
        if step % 50 == 0:
            if device == "cuda":
                torch.cuda.synchronize()
            ms = (time.perf_counter() - start) * 1000 / 50
            acc = correct / (50 * BATCH)
            print(f"step {step}: similarity {similarity / 50:.4f}, acc {acc:.4f}, {ms:.3f} ms/step", flush=True)
            correct, similarity, start = 0, 0.0, time.perf_counter()


if __name__ == "__main__":
    main()
