# mypy: ignore-errors
"""Draw stick figures on noisy backgrounds, with COCO-style keypoints and many jittered boxes for each figure."""

import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

HERE = Path(__file__).resolve().parent
IMAGES, BOXES, WIDTH, HEIGHT = 400, 30, 480, 360
XS = np.array([0, 2, -2, 5, -5, 12, -12, 18, -18, 20, -20, 8, -8, 9, -9, 10, -10])
YS = np.array([-42, -45, -45, -43, -43, -30, -30, -14, -14, 2, 2, 3, 3, 25, 25, 47, 47])
PARENTS = [0, 0, 0, 1, 2, 0, 0, 5, 6, 7, 8, 5, 6, 11, 12, 13, 14]


def main():
    rng = np.random.default_rng(0)
    colours = [tuple(c) for c in rng.integers(0, 256, (17, 3)).tolist()]
    (HERE / "images").mkdir(exist_ok=True)
    people = []
    for i in range(IMAGES):
        name = f"{i:06d}.jpg"
        image = Image.fromarray(rng.integers(60, 200, (45, 60, 3), dtype=np.uint8)).resize((WIDTH, HEIGHT))
        draw = ImageDraw.Draw(image)
        for centre in (130, 350):
            joints = (np.stack([XS, YS], axis=1) + rng.normal(0, 3, (17, 2))) * rng.uniform(1.8, 3) + (centre, 180)
            for j, parent in enumerate(PARENTS):
                draw.line([*joints[parent].tolist(), *joints[j].tolist()], fill=colours[j], width=7)
            keypoints = np.column_stack([joints, 2 * (rng.random(17) < 0.9)]).astype(int).flatten().tolist()
            box = np.concatenate([joints.min(axis=0), np.ptp(joints, axis=0)])
            for jitter in rng.normal(0, 4, (BOXES, 4)):
                people.append({"file_name": name, "bbox": (box + jitter).round(1).tolist(), "keypoints": keypoints})
        image.save(HERE / "images" / name, quality=85)
    (HERE / "annotations.json").write_text(json.dumps(people))


if __name__ == "__main__":
    main()
