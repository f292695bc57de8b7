# mypy: ignore-errors
"""Train a small BERT to tell a text's topic, with the Hugging Face Trainer."""

import os
import time
from pathlib import Path

import torch
from torch.utils.data import StackDataset
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainerCallback, TrainingArguments

SMALL = os.environ.get("SMALL") == "1"
VOCAB, LENGTH, WIDTH, HEADS, BATCH = (64, 16, 32, 2, 4) if SMALL else (8192, 128, 768, 12, 32)
TOPICS = 8


def make_dataset(count):
    """A tenth of a text's words belong to its topic. Texts are padded to one length."""
    labels = torch.randint(TOPICS, (count,))
    words = torch.randint(1 + TOPICS, VOCAB, (count, LENGTH))
    words = torch.where(torch.rand(count, LENGTH) < 0.1, 1 + labels[:, None], words)
    mask = (torch.arange(LENGTH) < torch.randint(LENGTH // 2, LENGTH + 1, (count, 1))).long()
    return StackDataset(input_ids=words * mask, attention_mask=mask, labels=labels.tolist())


class StepTimer(TrainerCallback):
    def on_train_begin(self, args, state, control, **kwargs):
        self.start = time.perf_counter()

    def on_save(self, args, state, control, **kwargs):
        self.start = time.perf_counter()

    def on_step_end(self, args, state, control, **kwargs):
        if state.global_step % 50 == 0:
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            ms = (time.perf_counter() - self.start) * 1000 / 50
            print(f"\nstep {state.global_step}: {ms:.3f} ms/step", flush=True)
            self.start = time.perf_counter()


def main():
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=VOCAB,
        hidden_size=WIDTH,
        intermediate_size=4 * WIDTH,
        num_hidden_layers=4,
        num_attention_heads=HEADS,
        num_labels=TOPICS,
        attn_implementation="eager",
    )
    model = BertForSequenceClassification(config)
    args = TrainingArguments(
        output_dir=str(Path(__file__).parent / "checkpoints"),
        num_train_epochs=50_000,
        per_device_train_batch_size=BATCH,
        gradient_accumulation_steps=2,
        learning_rate=1e-3 if SMALL else 5e-5,
        optim="adamw_torch",
        logging_steps=50,
        save_steps=200,
        save_total_limit=2,
    )
    trainer = Trainer(model, args, train_dataset=make_dataset(2000 * BATCH), callbacks=[StepTimer()])
    trainer.train()


if __name__ == "__main__":
    main()
