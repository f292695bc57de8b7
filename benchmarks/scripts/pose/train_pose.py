# mypy: ignore-errors
"""Top-down human pose estimation with Lightning: a ResNet and a deconvolution head that predicts heatmaps."""

import json
import math
import os
import random
import time
from dataclasses import dataclass
from pathlib import Path

import lightning as L
import numpy as np
import timm
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from PIL import Image, ImageEnhance
from torch import nn
from torch.utils.data import DataLoader, Dataset

ROOT = Path(__file__).resolve().parent
NUM_JOINTS = 17
MEAN = np.array([0.485, 0.456, 0.406], dtype=np.float32)
STD = np.array([0.229, 0.224, 0.225], dtype=np.float32)


@dataclass
class Config:
    backbone: str = "resnet34"
    head_channels: int = 256
    height: int = 256
    width: int = 192
    sigma: float = 2.0
    batch_size: int = 64
    num_workers: int = 4
    lr: float = 1e-3
    epochs: int = 600
    print_every: int = 15


class PersonCrops(Dataset):
    def __init__(self, cfg):
        self.cfg = cfg
        self.people = json.loads((ROOT / "data" / "annotations.json").read_text())

    def __len__(self):
        return len(self.people)

    def __getitem__(self, index):
        cfg, person = self.cfg, self.people[index]
        image = Image.open(ROOT / "data" / "images" / person["file_name"]).convert("RGB")
        keypoints = np.array(person["keypoints"], dtype=np.float32).reshape(NUM_JOINTS, 3)

        # Randomly scaled and rotated crop around the box; the matrix maps crop pixels to image pixels.
        x, y, w, h = person["bbox"]
        scale = 1.25 * max(w / cfg.width, h / cfg.height) * random.uniform(0.75, 1.25)
        angle = math.radians(random.uniform(-40, 40))
        linear = scale * np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        offset = np.array([x + w / 2, y + h / 2]) - linear @ np.array([cfg.width / 2, cfg.height / 2])
        matrix = np.column_stack([linear, offset]).flatten().tolist()
        image = image.transform((cfg.width, cfg.height), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
        image = ImageEnhance.Brightness(image).enhance(random.uniform(0.7, 1.3))
        pixels = (np.asarray(image, dtype=np.float32) / 255 - MEAN) / STD

        joints = (keypoints[:, :2] - offset) @ np.linalg.inv(linear).T / 4
        xs, ys = np.arange(cfg.width // 4), np.arange(cfg.height // 4)
        heatmaps = np.zeros((NUM_JOINTS, len(ys), len(xs)), dtype=np.float32)
        visible = np.zeros(NUM_JOINTS, dtype=np.float32)
        for j, (jx, jy) in enumerate(joints):
            if keypoints[j, 2] > 0 and 0 <= jx < len(xs) and 0 <= jy < len(ys):
                heatmaps[j] = np.exp(-((xs[None] - jx) ** 2 + (ys[:, None] - jy) ** 2) / (2 * cfg.sigma**2))
                visible[j] = 1
        return {
            "image": torch.from_numpy(pixels).permute(2, 0, 1),
            "heatmaps": torch.from_numpy(heatmaps),
            "visible": torch.from_numpy(visible),
        }


class PoseData(L.LightningDataModule):
    def __init__(self, cfg):
        super().__init__()
        self.cfg = cfg

    def setup(self, stage):
        self.train_set = PersonCrops(self.cfg)

    def train_dataloader(self):
        return DataLoader(
            self.train_set,
            batch_size=self.cfg.batch_size,
            shuffle=True,
            drop_last=True,
            num_workers=self.cfg.num_workers,
        )


def peaks(heatmaps):
    index = heatmaps.flatten(2).argmax(dim=-1)
    return torch.stack([index % heatmaps.shape[-1], index // heatmaps.shape[-1]], dim=-1).float()


def pck(predicted, target, visible):
    """Share of visible joints predicted within 5% of the crop's height."""
    distance = (peaks(predicted) - peaks(target)).norm(dim=-1)
    return ((distance < 0.05 * target.shape[-2]) * visible).sum() / visible.sum().clamp(min=1)


class PoseEstimator(L.LightningModule):
    def __init__(self, cfg):
        super().__init__()
        self.cfg = cfg
        self.backbone = timm.create_model(cfg.backbone, pretrained=False, num_classes=0, global_pool="")
        layers, channels = [], self.backbone.num_features
        for _ in range(3):
            layers.append(nn.ConvTranspose2d(channels, cfg.head_channels, 4, stride=2, padding=1, bias=False))
            layers.append(nn.BatchNorm2d(cfg.head_channels))
            layers.append(nn.ReLU(inplace=True))
            channels = cfg.head_channels
        self.head = nn.Sequential(*layers, nn.Conv2d(channels, NUM_JOINTS, 1))

    def forward(self, image):
        return self.head(self.backbone(image))

    def shared_step(self, batch):
        predicted = self(batch["image"])
        error = (predicted - batch["heatmaps"]) ** 2
        loss = (error.mean(dim=(2, 3)) * batch["visible"]).mean()
        return loss, pck(predicted.detach(), batch["heatmaps"], batch["visible"])

    def training_step(self, batch, batch_idx):
        loss, accuracy = self.shared_step(batch)
        self.log("train/loss", loss)
        self.log("train/pck", accuracy)
        return loss

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=self.cfg.lr, weight_decay=1e-4)
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=self.cfg.epochs)
        return [optimizer], [scheduler]


class ConsoleLog(L.Callback):
    def __init__(self, every):
        self.every = every

    def on_train_start(self, trainer, pl_module):
        self.last = time.perf_counter()

    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        if trainer.global_step % self.every != 0:
            return
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        now = time.perf_counter()
        metrics = trainer.callback_metrics
        print(
            f"epoch {trainer.current_epoch} | step {trainer.global_step} | loss {metrics['train/loss']:.5f} | "
            f"pck {metrics['train/pck']:.3f} | {1000 * (now - self.last) / self.every:.1f} ms/step",
            flush=True,
        )
        self.last = now


def main():
    cfg = Config()
    if os.environ.get("SMALL") == "1":
        cfg = Config("test_resnet", head_channels=8, height=64, width=32, batch_size=2, num_workers=0, print_every=50)
    L.seed_everything(42, workers=True)
    model = PoseEstimator(cfg)
    trainer = L.Trainer(
        accelerator="gpu" if torch.cuda.is_available() else "cpu",
        devices=1,
        max_epochs=cfg.epochs,
        logger=CSVLogger(ROOT, name="runs"),
        callbacks=[ConsoleLog(cfg.print_every), ModelCheckpoint(every_n_train_steps=3000)],
        enable_progress_bar=False,
    )
    trainer.fit(model, datamodule=PoseData(cfg))


if __name__ == "__main__":
    main()
