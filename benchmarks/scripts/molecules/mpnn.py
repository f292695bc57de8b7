# mypy: ignore-errors
"""Predict molecular energies from atom types and 3D positions with a message-passing network."""

import math
import os
import time

import numpy as np
import torch
import torch.nn as nn
from torch.utils.data import DataLoader, Dataset, random_split

SMALL = os.environ.get("SMALL") == "1"

cfg = {
    "n_molecules": 800 if SMALL else 50_000,
    "min_atoms": 6 if SMALL else 12,
    "max_atoms": 12 if SMALL else 44,
    "n_elements": 9,
    "cutoff": 5.0,
    "n_rbf": 8 if SMALL else 32,
    "hidden": 32 if SMALL else 256,
    "layers": 2 if SMALL else 6,
    "batch_size": 16 if SMALL else 128,
    "lr": 3e-4,
    "epochs": 100_000,
    "print_every": 40,
}
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")


class Molecules(Dataset):
    """Random chains of atoms. The energy is a sum of per-element terms and short-range pair terms."""

    def __init__(self, n, seed=0):
        rng = np.random.default_rng(seed)
        shape = (n, cfg["max_atoms"])
        self.sizes = rng.integers(cfg["min_atoms"], cfg["max_atoms"] + 1, n)
        self.z = rng.integers(0, cfg["n_elements"], shape)
        bonds = rng.standard_normal((*shape, 3), dtype=np.float32)
        bonds *= 1.5 / np.linalg.norm(bonds, axis=-1, keepdims=True)
        self.pos = bonds.cumsum(axis=1)

        present = np.arange(cfg["max_atoms"]) < self.sizes[:, None]
        base, charge = rng.normal(size=(2, cfg["n_elements"]))
        q = charge[self.z] * present
        energy = (base[self.z] * present).sum(axis=1)
        for k in (1, 2, 3):
            dist = np.linalg.norm(self.pos[:, k:] - self.pos[:, :-k], axis=-1)
            energy += (q[:, k:] * q[:, :-k] * 2 * np.exp(-dist / 2)).sum(axis=1)
        self.energy = (energy - energy.mean()) / energy.std()

    def __len__(self):
        return len(self.sizes)

    def __getitem__(self, i):
        n = self.sizes[i]
        pos = torch.tensor(self.pos[i, :n])
        adjacency = (pos[:, None] - pos[None]).norm(dim=-1) < cfg["cutoff"]
        adjacency.fill_diagonal_(False)
        return {
            "z": torch.tensor(self.z[i, :n]),
            "pos": pos,
            "edge_index": adjacency.nonzero().t(),
            "y": float(self.energy[i]),
        }


def collate(graphs):
    """Join the molecules into one disconnected graph."""
    edges, graph_ids, offset = [], [], 0
    for i, g in enumerate(graphs):
        n = len(g["z"])
        edges.append(g["edge_index"] + offset)
        graph_ids.append(torch.full((n,), i))
        offset += n
    return {
        "z": torch.cat([g["z"] for g in graphs]),
        "pos": torch.cat([g["pos"] for g in graphs]),
        "edge_index": torch.cat(edges, dim=1),
        "graph_id": torch.cat(graph_ids),
        "y": torch.tensor([g["y"] for g in graphs]),
    }


def scatter_sum(values, index, size):
    out = torch.zeros(size, values.size(1), device=values.device)
    return out.index_add(0, index, values)


class Interaction(nn.Module):
    def __init__(self, dim, n_rbf):
        super().__init__()
        self.message = nn.Sequential(nn.Linear(2 * dim + n_rbf, dim), nn.SiLU(), nn.Linear(dim, dim), nn.SiLU())
        self.update = nn.Sequential(nn.Linear(2 * dim, dim), nn.SiLU(), nn.Linear(dim, dim))
        self.norm = nn.LayerNorm(dim)

    def forward(self, h, src, dst, rbf, envelope):
        m = self.message(torch.cat([h[src], h[dst], rbf], dim=-1)) * envelope
        m = scatter_sum(m, dst, h.size(0))
        return self.norm(h + self.update(torch.cat([h, m], dim=-1)))


class MPNN(nn.Module):
    def __init__(self, n_elements, dim, n_layers, n_rbf, cutoff):
        super().__init__()
        self.cutoff = cutoff
        self.gamma = 0.5 * (n_rbf / cutoff) ** 2
        self.register_buffer("centers", torch.linspace(0, cutoff, n_rbf))
        self.embed = nn.Embedding(n_elements, dim)
        self.layers = nn.ModuleList(Interaction(dim, n_rbf) for _ in range(n_layers))
        self.readout = nn.Sequential(nn.Linear(dim, dim // 2), nn.SiLU(), nn.Linear(dim // 2, 1))

    def forward(self, batch):
        src, dst = batch["edge_index"][0], batch["edge_index"][1]
        dist = (batch["pos"][src] - batch["pos"][dst]).norm(dim=-1, keepdim=True)
        rbf = torch.exp(-self.gamma * (dist - self.centers) ** 2)
        envelope = 0.5 * (torch.cos(math.pi * dist / self.cutoff) + 1)

        h = self.embed(batch["z"])
        for layer in self.layers:
            h = layer(h, src, dst, rbf, envelope)
        return scatter_sum(self.readout(h), batch["graph_id"], len(batch["y"])).squeeze(-1)


def to_device(batch):
    return {k: v.to(device) for k, v in batch.items()}


def clock():
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


@torch.no_grad()
def evaluate(model, loader):
    model.eval()
    error = 0.0
    for batch in loader:
        batch = to_device(batch)
        error += (model(batch) - batch["y"]).abs().sum().item()
    return error / len(loader.dataset)


def main():
    torch.manual_seed(0)
    train_set, val_set = random_split(Molecules(cfg["n_molecules"]), [0.96, 0.04])
    train_loader = DataLoader(train_set, cfg["batch_size"], shuffle=True, drop_last=True, collate_fn=collate)
    val_loader = DataLoader(val_set, cfg["batch_size"], collate_fn=collate)

    model = MPNN(cfg["n_elements"], cfg["hidden"], cfg["layers"], cfg["n_rbf"], cfg["cutoff"]).to(device)
    criterion = nn.SmoothL1Loss(beta=0.1)
    optimizer = torch.optim.Adam(model.parameters(), lr=cfg["lr"])
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.7, patience=10, min_lr=1e-6)

    step, best_mae, losses = 0, float("inf"), []
    t0 = clock()
    for epoch in range(cfg["epochs"]):
        model.train()
        for batch in train_loader:
            batch = to_device(batch)
            optimizer.zero_grad()
            loss = criterion(model(batch), batch["y"])
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 5.0)
            optimizer.step()

            losses.append(loss.item())
            step += 1
            if step % cfg["print_every"] == 0:
                now = clock()
                ms = (now - t0) * 1000 / len(losses)
                print(f"epoch {epoch} step {step} loss {np.mean(losses):.4f} {ms:.3f} ms/step", flush=True)
                t0, losses = now, []

        paused = clock()
        mae = evaluate(model, val_loader)
        scheduler.step(mae)
        if mae < best_mae:
            best_mae = mae
            torch.save({"model": model.state_dict(), "cfg": cfg, "epoch": epoch}, "best.pt")
        print(f"epoch {epoch} val MAE {mae:.4f} (best {best_mae:.4f})", flush=True)
        torch.cuda.empty_cache()
        t0 += clock() - paused


if __name__ == "__main__":
    main()
