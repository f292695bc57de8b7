"""Train a feature-tokenizer transformer to predict loan defaults from a table of mixed columns."""
# mypy: ignore-errors

import math
import os
import time

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

SMALL = os.environ.get("SMALL") == "1"
NUM_ROWS = 1600 if SMALL else 400_000
NUM_NUMERIC = 8 if SMALL else 60
CARDINALITIES = [3, 12, 50] if SMALL else [2, 3, 5, 7, 12, 24, 50, 120, 400, 2000] * 2
DIM = 32 if SMALL else 192
DEPTH = 2 if SMALL else 6
HEADS = 4 if SMALL else 8
BATCH_SIZE = 32 if SMALL else 1024
EPOCHS = 2 if SMALL else 300
LR = 2e-4
WARMUP_STEPS = 10 if SMALL else 500
LOG_EVERY = 20

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def make_table():
    rng = np.random.default_rng(0)
    numeric = rng.standard_normal((NUM_ROWS, NUM_NUMERIC), dtype=np.float32)
    categorical = np.stack([rng.integers(0, n, NUM_ROWS) for n in CARDINALITIES], axis=1)

    risk = numeric @ rng.normal(0, 0.2, NUM_NUMERIC).astype(np.float32)
    risk += numeric[:, 0] * numeric[:, 1] + np.sin(2 * numeric[:, 2])
    for column, n in enumerate(CARDINALITIES):
        risk += rng.normal(0, 0.25, n)[categorical[:, column]]
    default = (risk + rng.logistic(size=NUM_ROWS) > 2.0).astype(np.float32)
    return torch.from_numpy(numeric), torch.from_numpy(categorical), torch.from_numpy(default)


class FeatureTokenizer(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(NUM_NUMERIC, DIM) / math.sqrt(DIM))
        self.bias = nn.Parameter(torch.randn(NUM_NUMERIC, DIM) / math.sqrt(DIM))
        self.cls = nn.Parameter(torch.randn(1, 1, DIM) / math.sqrt(DIM))
        self.embedding = nn.Embedding(sum(CARDINALITIES), DIM)
        nn.init.normal_(self.embedding.weight, std=1 / math.sqrt(DIM))
        self.register_buffer("offsets", torch.tensor([0, *CARDINALITIES[:-1]]).cumsum(0))

    def forward(self, numeric, categorical):
        cls = self.cls.expand(numeric.size(0), -1, -1)
        numeric = numeric.unsqueeze(-1) * self.weight + self.bias
        categorical = self.embedding(categorical + self.offsets)
        return torch.cat([cls, numeric, categorical], dim=1)


class Attention(nn.Module):
    def __init__(self, dropout=0.2):
        super().__init__()
        self.qkv = nn.Linear(DIM, 3 * DIM)
        self.out = nn.Linear(DIM, DIM)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x):
        b, n, d = x.shape
        q, k, v = self.qkv(x).view(b, n, 3, HEADS, d // HEADS).permute(2, 0, 3, 1, 4)
        scores = q @ k.transpose(-2, -1) / math.sqrt(d // HEADS)
        weights = self.dropout(scores.softmax(dim=-1))
        x = weights @ v
        return self.out(x.transpose(1, 2).reshape(b, n, d))


class Block(nn.Module):
    def __init__(self, dropout=0.1):
        super().__init__()
        self.norm1 = nn.LayerNorm(DIM)
        self.attention = Attention()
        self.norm2 = nn.LayerNorm(DIM)
        self.fc1 = nn.Linear(DIM, 4 * DIM)
        self.fc2 = nn.Linear(2 * DIM, DIM)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x):
        x = x + self.attention(self.norm1(x))
        value, gate = self.fc1(self.norm2(x)).chunk(2, dim=-1)
        return x + self.fc2(self.dropout(value * F.relu(gate)))


class FTTransformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokenizer = FeatureTokenizer()
        self.blocks = nn.ModuleList([Block() for _ in range(DEPTH)])
        self.head = nn.Sequential(nn.LayerNorm(DIM), nn.ReLU(), nn.Linear(DIM, 1))

    def forward(self, numeric, categorical):
        x = self.tokenizer(numeric, categorical)
        for block in self.blocks:
            x = block(x)
        return self.head(x[:, 0]).squeeze(-1)


def roc_auc(labels, scores):
    ranks = scores.argsort().argsort() + 1
    positives = int(labels.sum())
    negatives = len(labels) - positives
    return (ranks[labels == 1].sum() - positives * (positives + 1) / 2) / (positives * negatives)


@torch.no_grad()
def evaluate(model, loader):
    model.eval()
    scores, labels = [], []
    for numeric, categorical, target in loader:
        scores.append(model(numeric.to(device), categorical.to(device)).cpu())
        labels.append(target)
    return roc_auc(torch.cat(labels).numpy(), torch.cat(scores).numpy())


def now():
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.time()


def main():
    torch.manual_seed(0)
    table = make_table()
    split = int(0.95 * NUM_ROWS)
    train_set = TensorDataset(*(t[:split] for t in table))
    val_set = TensorDataset(*(t[split:] for t in table))
    train_loader = DataLoader(train_set, batch_size=BATCH_SIZE, shuffle=True, drop_last=True)
    val_loader = DataLoader(val_set, batch_size=BATCH_SIZE)

    model = FTTransformer().to(device)
    print(f"{sum(p.numel() for p in model.parameters()) / 1e6:.2f}M parameters on {device}")
    optimizer = torch.optim.AdamW(model.parameters(), lr=LR, weight_decay=1e-5)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 0.01, total_iters=WARMUP_STEPS)
    criterion = nn.BCEWithLogitsLoss()

    best_auc = 0.0
    for epoch in range(1, EPOCHS + 1):
        model.train()
        running_loss = 0.0
        start = now()
        for step, (numeric, categorical, target) in enumerate(train_loader, 1):
            numeric = numeric.to(device)
            categorical = categorical.to(device)
            target = target.to(device)

            optimizer.zero_grad()
            loss = criterion(model(numeric, categorical), target)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            scheduler.step()
            running_loss += loss.item()

            if step % LOG_EVERY == 0:
                ms = (now() - start) * 1000 / LOG_EVERY
                mean_loss = running_loss / LOG_EVERY
                print(f"epoch {epoch} step {step} loss {mean_loss:.4f} {ms:.2f} ms/step", flush=True)
                running_loss = 0.0
                start = now()

        auc = evaluate(model, val_loader)
        best_auc = max(best_auc, auc)
        print(f"epoch {epoch} validation AUC {auc:.4f} (best {best_auc:.4f})", flush=True)


if __name__ == "__main__":
    main()
