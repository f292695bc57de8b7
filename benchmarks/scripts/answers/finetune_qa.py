"""Fine-tune a six-layer BERT reader for extractive question answering with the Hugging Face Trainer."""
# mypy: ignore-errors

import os
import time

import numpy as np
import torch
from torch.utils.data import Dataset
from transformers import BertConfig, BertForQuestionAnswering, Trainer, TrainerCallback, TrainingArguments, set_seed

SMALL = os.environ.get("SMALL") == "1"
MAX_LENGTH = 48 if SMALL else 384
VOCAB_SIZE = 300 if SMALL else 30522
BATCH_SIZE = 4 if SMALL else 24
EXAMPLES = 800 if SMALL else 480_000
EPOCHS = 2 if SMALL else 12
LOG_EVERY = 20

PAD, CLS, SEP, STOP = 0, 1, 2, 3
FIELDS = np.arange(4, 36)  # clause headings: "term", "governing law", "notice period", ...
FIRST_WORD = 36


class ContractQuestions(Dataset):
    """The question names a heading; the answer is the span after it, or [CLS] if the passage lacks the heading."""

    def __len__(self):
        return EXAMPLES

    def __getitem__(self, index):
        rng = np.random.default_rng(index)
        fields = rng.choice(FIELDS, 4, replace=False).tolist()
        question = [CLS, fields[0], *rng.integers(FIRST_WORD, VOCAB_SIZE, rng.integers(3, 9)).tolist(), SEP]
        room = MAX_LENGTH - len(question) - 1
        passage = rng.integers(FIRST_WORD, VOCAB_SIZE, rng.integers(room * 2 // 3, room + 1)).tolist()

        start = end = 0
        present = fields[:3] if rng.random() < 0.85 else fields[1:]
        for field, slot in zip(present, rng.choice(len(passage) // 8, 3, replace=False).tolist(), strict=False):
            at, span = slot * 8, int(rng.integers(1, 7))
            passage[at], passage[at + span + 1] = field, STOP
            if field == fields[0]:
                start, end = len(question) + at + 1, len(question) + at + span

        tokens = question + passage + [SEP]
        padding = MAX_LENGTH - len(tokens)
        return {
            "input_ids": tokens + [PAD] * padding,
            "token_type_ids": [0] * len(question) + [1] * (len(passage) + 1) + [0] * padding,
            "attention_mask": [1] * len(tokens) + [0] * padding,
            "start_positions": start,
            "end_positions": end,
        }


class StepTimer(TrainerCallback):
    def on_train_begin(self, args, state, control, **kwargs):
        self.last = time.perf_counter()

    def on_step_end(self, args, state, control, **kwargs):
        if state.global_step % LOG_EVERY == 0:
            now = time.perf_counter()
            ms = (now - self.last) * 1000 / LOG_EVERY
            print(f"step {state.global_step}/{state.max_steps} {ms:.1f} ms/step", flush=True)
            self.last = now


def build_model():
    hidden, layers, heads = (32, 1, 2) if SMALL else (768, 6, 12)
    config = BertConfig(
        vocab_size=VOCAB_SIZE,
        hidden_size=hidden,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        intermediate_size=4 * hidden,
        pad_token_id=PAD,
    )
    return BertForQuestionAnswering(config)


def main():
    set_seed(42)
    args = TrainingArguments(
        output_dir="reader",
        per_device_train_batch_size=BATCH_SIZE,
        num_train_epochs=EPOCHS,
        learning_rate=1e-3 if SMALL else 1e-4,
        warmup_steps=20 if SMALL else 300,
        weight_decay=0.01,
        optim="adamw_torch",
        logging_steps=LOG_EVERY,
        save_strategy="epoch",
        save_total_limit=1,
        report_to="none",
        disable_tqdm=True,
        use_cpu=not torch.cuda.is_available(),
    )
    trainer = Trainer(model=build_model(), args=args, train_dataset=ContractQuestions(), callbacks=[StepTimer()])
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main()
