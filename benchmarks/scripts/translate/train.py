# mypy: ignore-errors
"""Train an encoder-decoder Transformer with Lightning on a synthetic language pair."""

import math
import os
import time
from pathlib import Path

import lightning as L
import numpy as np
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset

SMALL = os.environ.get("SMALL") == "1"
VOCAB = 100 if SMALL else 16000
D_MODEL = 32 if SMALL else 512
HEADS = 2 if SMALL else 8
LAYERS = 1 if SMALL else 4
MAX_WORDS = 16 if SMALL else 80
BATCH_SIZE = 8 if SMALL else 128
STEPS_PER_EPOCH = 300 if SMALL else 2000
WARMUP_STEPS = 100 if SMALL else 2000
EPOCHS = 300
LR = 7e-4
DROPOUT = 0.1
PRINT_EVERY = 50
PAD, BOS, EOS, FIRST_WORD = 0, 1, 2, 3


class ParallelCorpus(Dataset):
    """The target language has its own words and puts adjectives after the next word."""

    def __init__(self, length, seed):
        self.length = length
        self.seed = seed
        words = VOCAB - FIRST_WORD
        self.dictionary = np.random.default_rng(0).permutation(words)
        frequency = 1 / np.arange(5, words + 5)
        self.cdf = np.cumsum(frequency) / frequency.sum()

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        rng = np.random.default_rng([self.seed, index])
        length = int(np.clip(rng.gamma(6, MAX_WORDS / 18), 3, MAX_WORDS))
        words = np.searchsorted(self.cdf, rng.random(length)).tolist()
        reordered = list(words)
        for i in range(0, length - 1, 2):
            if words[i] % 4 == 0:
                reordered[i], reordered[i + 1] = words[i + 1], words[i]
        source = [w + FIRST_WORD for w in words]
        target = [int(self.dictionary[w]) + FIRST_WORD for w in reordered if w % 11 != 1]
        return torch.tensor([*source, EOS]), torch.tensor([BOS, *target, EOS])


def collate(batch):
    sources, targets = zip(*batch, strict=True)
    return {
        "source": pad_sequence(sources, batch_first=True, padding_value=PAD),
        "target": pad_sequence(targets, batch_first=True, padding_value=PAD),
    }


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query = nn.Linear(D_MODEL, D_MODEL)
        self.key = nn.Linear(D_MODEL, D_MODEL)
        self.value = nn.Linear(D_MODEL, D_MODEL)
        self.out = nn.Linear(D_MODEL, D_MODEL)
        self.dropout = nn.Dropout(DROPOUT)

    def split_heads(self, x):
        return x.view(x.size(0), x.size(1), HEADS, -1).transpose(1, 2)

    def forward(self, x, context, mask):
        q = self.split_heads(self.query(x))
        k = self.split_heads(self.key(context))
        v = self.split_heads(self.value(context))
        scores = q @ k.transpose(-2, -1) / math.sqrt(q.size(-1))
        scores = scores.masked_fill(~mask, float("-inf"))
        mixed = self.dropout(scores.softmax(-1)) @ v
        return self.out(mixed.transpose(1, 2).reshape(x.shape))


