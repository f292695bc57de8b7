# mypy: ignore-errors
"""Train a wide, shallow convolutional classifier on noisy textures that are kept on the GPU."""

import os
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

SMALL = os.environ.get("SMALL") == "1"
IMAGES, SIZE, CLASSES, WIDTH, BATCH = (128, 16, 8, 8, 8) if SMALL else (8192, 128, 128, 512, 256)
device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
torch.set_float32_matmul_precision("high")


def conv(inputs, outputs, kernel=3, stride=1, padding=1):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()
    )


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = conv(3, WIDTH, kernel=4, stride=4, padding=0)
        self.fine = conv(WIDTH, WIDTH)
        self.down = conv(WIDTH, 2 * WIDTH, stride=2)
        self.coarse = nn.Sequential(conv(2 * WIDTH, 2 * WIDTH), conv(2 * WIDTH, 2 * WIDTH))
        self.head = nn.Linear(2 * WIDTH, CLASSES)

    def forward(self, pixels, targets):
        # The pixels are NHWC bytes, so the permuted view is channels-last already.
        x = self.stem((pixels.permute(0, 3, 1, 2).float() - 127.5) / 64)
        x = self.down(x + self.fine(x))
        x = x + self.coarse(x)
        return F.cross_entropy(self.head(x.mean(dim=(2, 3))), targets, label_smoothing=0.1)


labels = torch.randint(CLASSES, (IMAGES,), device=device)
textures = torch.randint(48, (CLASSES, 8, 8, 3), dtype=torch.uint8, device=device).repeat(1, SIZE // 8, SIZE // 8, 1)
images = textures[labels] + torch.randint(208, (IMAGES, SIZE, SIZE, 3), dtype=torch.uint8, device=device)

model = Classifier().to(device, memory_format=torch.channels_last)
model.compile(mode="reduce-overhead")
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, weight_decay=0.05, fused=True)

total_loss = torch.zeros((), device=device)
start = time.perf_counter()
for step in range(1, 100_000_000):
    rows = torch.randint(IMAGES, (BATCH,), device=device)
    optimizer.zero_grad(set_to_none=True)
    with torch.autocast(device, torch.bfloat16):
        loss = model(images[rows], labels[rows])
    loss.backward()
    optimizer.step()
    total_loss += loss.detach()

    if step % 50 == 0:
        if device == "cuda":
            torch.cuda.synchronize()
        ms = (time.perf_counter() - start) * 1000 / 50
        print(f"step {step}: loss {total_loss.item() / 50:.4f}, {ms:.3f} ms/step", flush=True)
        total_loss.zero_()
        if step % 500 == 0:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
            torch.save(state, Path(__file__).parent / "checkpoint.pt")
        start = time.perf_counter()
