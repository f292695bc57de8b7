# mypy: ignore-errors
"""Learn to hide a short bit string in a picture so that it survives blur, noise and erasing."""

import os
import time

import lightning as L
import numpy as np
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from PIL import Image, ImageDraw
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

SMALL = os.environ.get("SMALL") == "1"
SIZE = 32 if SMALL else 128
WIDTH = 8 if SMALL else 64
BITS = 8 if SMALL else 32
BATCH_SIZE = 4 if SMALL else 64
TRAIN_SIZE = BATCH_SIZE * (40 if SMALL else 800)
VAL_SIZE = BATCH_SIZE * (2 if SMALL else 10)
EPOCHS = 2 if SMALL else 60


class Covers(Dataset):
    """Random shapes on a smooth background, each paired with a fresh message."""

    def __init__(self, size, seed, transform):
        self.size = size
        self.seed = seed
        self.transform = transform

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        rng = np.random.default_rng([self.seed, index])
        side = SIZE * 5 // 4
        image = Image.fromarray(rng.integers(0, 256, (6, 6, 3), dtype=np.uint8)).resize((side, side), Image.BICUBIC)
        draw = ImageDraw.Draw(image)
        for _ in range(rng.integers(4, 12)):
            corners = rng.integers(0, side, 8).tolist()
            draw.polygon(corners, fill=tuple(rng.integers(0, 256, 3).tolist()))
        return self.transform(image), torch.randint(0, 2, (BITS,)).float()


class CoverData(L.LightningDataModule):
    def setup(self, stage):
        finish = [transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.5] * 3)]
        augment = [transforms.RandomCrop(SIZE), transforms.RandomHorizontalFlip(), transforms.ColorJitter(0.2, 0.2)]
        self.train_set = Covers(TRAIN_SIZE, 0, transforms.Compose(augment + finish))
        self.val_set = Covers(VAL_SIZE, 1, transforms.Compose([transforms.CenterCrop(SIZE), *finish]))

    def train_dataloader(self):
        return DataLoader(self.train_set, batch_size=BATCH_SIZE, shuffle=True, num_workers=2)

    def val_dataloader(self):
        return DataLoader(self.val_set, batch_size=BATCH_SIZE, num_workers=2)


def conv_block(cin, cout, stride=1):
    return nn.Sequential(nn.Conv2d(cin, cout, 3, stride, 1, bias=False), nn.BatchNorm2d(cout), nn.ReLU())


class Embedder(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(conv_block(3, WIDTH), *[conv_block(WIDTH, WIDTH) for _ in range(3)])
        self.mix = nn.Sequential(conv_block(WIDTH + BITS, WIDTH), conv_block(WIDTH, WIDTH), nn.Conv2d(WIDTH, 3, 1))

    def forward(self, cover, message):
        planes = (2 * message - 1)[:, :, None, None].expand(-1, -1, *cover.shape[2:])
        residual = self.mix(torch.cat([self.features(cover), planes], dim=1))
        return cover + 0.2 * torch.tanh(residual)


class Distortions(nn.Module):
    def forward(self, x):
        amount = torch.rand(x.size(0), 1, 1, 1, device=x.device)
        x = (1 - amount) * x + amount * F.avg_pool2d(x, 3, stride=1, padding=1)
        keep = torch.rand(x.size(0), 1, 8, 8, device=x.device) > 0.15
        x = x * F.interpolate(keep.float(), size=x.shape[2:])
        return (x + 0.04 * torch.randn_like(x)).clamp(-1, 1)


class Extractor(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            conv_block(3, WIDTH),
            *[conv_block(WIDTH, WIDTH) for _ in range(3)],
            conv_block(WIDTH, 2 * WIDTH, stride=2),
            *[conv_block(2 * WIDTH, 2 * WIDTH) for _ in range(3)],
        )
        self.head = nn.Linear(2 * WIDTH, BITS)

    def forward(self, x):
        return self.head(self.body(x).mean(dim=(2, 3)))


class Watermarker(L.LightningModule):
    def __init__(self, lr=1e-3, image_weight=0.7):
        super().__init__()
        self.save_hyperparameters()
        self.image_weight = image_weight
        self.embedder = Embedder()
        self.distort = Distortions()
        self.extractor = Extractor()

    def forward(self, cover, message):
        marked = self.embedder(cover, message)
        return marked, self.extractor(self.distort(marked))

    def shared_step(self, cover, message):
        marked, logits = self(cover, message)
        mse = F.mse_loss(marked, cover)
        loss = F.binary_cross_entropy_with_logits(logits, message) + self.image_weight * mse
        accuracy = ((logits > 0) == message.bool()).float().mean()
        return loss, accuracy, 10 * torch.log10(4 / mse.detach())

    def training_step(self, batch, batch_idx):
        loss, accuracy, psnr = self.shared_step(*batch)
        self.log_dict({"train_loss": loss, "train_bit_acc": accuracy, "train_psnr": psnr})
        return loss

    def validation_step(self, batch, batch_idx):
        loss, accuracy, psnr = self.shared_step(*batch)
        self.log_dict({"val_loss": loss, "val_bit_acc": accuracy, "val_psnr": psnr})

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=self.hparams.lr)
        return [optimizer], [torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)]


class Progress(L.Callback):
    def on_train_epoch_start(self, trainer, module):
        self.start = time.perf_counter()

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        if (batch_idx + 1) % 20 == 0:
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            ms = (time.perf_counter() - self.start) * 1000 / 20
            print(f"step {trainer.global_step} loss {outputs['loss'].item():.4f} {ms:.1f} ms/step", flush=True)
            self.start = time.perf_counter()


def main():
    L.seed_everything(7, workers=True)
    model = Watermarker()
    trainer = L.Trainer(
        max_epochs=EPOCHS,
        devices=1,
        logger=CSVLogger("logs", name="watermark"),
        callbacks=[Progress(), ModelCheckpoint(monitor="val_loss", save_last=True)],
        log_every_n_steps=20,
        enable_progress_bar=False,
    )
    trainer.fit(model, datamodule=CoverData())


if __name__ == "__main__":
    main()
