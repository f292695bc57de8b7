# mypy: ignore-errors
"""Train a small FCOS-style detector on synthetic pictures of shapes."""

import math
import os
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw, ImageOps
from torch import nn
from torch.utils.data import DataLoader, Dataset

SMALL = os.environ.get("SMALL") == "1"
IMAGE_SIZE = 64 if SMALL else 320
BATCH_SIZE = 2 if SMALL else 32
WIDTH = 8 if SMALL else 64
STEPS_PER_EPOCH = 300 if SMALL else 1000
EPOCHS = 500
WARMUP_STEPS = 200
LR = 1e-3
PRINT_EVERY = 50
CLASSES = ["rectangle", "ellipse", "triangle", "diamond", "cross"]
STRIDES = [8, 16, 32]
SIZE_RANGES = [(0, 32), (32, 64), (64, 1e5)]


class ShapesDataset(Dataset):
    def __init__(self, length, seed, augment):
        self.length = length
        self.seed = seed
        self.augment = augment

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        rng = np.random.default_rng([self.seed, index])
        background = rng.integers(0, 110, (8, 8, 3), dtype=np.uint8)
        image = Image.fromarray(background)
        image = image.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BILINEAR)
        draw = ImageDraw.Draw(image)
        boxes, labels = [], []
        for _ in range(rng.integers(2, 9)):
            w, h = rng.uniform(max(12, 0.06 * IMAGE_SIZE), 0.45 * IMAGE_SIZE, 2)
            x0, y0 = rng.uniform(0, IMAGE_SIZE - w), rng.uniform(0, IMAGE_SIZE - h)
            box = [x0, y0, x0 + w, y0 + h]
            label = int(rng.integers(len(CLASSES)))
            colour = tuple(rng.integers(100, 256, 3).tolist())
            draw_shape(draw, CLASSES[label], box, colour)
            boxes.append(box)
            labels.append(label)

        boxes = torch.tensor(boxes, dtype=torch.float32)
        if self.augment and torch.rand(1) < 0.5:
            image = ImageOps.mirror(image)
            boxes[:, [0, 2]] = IMAGE_SIZE - boxes[:, [2, 0]]
        image = torch.from_numpy(np.array(image)).permute(2, 0, 1).float() / 255
        image = (image - 0.45) / 0.25
        return image, {"boxes": boxes, "labels": torch.tensor(labels)}


def draw_shape(draw, name, box, colour):
    x0, y0, x1, y1 = box
    cx, cy = (x0 + x1) / 2, (y0 + y1) / 2
    if name == "rectangle":
        draw.rectangle(box, fill=colour)
    elif name == "ellipse":
        draw.ellipse(box, fill=colour)
    elif name == "triangle":
        draw.polygon([(x0, y1), (x1, y1), (cx, y0)], fill=colour)
    elif name == "diamond":
        draw.polygon([(x0, cy), (cx, y0), (x1, cy), (cx, y1)], fill=colour)
    else:
        draw.line([(x0, cy), (x1, cy)], fill=colour, width=5)
        draw.line([(cx, y0), (cx, y1)], fill=colour, width=5)


def collate(batch):
    images, targets = zip(*batch, strict=True)
    return torch.stack(images), list(targets)


def conv_bn(c_in, c_out, kernel=3, stride=1):
    conv = nn.Conv2d(c_in, c_out, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(c_out))


class Block(nn.Module):
    def __init__(self, c_in, c_out, stride=1):
        super().__init__()
        self.conv1 = conv_bn(c_in, c_out, stride=stride)
        self.conv2 = conv_bn(c_out, c_out)
        self.skip = nn.Identity() if stride == 1 else conv_bn(c_in, c_out, 1, stride)

    def forward(self, x):
        return F.relu(self.conv2(F.relu(self.conv1(x))) + self.skip(x))


def tower(channels, depth=3):
    layers = []
    for _ in range(depth):
        layers.append(nn.Conv2d(channels, channels, 3, padding=1))
        layers.append(nn.GroupNorm(8, channels))
        layers.append(nn.ReLU())
    return nn.Sequential(*layers)


