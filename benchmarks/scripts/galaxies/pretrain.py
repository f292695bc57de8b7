# mypy: ignore-errors
"""Self-supervised Barlow Twins pretraining of a residual network on galaxy survey cutouts."""

import argparse
import os
import time

import lightning as L
import numpy as np
import torch
import torchvision
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms as T

SMALL = os.environ.get("SMALL") == "1"


def simulate_cutouts(count, size, seed):
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j].astype(np.float32)
    cutouts = np.empty((count, size, size, 3), dtype=np.uint8)
    for i in range(count):
        v = y / rng.uniform(0.3, 1.0)
        r = np.hypot(x, v) + 1e-3
        arms = 1 + rng.uniform(0, 0.8) * np.cos(int(rng.integers(2, 5)) * np.arctan2(v, x) + 5 * np.log(r))
        light = (np.exp(-r / rng.uniform(0.1, 0.5)) * arms)[..., None] * rng.uniform(120, 255, 3)
        cutouts[i] = (light + 16 * rng.random((size, size, 1))).clip(0, 255)
    return cutouts


class TwoViews(Dataset):
    def __init__(self, cutouts, crop, repeats=1):
        self.cutouts, self.repeats = cutouts, repeats
        self.augment = T.Compose(
            [
                T.RandomRotation(180),
                T.RandomResizedCrop(crop, scale=(0.4, 1.0)),
                T.RandomHorizontalFlip(),
                T.RandomApply([T.ColorJitter(0.4, 0.4, 0.2)], p=0.8),
                T.RandomGrayscale(0.1),
                T.ToTensor(),
                T.Normalize([0.15] * 3, [0.2] * 3),
            ]
        )

    def __len__(self):
        return len(self.cutouts) * self.repeats

    def __getitem__(self, index):
        image = Image.fromarray(self.cutouts[index % len(self.cutouts)])
        return self.augment(image), self.augment(image)


def barlow_loss(z1, z2, off_weight):
    z1 = (z1 - z1.mean(0)) / (z1.std(0) + 1e-5)
    z2 = (z2 - z2.mean(0)) / (z2.std(0) + 1e-5)
    corr = z1.T @ z2 / len(z1)
    eye = torch.eye(len(corr), device=corr.device)
    return ((corr - eye).pow(2) * (eye + off_weight * (1 - eye))).sum()


class BarlowTwins(L.LightningModule):
    def __init__(self, width, lr, off_weight):
        super().__init__()
        self.save_hyperparameters()
        self.encoder = torchvision.models.resnet18(zero_init_residual=True)
        self.encoder.fc = nn.Identity()
        if not SMALL:
            self.encoder.maxpool = nn.Identity()  # cutouts are small, so keep the resolution
        self.projector = nn.Sequential(
            nn.Linear(512, width, bias=False),
            nn.BatchNorm1d(width),
            nn.ReLU(),
            nn.Linear(width, width, bias=False),
            nn.BatchNorm1d(width),
            nn.ReLU(),
            nn.Linear(width, width, bias=False),
        )

    def forward(self, images):
        return self.projector(self.encoder(images))

    def pair_loss(self, batch):
        z1, z2 = self(torch.cat(batch)).chunk(2)
        return barlow_loss(z1, z2, self.hparams.off_weight)

    def training_step(self, batch, batch_idx):
        loss = self.pair_loss(batch)
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.pair_loss(batch), batch_size=len(batch[0]))

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=self.hparams.lr, weight_decay=1e-4)
        return [optimizer], [torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.trainer.max_epochs)]


class Progress(L.Callback):
    @staticmethod
    def now():
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return time.perf_counter()

    def on_train_epoch_start(self, trainer, module):
        self.start = self.now()

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        if (batch_idx + 1) % 20 == 0:
            ms = (self.now() - self.start) * 1000 / 20
            loss = outputs["loss"].item()
            print(f"epoch {trainer.current_epoch} step {batch_idx + 1} loss {loss:.2f} {ms:.2f} ms/step", flush=True)
            self.start = self.now()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cutouts", type=int, default=80 if SMALL else 1024)
    parser.add_argument("--repeats", type=int, default=1 if SMALL else 100, help="passes over the cutouts per epoch")
    parser.add_argument("--crop", type=int, default=16 if SMALL else 96)
    parser.add_argument("--width", type=int, default=32 if SMALL else 4096)
    parser.add_argument("--batch-size", type=int, default=4 if SMALL else 128)
    parser.add_argument("--epochs", type=int, default=1 if SMALL else 100)
    parser.add_argument("--workers", type=int, default=0 if SMALL else 4)
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--off-weight", type=float, default=0.005)
    parser.add_argument("--out", default="runs")
    args = parser.parse_args()
    L.seed_everything(0, workers=True)

    size = args.crop * 4 // 3
    train_set = TwoViews(simulate_cutouts(args.cutouts, size, 0), args.crop, args.repeats)
    val_set = TwoViews(simulate_cutouts(2 * args.batch_size, size, 1), args.crop)
    train_loader = DataLoader(train_set, args.batch_size, shuffle=True, drop_last=True, num_workers=args.workers)
    val_loader = DataLoader(val_set, args.batch_size)

    model = BarlowTwins(args.width, args.lr, args.off_weight)
    trainer = L.Trainer(
        max_epochs=args.epochs,
        devices=1,
        logger=CSVLogger(args.out, name="barlow"),
        callbacks=[Progress(), ModelCheckpoint(monitor="val_loss")],
        log_every_n_steps=20,
        num_sanity_val_steps=0,
        enable_progress_bar=False,
    )
    trainer.fit(model, train_loader, val_loader)


if __name__ == "__main__":
    main()
