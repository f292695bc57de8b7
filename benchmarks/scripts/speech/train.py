# mypy: ignore-errors
"""Train a small Conformer-style phone recogniser with CTC on synthetic utterances."""

import os
import tempfile
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset

SMALL = os.environ.get("SMALL") == "1"
BATCH, DIM, LAYERS, LENGTH = (4, 64, 1, 6) if SMALL else (32, 512, 3, 24)
RATE, PHONE_SAMPLES, PHONES, BANDS, HEADS = 16000, 1920, 40, 64, 8
device = "cuda" if torch.cuda.is_available() else "cpu"


class Utterances(Dataset):
    def __init__(self):
        formants = 200 + 6000 * torch.rand(PHONES + 1, 3, 1)
        t = torch.arange(PHONE_SAMPLES) / RATE
        self.sounds = torch.sin(2 * torch.pi * formants * t).mean(1) * torch.hann_window(PHONE_SAMPLES)
        self.window = torch.hann_window(400)

    def __len__(self):
        return 200_000

    def __getitem__(self, index):
        rng = torch.Generator().manual_seed(index)
        phones = torch.randint(1, PHONES + 1, (LENGTH,), generator=rng)  # 0 is the CTC blank
        wave = (self.sounds[phones] * (0.3 + torch.rand(LENGTH, 1, generator=rng))).flatten()
        wave = wave + 0.2 * torch.randn(wave.shape, generator=rng)
        power = torch.stft(wave, 512, 160, 400, self.window, return_complex=True).abs() ** 2
        features = torch.log(power[1:, :-1].reshape(BANDS, 4, -1).mean(1) + 1e-6)
        features = (features - features.mean()) / features.std()
        band = int(torch.randint(BANDS - 6, (1,), generator=rng))
        features[band : band + 6] = 0
        return features, phones


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.norm2, self.norm3 = nn.LayerNorm(DIM), nn.LayerNorm(DIM), nn.LayerNorm(DIM)
        self.qkv, self.proj = nn.Linear(DIM, 3 * DIM), nn.Linear(DIM, DIM)
        self.conv = nn.Sequential(
            nn.Conv1d(DIM, DIM, 15, padding=7, groups=DIM), nn.BatchNorm1d(DIM), nn.SiLU(), nn.Conv1d(DIM, DIM, 1)
        )
        self.ff = nn.Sequential(nn.Linear(DIM, 4 * DIM), nn.SiLU(), nn.Linear(4 * DIM, DIM), nn.Dropout(0.1))

    def forward(self, x):
        q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        weights = torch.softmax(q @ k.transpose(-1, -2) / q.size(-1) ** 0.5, dim=-1)
        context = weights @ v
        x = x + self.proj(context.transpose(1, 2).flatten(2))
        x = x + self.conv(self.norm2(x).transpose(1, 2)).transpose(1, 2)
        return x + self.ff(self.norm3(x))


class Recogniser(nn.Module):
    def __init__(self):
        super().__init__()
        self.front = nn.Sequential(nn.Conv1d(BANDS, DIM, 5, stride=2, padding=2), nn.GELU())
        self.blocks = nn.Sequential(*[Block() for _ in range(LAYERS)])
        self.head = nn.Sequential(nn.LayerNorm(DIM), nn.Linear(DIM, PHONES + 1))

    def forward(self, features):
        return self.head(self.blocks(self.front(features).transpose(1, 2)))


def main():
    torch.manual_seed(0)
    loader = DataLoader(Utterances(), batch_size=BATCH, shuffle=True)
    model = Recogniser().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-4)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, start_factor=0.1, total_iters=100)
    checkpoint = Path(tempfile.mkdtemp(prefix="speech-")) / "last.pt"

    step, total, start = 0, 0.0, time.perf_counter()
    while True:
        for features, phones in loader:
            features, phones = features.to(device), phones.to(device)
            optimizer.zero_grad()
            logits = model(features)
            log_probs = logits.log_softmax(-1).transpose(0, 1)
            frames, n = log_probs.shape[:2]
            loss = F.ctc_loss(log_probs, phones, [frames] * n, [LENGTH] * n, zero_infinity=True)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 5.0)
            optimizer.step()
            scheduler.step()
            total += loss.item()
            step += 1

            if step % 50 == 0:
                if device == "cuda":
                    torch.cuda.synchronize()
                ms = (time.perf_counter() - start) * 1000 / 50
                print(f"step {step}  loss {total / 50:.4f}  {ms:.3f} ms/step", flush=True)
                total, start = 0.0, time.perf_counter()
            if step % 400 == 0:
                torch.save({"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()}, checkpoint)


if __name__ == "__main__":
    main()
