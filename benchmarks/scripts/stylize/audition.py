# mypy: ignore-errors
"""Run every style of a multi-style transfer network over a shot, and rank the styles by flicker."""

import argparse
import csv
import logging
import os
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms.functional import to_pil_image, to_tensor

SMALL = os.environ.get("SMALL") == "1"
log = logging.getLogger("audition")


class Frames(Dataset):
    def __init__(self, folder):
        self.paths = sorted(folder.glob("*.jpg"))
        if not self.paths:
            raise SystemExit(f"no frames in {folder}; run data/make.py first")

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return to_tensor(Image.open(self.paths[index]).convert("RGB"))


class StyledConv(nn.Module):
    """A convolution followed by conditional instance normalisation."""

    def __init__(self, c_in, c_out, styles, kernel=3, stride=1):
        super().__init__()
        self.conv = nn.Conv2d(c_in, c_out, kernel, stride, kernel // 2, padding_mode="reflect")
        self.affine = nn.Embedding(styles, 2 * c_out)
        nn.init.normal_(self.affine.weight, std=0.2)

    def forward(self, x, style):
        scale, shift = self.affine(style)[:, :, None, None].chunk(2, dim=1)
        x = self.conv(x)
        var, mean = torch.var_mean(x, dim=(2, 3), keepdim=True, correction=0)
        return (x - mean) / torch.sqrt(var + 1e-5) * (1 + scale) + shift


class Residual(nn.Module):
    def __init__(self, channels, styles):
        super().__init__()
        self.first = StyledConv(channels, channels, styles)
        self.second = StyledConv(channels, channels, styles)

    def forward(self, x, style):
        return x + self.second(F.relu(self.first(x, style)), style)


class StyleNet(nn.Module):
    def __init__(self, c, styles):
        super().__init__()
        self.down = nn.ModuleList(
            [StyledConv(3, c, styles, 9), StyledConv(c, 2 * c, styles, 3, 2), StyledConv(2 * c, 4 * c, styles, 3, 2)]
        )
        self.body = nn.ModuleList([Residual(4 * c, styles) for _ in range(5)])
        self.up = nn.ModuleList([StyledConv(4 * c, 2 * c, styles), StyledConv(2 * c, c, styles)])
        self.to_rgb = nn.Conv2d(c, 3, 9, padding=4, padding_mode="reflect")

    def forward(self, x, style):
        for layer in self.down:
            x = F.relu(layer(x, style))
        for block in self.body:
            x = block(x, style)
        for layer in self.up:
            x = F.relu(layer(F.interpolate(x, scale_factor=2), style))
        return torch.sigmoid(self.to_rgb(x))


def measure(frames, styled):
    flicker = (styled.diff(dim=0) - frames.diff(dim=0)).abs().mean()
    saturation = (styled.amax(1) - styled.amin(1)).mean()
    return flicker, saturation


def now():
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=Path, default=Path(__file__).parent / "data" / "frames")
    parser.add_argument("--weights", type=Path, help="a state dict; random weights if left out")
    parser.add_argument("--styles", type=int, default=2 if SMALL else 600)
    parser.add_argument("--channels", type=int, default=4 if SMALL else 32)
    parser.add_argument("--batch-size", type=int, default=4 if SMALL else 6)
    parser.add_argument("--out", type=Path, default=Path("auditions"))
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    args.out.mkdir(parents=True, exist_ok=True)

    model = StyleNet(args.channels, args.styles)
    if args.weights:
        model.load_state_dict(torch.load(args.weights, map_location="cpu"))
    model = model.to(device).eval()
    loader = DataLoader(Frames(args.frames), batch_size=args.batch_size, drop_last=True)
    log.info("%d styles, %d frames", args.styles, len(loader.dataset))

    rows, step, start = [], 0, now()
    for index in range(args.styles):
        style = torch.tensor([index], device=device)
        flickers, saturations = [], []
        for frames in loader:
            frames = frames.to(device)
            styled = model(frames, style)
            flicker, saturation = measure(frames, styled)
            flickers.append(flicker.item())
            saturations.append(saturation.item())
            step += 1
            if step % 20 == 0:
                print(f"style {index} step {step} {(now() - start) * 1000 / 20:.2f} ms/step", flush=True)
                start = now()

        paused = now()
        rows.append((index, sum(flickers) / len(flickers), sum(saturations) / len(saturations)))
        log.info("style %d flicker %.4f saturation %.4f", *rows[-1])
        preview = to_pil_image(styled[0].cpu())
        preview.thumbnail((480, 480))
        preview.save(args.out / f"style_{index:03d}.jpg")
        with (args.out / "ranking.csv").open("w", newline="") as f:
            csv.writer(f).writerows([("style", "flicker", "saturation"), *sorted(rows, key=lambda r: r[1])])
        start += now() - paused


if __name__ == "__main__":
    main()