class Detector(nn.Module):
    def __init__(self, width, num_classes):
        super().__init__()
        self.stem = nn.Sequential(
            conv_bn(3, width, 7, 2),
            nn.ReLU(),
            nn.MaxPool2d(3, 2, 1),
            Block(width, width),
            Block(width, width),
        )
        widths = [2 * width, 4 * width, 8 * width]
        neck = 2 * width
        self.stages = nn.ModuleList(nn.Sequential(Block(c // 2, c, 2), Block(c, c)) for c in widths)
        self.lateral = nn.ModuleList(nn.Conv2d(c, neck, 1) for c in widths)
        self.smooth = nn.ModuleList(nn.Conv2d(neck, neck, 3, padding=1) for _ in widths)
        self.cls_tower = tower(neck)
        self.box_tower = tower(neck)
        self.cls_out = nn.Conv2d(neck, num_classes, 3, padding=1)
        self.box_out = nn.Conv2d(neck, 4, 3, padding=1)
        self.ctr_out = nn.Conv2d(neck, 1, 3, padding=1)
        nn.init.constant_(self.cls_out.bias, -math.log(99))

    def forward(self, images):
        x = self.stem(images)
        features = []
        for stage, lateral in zip(self.stages, self.lateral, strict=True):
            x = stage(x)
            features.append(lateral(x))
        for i in (1, 0):
            features[i] = features[i] + F.interpolate(features[i + 1], scale_factor=2)

        logits, distances, centres = [], [], []
        for feature, smooth, stride in zip(features, self.smooth, STRIDES, strict=True):
            feature = smooth(feature)
            c, b = self.cls_tower(feature), self.box_tower(feature)
            logits.append(self.cls_out(c).flatten(2))
            distances.append(F.softplus(self.box_out(b)).flatten(2) * stride)
            centres.append(self.ctr_out(b).flatten(1))
        return {
            "logits": torch.cat(logits, 2).transpose(1, 2),
            "distances": torch.cat(distances, 2).transpose(1, 2),
            "centreness": torch.cat(centres, 1),
        }


def make_points(device):
    """One row for each output location: x, y, and the box sizes it is responsible for."""
    points = []
    for stride, (low, high) in zip(STRIDES, SIZE_RANGES, strict=True):
        ticks = range(stride // 2, IMAGE_SIZE, stride)
        points += [(x, y, low, high) for y in ticks for x in ticks]
    return torch.tensor(points, dtype=torch.float32, device=device)


def assign(points, boxes, labels):
    """Match each location with the smallest box that covers it; -1 is background."""
    xy = points[:, None, :2]
    ltrb = torch.cat([xy - boxes[:, :2], boxes[:, 2:] - xy], -1)
    reach = ltrb.amax(-1)
    valid = (ltrb.amin(-1) > 0) & (reach > points[:, 2:3]) & (reach <= points[:, 3:4])
    areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
    smallest, match = torch.where(valid, areas, math.inf).min(1)
    matched = ltrb[torch.arange(len(points), device=points.device), match]
    return torch.where(smallest.isfinite(), labels[match], -1), matched


def focal_loss(logits, labels, alpha=0.25, gamma=2):
    target = F.one_hot(labels + 1, len(CLASSES) + 1)[..., 1:].float()
    p = logits.sigmoid()
    ce = F.binary_cross_entropy_with_logits(logits, target, reduction="none")
    p_t = p * target + (1 - p) * (1 - target)
    alpha_t = alpha * target + (1 - alpha) * (1 - target)
    return (alpha_t * (1 - p_t) ** gamma * ce).sum()


def area(ltrb):
    return (ltrb[:, 0] + ltrb[:, 2]) * (ltrb[:, 1] + ltrb[:, 3])


def box_losses(pred, centre_logits, target):
    overlap = area(torch.minimum(pred, target))
    union = area(pred) + area(target) - overlap
    hull = area(torch.maximum(pred, target))
    giou = overlap / union - (hull - union) / hull
    near = torch.minimum(target[:, :2], target[:, 2:])
    far = torch.maximum(target[:, :2], target[:, 2:])
    ratio = near / far
    centreness = (ratio[:, 0] * ratio[:, 1]).sqrt()
    box = ((1 - giou) * centreness).sum() / centreness.sum().clamp(min=1e-6)
    centre = F.binary_cross_entropy_with_logits(centre_logits, centreness, reduction="sum")
    return box, centre


def compute_losses(outputs, targets, points):
    assigned = [assign(points, t["boxes"], t["labels"]) for t in targets]
    labels = torch.stack([a[0] for a in assigned])
    distances = torch.stack([a[1] for a in assigned])
    positive = labels >= 0
    count = positive.sum().clamp(min=1)
    cls = focal_loss(outputs["logits"], labels)
    box, centre = box_losses(outputs["distances"][positive], outputs["centreness"][positive], distances[positive])
    return {"cls": cls / count, "box": 2 * box, "centre": centre / count}


def to_device(images, targets, device):
    images = images.to(device)
    targets = [{k: v.to(device) for k, v in t.items()} for t in targets]
    return images, targets


def train_one_epoch(model, loader, optimizer, scheduler, points, device, epoch):
    model.train()
    running = defaultdict(float)
    start = time.perf_counter()
    for step, (images, targets) in enumerate(loader, 1):
        images, targets = to_device(images, targets, device)
        outputs = model(images)
        losses = compute_losses(outputs, targets, points)
        loss = sum(losses.values())
        if not math.isfinite(loss.item()):
            raise RuntimeError(f"loss is not finite: {losses}")

        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()

        for name, value in losses.items():
            running[name] += value.item()
        if step % PRINT_EVERY == 0:
            if device.type == "cuda":
                torch.cuda.synchronize()
            ms = (time.perf_counter() - start) * 1000 / PRINT_EVERY
            terms = " ".join(f"{k} {v / PRINT_EVERY:.4f}" for k, v in running.items())
            lr = scheduler.get_last_lr()[0]
            print(f"epoch {epoch} step {step} {terms} lr {lr:.2e} {ms:.3f} ms/step", flush=True)
            running.clear()
            start = time.perf_counter()


@torch.no_grad()
def evaluate(model, loader, points, device):
    model.eval()
    total = 0.0
    for images, targets in loader:
        images, targets = to_device(images, targets, device)
        outputs = model(images)
        total += sum(compute_losses(outputs, targets, points).values()).item()
    return total / len(loader)


def lr_factor(step):
    if step < WARMUP_STEPS:
        return (step + 1) / WARMUP_STEPS
    return 0.5 * (1 + math.cos(math.pi * step / (EPOCHS * STEPS_PER_EPOCH)))


def main():
    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    train_set = ShapesDataset(STEPS_PER_EPOCH * BATCH_SIZE, seed=0, augment=True)
    val_set = ShapesDataset(10 * BATCH_SIZE, seed=1, augment=False)
    options = {"batch_size": BATCH_SIZE, "collate_fn": collate, "num_workers": 0 if SMALL else 4}
    train_loader = DataLoader(train_set, shuffle=True, drop_last=True, **options)
    val_loader = DataLoader(val_set, **options)

    model = Detector(WIDTH, len(CLASSES)).to(device)
    points = make_points(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=LR, weight_decay=0.05)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lr_factor)

    for epoch in range(1, EPOCHS + 1):
        train_one_epoch(model, train_loader, optimizer, scheduler, points, device, epoch)
        val_loss = evaluate(model, val_loader, points, device)
        print(f"epoch {epoch} validation loss {val_loss:.4f}", flush=True)
        checkpoint = {
            "epoch": epoch,
            "model": model.state_dict(),
            "optimizer": optimizer.state_dict(),
            "scheduler": scheduler.state_dict(),
        }
        torch.save(checkpoint, Path(__file__).with_name("last.pt"))


if __name__ == "__main__":
    main()
