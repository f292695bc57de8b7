"""Write textured frame pairs and their true optical flow under data/pairs."""
# mypy: ignore-errors

import os
from pathlib import Path

import numpy as np
from PIL import Image

SMALL = os.environ.get("SMALL") == "1"
PAIRS, HEIGHT, WIDTH = (8, 128, 128) if SMALL else (64, 384, 512)

rng = np.random.default_rng(0)
root = Path("data/pairs")
root.mkdir(parents=True, exist_ok=True)
ys, xs = np.mgrid[:HEIGHT, :WIDTH].astype(np.float32) + 0.5
for i in range(PAIRS):
    texture = rng.integers(0, 256, (HEIGHT // 8, WIDTH // 8, 3), dtype=np.uint8)
    second = Image.fromarray(texture).resize((WIDTH, HEIGHT), Image.BICUBIC)
    a, b, d, e = rng.normal(0, 0.015, 4).tolist()
    c, f = rng.normal(0, 5, 2).tolist()
    first = second.transform(second.size, Image.AFFINE, (1 + a, b, c, d, 1 + e, f), Image.BILINEAR)
    first.save(root / f"{i:05d}_img1.ppm")
    second.save(root / f"{i:05d}_img2.ppm")
    np.save(root / f"{i:05d}_flow.npy", np.stack([a * xs + b * ys + c, d * xs + e * ys + f]))
