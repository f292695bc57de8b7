# mypy: ignore-errors
"""Train a transformer to fill in the blank cells of Sudoku puzzles."""

import math
import os
import time

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset

SMALL = os.environ.get("SMALL") == "1"
DIM, HEADS, LAYERS = (32, 2, 2) if SMALL else (512, 8, 8)
BATCH_SIZE = 8 if SMALL else 256
TRAIN_SIZE = BATCH_SIZE * (40 if SMALL else 1000)
VAL_SIZE = BATCH_SIZE * (2 if SMALL else 16)
EPOCHS = 2 if SMALL else 40
WARMUP = 10 if SMALL else 1000
LR = 4e-4
OUT_DIR = "checkpoints"

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")


class Puzzles(Dataset):
    """Shuffles of a valid grid, with some of the cells blanked out."""

    def __init__(self, size, seed):
        self.size = size
        self.seed = seed
        self.base = np.array([[(3 * (r % 3) + r // 3 + c) % 9 for c in range(9)] for r in range(9)])

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        rng = np.random.default_rng([self.seed, index])
        rows = np.concatenate([3 * band + rng.permutation(3) for band in rng.permutation(3)])
        cols = np.concatenate([3 * stack + rng.permutation(3) for stack in rng.permutation(3)])
        grid = rng.permutation(9)[self.base[rows][:, cols]]
        if rng.random() < 0.5:
            grid = grid.T
        solution = grid.flatten()
        puzzle = solution + 1
        puzzle[rng.choice(81, size=rng.integers(35, 56), replace=False)] = 0
        return torch.tensor(puzzle), torch.tensor(solution)


class SelfAttention(nn.Module):
    def __init__(self, dim, heads, dropout):
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(dim, 3 * dim)
        self.proj = nn.Linear(dim, dim)
        self.drop = nn.Dropout(dropout)

    def forward(self, x):
        batch, cells, dim = x.shape
        q, k, v = self.qkv(x).view(batch, cells, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        scores = q @ k.transpose(-2, -1) / math.sqrt(q.size(-1))
        weights = self.drop(scores.softmax(dim=-1))
        out = weights @ v
        return self.proj(out.transpose(1, 2).reshape(batch, cells, dim))


class Block(nn.Module):
    def __init__(self, dim, heads, dropout=0.1):
        super().__init__()
        self.norm1 = nn.LayerNorm(dim)
        self.attn = SelfAttention(dim, heads, dropout)
        self.norm2 = nn.LayerNorm(dim)
        self.mlp = nn.Sequential(nn.Linear(dim, 4 * dim), nn.GELU(), nn.Linear(4 * dim, dim), nn.Dropout(dropout))

    def forward(self, x):
        x = x + self.attn(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class Solver(nn.Module):
    def __init__(self):
        super().__init__()
        self.digit = nn.Embedding(10, DIM)
        self.row = nn.Embedding(9, DIM)
        self.col = nn.Embedding(9, DIM)
        self.box = nn.Embedding(9, DIM)
        self.blocks = nn.Sequential(*[Block(DIM, HEADS) for _ in range(LAYERS)])
        self.norm = nn.LayerNorm(DIM)
        self.head = nn.Linear(DIM, 9)

    def forward(self, puzzle):
        cell = torch.arange(81, device=puzzle.device)
        row, col = cell // 9, cell % 9
        position = self.row(row) + self.col(col) + self.box(row // 3 * 3 + col // 3)
        return self.head(self.norm(self.blocks(self.digit(puzzle) + position)))


def blank_loss(logits, puzzle, solution):
    target = solution.masked_fill(puzzle > 0, -100)
    return F.cross_entropy(logits.flatten(0, 1), target.flatten())


@torch.no_grad()
def evaluate(model, loader):
    model.eval()
    losses, solved = [], 0
    for puzzle, solution in loader:
        puzzle, solution = puzzle.to(device), solution.to(device)
        logits = model(puzzle)
        losses.append(blank_loss(logits, puzzle, solution).item())
        correct = (logits.argmax(-1) == solution) | (puzzle > 0)
        solved += correct.all(dim=1).sum().item()
    return np.mean(losses), solved / len(loader.dataset)


def main():
    torch.manual_seed(0)
    os.makedirs(OUT_DIR, exist_ok=True)
    train_loader = DataLoader(Puzzles(TRAIN_SIZE, 0), batch_size=BATCH_SIZE, shuffle=True, drop_last=True)
    val_loader = DataLoader(Puzzles(VAL_SIZE, 1), batch_size=BATCH_SIZE)

    model = Solver().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=LR, weight_decay=0.05)
    total = EPOCHS * len(train_loader)
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda s: min((s + 1) / WARMUP, 0.5 * (1 + math.cos(math.pi * s / total)))
    )
    print(f"{sum(p.numel() for p in model.parameters()) / 1e6:.1f}M parameters on {device}")

    step, best = 0, float("inf")
    for epoch in range(EPOCHS):
        model.train()
        running, start = 0.0, time.perf_counter()
        for puzzle, solution in train_loader:
            puzzle, solution = puzzle.to(device), solution.to(device)
            optimizer.zero_grad()
            loss = blank_loss(model(puzzle), puzzle, solution)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            scheduler.step()
            running += loss.item()
            step += 1
            if step % 20 == 0:
                if torch.cuda.is_available():
                    torch.cuda.synchronize()
                ms = (time.perf_counter() - start) * 1000 / 20
                print(f"epoch {epoch} step {step} loss {running / 20:.4f} {ms:.1f} ms/step", flush=True)
                running, start = 0.0, time.perf_counter()

        val_loss, solved = evaluate(model, val_loader)
        print(f"epoch {epoch} val loss {val_loss:.4f} solved {solved:.1%}", flush=True)
        if val_loss < best:
            best = val_loss
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch}
            torch.save(state, os.path.join(OUT_DIR, "best.pt"))
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
