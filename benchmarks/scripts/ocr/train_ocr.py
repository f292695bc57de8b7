"""Train a CNN + transformer text-line recogniser with CTC on rendered invoice fields."""
# mypy: ignore-errors

import math
import os
import random
import string
import time

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from torch import nn
from torch.utils.data import DataLoader, Dataset

SMALL = os.environ.get("SMALL") == "1"
BATCH_SIZE = 4 if SMALL else 128
WIDTH, HEIGHT = (96 if SMALL else 384), 32
MAX_CHARS = 4 if SMALL else 20
CHANNELS = 4 if SMALL else 64
DIM, DEPTH, HEADS = (32, 1, 2) if SMALL else (512, 6, 8)
STEPS = 400 if SMALL else 300_000
WARMUP = 20 if SMALL else 500
LOG_EVERY = 20
ALPHABET = string.digits + string.ascii_uppercase + "-/.#"  # class 0 is the CTC blank

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def render_glyphs(size):
    font = ImageFont.load_default(size)
    glyphs = []
    for char in ALPHABET:
        glyph = Image.new("L", (math.ceil(font.getlength(char)), size + 4))
        ImageDraw.Draw(glyph).text((0, 0), char, fill=255, font=font)
        glyphs.append(glyph)
    return glyphs


class RenderedLines(Dataset):
    def __init__(self, length):
        self.length = length
        self.fonts = [render_glyphs(size) for size in (16, 18, 20, 22)]

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        rng = random.Random(index)
        glyphs = rng.choice(self.fonts)
        image = Image.new("L", (WIDTH, HEIGHT), rng.randint(170, 255))
        ink, x, label = rng.randint(0, 80), rng.randint(1, 8), []
        for _ in range(rng.randint(MAX_CHARS // 2, MAX_CHARS)):
            char = rng.randrange(len(ALPHABET))
            if x + glyphs[char].width > WIDTH:
                break
            image.paste(ink, (x, rng.randint(2, 5)), glyphs[char])
            x += glyphs[char].width + rng.randint(0, 3)
            label.append(char + 1)
        image = image.rotate(rng.uniform(-1, 1), Image.BILINEAR, fillcolor=220)
        if rng.random() < 0.5:
            image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1.0)))
        pixels = np.asarray(image, dtype=np.float32) / 127.5 - 1
        pixels += np.random.default_rng(index).normal(0, 0.08, pixels.shape)
        target = torch.tensor(label + [0] * (MAX_CHARS - len(label)))
        return torch.from_numpy(pixels)[None], target, len(label)


class SelfAttention(nn.Module):
    def __init__(self, dim, heads, dropout):
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(dim, 3 * dim)
        self.proj = nn.Linear(dim, dim)
        self.drop = nn.Dropout(dropout)

    def forward(self, x):
        b, t, d = x.shape
        q, k, v = self.qkv(x).reshape(b, t, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        scores = q @ k.transpose(-2, -1) / math.sqrt(q.size(-1))
        out = self.drop(scores.softmax(dim=-1)) @ v
        return self.proj(out.transpose(1, 2).reshape(b, t, d))


class Block(nn.Module):
    def __init__(self, dim, heads, dropout=0.1):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(dim), nn.LayerNorm(dim)
        self.attn = SelfAttention(dim, heads, dropout)
        self.mlp = nn.Sequential(nn.Linear(dim, 4 * dim), nn.GELU(), nn.Linear(4 * dim, dim), nn.Dropout(dropout))

    def forward(self, x):
        x = x + self.attn(self.norm1(x))
        return x + self.mlp(self.norm2(x))


def conv(cin, cout, stride=1):
    return nn.Sequential(nn.Conv2d(cin, cout, 3, stride, 1, bias=False), nn.BatchNorm2d(cout), nn.ReLU(inplace=True))


class Recogniser(nn.Module):
    def __init__(self):
        super().__init__()
        c = CHANNELS
        self.cnn = nn.Sequential(
            conv(1, c),
            nn.MaxPool2d(2),
            conv(c, 2 * c),
            nn.MaxPool2d(2),
            conv(2 * c, 4 * c),
            conv(4 * c, 4 * c, stride=(2, 1)),
            conv(4 * c, 4 * c, stride=(2, 1)),
        )
        self.embed = nn.Linear(4 * c * HEIGHT // 16, DIM)
        self.position = nn.Parameter(torch.randn(1, WIDTH // 4, DIM) * 0.02)
        self.blocks = nn.Sequential(*[Block(DIM, HEADS) for _ in range(DEPTH)])
        self.head = nn.Sequential(nn.LayerNorm(DIM), nn.Linear(DIM, len(ALPHABET) + 1))

    def forward(self, images):
        columns = self.cnn(images).permute(0, 3, 1, 2).flatten(2)
        return self.head(self.blocks(self.embed(columns) + self.position))


def line_accuracy(logits, targets):
    correct = 0
    for path, target in zip(logits.argmax(-1).cpu(), targets.cpu(), strict=False):
        path = torch.unique_consecutive(path)
        correct += path[path != 0].tolist() == target[target != 0].tolist()
    return correct / len(targets)


def lr_factor(step):
    return min((step + 1) / WARMUP, 0.5 * (1 + math.cos(math.pi * step / STEPS)))


def main():
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    dataset = RenderedLines(STEPS * BATCH_SIZE)
    loader = DataLoader(dataset, batch_size=BATCH_SIZE, num_workers=0 if SMALL else 2)
    model = Recogniser().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, weight_decay=0.05)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lr_factor)
    frames = torch.full((BATCH_SIZE,), WIDTH // 4)

    running, start = 0.0, time.perf_counter()
    for step, (images, targets, lengths) in enumerate(loader, 1):
        images, targets = images.to(device), targets.to(device)
        optimizer.zero_grad()
        logits = model(images)
        log_probs = logits.log_softmax(-1).transpose(0, 1)
        loss = F.ctc_loss(log_probs, targets, frames, lengths, zero_infinity=True)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        optimizer.step()
        scheduler.step()
        running += loss.item()

        if step % LOG_EVERY == 0:
            accuracy = line_accuracy(logits, targets)
            now = time.perf_counter()
            ms = (now - start) * 1000 / LOG_EVERY
            print(f"step {step} loss {running / LOG_EVERY:.4f} line acc {accuracy:.3f} {ms:.1f} ms/step", flush=True)
            running, start = 0.0, now

    torch.save(model.state_dict(), "recogniser.pt")


if __name__ == "__main__":
    main()
