# mypy: ignore-errors
"""Fit a neural radiance field, with coarse and fine networks, to posed views of one scene."""

import argparse
import json
import math
import os
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn

HERE = Path(__file__).resolve().parent
SMALL = os.environ.get("SMALL") == "1"
NEAR, FAR = 2.0, 6.0
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def get_args():
    parser = argparse.ArgumentParser()
    parser.add_argument("--datadir", type=Path, default=HERE / "data")
    parser.add_argument("--logdir", type=Path, default=HERE / "logs")
    parser.add_argument("--iters", type=int, default=300_000)
    parser.add_argument("--n_rays", type=int, default=16 if SMALL else 2048)
    parser.add_argument("--n_coarse", type=int, default=8 if SMALL else 64)
    parser.add_argument("--n_fine", type=int, default=8 if SMALL else 128)
    parser.add_argument("--depth", type=int, default=3 if SMALL else 8)
    parser.add_argument("--width", type=int, default=32 if SMALL else 256)
    parser.add_argument("--lr", type=float, default=5e-4)
    parser.add_argument("--print_every", type=int, default=100 if SMALL else 15)
    parser.add_argument("--save_every", type=int, default=2500)
    return parser.parse_args()


def load_scene(datadir):
    with (datadir / "transforms_train.json").open() as f:
        meta = json.load(f)
    images, poses = [], []
    for frame in meta["frames"]:
        rgba = np.array(Image.open(datadir / frame["file_path"]), dtype=np.float32) / 255
        images.append(rgba[..., :3] * rgba[..., 3:] + (1 - rgba[..., 3:]))  # white background
        poses.append(frame["transform_matrix"])
    focal = 0.5 * images[0].shape[1] / math.tan(0.5 * meta["camera_angle_x"])
    return torch.from_numpy(np.stack(images)).to(device), torch.tensor(poses).to(device), focal


def get_rays(height, width, focal, c2w):
    j, i = torch.meshgrid(torch.arange(height, device=device), torch.arange(width, device=device), indexing="ij")
    x, y = (i - width / 2) / focal, -(j - height / 2) / focal
    dirs = torch.stack([x, y, -torch.ones_like(x)], dim=-1)
    rays_d = (dirs[..., None, :] * c2w[:3, :3]).sum(-1).reshape(-1, 3)
    return c2w[:3, 3].expand_as(rays_d), rays_d


def posenc(x, n_freqs):
    out = [x]
    for k in range(n_freqs):
        out.append(torch.sin(2.0**k * x))
        out.append(torch.cos(2.0**k * x))
    return torch.cat(out, dim=-1)


