# mypy: ignore-errors
"""Complete batches of prompts with a small Llama."""

import itertools
import os
import time

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

SMALL = os.environ.get("SMALL") == "1"
VOCAB, WIDTH, HEADS, BATCH, PROMPT_TOKENS = (128, 32, 2, 2, 8) if SMALL else (32000, 2048, 16, 16, 64)
NEW_TOKENS = 64
device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)

config = LlamaConfig(
    vocab_size=VOCAB,
    hidden_size=WIDTH,
    intermediate_size=WIDTH * 11 // 4,
    num_hidden_layers=4,
    num_attention_heads=HEADS,
    num_key_value_heads=HEADS // 2,
    pad_token_id=0,
)
with torch.device(device):
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()

start = time.perf_counter()
for request in itertools.count(1):
    prompts = torch.randint(3, VOCAB, (BATCH, PROMPT_TOKENS)).to(device)
    output = model.generate(
        input_ids=prompts,
        attention_mask=torch.ones_like(prompts),
        min_new_tokens=NEW_TOKENS,
        max_new_tokens=NEW_TOKENS,
        do_sample=False,
    )
    completions = output[:, PROMPT_TOKENS:].tolist()  # waits for the GPU
    ms = (time.perf_counter() - start) * 1000 / NEW_TOKENS
    print(f"request {request}: begins {completions[0][:4]}, {ms:.3f} ms/step", flush=True)
    start = time.perf_counter()
