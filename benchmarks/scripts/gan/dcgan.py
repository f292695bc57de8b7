# mypy: ignore-errors
"""Train a DCGAN on 64x64 pictures of coloured blobs."""

import os
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageOps
from torch import nn
from torch.utils.data import DataLoader, Dataset

SMALL = os.environ.get("SMALL") == "1"
NZ, WIDTH, BATCH, IMAGES, SAVE_EVERY = (8, 2, 2, 64, 100) if SMALL else (128, 128, 192, 9600, 500)
device = "cuda" if torch.cuda.is_available() else "cpu"


class Blobs(Dataset):
    def __init__(self):
        rng = np.random.default_rng(0)
        self.images = []
        for _ in range(IMAGES):
            image = Image.new("RGB", (64, 64), tuple(rng.integers(10, 90, 3).tolist()))
            x, y, w, h = rng.integers(10, 32, 4).tolist()
            ImageDraw.Draw(image).ellipse((x, y, x + w, y + h), fill=tuple(rng.integers(100, 250, 3).tolist()))
            self.images.append(image)

    def __len__(self):
        return len(self.images)

    def __getitem__(self, i):
        image = ImageOps.mirror(self.images[i]) if torch.rand(1) < 0.5 else self.images[i]
        return torch.from_numpy(np.array(image, dtype=np.float32).transpose(2, 0, 1) / 127.5 - 1)


def up(cin, cout, stride=2, padding=1):
    return [nn.ConvTranspose2d(cin, cout, 4, stride, padding, bias=False), nn.BatchNorm2d(cout), nn.ReLU(True)]


def down(cin, cout):
    return [nn.Conv2d(cin, cout, 4, 2, 1, bias=False), nn.BatchNorm2d(cout), nn.LeakyReLU(0.2, True)]


def main():
    torch.manual_seed(999)
    w = WIDTH
    body = up(NZ, 4 * w, 1, 0) + up(4 * w, 4 * w) + up(4 * w, 2 * w) + up(2 * w, w)
    gen = nn.Sequential(*body, nn.ConvTranspose2d(w, 3, 4, 2, 1), nn.Tanh()).to(device)
    body = [nn.Conv2d(3, w, 4, 2, 1), nn.LeakyReLU(0.2, True), *down(w, 2 * w), *down(2 * w, 4 * w)]
    disc = nn.Sequential(*body, nn.Flatten(), nn.Linear(4 * w * 8 * 8, 1)).to(device)
    opt_g = torch.optim.Adam(gen.parameters(), lr=2e-4, betas=(0.5, 0.999))
    opt_d = torch.optim.Adam(disc.parameters(), lr=1e-4, betas=(0.5, 0.999))
    criterion = nn.BCEWithLogitsLoss()
    loader = DataLoader(Blobs(), batch_size=BATCH, shuffle=True, drop_last=True)
    ones, zeros = torch.ones(BATCH, 1, device=device), torch.zeros(BATCH, 1, device=device)

    step, total_d, total_g, start = 0, 0.0, 0.0, time.perf_counter()
    while True:
        for real in loader:
            real = real.to(device)
            noise = torch.randn(BATCH, NZ, 1, 1, device=device)

            opt_d.zero_grad()
            fake = gen(noise)
            loss_d = criterion(disc(real), 0.9 * ones) + criterion(disc(fake.detach()), zeros)
            loss_d.backward()
            opt_d.step()

            opt_g.zero_grad()
            loss_g = criterion(disc(fake), ones)
            loss_g.backward()
            opt_g.step()

            total_d += loss_d.item()
            total_g += loss_g.item()
            step += 1
            if step % 50 == 0:
                if device == "cuda":
                    torch.cuda.synchronize()
                ms = (time.perf_counter() - start) * 1000 / 50
                print(f"step {step}: loss {total_d / 50:.4f}, loss_g {total_g / 50:.4f}, {ms:.3f} ms/step", flush=True)
                if step % SAVE_EVERY == 0:
                    state = {"step": step, "gen": gen.state_dict(), "disc": disc.state_dict()}
                    state.update(opt_g=opt_g.state_dict(), opt_d=opt_d.state_dict())
                    torch.save(state, Path(__file__).with_name("checkpoint.pt"))
                total_d, total_g, start = 0.0, 0.0, time.perf_counter()


if __name__ == "__main__":
    main()
