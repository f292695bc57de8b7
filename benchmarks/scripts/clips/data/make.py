# mypy: ignore-errors
"""Write short videos of a disc moving in one of eight directions, as folders of JPEG frames."""

import csv
import math
import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

SMALL = os.environ.get("SMALL") == "1"
SIZE = 40 if SMALL else 128
SPLITS = {"train": 96, "val": 16} if SMALL else {"train": 240, "val": 48}
FRAMES = 16

root = Path("data")
rng = np.random.default_rng(0)
scenes = [Image.fromarray(rng.integers(0, 140, (12, 12, 3), dtype=np.uint8)).resize((SIZE, SIZE)) for _ in range(3)]

for split, count in SPLITS.items():
    rows = [("video", "num_frames", "label")]
    for i in range(count):
        name, label = f"{split}_{i:04d}", i % 8
        folder = root / "frames" / name
        folder.mkdir(parents=True, exist_ok=True)
        background = scenes[i % len(scenes)]
        color = tuple(rng.integers(220, 256, 3).tolist())
        radius = rng.uniform(0.06, 0.12) * SIZE
        middle = rng.uniform(0.4, 0.6, 2) * SIZE
        angle = label * math.pi / 4 + rng.normal(0, 0.08)
        velocity = np.array([math.cos(angle), math.sin(angle)]) * rng.uniform(0.025, 0.04) * SIZE
        for t in range(FRAMES):
            x, y = middle + (t - FRAMES / 2) * velocity
            frame = background.copy()
            ImageDraw.Draw(frame).ellipse((x - radius, y - radius, x + radius, y + radius), fill=color)
            frame.save(folder / f"{t:05d}.jpg", quality=85)
        rows.append((name, FRAMES, label))
    with (root / f"{split}.csv").open("w", newline="") as f:
        csv.writer(f).writerows(rows)
