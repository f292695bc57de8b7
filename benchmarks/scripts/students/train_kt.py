# mypy: ignore-errors
"""Knowledge tracing: predict whether a student solves the next exercise from their practice history."""

import argparse
import logging
import math
import os
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset

SMALL = os.environ.get("SMALL") == "1"
N_SKILLS = 200
N_GAPS = 32
log = logging.getLogger("kt")


class PracticeLogs(Dataset):
    """Simulated students: an item-response model in which ability grows with practice."""

    def __init__(self, n_students, n_items, max_len, seed):
        bank = np.random.default_rng(0)
        self.difficulty = bank.normal(size=n_items + 1)
        self.skill = bank.integers(0, N_SKILLS, size=n_items + 1)
        self.n_students, self.n_items, self.max_len, self.seed = n_students, n_items, max_len, seed

    def __len__(self):
        return self.n_students

    def __getitem__(self, index):
        rng = np.random.default_rng([self.seed, index])
        n = int(rng.integers(self.max_len // 2, self.max_len + 1))
        items = rng.integers(1, self.n_items + 1, size=n)
        skills = self.skill[items]
        ability = rng.normal() + 0.5 * rng.normal(size=N_SKILLS)
        logit = ability[skills] + rng.uniform(0, 0.004) * np.arange(n) - self.difficulty[items]
        correct = rng.random(n) < 1 / (1 + np.exp(-logit))
        gaps = np.log2(1 + rng.lognormal(4, 2, size=n)).clip(0, N_GAPS - 1)
        columns = {"item": items, "skill": skills, "gap": gaps, "correct": correct}
        return {k: torch.tensor(np.pad(v, (0, self.max_len - n)), dtype=torch.long) for k, v in columns.items()}


class HistoryAttention(nn.Module):
    def __init__(self, dim, heads, dropout):
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(dim, 3 * dim)
        self.out = nn.Linear(dim, dim)
        self.drop = nn.Dropout(dropout)

    def forward(self, x):
        b, t, d = x.shape
        q, k, v = self.qkv(x).view(b, t, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        scores = q @ k.transpose(-2, -1) / math.sqrt(q.size(-1))
        future = torch.ones(t, t, dtype=torch.bool, device=x.device).triu(1)
        weights = self.drop(scores.masked_fill(future, float("-inf")).softmax(-1))
        y = weights @ v
        return self.out(y.transpose(1, 2).reshape(b, t, d))


class Block(nn.Module):
    def __init__(self, dim, heads, dropout):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(dim), nn.LayerNorm(dim)
        self.attn = HistoryAttention(dim, heads, dropout)
        self.ffn = nn.Sequential(nn.Linear(dim, 4 * dim), nn.GELU(), nn.Linear(4 * dim, dim), nn.Dropout(dropout))

    def forward(self, x):
        x = x + self.attn(self.norm1(x))
        return x + self.ffn(self.norm2(x))


class Tracer(nn.Module):
    def __init__(self, args):
        super().__init__()
        self.item = nn.Embedding(args.items + 1, args.dim, padding_idx=0)
        self.skill = nn.Embedding(N_SKILLS, args.dim)
        self.gap = nn.Embedding(N_GAPS, args.dim)
        self.response = nn.Embedding(3, args.dim)
        self.position = nn.Parameter(0.02 * torch.randn(args.max_len, args.dim))
        self.blocks = nn.Sequential(*[Block(args.dim, args.heads, args.dropout) for _ in range(args.layers)])
        self.head = nn.Sequential(nn.LayerNorm(args.dim), nn.Linear(args.dim, 1))

    def forward(self, batch):
        previous = F.pad(batch["correct"][:, :-1], (1, 0), value=2)
        x = self.item(batch["item"]) + self.skill(batch["skill"]) + self.gap(batch["gap"])
        x = x + self.response(previous) + self.position
        return self.head(self.blocks(x)).squeeze(-1)


def masked_loss(logits, batch):
    mask = (batch["item"] > 0).float()
    loss = F.binary_cross_entropy_with_logits(logits, batch["correct"].float(), reduction="none")
    return (loss * mask).sum() / mask.sum()


@torch.no_grad()
def validate(model, loader, device):
    model.eval()
    scores, labels = [], []
    for batch in loader:
        batch = {k: v.to(device) for k, v in batch.items()}
        keep = batch["item"] > 0
        scores.append(model(batch)[keep].cpu())
        labels.append(batch["correct"][keep].cpu())
    model.train()
    ranks, positive = torch.cat(scores).numpy().argsort().argsort() + 1, torch.cat(labels).numpy() == 1
    return float((ranks[positive].mean() - (positive.sum() + 1) / 2) / (~positive).sum())


def now():
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--students", type=int, default=320 if SMALL else 96000)
    parser.add_argument("--items", type=int, default=100 if SMALL else 13000)
    parser.add_argument("--max-len", type=int, default=16 if SMALL else 512)
    parser.add_argument("--dim", type=int, default=32 if SMALL else 256)
    parser.add_argument("--layers", type=int, default=1 if SMALL else 4)
    parser.add_argument("--heads", type=int, default=4)
    parser.add_argument("--dropout", type=float, default=0.1)
    parser.add_argument("--batch-size", type=int, default=8 if SMALL else 96)
    parser.add_argument("--epochs", type=int, default=2 if SMALL else 100)
    parser.add_argument("--lr", type=float, default=5e-4)
    parser.add_argument("--out", type=Path, default=Path("checkpoints"))
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    args.out.mkdir(parents=True, exist_ok=True)

    train_set = PracticeLogs(args.students, args.items, args.max_len, seed=1)
    val_set = PracticeLogs(10 * args.batch_size, args.items, args.max_len, seed=2)
    train_loader = DataLoader(train_set, batch_size=args.batch_size, shuffle=True, drop_last=True)
    val_loader = DataLoader(val_set, batch_size=args.batch_size)
    model = Tracer(args).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr, weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs * len(train_loader))
    log.info("%.1fM parameters on %s", sum(p.numel() for p in model.parameters()) / 1e6, device)

    best = 0.0
    for epoch in range(args.epochs):
        running, start = 0.0, now()
        for step, batch in enumerate(train_loader, 1):
            batch = {k: v.to(device) for k, v in batch.items()}
            optimizer.zero_grad()
            loss = masked_loss(model(batch), batch)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            running += loss.item()
            if step % 20 == 0:
                ms = (now() - start) * 1000 / 20
                print(f"epoch {epoch} step {step} loss {running / 20:.4f} {ms:.2f} ms/step", flush=True)
                running, start = 0.0, now()
        auc = validate(model, val_loader, device)
        log.info("epoch %d validation AUC %.4f", epoch, auc)
        if auc > best:
            best = auc
            torch.save({"model": model.state_dict(), "epoch": epoch, "auc": auc}, args.out / "best.pt")


if __name__ == "__main__":
    main()
