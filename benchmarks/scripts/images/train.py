# mypy: ignore-errors
"""Train a ResNet-18 to tell ten noisy textures apart."""

import os
import random
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageOps
from torch import nn
from torch.utils.data import DataLoader, Dataset

SMALL = os.environ.get("SMALL") == "1"
SIZE, BATCH, CLASSES = (16, 8, 10) if SMALL else (64, 128, 10)


class Textures(Dataset):
    def __init__(self, count):
        rng = np.random.default_rng(0)
        textures = rng.integers(128, size=(CLASSES, 4, 4, 3), dtype=np.uint8).repeat(10, axis=1).repeat(10, axis=2)
        self.labels = rng.integers(CLASSES, size=count)
        self.images = textures[self.labels] + rng.integers(128, size=(count, 40, 40, 3), dtype=np.uint8)

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        image = Image.fromarray(self.images[index]).rotate(random.uniform(-15, 15), Image.BILINEAR)
        left, top = random.randint(0, 8), random.randint(0, 8)
        image = image.crop((left, top, left + 32, top + 32)).resize((SIZE, SIZE), Image.BILINEAR)
        if random.random() < 0.5:
            image = ImageOps.mirror(image)
        image = ImageEnhance.Brightness(image).enhance(random.uniform(0.7, 1.3))
        pixels = np.asarray(image, dtype=np.float32).transpose(2, 0, 1).copy()
        return torch.from_numpy(pixels / 127.5 - 1), int(self.labels[index])


def build_model():
    if SMALL:
        features = [nn.Conv2d(3, 8, 3, stride=2, padding=1), nn.BatchNorm2d(8), nn.ReLU()]
        return nn.Sequential(*features, nn.AvgPool2d(2), nn.Flatten(), nn.Linear(128, CLASSES))
    from torchvision.models import resnet18

    return resnet18(num_classes=CLASSES)


def train_epoch(model, loader, optimizer, device, epoch):
    start = time.perf_counter()
    for step, (images, labels) in enumerate(loader, 1):
        images, labels = images.to(device), labels.to(device)
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        if step % 50 == 0:
            if device == "cuda":
                torch.cuda.synchronize()
            ms = (time.perf_counter() - start) * 1000 / 50
            print(f"epoch {epoch} step {step}: loss {loss.item():.4f}, {ms:.3f} ms/step", flush=True)
            start = time.perf_counter()


def main():
    random.seed(0)
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    loader = DataLoader(Textures(200 * BATCH), batch_size=BATCH, shuffle=True)
    model = build_model().to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, weight_decay=5e-4)
    for epoch in range(1_000_000):
        train_epoch(model, loader, optimizer, device, epoch)
        torch.save({"model": model.state_dict(), "epoch": epoch}, Path(__file__).parent / "last.pth")


if __name__ == "__main__":
    main()
