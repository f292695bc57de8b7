# mypy: ignore-errors
"""Score every single substitution in a protein family with an ESM-2 model, by masking one residue at a time."""

import csv
import os
import time
from pathlib import Path

import torch
from transformers import EsmConfig, EsmForMaskedLM, EsmTokenizer

SMALL = os.environ.get("SMALL") == "1"
BASE = Path(__file__).resolve().parent
FASTA = BASE / "data" / "family.fasta"
OUTPUT = BASE / "results" / "substitution_scores.csv"
AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
BATCH_SIZE = 4 if SMALL else 48
MAX_RESIDUES = 32 if SMALL else 1022
REPORT_EVERY = 200 if SMALL else 8

device = "cuda" if torch.cuda.is_available() else "cpu"


def read_fasta(path):
    records = {}
    with path.open() as f:
        for line in f:
            if line.startswith(">"):
                name = line[1:].split()[0]
                records[name] = ""
            else:
                records[name] += line.strip()
    return records


tokenizer = EsmTokenizer(str(BASE / "data" / "vocab.txt"))
aa_ids = tokenizer.convert_tokens_to_ids(list(AMINO_ACIDS))

# The shape of esm2_t30_150M.
config = EsmConfig(
    vocab_size=len(tokenizer),
    hidden_size=32 if SMALL else 640,
    intermediate_size=64 if SMALL else 2560,
    num_hidden_layers=2 if SMALL else 30,
    num_attention_heads=2 if SMALL else 20,
    position_embedding_type="rotary",
    token_dropout=True,
    emb_layer_norm_before=False,
    layer_norm_eps=1e-5,
    pad_token_id=tokenizer.pad_token_id,
    mask_token_id=tokenizer.mask_token_id,
)
torch.manual_seed(0)
with torch.device(device):
    model = EsmForMaskedLM(config)
model.eval()

proteins = read_fasta(FASTA)
print(f"{len(proteins)} sequences, {sum(map(len, proteins.values()))} sites to score")

OUTPUT.parent.mkdir(exist_ok=True)
steps = 0
t0 = time.time()
with OUTPUT.open("w", newline="") as out:
    writer = csv.writer(out)
    writer.writerow(["protein", "position", "wild_type", "entropy", *AMINO_ACIDS])

    for done, (name, sequence) in enumerate(proteins.items()):
        sequence = sequence[:MAX_RESIDUES]
        tokens = tokenizer(sequence, return_tensors="pt")["input_ids"].to(device)

        for start in range(0, len(sequence), BATCH_SIZE):
            # Token 0 is <cls>, so token positions are the usual 1-based residue numbers.
            positions = list(range(start + 1, min(start + BATCH_SIZE, len(sequence)) + 1))
            rows = list(range(len(positions)))
            masked = tokens.repeat(len(positions), 1)
            masked[rows, positions] = tokenizer.mask_token_id

            with torch.no_grad():
                logits = model(input_ids=masked).logits
            log_probs = torch.log_softmax(logits[rows, positions][:, aa_ids], dim=-1).cpu()
            entropy = -(log_probs.exp() * log_probs).sum(dim=-1)

            for row, position in enumerate(positions):
                wild_type = sequence[position - 1]
                scores = log_probs[row] - log_probs[row, AMINO_ACIDS.index(wild_type)]
                writer.writerow(
                    [name, position, wild_type, f"{entropy[row].item():.3f}", *(f"{s:.3f}" for s in scores.tolist())]
                )

            steps += 1
            if steps % REPORT_EVERY == 0:
                if device == "cuda":
                    torch.cuda.synchronize()
                now = time.time()
                print(f"{done}/{len(proteins)} proteins, {(now - t0) / REPORT_EVERY * 1000:.1f} ms/step", flush=True)
                t0 = now

        out.flush()

print(f"wrote {OUTPUT}")