class Layer(nn.Module):
    def __init__(self, cross):
        super().__init__()
        self.self_norm = nn.LayerNorm(D_MODEL)
        self.self_attention = Attention()
        if cross:
            self.cross_norm = nn.LayerNorm(D_MODEL)
            self.cross_attention = Attention()
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(D_MODEL),
            nn.Linear(D_MODEL, 4 * D_MODEL),
            nn.ReLU(),
            nn.Dropout(DROPOUT),
            nn.Linear(4 * D_MODEL, D_MODEL),
        )
        self.dropout = nn.Dropout(DROPOUT)

    def forward(self, x, mask, memory=None, memory_mask=None):
        h = self.self_norm(x)
        x = x + self.dropout(self.self_attention(h, h, mask))
        if memory is not None:
            x = x + self.dropout(self.cross_attention(self.cross_norm(x), memory, memory_mask))
        return x + self.dropout(self.feed_forward(x))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCAB, D_MODEL)
        nn.init.normal_(self.embedding.weight, std=D_MODEL**-0.5)
        rates = 10000 ** (-torch.arange(0, D_MODEL, 2) / D_MODEL)
        angles = torch.arange(256)[:, None] * rates
        self.register_buffer("positions", torch.cat([angles.sin(), angles.cos()], 1))
        self.dropout = nn.Dropout(DROPOUT)
        self.encoder = nn.ModuleList(Layer(cross=False) for _ in range(LAYERS))
        self.decoder = nn.ModuleList(Layer(cross=True) for _ in range(LAYERS))
        self.encoder_norm = nn.LayerNorm(D_MODEL)
        self.decoder_norm = nn.LayerNorm(D_MODEL)

    def embed(self, tokens):
        x = self.embedding(tokens) * math.sqrt(D_MODEL)
        return self.dropout(x + self.positions[: tokens.size(1)])

    def forward(self, source, target):
        source_mask = (source != PAD)[:, None, None, :]
        n = target.size(1)
        causal_mask = torch.ones(n, n, dtype=torch.bool, device=target.device).tril()
        memory = self.embed(source)
        for layer in self.encoder:
            memory = layer(memory, source_mask)
        memory = self.encoder_norm(memory)
        x = self.embed(target)
        for layer in self.decoder:
            x = layer(x, causal_mask, memory, source_mask)
        return F.linear(self.decoder_norm(x), self.embedding.weight)


class Translator(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = Transformer()
        self.criterion = nn.CrossEntropyLoss(ignore_index=PAD, label_smoothing=0.1)

    def forward(self, source, target):
        logits = self.model(source, target[:, :-1])
        loss = self.criterion(logits.flatten(0, 1), target[:, 1:].flatten())
        return loss, logits

    def shared_step(self, batch, stage):
        loss, logits = self(batch["source"], batch["target"])
        labels = batch["target"][:, 1:]
        real = labels != PAD
        accuracy = ((logits.argmax(-1) == labels) & real).sum() / real.sum()
        self.log(f"{stage}_loss", loss, batch_size=len(labels))
        self.log(f"{stage}_accuracy", accuracy, batch_size=len(labels))
        return loss

    def training_step(self, batch, batch_idx):
        return self.shared_step(batch, "train")

    def validation_step(self, batch, batch_idx):
        self.shared_step(batch, "val")

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=LR, betas=(0.9, 0.98), eps=1e-9)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, inverse_sqrt)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


def inverse_sqrt(step):
    progress = (step + 1) / WARMUP_STEPS
    return min(progress, progress**-0.5)


class Progress(L.Callback):
    def on_train_epoch_start(self, trainer, module):
        self.start = time.perf_counter()

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        if (batch_idx + 1) % PRINT_EVERY:
            return
        if module.device.type == "cuda":
            torch.cuda.synchronize()
        ms = (time.perf_counter() - self.start) * 1000 / PRINT_EVERY
        metrics = trainer.callback_metrics
        print(
            f"epoch {trainer.current_epoch} step {trainer.global_step} "
            f"loss {metrics['train_loss']:.4f} accuracy {metrics['train_accuracy']:.3f} "
            f"{ms:.3f} ms/step",
            flush=True,
        )
        self.start = time.perf_counter()

    def on_validation_end(self, trainer, module):
        metrics = trainer.callback_metrics
        loss, accuracy = metrics["val_loss"], metrics["val_accuracy"]
        print(f"validation loss {loss:.4f} accuracy {accuracy:.3f}", flush=True)


def main():
    L.seed_everything(0)
    train_set = ParallelCorpus(STEPS_PER_EPOCH * BATCH_SIZE, seed=1)
    val_set = ParallelCorpus(20 * BATCH_SIZE, seed=2)
    options = {"batch_size": BATCH_SIZE, "collate_fn": collate}
    train_loader = DataLoader(train_set, shuffle=True, **options)
    val_loader = DataLoader(val_set, **options)
    checkpoint = ModelCheckpoint(
        Path(__file__).parent, filename="best", monitor="val_loss", enable_version_counter=False
    )
    trainer = L.Trainer(
        accelerator="cuda" if torch.cuda.is_available() else "cpu",
        devices=1,
        max_epochs=EPOCHS,
        gradient_clip_val=1.0,
        callbacks=[Progress(), checkpoint],
        logger=False,
        enable_progress_bar=False,
        num_sanity_val_steps=0,
    )
    trainer.fit(Translator(), train_loader, val_loader)


if __name__ == "__main__":
    main()
