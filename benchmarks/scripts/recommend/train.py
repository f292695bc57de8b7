# mypy: ignore-errors
"""Train a click model: attention over each user's history, then a deep and cross network."""

import math
import os
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

SMALL = os.environ.get("SMALL") == "1"
USERS, ITEMS, ROWS = (200, 300, 2048) if SMALL else (100_000, 200_000, 262_144)
HISTORY, DIM, HIDDEN, BATCH = (8, 8, 32, 64) if SMALL else (64, 64, 1024, 8192)
CONTEXT_SIZES = [24, 7, 4, 12, 50, 200, 30, 1000]
NUMERIC = 16
WARMUP, DECAY = 200, 20_000
device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)


def make_impressions():
    lengths = torch.randint(1, HISTORY + 1, (ROWS, 1))
    data = {
        "user": torch.randint(USERS, (ROWS,)),
        "item": torch.randint(1, ITEMS, (ROWS,)),
        "history": torch.randint(1, ITEMS, (ROWS, HISTORY)) * (torch.arange(HISTORY) < lengths),
        "context": torch.stack([torch.randint(size, (ROWS,)) for size in CONTEXT_SIZES], dim=1),
        "numeric": torch.randn(ROWS, NUMERIC),
    }
    appeal = torch.randn(ITEMS)[data["item"]] + torch.randn(CONTEXT_SIZES[0])[data["context"][:, 0]]
    data["clicked"] = torch.bernoulli(torch.sigmoid(appeal + data["numeric"][:, 0] - 1.5))
    return data


def batches(data):
    while True:
        for rows in torch.randperm(ROWS).split(BATCH):
            yield {name: column[rows].to(device) for name, column in data.items()}


class HistoryAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.score = nn.Sequential(
            nn.Linear(4 * DIM, 4 * DIM), nn.SiLU(), nn.Linear(4 * DIM, DIM), nn.SiLU(), nn.Linear(DIM, 1)
        )

    def forward(self, candidate, history, padding):
        query = candidate.unsqueeze(1).expand_as(history)
        scores = self.score(torch.cat([query, history, query - history, query * history], dim=-1)).squeeze(-1)
        weights = scores.masked_fill(padding, float("-inf")).softmax(dim=-1)
        return (weights.unsqueeze(-1) * history).sum(dim=1)


class ClickModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.items = nn.Embedding(USERS, DIM), nn.Embedding(ITEMS, DIM, padding_idx=0)
        self.context = nn.ModuleList(nn.Embedding(size, DIM) for size in CONTEXT_SIZES)
        self.numeric = nn.Linear(NUMERIC, DIM)
        self.attention = HistoryAttention()
        width = (len(CONTEXT_SIZES) + 4) * DIM
        self.cross = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.deep = nn.Sequential(
            nn.Linear(width, HIDDEN),
            nn.ReLU(),
            nn.Dropout(0.1),
            nn.Linear(HIDDEN, HIDDEN),
            nn.ReLU(),
            nn.Dropout(0.1),
            nn.Linear(HIDDEN, HIDDEN // 2),
            nn.ReLU(),
        )
        self.head = nn.Linear(width + HIDDEN // 2, 1)
        with torch.no_grad():
            for table in [self.users, self.items, *self.context]:
                table.weight.mul_(0.05)

    def forward(self, user, item, history, context, numeric):
        candidate = self.items(item)
        interest = self.attention(candidate, self.items(history), history == 0)
        fields = [table(context[:, i]) for i, table in enumerate(self.context)]
        features = torch.cat([self.users(user), candidate, interest, self.numeric(numeric), *fields], dim=1)
        crossed = features
        for layer in self.cross:
            crossed = features * layer(crossed) + crossed
        return self.head(torch.cat([crossed, self.deep(features)], dim=1)).squeeze(1)


def lr_factor(step):
    if step < WARMUP:
        return (step + 1) / WARMUP
    progress = min((step - WARMUP) / DECAY, 1.0)
    return 0.1 + 0.45 * (1 + math.cos(math.pi * progress))


def main():
    data = make_impressions()
    model = ClickModel().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-4, weight_decay=0.01)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lr_factor)

    total_loss = 0.0
    start = time.perf_counter()
    for step, batch in enumerate(batches(data), start=1):
        optimizer.zero_grad()
        logits = model(batch["user"], batch["item"], batch["history"], batch["context"], batch["numeric"])
        loss = F.binary_cross_entropy_with_logits(logits, batch["clicked"])
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        optimizer.step()
        scheduler.step()
        total_loss += loss.item()

        if step % 50 == 0:
            if device == "cuda":
                torch.cuda.synchronize()
            ms = (time.perf_counter() - start) * 1000 / 50
            lr = scheduler.get_last_lr()[0]
            print(f"step {step}: loss {total_loss / 50:.4f}, lr {lr:.2e}, {ms:.3f} ms/step", flush=True)
            if step % 250 == 0:
                state = {
                    "model": model.state_dict(),
                    "optimizer": optimizer.state_dict(),
                    "scheduler": scheduler.state_dict(),
                    "step": step,
                }
                torch.save(state, Path(__file__).parent / "checkpoint.pt")
            total_loss = 0.0
            start = time.perf_counter()


if __name__ == "__main__":
    main()
