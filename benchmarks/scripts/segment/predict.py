# mypy: ignore-errors
"""Segment aerial tiles with a U-Net and measure the land cover of each."""

import io
import os
import time
from collections import deque

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset

SMALL = os.environ.get("SMALL") == "1"
TILE, SIZE, WIDTHS, BATCH = (48, 32, (4, 8, 16), 2) if SMALL else (512, 448, (64, 128, 256, 512), 4)
CLASSES = ["other", "building", "road", "water", "forest", "grass", "crops", "bare"]
MEAN = np.array([0.485, 0.456, 0.406], dtype=np.float32)
STD = np.array([0.229, 0.224, 0.225], dtype=np.float32)
device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)


def make_jpeg(rng):
    fields = Image.fromarray(rng.integers(20, 236, (12, 12, 3), dtype=np.uint8)).resize((TILE, TILE), Image.BICUBIC)
    pixels = np.asarray(fields) + rng.integers(-12, 13, (TILE, TILE, 1))
    buffer = io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


class Tiles(Dataset):
    def __init__(self, count):
        rng = np.random.default_rng(0)
        self.count = count
        self.jpegs = [make_jpeg(rng) for _ in range(24)]

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        image = Image.open(io.BytesIO(self.jpegs[index % len(self.jpegs)])).convert("RGB")
        image = image.resize((SIZE, SIZE), Image.BILINEAR)
        pixels = (np.asarray(image, dtype=np.float32) / 255 - MEAN) / STD
        return torch.from_numpy(pixels).permute(2, 0, 1), index


def double_conv(inputs, outputs):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
        nn.Conv2d(outputs, outputs, 3, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        pairs = [(WIDTHS[i], WIDTHS[i + 1]) for i in range(len(WIDTHS) - 1)]
        self.stem = double_conv(3, WIDTHS[0])
        self.down = nn.ModuleList(double_conv(narrow, wide) for narrow, wide in pairs)
        self.up = nn.ModuleList(double_conv(narrow + wide, narrow) for narrow, wide in reversed(pairs))
        self.head = nn.Conv2d(WIDTHS[0], len(CLASSES), 1)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, nonlinearity="relu")

    def forward(self, x):
        x = self.stem(x)
        skips = []
        for block in self.down:
            skips.append(x)
            x = block(F.max_pool2d(x, 2))
        for block in self.up:
            x = F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=False)
            x = block(torch.cat([skips.pop(), x], dim=1))
        return self.head(x)


@torch.no_grad()
def main():
    loader = DataLoader(Tiles(100_000), batch_size=BATCH)
    model = UNet().to(device).eval()
    results = deque(maxlen=256)

    step = 0
    start = time.perf_counter()
    while True:
        for images, indices in loader:
            logits = model(images.to(device))
            confidence, labels = logits.softmax(dim=1).max(dim=1)
            masks = labels.to(torch.uint8).cpu().numpy()
            scores = confidence.mean(dim=(1, 2)).tolist()
            for i, mask in enumerate(masks):
                cover = np.bincount(mask.ravel(), minlength=len(CLASSES)) / mask.size
                results.append({"tile": int(indices[i]), "mask": mask, "cover": cover, "confidence": scores[i]})

            step += 1
            if step % 50 == 0:
                if device == "cuda":
                    torch.cuda.synchronize()
                ms = (time.perf_counter() - start) * 1000 / 50
                commonest = CLASSES[np.mean([result["cover"] for result in results], axis=0).argmax()]
                score = np.mean([result["confidence"] for result in results])
                print(f"step {step}: mostly {commonest}, confidence {score:.4f}, {ms:.3f} ms/step", flush=True)
                start = time.perf_counter()


if __name__ == "__main__":
    main()
