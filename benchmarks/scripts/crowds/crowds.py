# mypy: ignore-errors
"""Count people in crowd images by regressing a density map with a dilated VGG and multi-scale context."""

import os
import random
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

SMALL = os.environ.get("SMALL") == "1"
CROP = 48 if SMALL else 256
WIDTH = 4 if SMALL else 64
BATCH_SIZE = 4 if SMALL else 16
TRAIN_SIZE = 160 if SMALL else 9600
VAL_SIZE = 8 if SMALL else 320
EPOCHS = 2 if SMALL else 100
STRIDE = 8
DENSITY_SCALE = 10.0
LOG_EVERY = 20
OUT_DIR = Path("checkpoints")


class CrowdScenes(Dataset):
    """People scattered over a textured ground, drawn smaller towards the horizon."""

    def __init__(self, size, train):
        self.size = size
        self.train = train
        jitter = [transforms.ColorJitter(0.3, 0.3), transforms.RandomGrayscale(0.1)] if train else []
        normalize = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
        self.transform = transforms.Compose([*jitter, transforms.ToTensor(), normalize])

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        rng = np.random.default_rng([index, int(self.train)])
        ground = rng.integers(90, 200, (8, 8, 3), dtype=np.uint8)
        image = Image.fromarray(ground).resize((CROP, CROP), Image.BILINEAR)
        heads = rng.uniform(0, CROP, (rng.integers(4, CROP // 2), 2))
        heads = heads[heads[:, 1].argsort()]
        clothes = rng.integers(0, 256, (len(heads), 3))
        draw = ImageDraw.Draw(image)
        for (x, y), colour in zip(heads.tolist(), clothes.tolist(), strict=True):
            r = 1.5 + 4 * y / CROP
            draw.rectangle([x - 1.3 * r, y + r, x + 1.3 * r, y + 5 * r], fill=tuple(colour))
            draw.ellipse([x - r, y - r, x + r, y + r], fill=(55, 40, 30))
        if self.train and random.random() < 0.5:
            image = image.transpose(Image.FLIP_LEFT_RIGHT)
            heads[:, 0] = CROP - heads[:, 0]

        # One Gaussian of unit mass per head, at the resolution of the network's output.
        cells = np.arange(CROP // STRIDE) + 0.5
        kernels = np.exp(-0.5 * (cells - heads[:, :, None] / STRIDE) ** 2)
        kernels /= kernels.sum(-1, keepdims=True)
        density = np.einsum("ny,nx->yx", kernels[:, 1], kernels[:, 0]) * DENSITY_SCALE
        return self.transform(image), torch.tensor(density[None], dtype=torch.float32)


def conv_stack(channels, config, dilation=1):
    layers = []
    for item in config:
        if item == "M":
            layers.append(nn.MaxPool2d(2))
            continue
        conv = nn.Conv2d(channels, item * WIDTH, 3, padding=dilation, dilation=dilation, bias=False)
        channels = item * WIDTH
        layers += [conv, nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class ScaleContext(nn.Module):
    def __init__(self, channels, sizes=(1, 2, 4, 8)):
        super().__init__()
        self.scales = nn.ModuleList(
            nn.Sequential(nn.AdaptiveAvgPool2d(size), nn.Conv2d(channels, channels, 1, bias=False)) for size in sizes
        )
        self.gate = nn.Conv2d(channels, channels, 1)
        self.merge = nn.Conv2d(2 * channels, channels, 1)

    def forward(self, x):
        pooled = [F.interpolate(scale(x), size=x.shape[-2:], mode="bilinear") for scale in self.scales]
        weights = [torch.sigmoid(self.gate(x - p)) for p in pooled]
        context = sum(w * p for w, p in zip(weights, pooled, strict=True)) / (sum(weights) + 1e-6)
        return F.relu(self.merge(torch.cat([x, context], dim=1)))


class CrowdNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.frontend = conv_stack(3, [1, 1, "M", 2, 2, "M", 4, 4, 4, "M", 8, 8, 8])
        self.context = ScaleContext(8 * WIDTH)
        self.backend = conv_stack(8 * WIDTH, [8, 8, 8, 4, 2, 1], dilation=2)
        self.head = nn.Conv2d(WIDTH, 1, 1)

    def forward(self, x):
        return self.head(self.backend(self.context(self.frontend(x))))


def count(density):
    return density.sum(dim=(1, 2, 3)) / DENSITY_SCALE


@torch.no_grad()
def evaluate(model, loader, device):
    model.eval()
    errors = []
    for images, density in loader:
        predicted = model(images.to(device))
        errors += (count(predicted).cpu() - count(density)).tolist()
    return float(np.abs(errors).mean()), float(np.sqrt(np.square(errors).mean()))


def main():
    random.seed(0)
    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    OUT_DIR.mkdir(exist_ok=True)

    train_set, val_set = CrowdScenes(TRAIN_SIZE, train=True), CrowdScenes(VAL_SIZE, train=False)
    train_loader = DataLoader(train_set, batch_size=BATCH_SIZE, shuffle=True, drop_last=True)
    val_loader = DataLoader(val_set, batch_size=BATCH_SIZE)

    model = CrowdNet().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, weight_decay=1e-4)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)

    step, best_mae = 0, float("inf")
    for epoch in range(EPOCHS):
        model.train()
        losses, errors = [], []
        tick = time.perf_counter()
        for images, density in train_loader:
            images, density = images.to(device), density.to(device)
            predicted = model(images)
            count_error = F.l1_loss(count(predicted), count(density))
            loss = F.mse_loss(predicted, density) + 0.005 * count_error

            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 5.0)
            optimizer.step()

            losses.append(loss.item())
            errors.append(count_error.item())
            step += 1
            if step % LOG_EVERY == 0:
                if device.type == "cuda":
                    torch.cuda.synchronize()
                ms = (time.perf_counter() - tick) * 1000 / LOG_EVERY
                print(
                    f"epoch {epoch} step {step} loss {np.mean(losses[-LOG_EVERY:]):.4f} "
                    f"mae {np.mean(errors[-LOG_EVERY:]):.2f} {ms:.1f} ms/step",
                    flush=True,
                )
                tick = time.perf_counter()

        scheduler.step()
        mae, rmse = evaluate(model, val_loader, device)
        print(f"epoch {epoch} train loss {np.mean(losses):.4f} val mae {mae:.2f} rmse {rmse:.2f}", flush=True)
        state = {
            "epoch": epoch,
            "model": model.state_dict(),
            "optimizer": optimizer.state_dict(),
            "scheduler": scheduler.state_dict(),
        }
        torch.save(state, OUT_DIR / "last.pt")
        if mae < best_mae:
            best_mae = mae
            torch.save(model.state_dict(), OUT_DIR / "best.pt")
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
