# mypy: ignore-errors
"""Fit the height of a simulated sea surface from coordinates, with Fourier features."""

import os
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

SMALL = os.environ.get("SMALL") == "1"
MODES, WIDTH, BATCH = (32, 64, 256) if SMALL else (256, 2048, 16384)
WAVENUMBERS = np.random.default_rng(0).normal(scale=120, size=(MODES, 2))
EXCITED, NOISE = 24, 0.2


class Soundings(IterableDataset):
    """An endless stream of batches: points of the unit square, and the noisy height at each."""

    def __iter__(self):
        rng = np.random.default_rng(1)
        phases = rng.uniform(0, 2 * np.pi, EXCITED)
        while True:
            points = rng.random((BATCH, 2))
            height = rng.normal(scale=NOISE, size=BATCH)
            for (kx, ky), phase in zip(WAVENUMBERS[:EXCITED], phases, strict=True):
                height += np.sin(kx * points[:, 0] + ky * points[:, 1] + phase) * (2 / EXCITED) ** 0.5
            yield torch.tensor(points, dtype=torch.float32), torch.tensor(height, dtype=torch.float32)


class Surface(nn.Module):
    def __init__(self):
        super().__init__()
        self.fourier = nn.Linear(2, MODES, bias=False).requires_grad_(False)
        self.fourier.weight.copy_(torch.from_numpy(WAVENUMBERS))
        hidden = [layer for _ in range(3) for layer in (nn.Linear(WIDTH, WIDTH), nn.GELU())]
        self.mlp = nn.Sequential(nn.Linear(2 * MODES, WIDTH), nn.GELU(), *hidden, nn.Linear(WIDTH, 1))

    def forward(self, points):
        angles = self.fourier(points)
        return self.mlp(torch.cat([angles.sin(), angles.cos()], dim=1)).squeeze(1)


def main():
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = Surface().to(device)
    optimizer = torch.optim.Adam(model.mlp.parameters(), lr=3e-3 if SMALL else 3e-4)
    loader = DataLoader(Soundings(), batch_size=None)

    total, start = 0.0, time.perf_counter()
    for step, (points, height) in enumerate(loader, 1):
        points, height = points.to(device), height.to(device)
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(points), height)
        loss.backward()
        optimizer.step()
        total += loss.item()  # waits for the GPU

        if step % 50 == 0:
            ms = (time.perf_counter() - start) * 1000 / 50
            print(f"step {step}: loss {total / 50:.4f}, {ms:.3f} ms/step", flush=True)
            if step % 100 == 0:
                torch.save(model.state_dict(), Path(__file__).parent / "surface.pt")
            total, start = 0.0, time.perf_counter()


if __name__ == "__main__":
    main()
