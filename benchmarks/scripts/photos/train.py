# mypy: ignore-errors
"""Train a residual network with squeeze-and-excitation on a folder of photos. Run `python data/make.py` first."""

import os
import random
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageEnhance, ImageOps
from torch import nn
from torch.utils.data import DataLoader, Dataset

SMALL = os.environ.get("SMALL") == "1"
SIZE, WIDTHS, BATCH = (32, (8, 16), 8) if SMALL else (112, (64, 128, 256, 512), 48)
EPOCHS = 100_000
MEAN = np.array([0.485, 0.456, 0.406], dtype=np.float32)
STD = np.array([0.229, 0.224, 0.225], dtype=np.float32)
HERE = Path(__file__).parent
device = "cuda" if torch.cuda.is_available() else "cpu"


class Photos(Dataset):
    def __init__(self, root):
        self.classes = sorted(folder.name for folder in root.glob("class_*"))
        self.samples = [
            (path, label) for label, name in enumerate(self.classes) for path in sorted((root / name).glob("*.jpg"))
        ]
        if not self.samples:
            raise SystemExit(f"no photos in {root}: run `python data/make.py` first")

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        path, label = self.samples[index]
        image = Image.open(path).convert("RGB")
        side = int(min(image.size) * random.uniform(0.6, 1.0))
        left, top = random.randint(0, image.width - side), random.randint(0, image.height - side)
        image = image.crop((left, top, left + side, top + side)).resize((SIZE, SIZE), Image.BILINEAR)
        if random.random() < 0.5:
            image = ImageOps.mirror(image)
        image = ImageEnhance.Brightness(image).enhance(random.uniform(0.7, 1.3))
        image = ImageEnhance.Color(image).enhance(random.uniform(0.7, 1.3))
        pixels = (np.asarray(image, dtype=np.float32) / 255 - MEAN) / STD
        if random.random() < 0.25:
            y, x = np.random.randint(0, SIZE - SIZE // 4, 2)
            pixels[y : y + SIZE // 4, x : x + SIZE // 4] = 0
        return torch.from_numpy(pixels.transpose(2, 0, 1).copy()), label


def conv_bn(inputs, outputs, kernel, stride=1):
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.first = conv_bn(inputs, outputs, 3, stride)
        self.second = conv_bn(outputs, outputs, 3)
        self.gate = nn.Sequential(nn.Linear(outputs, outputs // 4), nn.ReLU(), nn.Linear(outputs // 4, outputs))
        self.shortcut = nn.Identity() if stride == 1 and inputs == outputs else conv_bn(inputs, outputs, 1, stride)

    def forward(self, x):
        y = self.second(F.relu(self.first(x)))
        y = y * self.gate(y.mean(dim=(2, 3))).sigmoid()[:, :, None, None]
        return F.relu(y + self.shortcut(x))


class Net(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.stem = conv_bn(3, WIDTHS[0], 5, stride=2)
        blocks = [Block(WIDTHS[0], WIDTHS[0], 1)]
        blocks += [Block(WIDTHS[i], WIDTHS[i + 1], 2) for i in range(len(WIDTHS) - 1)]
        self.blocks = nn.Sequential(*blocks, Block(WIDTHS[-1], WIDTHS[-1], 1))
        self.head = nn.Linear(WIDTHS[-1], classes)

    def forward(self, images):
        return self.head(self.blocks(F.relu(self.stem(images))).mean(dim=(2, 3)))


def main():
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    dataset = Photos(HERE / "data")
    loader = DataLoader(dataset, batch_size=BATCH, shuffle=True, drop_last=True)
    model = Net(len(dataset.classes)).to(device)
    criterion = nn.CrossEntropyLoss(label_smoothing=0.1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=5e-4)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, T_0=30)

    step, total_loss, correct = 0, 0.0, 0
    start = time.perf_counter()
    for epoch in range(1, EPOCHS + 1):
        model.train()
        for images, labels in loader:
            images, labels = images.to(device), labels.to(device)
            optimizer.zero_grad()
            logits = model(images)
            loss = criterion(logits, labels)
            loss.backward()
            optimizer.step()
            total_loss += loss.item()
            correct += (logits.argmax(dim=1) == labels).sum().item()

            step += 1
            if step % 100 == 0:
                if device == "cuda":
                    torch.cuda.synchronize()
                ms = (time.perf_counter() - start) * 1000 / 100
                scores = f"loss {total_loss / 100:.4f}, accuracy {correct / (100 * BATCH):.3f}"
                print(f"epoch {epoch} step {step}: {scores}, {ms:.3f} ms/step", flush=True)
                total_loss, correct = 0.0, 0
                start = time.perf_counter()
        scheduler.step()

        if epoch % 5 == 0:
            paused = time.perf_counter()
            state = {"epoch": epoch, "model": model.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save(state, HERE / "checkpoint.pt")
            start += time.perf_counter() - paused


if __name__ == "__main__":
    main()
