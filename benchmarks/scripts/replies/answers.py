# mypy: ignore-errors
"""Train an ELECTRA encoder for extractive question answering with the Hugging Face Trainer."""

import os
import time

import numpy as np
import torch
from torch.utils.data import Dataset
from transformers import (
    ElectraConfig,
    ElectraForQuestionAnswering,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    default_data_collator,
    set_seed,
)

SMALL = os.environ.get("SMALL") == "1"
VOCAB_SIZE = 300 if SMALL else 30522
MAX_LENGTH = 64 if SMALL else 384
HIDDEN = 32 if SMALL else 768
LAYERS = 2 if SMALL else 12
HEADS = 2 if SMALL else 12
BATCH_SIZE = 4 if SMALL else 12
TRAIN_SIZE = 160 if SMALL else 24000
EVAL_SIZE = 16 if SMALL else 600
EPOCHS = 2 if SMALL else 40
LOG_EVERY = 20
PAD, CLS, SEP, STOP = 0, 1, 2, 3
FIRST_ENTITY, FIRST_WORD = 10, 110


class ReadingDataset(Dataset):
    """Passages of facts about entities. The question names one, and the answer is its fact, if there is any."""

    def __init__(self, size, seed):
        self.size = size
        self.seed = seed

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        rng = np.random.default_rng([self.seed, index])

        def words(low, high):
            ranks = rng.zipf(1.2, rng.integers(low, high))
            return (FIRST_WORD + ranks % (VOCAB_SIZE - FIRST_WORD)).tolist()

        entities = rng.permutation(np.arange(FIRST_ENTITY, FIRST_WORD)).tolist()
        budget = rng.integers(MAX_LENGTH // 2, MAX_LENGTH - 16)
        passage, spans = [], []
        while True:
            fact = words(4, 20)
            if len(passage) + len(fact) + 2 > budget:
                break
            entity = entities.pop()
            spans.append((entity, len(passage) + 1, len(passage) + len(fact)))
            passage += [entity, *fact, STOP]

        answerable = rng.random() < 0.8
        entity, start, end = spans[rng.integers(len(spans))]
        question = [CLS, *words(3, 12), entity if answerable else entities.pop(), SEP]
        tokens = [*question, *passage, SEP]
        padding = MAX_LENGTH - len(tokens)
        return {
            "input_ids": tokens + [PAD] * padding,
            "token_type_ids": [0] * len(question) + [1] * (len(passage) + 1) + [0] * padding,
            "attention_mask": [1] * len(tokens) + [0] * padding,
            "start_positions": len(question) + start if answerable else 0,
            "end_positions": len(question) + end if answerable else 0,
        }


def compute_metrics(prediction):
    start, end = (logits.argmax(-1) for logits in prediction.predictions)
    true_start, true_end = prediction.label_ids
    overlap = np.maximum(np.minimum(end, true_end) - np.maximum(start, true_start) + 1, 0)
    lengths = np.maximum(end - start + 1, 0) + true_end - true_start + 1
    return {
        "exact_match": float(np.mean((start == true_start) & (end == true_end))),
        "f1": float(np.mean(2 * overlap / lengths)),
    }


class SpeedCallback(TrainerCallback):
    def on_epoch_begin(self, args, state, control, **kwargs):
        self.tick = time.perf_counter()

    def on_step_end(self, args, state, control, **kwargs):
        if state.global_step % LOG_EVERY == 0:
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            ms = (time.perf_counter() - self.tick) * 1000 / LOG_EVERY
            print(f"step {state.global_step}/{state.max_steps} {ms:.1f} ms/step", flush=True)
            self.tick = time.perf_counter()


def main():
    set_seed(42)
    config = ElectraConfig(
        vocab_size=VOCAB_SIZE,
        embedding_size=HIDDEN,
        hidden_size=HIDDEN,
        num_hidden_layers=LAYERS,
        num_attention_heads=HEADS,
        intermediate_size=4 * HIDDEN,
        pad_token_id=PAD,
    )
    model = ElectraForQuestionAnswering(config)
    print(f"{model.num_parameters() / 1e6:.1f}M parameters", flush=True)

    args = TrainingArguments(
        output_dir="qa_output",
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=BATCH_SIZE,
        per_device_eval_batch_size=BATCH_SIZE,
        learning_rate=5e-5,
        weight_decay=0.01,
        warmup_steps=10 if SMALL else 1000,
        logging_steps=100,
        eval_strategy="epoch",
        save_strategy="epoch",
        save_total_limit=2,
        load_best_model_at_end=True,
        metric_for_best_model="f1",
        disable_tqdm=True,
        report_to="none",
    )
    trainer = Trainer(
        model=model,
        args=args,
        train_dataset=ReadingDataset(TRAIN_SIZE, seed=0),
        eval_dataset=ReadingDataset(EVAL_SIZE, seed=1),
        data_collator=default_data_collator,
        compute_metrics=compute_metrics,
        callbacks=[SpeedCallback()],
    )
    trainer.train()
    trainer.save_model("qa_output/final")


if __name__ == "__main__":
    main()
