# mypy: ignore-errors
"""Action recognition on video clips with a per-frame ResNet and a temporal transformer, in Lightning."""

import csv
import os
import random
import time
from pathlib import Path

import lightning as L
import numpy as np
import timm
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import LearningRateMonitor, ModelCheckpoint, TQDMProgressBar
from lightning.pytorch.loggers import CSVLogger
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset

SMALL = os.environ.get("SMALL") == "1"

DATA_DIR = Path("data")
NUM_CLASSES = 8
BACKBONE = "resnet10t" if SMALL else "resnet34"
WIDTH = 32 if SMALL else 384
CLIP_LEN = 4 if SMALL else 8
CROP = 32 if SMALL else 112
BATCH_SIZE = 4 if SMALL else 32
CLIPS_PER_VIDEO = 8 if SMALL else 40
NUM_WORKERS = 0 if SMALL else 2

MEAN = np.array([0.485, 0.456, 0.406], dtype=np.float32)
STD = np.array([0.229, 0.224, 0.225], dtype=np.float32)


class ClipDataset(Dataset):
    def __init__(self, split, clips_per_video):
        with (DATA_DIR / f"{split}.csv").open() as f:
            self.videos = list(csv.DictReader(f))
        self.train = split == "train"
        self.clips_per_video = clips_per_video

    def __len__(self):
        return len(self.videos) * self.clips_per_video

    def __getitem__(self, index):
        view, video_index = divmod(index, len(self.videos))
        video = self.videos[video_index]
        last_start = int(video["num_frames"]) - CLIP_LEN
        start = random.randint(0, last_start) if self.train else view * last_start // self.clips_per_video

        folder = DATA_DIR / "frames" / video["video"]
        frames = [Image.open(folder / f"{t:05d}.jpg").convert("RGB") for t in range(start, start + CLIP_LEN)]

        # Every frame of a clip gets the same crop and brightness.
        w, h = frames[0].size
        if self.train:
            left, top = random.randint(0, w - CROP), random.randint(0, h - CROP)
        else:
            left, top = (w - CROP) // 2, (h - CROP) // 2
        clip = np.stack([np.asarray(frame.crop((left, top, left + CROP, top + CROP))) for frame in frames])
        clip = clip.astype(np.float32) / 255
        if self.train:
            clip = np.clip(clip * random.uniform(0.8, 1.2), 0, 1)
        clip = (clip - MEAN) / STD
        return torch.from_numpy(clip).permute(0, 3, 1, 2), int(video["label"])


class ClipDataModule(L.LightningDataModule):
    def setup(self, stage=None):
        self.train_set = ClipDataset("train", CLIPS_PER_VIDEO)
        self.val_set = ClipDataset("val", 4)

    def train_dataloader(self):
        return DataLoader(self.train_set, batch_size=BATCH_SIZE, shuffle=True, num_workers=NUM_WORKERS, drop_last=True)

    def val_dataloader(self):
        return DataLoader(self.val_set, batch_size=BATCH_SIZE, num_workers=NUM_WORKERS)


class VideoNet(nn.Module):
    def __init__(self, backbone, width, dropout):
        super().__init__()
        self.backbone = timm.create_model(backbone, pretrained=False, num_classes=0)
        self.proj = nn.Linear(self.backbone.num_features, width)
        self.time_embed = nn.Parameter(torch.randn(1, CLIP_LEN, width) * 0.2)
        layer = nn.TransformerEncoderLayer(width, 4, 4 * width, dropout, activation="gelu", batch_first=True)
        self.temporal = nn.TransformerEncoder(layer, num_layers=2)
        self.head = nn.Linear(width, NUM_CLASSES)

    def forward(self, clips):
        b, t, c, h, w = clips.shape
        features = self.backbone(clips.reshape(b * t, c, h, w))
        x = self.proj(features).view(b, t, -1) + self.time_embed
        return self.head(self.temporal(x).mean(dim=1))


class ActionClassifier(L.LightningModule):
    def __init__(self, backbone=BACKBONE, width=WIDTH, dropout=0.1, lr=3e-4, weight_decay=0.05):
        super().__init__()
        self.save_hyperparameters()
        self.net = VideoNet(backbone, width, dropout)

    def forward(self, clips):
        return self.net(clips)

    def training_step(self, batch, batch_idx):
        clips, labels = batch
        logits = self(clips)
        loss = F.cross_entropy(logits, labels, label_smoothing=0.1)
        acc = (logits.argmax(dim=1) == labels).float().mean()
        self.log("train_loss", loss, prog_bar=True)
        self.log("train_acc", acc, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch, batch_idx):
        clips, labels = batch
        logits = self(clips)
        self.log("val_loss", F.cross_entropy(logits, labels))
        self.log("val_acc", (logits.argmax(dim=1) == labels).float().mean(), prog_bar=True)

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=self.hparams.lr, weight_decay=self.hparams.weight_decay)
        scheduler = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, T_0=20)
        return [optimizer], [scheduler]


class StepTimer(L.Callback):
    """Prints the mean step time. The clock stops from validation until the next epoch starts."""

    def __init__(self, every=25):
        self.every = every
        self.elapsed = 0.0
        self.started = None

    def now(self):
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return time.perf_counter()

    def on_train_epoch_start(self, trainer, pl_module):
        self.started = self.now()

    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        if trainer.global_step % self.every == 0:
            now = self.now()
            ms = 1000 * (self.elapsed + now - self.started) / self.every
            print(f"\nstep {trainer.global_step}: {ms:.3f} ms/step", flush=True)
            self.elapsed, self.started = 0.0, now
        if trainer.is_last_batch:
            self.elapsed += self.now() - self.started


def main():
    L.seed_everything(42, workers=True)
    trainer = L.Trainer(
        max_epochs=100_000,
        accelerator="auto",
        devices=1,
        logger=CSVLogger("logs", name="actions"),
        log_every_n_steps=20,
        num_sanity_val_steps=0,
        callbacks=[
            ModelCheckpoint(monitor="val_acc", mode="max", save_last=True),
            LearningRateMonitor(logging_interval="epoch"),
            TQDMProgressBar(),
            StepTimer(),
        ],
    )
    trainer.fit(ActionClassifier(), datamodule=ClipDataModule())


if __name__ == "__main__":
    main()
