# mypy: ignore-errors
"""Pretrain a masked autoencoder on unlabelled wafer defect maps with the Hugging Face Trainer."""

import os
import time

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Dataset
from torchvision import transforms
from transformers import Trainer, TrainerCallback, TrainingArguments, ViTMAEConfig, ViTMAEForPreTraining, set_seed

SMALL = os.environ.get("SMALL") == "1"
IMAGE_SIZE = 32 if SMALL else 224
BATCH_SIZE = 4 if SMALL else 64
DIES = 64
PALETTE = np.array([[0, 0, 0], [40, 160, 140], [250, 230, 40]], dtype=np.uint8)


class WaferMaps(Dataset):
    """Pass/fail maps with background failures and a ring, cluster or scratch."""

    def __init__(self, size, seed, transform):
        self.size = size
        self.seed = seed
        self.transform = transform

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        rng = np.random.default_rng([self.seed, index])
        x, y = np.meshgrid(np.linspace(-1, 1, DIES), np.linspace(-1, 1, DIES))
        radius = np.hypot(x, y)
        kind = rng.integers(3)
        if kind == 0:
            distance = radius - rng.uniform(0.3, 1.0)
        elif kind == 1:
            distance = np.hypot(x - rng.uniform(-0.6, 0.6), y - rng.uniform(-0.6, 0.6)) / 3
        else:
            angle = rng.uniform(0, np.pi)
            distance = 2 * (x * np.cos(angle) + y * np.sin(angle) - rng.uniform(-0.5, 0.5))
        chance = rng.uniform(0.01, 0.08) + 0.9 * np.exp(-((distance / rng.uniform(0.05, 0.12)) ** 2))
        state = (1 + (rng.random(chance.shape) < chance)) * (radius <= 1)
        return {"pixel_values": self.transform(Image.fromarray(PALETTE[state]))}


class StepTimer(TrainerCallback):
    def on_train_begin(self, args, state, control, **kwargs):
        self.start = time.perf_counter()

    def on_step_end(self, args, state, control, **kwargs):
        if state.global_step % 20 == 0:
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            now = time.perf_counter()
            print(f"step {state.global_step} {(now - self.start) * 1000 / 20:.1f} ms/step", flush=True)
            self.start = now


def build_model():
    config = ViTMAEConfig(image_size=IMAGE_SIZE, mask_ratio=0.75)
    if SMALL:
        config.update({"patch_size": 8, "hidden_size": 48, "intermediate_size": 96, "num_hidden_layers": 2})
        config.update({"decoder_hidden_size": 32, "decoder_intermediate_size": 64, "decoder_num_hidden_layers": 1})
    return ViTMAEForPreTraining(config)


def main():
    set_seed(42)
    finish = [transforms.ToTensor(), transforms.Normalize([0.2, 0.5, 0.4], [0.25, 0.3, 0.25])]
    augment = [transforms.RandomResizedCrop(IMAGE_SIZE, scale=(0.5, 1.0)), transforms.RandomHorizontalFlip()]
    train_set = WaferMaps(BATCH_SIZE * 3000, 0, transforms.Compose(augment + finish))
    val_set = WaferMaps(BATCH_SIZE * 8, 1, transforms.Compose([transforms.Resize(IMAGE_SIZE), *finish]))

    args = TrainingArguments(
        output_dir="wafer-mae",
        max_steps=60 if SMALL else 60_000,
        per_device_train_batch_size=BATCH_SIZE,
        per_device_eval_batch_size=BATCH_SIZE,
        learning_rate=1.5e-4,
        adam_beta2=0.95,
        weight_decay=0.05,
        lr_scheduler_type="cosine",
        warmup_steps=5 if SMALL else 1000,
        logging_steps=20 if SMALL else 100,
        eval_strategy="steps",
        eval_steps=30 if SMALL else 1000,
        save_steps=30 if SMALL else 2000,
        save_total_limit=2,
        label_names=["pixel_values"],
        prediction_loss_only=True,
        remove_unused_columns=False,
        dataloader_num_workers=2,
        disable_tqdm=True,
        report_to="none",
    )
    model = build_model()
    trainer = Trainer(model=model, args=args, train_dataset=train_set, eval_dataset=val_set, callbacks=[StepTimer()])
    trainer.train()
    print(trainer.evaluate())
    trainer.save_model()


if __name__ == "__main__":
    main()
