# mypy: ignore-errors
"""Train a patch transformer to forecast quantiles of hourly electricity load."""

import os
import time

import lightning as L
import numpy as np
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

SMALL = os.environ.get("SMALL") == "1"
WIDTH, DEPTH, HEADS, BATCH = (32, 2, 2, 4) if SMALL else (384, 6, 6, 128)
MAX_STEPS, VAL_EVERY, LOG_EVERY = (12, 4, 2) if SMALL else (100_000, 500, 10)
CONTEXT, HORIZON, PATCH, FEATURES = 1344, 48, 8, 6
QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)


class LoadWindows(Dataset):
    """Simulated meter readings with temperature and calendar covariates."""

    def __init__(self, size: int, seed: int) -> None:
        self.size, self.seed = size, seed

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        rng = np.random.default_rng([self.seed, index])
        hours = rng.integers(8760) + np.arange(CONTEXT + HORIZON)
        day, week = 2 * np.pi * hours / 24, 2 * np.pi * hours / 168
        weather = np.convolve(rng.normal(size=len(hours)), np.hanning(48), mode="same")
        temperature = 12 - 10 * np.cos(2 * np.pi * hours / 8760) - 4 * np.cos(day) + weather
        load = 2 + rng.uniform(0.2, 0.8) * np.sin(day + rng.normal()) - 0.4 * (hours % 168 >= 120)
        load = (load + 0.05 * np.abs(temperature - 17)) * rng.lognormal(rng.normal(), 0.08, len(hours))
        load = (load - load[:CONTEXT].mean()) / load[:CONTEXT].std()
        x = np.stack([load, temperature / 15, np.sin(day), np.cos(day), np.sin(week), np.cos(week)], axis=1)
        return torch.tensor(x[:CONTEXT], dtype=torch.float32), torch.tensor(load[CONTEXT:], dtype=torch.float32)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.proj = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        b, n, _ = x.shape
        q, k, v = self.qkv(self.norm1(x)).view(b, n, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        weights = (q @ k.transpose(-2, -1) / q.size(-1) ** 0.5).softmax(dim=-1)
        mixed = weights @ v
        x = x + self.proj(mixed.transpose(1, 2).reshape(b, n, WIDTH))
        return x + self.mlp(self.norm2(x))


class Forecaster(L.LightningModule):
    def __init__(self, lr: float = 3e-4) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.embed = nn.Linear(PATCH * FEATURES, WIDTH)
        self.position = nn.Parameter(0.02 * torch.randn(CONTEXT // PATCH, WIDTH))
        self.encoder = nn.Sequential(*(Block() for _ in range(DEPTH)), nn.LayerNorm(WIDTH))
        self.head = nn.Linear(2 * WIDTH, HORIZON * len(QUANTILES))
        self.register_buffer("quantiles", torch.tensor(QUANTILES))

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.encoder(self.embed(x.reshape(len(x), -1, PATCH * FEATURES)) + self.position)
        return self.head(torch.cat([tokens.mean(dim=1), tokens[:, -1]], dim=-1)).view(len(x), HORIZON, -1)

    def pinball(self, x: Tensor, y: Tensor) -> Tensor:
        error = y.unsqueeze(-1) - self(x)
        return torch.maximum(self.quantiles * error, (self.quantiles - 1) * error).mean()

    def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
        loss = self.pinball(*batch)
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> None:
        self.log("val_loss", self.pinball(*batch), batch_size=BATCH)

    def configure_optimizers(self) -> dict:
        optimizer = torch.optim.AdamW(self.parameters(), lr=self.hparams.lr, weight_decay=0.05)
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, self.hparams.lr, MAX_STEPS, pct_start=0.25)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def on_train_start(self) -> None:
        self.tick = time.perf_counter()

    def on_train_batch_end(self, outputs: dict, batch: list[Tensor], batch_idx: int) -> None:
        if self.global_step % LOG_EVERY == 0:
            loss = outputs["loss"].item()
            ms = 1000 * (time.perf_counter() - self.tick) / LOG_EVERY
            print(f"step {self.global_step} loss {loss:.4f} {ms:.2f} ms/step", flush=True)
            self.tick = time.perf_counter()

    def on_validation_end(self) -> None:
        print(f"validation loss {self.trainer.callback_metrics['val_loss']:.4f}", flush=True)
        # This hook runs after the checkpoint callback, so step times exclude validation and saving.
        self.tick = time.perf_counter()


def main() -> None:
    L.seed_everything(0)
    train = DataLoader(LoadWindows(BATCH * MAX_STEPS, seed=1), batch_size=BATCH)
    val = DataLoader(LoadWindows(BATCH * 4, seed=2), batch_size=BATCH)
    trainer = L.Trainer(
        accelerator="cuda" if torch.cuda.is_available() else "cpu",
        devices=1,
        max_steps=MAX_STEPS,
        val_check_interval=VAL_EVERY,
        gradient_clip_val=1.0,
        logger=L.pytorch.loggers.CSVLogger("forecast_logs"),
        callbacks=[ModelCheckpoint(monitor="val_loss", save_on_train_epoch_end=False)],
        enable_progress_bar=False,
    )
    trainer.fit(Forecaster(), train, val)


if __name__ == "__main__":
    main()
