# mypy: ignore-errors
"""Ray-trace a few coloured spheres from many cameras, in the layout of the Blender NeRF scenes."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

HERE = Path(__file__).resolve().parent
VIEWS, SIZE, FOV = 60, 200, 0.69


def camera(azimuth, elevation):
    back = np.array([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)])
    right = np.array([-np.sin(azimuth), np.cos(azimuth), 0])
    pose = np.eye(4)
    pose[:3] = np.stack([right, np.cross(back, right), back, 4 * back], axis=1)
    return pose


def main():
    rng = np.random.default_rng(0)
    spheres = [(rng.uniform(-0.8, 0.8, 3), rng.uniform(0.3, 0.55), rng.uniform(0.1, 1, 3)) for _ in range(9)]
    x, y = np.meshgrid(*[(np.arange(SIZE) - SIZE / 2) * 2 * np.tan(FOV / 2) / SIZE] * 2)
    local = np.stack([x, -y, -np.ones_like(x)], axis=-1)
    local /= np.linalg.norm(local, axis=-1, keepdims=True)
    (HERE / "train").mkdir(exist_ok=True)
    frames = []
    for i in range(VIEWS):
        pose = camera(rng.uniform(0, 2 * np.pi), rng.uniform(0.1, 1.2))
        origin, dirs = pose[:3, 3], local @ pose[:3, :3].T
        depth, rgba = np.full((SIZE, SIZE), np.inf), np.zeros((SIZE, SIZE, 4))
        for centre, radius, colour in spheres:
            along = dirs @ (centre - origin)
            inside = along**2 - ((centre - origin) ** 2).sum() + radius**2
            t = along - np.sqrt(inside.clip(0))
            hit = (inside > 0) & (t < depth)
            normal = (origin + t[hit, None] * dirs[hit] - centre) / radius
            depth[hit], rgba[hit, 3] = t[hit], 1
            rgba[hit, :3] = colour * (0.6 + 0.4 * normal[:, 2:])
        name = f"train/r_{i}.png"
        Image.fromarray((255 * rgba).astype(np.uint8)).save(HERE / name)
        frames.append({"file_path": name, "transform_matrix": pose.tolist()})
    (HERE / "transforms_train.json").write_text(json.dumps({"camera_angle_x": FOV, "frames": frames}))


if __name__ == "__main__":
    main()
