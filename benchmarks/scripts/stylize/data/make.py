# mypy: ignore-errors
"""Write the frames of a synthetic panning shot to data/frames."""

import os
from pathlib import Path

import numpy as np
from PIL import Image

count, width, height = (80, 48, 32) if os.environ.get("SMALL") == "1" else (480, 960, 544)
folder = Path(__file__).parent / "frames"
folder.mkdir(exist_ok=True)
rng = np.random.default_rng(0)
size = (width + 2 * count, height)
coarse = Image.fromarray(rng.integers(0, 256, (12, 40, 3), dtype=np.uint8)).resize(size, Image.BICUBIC)
fine = Image.fromarray(rng.integers(0, 256, (160, 560, 3), dtype=np.uint8)).resize(size, Image.BICUBIC)
scene = Image.blend(coarse, fine, 0.25)
for i in range(count):
    scene.crop((2 * i, 0, 2 * i + width, height)).save(folder / f"{i:05d}.jpg", quality=88)
