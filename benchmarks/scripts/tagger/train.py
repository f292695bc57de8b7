# mypy: ignore-errors
"""Fine-tune a BERT encoder to tag named entities, with Hugging Face's Trainer."""

import os
import time
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import Dataset
from transformers import BertConfig, BertForTokenClassification, Trainer, TrainerCallback, TrainingArguments, set_seed

SMALL = os.environ.get("SMALL") == "1"
VOCAB, WIDTH, HEADS, LAYERS, LENGTH, BATCH = (1000, 32, 2, 2, 32, 8) if SMALL else (28_996, 768, 12, 4, 192, 48)
ENTITIES = ["PER", "ORG", "LOC", "MISC"]
TAGS = ["O"] + [f"{part}-{entity}" for entity in ENTITIES for part in "BI"]
PAD, CLS, SEP, IGNORE = 0, 1, 2, -100
REPORT_EVERY = 100


class Sentences(Dataset):
    """Padded sentences in which each kind of entity draws its words from its own part of the vocabulary."""

    def __init__(self, count, seed):
        rng = np.random.default_rng(seed)
        names = VOCAB // 10
        self.ids = rng.integers(3, VOCAB - len(ENTITIES) * names, (count, LENGTH))
        self.tags = np.zeros((count, LENGTH), dtype=np.int64)
        lengths = rng.integers(LENGTH // 2, LENGTH + 1, count)
        rows = np.arange(count)
        for first in range(1, LENGTH - 4, 8):
            kind, size = rng.integers(0, len(ENTITIES), count), rng.integers(0, 4, count)
            for offset in range(3):
                inside = size > offset
                self.ids[inside, first + offset] = (VOCAB - 1 - kind * names - rng.integers(0, names, count))[inside]
                self.tags[inside, first + offset] = 1 + 2 * kind[inside] + (offset > 0)
        noisy = rng.random(self.tags.shape) < 0.03
        self.tags[noisy] = rng.integers(0, len(TAGS), noisy.sum())
        self.ids[np.arange(LENGTH) >= lengths[:, None]] = PAD
        self.ids[:, 0], self.ids[rows, lengths - 1] = CLS, SEP
        self.tags[self.ids <= SEP] = IGNORE

    def __len__(self):
        return len(self.ids)

    def __getitem__(self, index):
        ids = torch.tensor(self.ids[index])
        return {"input_ids": ids, "attention_mask": (ids != PAD).long(), "labels": torch.tensor(self.tags[index])}


def compute_metrics(prediction):
    scored = prediction.label_ids != IGNORE
    guesses, tags = prediction.predictions.argmax(axis=-1)[scored], prediction.label_ids[scored]
    hits = ((guesses == tags) & (tags != 0)).sum()
    return {"accuracy": (guesses == tags).mean(), "f1": 2 * hits / ((guesses != 0).sum() + (tags != 0).sum())}


class StepTimer(TrainerCallback):
    """Evaluation and checkpoints fall between epochs, so the clock restarts with each epoch."""

    def on_epoch_begin(self, args, state, control, **kwargs):
        self.start, self.first_step = time.perf_counter(), state.global_step

    def on_step_end(self, args, state, control, **kwargs):
        if state.global_step - self.first_step == REPORT_EVERY:
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            ms = (time.perf_counter() - self.start) * 1000 / REPORT_EVERY
            print(f"step {state.global_step}: {ms:.3f} ms/step", flush=True)
            self.start, self.first_step = time.perf_counter(), state.global_step


def main():
    set_seed(0)
    config = BertConfig(
        vocab_size=VOCAB,
        hidden_size=WIDTH,
        num_hidden_layers=LAYERS,
        num_attention_heads=HEADS,
        intermediate_size=4 * WIDTH,
        id2label=dict(enumerate(TAGS)),
        label2id={tag: index for index, tag in enumerate(TAGS)},
    )
    args = TrainingArguments(
        output_dir=str(Path(__file__).parent / "checkpoints"),
        num_train_epochs=100_000,
        per_device_train_batch_size=BATCH,
        per_device_eval_batch_size=BATCH,
        learning_rate=5e-5,
        weight_decay=0.01,
        warmup_steps=100,
        logging_steps=REPORT_EVERY,
        eval_strategy="epoch",
        save_strategy="epoch",
        save_total_limit=1,
        report_to="none",
        disable_tqdm=True,
    )
    trainer = Trainer(
        model=BertForTokenClassification(config),
        args=args,
        train_dataset=Sentences(800 * BATCH, seed=0),
        eval_dataset=Sentences(4 * BATCH, seed=1),
        compute_metrics=compute_metrics,
        callbacks=[StepTimer()],
    )
    trainer.train()


if __name__ == "__main__":
    main()
