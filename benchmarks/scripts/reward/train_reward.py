# mypy: ignore-errors
"""Train a small Llama reward model on pairs of chosen and rejected responses with the Hugging Face Trainer."""

import os
import time
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from transformers import (
    AutoModelForSequenceClassification,
    LlamaConfig,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)

SMALL = os.environ.get("SMALL") == "1"

PAD, BOS, SEP, EOS = 0, 1, 2, 3
VOCAB_SIZE = 512 if SMALL else 16_000
MAX_LENGTH = 64 if SMALL else 384


class PreferenceDataset(torch.utils.data.Dataset):
    """A prompt with two responses. The chosen one tends to use more tokens from a helpful set."""

    def __init__(self, size, seed):
        self.size = size
        self.seed = seed

    def __len__(self):
        return self.size

    def response(self, rng, quality):
        length = int(rng.lognormal(np.log(MAX_LENGTH * 0.3), 0.45)) + 4
        helpful = rng.integers(4, 104, length)
        other = rng.integers(104, VOCAB_SIZE, length)
        return np.where(rng.random(length) < quality, helpful, other).tolist()

    def __getitem__(self, index):
        rng = np.random.default_rng([self.seed, index])
        prompt = rng.integers(104, VOCAB_SIZE, rng.integers(4, MAX_LENGTH // 4)).tolist()
        low, high = np.sort(rng.uniform(0.0, 0.5, 2))
        example = {}
        for key, quality in (("chosen", high), ("rejected", low)):
            ids = [BOS, *prompt, SEP, *self.response(rng, quality)]
            example[key] = [*ids[: MAX_LENGTH - 1], EOS]
        return example


@dataclass
class PairCollator:
    """Pads to the longest sequence. Chosen responses fill the first half of the batch, rejected ones the second."""

    pad_token_id: int
    pad_to_multiple_of: int = 16

    def __call__(self, features):
        sequences = [f["chosen"] for f in features] + [f["rejected"] for f in features]
        length = max(len(s) for s in sequences)
        length += -length % self.pad_to_multiple_of
        input_ids = [s + [self.pad_token_id] * (length - len(s)) for s in sequences]
        attention_mask = [[1] * len(s) + [0] * (length - len(s)) for s in sequences]
        return {"input_ids": torch.tensor(input_ids), "attention_mask": torch.tensor(attention_mask)}


class RewardTrainer(Trainer):
    def __init__(self, *args, center_coef=0.01, **kwargs):
        super().__init__(*args, **kwargs)
        self.center_coef = center_coef
        self.model_accepts_loss_kwargs = False
        self.margins = []

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        rewards = model(input_ids=inputs["input_ids"], attention_mask=inputs["attention_mask"]).logits
        chosen, rejected = rewards.squeeze(-1).chunk(2)
        loss = -F.logsigmoid(chosen - rejected).mean()
        loss = loss + self.center_coef * (chosen + rejected).pow(2).mean()
        if model.training:
            self.margins.append((chosen - rejected).mean().item())
        return (loss, torch.stack([chosen, rejected], dim=1)) if return_outputs else loss

    def prediction_step(self, model, inputs, prediction_loss_only, ignore_keys=None):
        inputs = self._prepare_inputs(inputs)
        with torch.no_grad():
            loss, rewards = self.compute_loss(model, inputs, return_outputs=True)
        return loss, rewards, torch.zeros(len(rewards), dtype=torch.long, device=rewards.device)

    def log(self, logs, *args, **kwargs):
        if "loss" in logs and self.margins:
            logs["margin"] = float(np.mean(self.margins))
            self.margins.clear()
        super().log(logs, *args, **kwargs)


class SpeedCallback(TrainerCallback):
    """Prints the mean time per optimizer step, without evaluation and saving."""

    def clock(self):
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return time.perf_counter()

    def on_train_begin(self, args, state, control, **kwargs):
        self.start = self.clock()

    def on_step_end(self, args, state, control, **kwargs):
        if state.global_step % args.logging_steps == 0:
            now = self.clock()
            print(f"step {state.global_step} | {(now - self.start) / args.logging_steps * 1e3:.3f} ms/step", flush=True)
            self.start = now

    # Evaluation and saving fall on logging steps, so restarting the clock loses no training time.
    def on_evaluate(self, args, state, control, **kwargs):
        self.start = self.clock()

    def on_save(self, args, state, control, **kwargs):
        self.start = self.clock()


def compute_metrics(eval_pred):
    rewards = eval_pred.predictions
    return {"accuracy": float((rewards.argmax(axis=1) == eval_pred.label_ids).mean())}


def main():
    set_seed(0)
    config = LlamaConfig(
        vocab_size=VOCAB_SIZE,
        hidden_size=64 if SMALL else 640,
        intermediate_size=128 if SMALL else 1728,
        num_hidden_layers=2 if SMALL else 8,
        num_attention_heads=4 if SMALL else 10,
        num_key_value_heads=2,
        max_position_embeddings=MAX_LENGTH,
        pad_token_id=PAD,
        bos_token_id=BOS,
        eos_token_id=EOS,
        num_labels=1,
        use_cache=False,
    )
    model = AutoModelForSequenceClassification.from_config(config)
    print(f"{model.num_parameters() / 1e6:.1f}M parameters")

    args = TrainingArguments(
        output_dir="reward-model",
        num_train_epochs=10_000,
        per_device_train_batch_size=4 if SMALL else 8,
        per_device_eval_batch_size=16,
        gradient_accumulation_steps=2,
        learning_rate=1e-4,
        weight_decay=0.01,
        warmup_steps=100,
        lr_scheduler_type="cosine",
        logging_steps=25,
        eval_strategy="steps",
        eval_steps=50 if SMALL else 500,
        save_steps=100 if SMALL else 1000,
        save_total_limit=2,
        remove_unused_columns=False,
        disable_tqdm=True,
        report_to="none",
    )
    trainer = RewardTrainer(
        model=model,
        args=args,
        train_dataset=PreferenceDataset(1000 if SMALL else 60_000, seed=1),
        eval_dataset=PreferenceDataset(64 if SMALL else 512, seed=2),
        data_collator=PairCollator(PAD),
        compute_metrics=compute_metrics,
        callbacks=[SpeedCallback()],
    )
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main()
