"""Measure how RAFT's optical flow error grows with sensor noise and exposure changes between frames."""
# mypy: ignore-errors

import json
import os
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision.models.optical_flow import raft_large, raft_small
from torchvision.transforms.functional import pil_to_tensor

SMALL = os.environ.get("SMALL") == "1"
BATCH_SIZE = 1 if SMALL else 8
FLOW_UPDATES = 2 if SMALL else 12
TRIALS = 8 if SMALL else 4000  # random draws for each pair and noise level
NOISE_LEVELS = [0.0, 0.01, 0.02, 0.05, 0.1]
LOG_EVERY = 20

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")


class FlowPairs(Dataset):
    def __init__(self, root):
        self.stems = sorted(str(path).removesuffix("_flow.npy") for path in Path(root).glob("*_flow.npy"))
        if not self.stems:
            raise FileNotFoundError(f"no pairs in {root}: run data/make.py first")

    def __len__(self):
        return len(self.stems) * len(NOISE_LEVELS) * TRIALS

    def __getitem__(self, index):
        sweep, pair = divmod(index, len(self.stems))
        stem = self.stems[pair]
        first = pil_to_tensor(Image.open(f"{stem}_img1.ppm").convert("RGB"))
        second = pil_to_tensor(Image.open(f"{stem}_img2.ppm").convert("RGB"))
        flow = torch.from_numpy(np.load(f"{stem}_flow.npy"))
        return first, second, flow, NOISE_LEVELS[sweep % len(NOISE_LEVELS)]


def corrupt(frames, sigma):
    frames = frames.float() / 255
    gain = 0.8 + 0.4 * torch.rand(len(frames), 1, 1, 1, device=frames.device)
    frames = frames * gain + torch.randn_like(frames) * sigma.view(-1, 1, 1, 1)
    return frames.clamp(0, 1) * 2 - 1


def flow_errors(predicted, flow):
    """End-point error and the share of outliers (over 3 px and over 5%), for each pair."""
    error = (predicted - flow).norm(dim=1)
    outliers = (error > 3) & (error > 0.05 * flow.norm(dim=1))
    return error.mean(dim=(1, 2)), outliers.float().mean(dim=(1, 2))


@torch.no_grad()
def main():
    torch.manual_seed(0)
    model = (raft_small if SMALL else raft_large)(weights=None).to(device).eval()
    loader = DataLoader(FlowPairs("data/pairs"), batch_size=BATCH_SIZE)

    results = defaultdict(list)
    recent, start = [], time.perf_counter()
    for step, (first, second, flow, levels) in enumerate(loader, 1):
        first, second, flow = first.to(device), second.to(device), flow.to(device)
        sigma = levels.to(device).float()
        first, second = corrupt(first, sigma), corrupt(second, sigma)
        predicted = model(first, second, num_flow_updates=FLOW_UPDATES)[-1]
        epe, outliers = flow_errors(predicted, flow)
        for i, level in enumerate(levels.tolist()):
            results[level].append((epe[i].item(), outliers[i].item()))
        recent.append(epe.mean().item())

        if step % LOG_EVERY == 0:
            now = time.perf_counter()
            ms = (now - start) * 1000 / LOG_EVERY
            print(f"batch {step}/{len(loader)} epe {np.mean(recent):.3f} {ms:.1f} ms/step", flush=True)
            recent, start = [], now

    summary = {
        level: dict(zip(("epe", "outliers"), np.mean(rows, axis=0).tolist(), strict=False))
        for level, rows in results.items()
    }
    Path("robustness.json").write_text(json.dumps(summary, indent=2))


if __name__ == "__main__":
    main()
