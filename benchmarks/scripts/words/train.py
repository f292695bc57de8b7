# mypy: ignore-errors
"""Train a small word-level Transformer language model on a synthetic corpus."""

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
VOCAB, WIDTH, HEADS, LAYERS, LENGTH, BATCH = (500, 32, 2, 2, 32, 8) if SMALL else (32_000, 512, 8, 4, 256, 48)
EPOCHS, TRAIN_BATCHES, VALID_BATCHES, WARMUP = 100_000, 500, 4, 200
device = "cuda" if torch.cuda.is_available() else "cpu"


class Corpus(Dataset):
    """Words with Zipf frequencies, in two-word phrases so that there is something to learn."""

    def __init__(self, sequences, seed):
        rng = np.random.default_rng(seed)
        words = (VOCAB ** rng.random(sequences * LENGTH + 2)).astype(np.int64) - 1
        words[1::2] = (words[::2] * 31 + rng.integers(0, 4, len(words) // 2)) % VOCAB
        self.words = torch.from_numpy(words)

    def __len__(self):
        return (len(self.words) - 1) // LENGTH

    def __getitem__(self, index):
        chunk = self.words[index * LENGTH : (index + 1) * LENGTH + 1]
        return chunk[:-1], chunk[1:]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.RMSNorm(WIDTH, eps=1e-5), nn.RMSNorm(WIDTH, eps=1e-5)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 6 * WIDTH), nn.Linear(3 * WIDTH, WIDTH)
        self.dropout = nn.Dropout(0.1)
        self.register_buffer("future", torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(1), persistent=False)

    def forward(self, x):
        batch, length, _ = x.shape
        q, k, v = self.qkv(self.attention_norm(x)).view(batch, length, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        scores = q @ k.transpose(-2, -1) / math.sqrt(q.size(-1))
        weights = scores.masked_fill(self.future[:length, :length], float("-inf")).softmax(dim=-1)
        mixed = weights @ v
        x = x + self.dropout(self.out(mixed.transpose(1, 2).reshape(batch, length, WIDTH)))
        gate, value = self.up(self.mlp_norm(x)).chunk(2, dim=-1)
        return x + self.dropout(self.down(F.silu(gate) * value))


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCAB, WIDTH)
        self.positions = nn.Parameter(0.02 * torch.randn(LENGTH, WIDTH))
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)), nn.RMSNorm(WIDTH, eps=1e-5))
        self.decoder = nn.Linear(WIDTH, VOCAB, bias=False)
        nn.init.normal_(self.embedding.weight, std=0.02)

    def forward(self, words):
        return self.decoder(self.blocks(self.embedding(words) + self.positions[: words.size(1)]))


@torch.no_grad()
def evaluate(model, loader, criterion):
    model.eval()
    total = 0.0
    for words, targets in loader:
        logits = model(words.to(device))
        total += criterion(logits.view(-1, VOCAB), targets.to(device).view(-1)).item()
    return total / len(loader)


def main():
    torch.manual_seed(0)
    train_loader = DataLoader(Corpus(TRAIN_BATCHES * BATCH, seed=0), batch_size=BATCH, shuffle=True)
    valid_loader = DataLoader(Corpus(VALID_BATCHES * BATCH, seed=1), batch_size=BATCH)
    model = LanguageModel().to(device)
    criterion = nn.CrossEntropyLoss()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, weight_decay=0.1)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1.0, (step + 1) / WARMUP))

    for epoch in range(1, EPOCHS + 1):
        model.train()
        total_loss = 0.0
        start = time.perf_counter()
        for step, (words, targets) in enumerate(train_loader, 1):
            words, targets = words.to(device), targets.to(device)
            optimizer.zero_grad()
            logits = model(words)
            loss = criterion(logits.view(-1, VOCAB), targets.view(-1))
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            scheduler.step()
            total_loss += loss.item()

            if step % 100 == 0:
                if device == "cuda":
                    torch.cuda.synchronize()
                ms = (time.perf_counter() - start) * 1000 / 100
                print(f"epoch {epoch} step {step}: loss {total_loss / 100:.4f}, {ms:.3f} ms/step", flush=True)
                total_loss = 0.0
                start = time.perf_counter()

        perplexity = math.exp(evaluate(model, valid_loader, criterion))
        print(f"epoch {epoch}: validation perplexity {perplexity:.1f}", flush=True)
        torch.save({"epoch": epoch, "model": model.state_dict()}, Path(__file__).parent / "checkpoint.pt")


if __name__ == "__main__":
    main()