class NeRF(nn.Module):
    def __init__(self, depth, width, pos_freqs=10, dir_freqs=4):
        super().__init__()
        self.pos_freqs, self.dir_freqs, self.skip = pos_freqs, dir_freqs, depth // 2 + 1
        pos_dim, dir_dim = 3 + 6 * pos_freqs, 3 + 6 * dir_freqs
        self.layers = nn.ModuleList([nn.Linear(pos_dim, width)])
        for i in range(1, depth):
            self.layers.append(nn.Linear(width + pos_dim if i == self.skip else width, width))
        self.sigma = nn.Linear(width, 1)
        self.feature = nn.Linear(width, width)
        self.view = nn.Linear(width + dir_dim, width // 2)
        self.rgb = nn.Linear(width // 2, 3)

    def forward(self, points, viewdirs):
        x = posenc(points, self.pos_freqs)
        d = posenc(viewdirs, self.dir_freqs)
        h = x
        for i, layer in enumerate(self.layers):
            if i == self.skip:
                h = torch.cat([h, x], dim=-1)
            h = F.relu(layer(h))
        sigma = self.sigma(h).squeeze(-1)
        h = F.relu(self.view(torch.cat([self.feature(h), d], dim=-1)))
        return self.rgb(h), sigma


def render(model, rays_o, rays_d, z):
    points = rays_o[:, None] + rays_d[:, None] * z[..., None]
    viewdirs = F.normalize(rays_d, dim=-1)[:, None].expand_as(points)
    rgb, sigma = model(points, viewdirs)
    deltas = torch.cat([z[:, 1:] - z[:, :-1], FAR - z[:, -1:]], dim=-1) * rays_d.norm(dim=-1, keepdim=True)
    tau = F.softplus(sigma - 1) * deltas
    transmittance = torch.exp(tau - torch.cumsum(tau, dim=-1))
    weights = (1 - torch.exp(-tau)) * transmittance
    color = (weights[..., None] * torch.sigmoid(rgb)).sum(dim=1)
    return color + (1 - weights.sum(dim=-1, keepdim=True)), weights.detach()


def sample_pdf(edges, weights, n):
    """Draw n depths per ray from the histogram of the coarse weights."""
    pdf = (weights + 1e-5) / (weights + 1e-5).sum(dim=-1, keepdim=True)
    cdf = F.pad(torch.cumsum(pdf, dim=-1), (1, 0))
    u = torch.rand(len(cdf), n, device=device)
    above = torch.searchsorted(cdf, u, right=True).clamp(1, cdf.shape[-1] - 1)
    below = above - 1
    low, high = cdf.gather(1, below), cdf.gather(1, above)
    t = ((u - low) / (high - low).clamp(min=1e-5)).clamp(0, 1)
    return edges[below] + t * (edges[above] - edges[below])


def train():
    args = get_args()
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    args.logdir.mkdir(parents=True, exist_ok=True)

    images, poses, focal = load_scene(args.datadir)
    n_views, height, width, _ = images.shape
    print(f"loaded {n_views} views of {width}x{height}")

    coarse = NeRF(args.depth, args.width).to(device)
    fine = NeRF(args.depth, args.width).to(device)
    optimizer = torch.optim.Adam([*coarse.parameters(), *fine.parameters()], lr=args.lr)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.1 ** (1 / args.iters))
    edges = torch.linspace(NEAR, FAR, args.n_coarse + 1).to(device)

    psnrs = []
    tic = time.time()
    for step in range(1, args.iters + 1):
        view = int(rng.integers(n_views))
        rays_o, rays_d = get_rays(height, width, focal, poses[view])
        pixels = torch.from_numpy(rng.choice(height * width, args.n_rays, replace=False)).to(device)
        rays_o, rays_d, target = rays_o[pixels], rays_d[pixels], images[view].reshape(-1, 3)[pixels]

        optimizer.zero_grad()
        z = edges[:-1] + (edges[1:] - edges[:-1]) * torch.rand(args.n_rays, args.n_coarse, device=device)
        rgb_coarse, weights = render(coarse, rays_o, rays_d, z)
        z, _ = torch.sort(torch.cat([z, sample_pdf(edges, weights, args.n_fine)], dim=-1), dim=-1)
        rgb_fine, _ = render(fine, rays_o, rays_d, z)

        mse = F.mse_loss(rgb_fine, target)
        loss = mse + F.mse_loss(rgb_coarse, target)
        loss.backward()
        optimizer.step()
        scheduler.step()
        psnrs.append(-10 * math.log10(mse.item()))

        if step % args.print_every == 0:
            if device.type == "cuda":
                torch.cuda.synchronize()
            now = time.time()
            ms = 1000 * (now - tic) / args.print_every
            print(
                f"[{step}/{args.iters}] loss {loss.item():.5f} psnr {np.mean(psnrs):.2f} {ms:.2f} ms/step", flush=True
            )
            psnrs, tic = [], now

        if step % args.save_every == 0:
            state = {"coarse": coarse.state_dict(), "fine": fine.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save({"step": step, **state}, args.logdir / "latest.pt")


if __name__ == "__main__":
    train()
