# mypy: ignore-errors
"""Run a NAFNet-style network over blurred, noisy JPEG images and record the PSNR of each result."""

import csv
import io
import os
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

SMALL = os.environ.get("SMALL") == "1"
SIZE, WIDTH, BATCH, IMAGES = (32, 8, 2, 16) if SMALL else (384, 32, 8, 800_000)
DEPTHS, LOG_EVERY, SAVE_EVERY = ((1, 1), 2, 4) if SMALL else ((2, 2, 4, 6), 5, 200)
OUT_DIR = Path("restored")


class DegradedScenes(Dataset):
    """Pairs of a degraded image and its clean original."""

    def __len__(self) -> int:
        return IMAGES

    def __getitem__(self, index: int) -> tuple[int, Tensor, Tensor]:
        rng = np.random.default_rng(index)
        clean = Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8)).resize((SIZE, SIZE))
        draw = ImageDraw.Draw(clean)
        for _ in range(20):
            draw.polygon(rng.integers(SIZE, size=6).tolist(), fill=tuple(rng.integers(256, size=3).tolist()))
        blurred = np.asarray(clean.filter(ImageFilter.GaussianBlur(rng.uniform(0.5, 2.5))))
        noisy = np.clip(blurred + rng.integers(-12, 13, blurred.shape, dtype=np.int16), 0, 255).astype(np.uint8)
        buffer = io.BytesIO()
        Image.fromarray(noisy).save(buffer, "JPEG", quality=int(rng.integers(30, 80)))
        return index, to_tensor(Image.open(buffer)), to_tensor(clean)


def to_tensor(image: Image.Image) -> Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous().float() / 255


class ChannelNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        centred = x - x.mean(dim=1, keepdim=True)
        x = centred / (centred.pow(2).mean(dim=1, keepdim=True) + self.eps).sqrt()
        return self.weight[:, None, None] * x + self.bias[:, None, None]


class GatedBlock(nn.Module):
    def __init__(self, c: int) -> None:
        super().__init__()
        depthwise = nn.Conv2d(2 * c, 2 * c, 3, padding=1, groups=2 * c)
        self.spatial = nn.Sequential(ChannelNorm(c), nn.Conv2d(c, 2 * c, 1), depthwise)
        self.attention = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(c, c, 1))
        self.expand = nn.Sequential(ChannelNorm(c), nn.Conv2d(c, 2 * c, 1))
        self.proj1, self.proj2 = nn.Conv2d(c, c, 1), nn.Conv2d(c, c, 1)

    def forward(self, x: Tensor) -> Tensor:
        a, b = self.spatial(x).chunk(2, dim=1)
        gated = a * b
        x = x + self.proj1(gated * self.attention(gated))
        a, b = self.expand(x).chunk(2, dim=1)
        return x + self.proj2(a * b)


class Restorer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem, self.tail = nn.Conv2d(3, WIDTH, 3, padding=1), nn.Conv2d(WIDTH, 3, 3, padding=1)
        self.encoders, self.downs, self.ups, self.decoders = (nn.ModuleList() for _ in range(4))
        for level, depth in enumerate(DEPTHS[:-1]):
            c = WIDTH * 2**level
            self.encoders.append(nn.Sequential(*(GatedBlock(c) for _ in range(depth))))
            self.downs.append(nn.Conv2d(c, 2 * c, 2, stride=2))
            self.ups.insert(0, nn.Sequential(nn.Conv2d(2 * c, 4 * c, 1, bias=False), nn.PixelShuffle(2)))
            self.decoders.insert(0, GatedBlock(c))
        self.middle = nn.Sequential(*(GatedBlock(2 * c) for _ in range(DEPTHS[-1])))

    def forward(self, image: Tensor) -> Tensor:
        x, skips = self.stem(image), []
        for encoder, down in zip(self.encoders, self.downs, strict=True):
            skips.append(encoder(x))
            x = down(skips[-1])
        x = self.middle(x)
        for up, decoder in zip(self.ups, self.decoders, strict=True):
            x = decoder(up(x) + skips.pop())
        return (image + 0.1 * self.tail(x)).clamp(0, 1)


def save(rows: list[tuple[int, float]], preview: Tensor) -> None:
    with (OUT_DIR / "psnr.csv").open("a", newline="") as file:
        csv.writer(file).writerows(rows)
    pixels = (preview * 255).round().byte().permute(1, 2, 0).cpu().numpy()
    Image.fromarray(pixels).save(OUT_DIR / f"{rows[-1][0]:07d}.png")


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model = Restorer().to(device).eval()
    loader = DataLoader(DegradedScenes(), batch_size=BATCH, num_workers=2)
    OUT_DIR.mkdir(exist_ok=True)
    (OUT_DIR / "psnr.csv").write_text("image,psnr\n")
    rows, tick = [], time.perf_counter()
    for step, (ids, degraded, clean) in enumerate(loader, start=1):
        restored = model(degraded.to(device))
        psnr = -10 * (restored - clean.to(device)).pow(2).mean(dim=(1, 2, 3)).log10()
        rows += zip(ids.tolist(), psnr.tolist(), strict=True)
        if step % LOG_EVERY == 0:
            ms = 1000 * (time.perf_counter() - tick) / LOG_EVERY
            recent = np.mean([score for _, score in rows[-BATCH * LOG_EVERY :]])
            print(f"batch {step}/{len(loader)} psnr {recent:.3f} dB {ms:.2f} ms/step", flush=True)
            if step % SAVE_EVERY == 0:
                save(rows, restored[-1])
                rows = []
            tick = time.perf_counter()
    if rows:
        save(rows, restored[-1])


if __name__ == "__main__":
    main()
