# mypy: ignore-errors
"""Train an MLP-Mixer with Lightning."""

import os
import time
from pathlib import Path

import lightning as L
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

SMALL = os.environ.get("SMALL") == "1"
SIZE, WIDTH, LAYERS, BATCH = (8, 16, 2, 8) if SMALL else (32, 512, 4, 256)
PATCHES, CLASSES = (SIZE // 4) ** 2, 100


class MixerBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.tokens = nn.Sequential(nn.Linear(PATCHES, 4 * PATCHES), nn.GELU(), nn.Linear(4 * PATCHES, PATCHES))
        self.channels = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, x):
        x = x + self.tokens(self.norm1(x).transpose(1, 2)).transpose(1, 2)
        return x + self.channels(self.norm2(x))


class Mixer(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, WIDTH, 4, stride=4)
        self.blocks = nn.Sequential(*(MixerBlock() for _ in range(LAYERS)), nn.LayerNorm(WIDTH))
        self.head = nn.Linear(WIDTH, CLASSES)

    def forward(self, images):
        return self.head(self.blocks(self.patches(images).flatten(2).transpose(1, 2)).mean(1))

    def training_step(self, batch, batch_idx):
        images, labels = batch
        loss = F.cross_entropy(self(images), labels, label_smoothing=0.1)
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch, batch_idx):
        images, labels = batch
        self.log("val_accuracy", (self(images).argmax(1) == labels).float().mean(), prog_bar=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=5e-4)


class StepTimer(L.Callback):
    def on_train_epoch_start(self, trainer, module):
        self.start = time.perf_counter()  # after validation and the checkpoint

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        if trainer.global_step % 50 == 0:
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            ms = (time.perf_counter() - self.start) * 1000 / 50
            print(f"\nstep {trainer.global_step}: loss {outputs['loss'].item():.4f}, {ms:.3f} ms/step", flush=True)
            self.start = time.perf_counter()


def make_loader(templates, batches, shuffle):
    labels = torch.randint(CLASSES, (batches * BATCH,))
    images = templates[labels] + torch.randn(len(labels), 3, SIZE, SIZE)
    return DataLoader(TensorDataset(images, labels), batch_size=BATCH, shuffle=shuffle)


if __name__ == "__main__":
    L.seed_everything(0)
    templates = torch.randn(CLASSES, 3, SIZE, SIZE)
    trainer = L.Trainer(max_epochs=1_000_000, devices=1, default_root_dir=Path(__file__).parent, callbacks=StepTimer())
    trainer.fit(Mixer(), make_loader(templates, 150, shuffle=True), make_loader(templates, 4, shuffle=False))
