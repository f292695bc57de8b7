# mypy: ignore-errors
"""Write the synthetic photos that train.py reads: one folder of JPEG files for each class."""

from pathlib import Path

import numpy as np
from PIL import Image

CLASSES, PER_CLASS, WIDTH, HEIGHT = 20, 260, 160, 120


def main():
    rng = np.random.default_rng(0)
    grain = rng.integers(0, 24, (16, HEIGHT, WIDTH, 1), dtype=np.uint8).repeat(3, axis=3)
    for label in range(CLASSES):
        folder = Path(__file__).parent / f"class_{label:02d}"
        folder.mkdir(exist_ok=True)
        scene = rng.integers(30, 200, (6, 8, 3))
        for index in range(PER_CLASS):
            coarse = (scene + rng.normal(0, 45, scene.shape)).clip(0, 230).astype(np.uint8)
            smooth = Image.fromarray(coarse).resize((WIDTH, HEIGHT), Image.BILINEAR)
            pixels = np.asarray(smooth) + grain[rng.integers(len(grain))]
            Image.fromarray(pixels).save(folder / f"{index:04d}.jpg", quality=85)
    print(f"wrote {CLASSES * PER_CLASS} photos")


if __name__ == "__main__":
    main()
