"""Run monocular depth estimation over a robot's camera log and summarise every frame."""
# mypy: ignore-errors

import csv
import io
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from transformers import DepthAnythingConfig, DepthAnythingForDepthEstimation, Dinov2Config

SMALL = os.environ.get("SMALL") == "1"
NUM_FRAMES = 120 if SMALL else 2_000_000
BATCH_SIZE = 2 if SMALL else 16
FRAME_SIZE = (96, 128) if SMALL else (480, 640)
INPUT_SIZE = (56, 70) if SMALL else (392, 518)
NEAR_THRESHOLD = 0.7
LOG_EVERY = 20

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def fake_frame(rng):
    """A JPEG of some boxes on a floor, standing in for a frame of the log."""
    h, w = FRAME_SIZE
    shade = np.linspace(200, 70, h)[:, None, None] * rng.uniform(0.7, 1.0, 3)
    pixels = shade + rng.normal(0, 4, (h, w, 1))
    image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    draw = ImageDraw.Draw(image)
    for _ in range(rng.integers(3, 12)):
        x, y = rng.integers(0, w), rng.integers(h // 3, h)
        size = rng.uniform(0.1, 0.4) * y
        colour = tuple(rng.integers(0, 256, 3).tolist())
        draw.rectangle([x - size / 2, y - size, x + size / 2, y], fill=colour)
    buffer = io.BytesIO()
    image.save(buffer, format="JPEG", quality=90)
    return buffer.getvalue()


class CameraLog(Dataset):
    def __init__(self, length):
        rng = np.random.default_rng(0)
        self.jpegs = [fake_frame(rng) for _ in range(50)]
        self.length = length
        self.transform = transforms.Compose(
            [
                transforms.Resize(INPUT_SIZE, transforms.InterpolationMode.BICUBIC),
                transforms.ToTensor(),
                transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
            ]
        )

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        image = Image.open(io.BytesIO(self.jpegs[index % len(self.jpegs)])).convert("RGB")
        return self.transform(image), index


def build_model():
    backbone = Dinov2Config(
        image_size=518,
        patch_size=14,
        hidden_size=48 if SMALL else 384,
        num_attention_heads=6,
        num_hidden_layers=4 if SMALL else 12,
        out_indices=[1, 2, 3, 4] if SMALL else [3, 6, 9, 12],
        reshape_hidden_states=False,
    )
    config = DepthAnythingConfig(
        backbone_config=backbone,
        reassemble_hidden_size=backbone.hidden_size,
        neck_hidden_sizes=[8, 16, 24, 32] if SMALL else [48, 96, 192, 384],
        fusion_hidden_size=16 if SMALL else 64,
    )
    return DepthAnythingForDepthEstimation(config)


def postprocess(disparity):
    """Scale each map to [0, 1] (1 is nearest) and measure what lies in front of the robot."""
    maps = F.interpolate(disparity[:, None], FRAME_SIZE, mode="bilinear", align_corners=False)[:, 0]
    low = maps.amin(dim=(1, 2), keepdim=True)
    high = maps.amax(dim=(1, 2), keepdim=True)
    maps = (maps - low) / (high - low).clamp(min=1e-12)

    ahead = maps[:, FRAME_SIZE[0] // 2 :]
    left, centre, right = (part.mean(dim=(1, 2)) for part in ahead.chunk(3, dim=2))
    near = (ahead > NEAR_THRESHOLD).float().mean(dim=(1, 2))
    roughness = (ahead[:, 1:] - ahead[:, :-1]).abs().mean(dim=(1, 2))
    return torch.stack([left, centre, right, near, roughness], dim=1)


def main():
    torch.manual_seed(0)
    model = build_model().to(device)
    model.eval()
    loader = DataLoader(CameraLog(NUM_FRAMES), batch_size=BATCH_SIZE, num_workers=4)

    out_path = Path(tempfile.mkdtemp(prefix="depth_")) / "frames.csv"
    print(f"{NUM_FRAMES} frames on {device}, writing to {out_path}")

    with out_path.open("w", newline="") as f, torch.no_grad():
        writer = csv.writer(f)
        writer.writerow(["frame", "clearest", "left", "centre", "right", "near", "roughness"])
        start = time.time()
        for step, (images, frame_ids) in enumerate(loader, 1):
            images = images.to(device)
            disparity = model(pixel_values=images).predicted_depth
            stats = postprocess(disparity).cpu().numpy()

            for frame_id, row in zip(frame_ids.tolist(), stats, strict=True):
                clearest = ["left", "centre", "right"][row[:3].argmin()]
                writer.writerow([frame_id, clearest] + [f"{value:.4f}" for value in row])

            if step % LOG_EVERY == 0:
                if device.type == "cuda":
                    torch.cuda.synchronize()
                ms = (time.time() - start) * 1000 / LOG_EVERY
                print(
                    f"batch {step}/{len(loader)}  centre {stats[:, 1].mean():.4f}  {ms:.2f} ms/step",
                    flush=True,
                )
                start = time.time()


if __name__ == "__main__":
    main()
