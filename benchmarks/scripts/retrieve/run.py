# mypy: ignore-errors
"""Find crawled passages that overlap a reference set, by embedding them with a BERT encoder."""

import os
import time
import zlib

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset
from transformers import BertConfig, BertModel

SMALL = os.environ.get("SMALL") == "1"
VOCAB = 2000 if SMALL else 30522
HIDDEN = 64 if SMALL else 384
LAYERS = 2 if SMALL else 6
MAX_LENGTH = 32 if SMALL else 128
BATCH_SIZE = 8 if SMALL else 256
NUM_REFERENCES = 64 if SMALL else 3072
NUM_PASSAGES = 100_000_000
COPY_RATE = 0.02
THRESHOLD = 0.7
TOP_K = 5
PRINT_EVERY = 50
PAD, CLS, SEP, FIRST_WORD = 0, 1, 2, 3
WORDS = [f"w{i:x}" for i in range(50_000)]


def random_words(rng):
    length = rng.integers(MAX_LENGTH * 5 // 8, MAX_LENGTH * 5 // 4)
    return [WORDS[i] for i in rng.integers(len(WORDS), size=length)]


def tokenize(text):
    words = text.lower().split()[: MAX_LENGTH - 2]
    ids = [FIRST_WORD + zlib.crc32(w.encode()) % (VOCAB - FIRST_WORD) for w in words]
    ids = [CLS, *ids, SEP]
    input_ids = torch.tensor(ids + [PAD] * (MAX_LENGTH - len(ids)))
    return {"input_ids": input_ids, "attention_mask": (input_ids != PAD).long()}


class References(Dataset):
    def __len__(self):
        return NUM_REFERENCES

    def words(self, index):
        return random_words(np.random.default_rng([0, index]))

    def __getitem__(self, index):
        return tokenize(" ".join(self.words(index)))


class Crawl(Dataset):
    """Mostly unrelated passages, and a few lightly edited copies of the references."""

    def __init__(self, references):
        self.references = references

    def __len__(self):
        return NUM_PASSAGES

    def __getitem__(self, index):
        rng = np.random.default_rng([1, index])
        if rng.random() < COPY_RATE:
            source = int(rng.integers(len(self.references)))
            words = self.references.words(source)
            for i in rng.integers(len(words), size=len(words) // 12):
                words[i] = WORDS[rng.integers(len(WORDS))]
        else:
            source = -1
            words = random_words(rng)
        return {"id": f"passage-{index:09d}", "source": source, **tokenize(" ".join(words))}


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        config = BertConfig(
            vocab_size=VOCAB,
            hidden_size=HIDDEN,
            num_hidden_layers=LAYERS,
            num_attention_heads=HIDDEN // 32,
            intermediate_size=4 * HIDDEN,
        )
        self.bert = BertModel(config, add_pooling_layer=False)

    def forward(self, input_ids, attention_mask):
        hidden = self.bert(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        mask = attention_mask.unsqueeze(-1).float()
        return (hidden * mask).sum(1) / mask.sum(1)


def embed(model, batch, device):
    input_ids = batch["input_ids"].to(device)
    attention_mask = batch["attention_mask"].to(device)
    return model(input_ids, attention_mask)


@torch.no_grad()
def build_index(model, references, device):
    loader = DataLoader(references, batch_size=BATCH_SIZE)
    vectors = torch.cat([embed(model, batch, device) for batch in loader])
    centre = vectors.mean(0)
    return F.normalize(vectors - centre, dim=1), centre


@torch.no_grad()
def search(model, loader, index, centre, device):
    matches = []
    copies = found = 0
    start = time.perf_counter()
    for step, batch in enumerate(loader, 1):
        queries = F.normalize(embed(model, batch, device) - centre, dim=1)
        scores, neighbours = (queries @ index.T).topk(TOP_K, dim=1)
        scores, neighbours = scores.cpu().numpy(), neighbours.cpu().numpy()

        for i, source in enumerate(batch["source"].tolist()):
            if scores[i, 0] >= THRESHOLD:
                match = {
                    "id": batch["id"][i],
                    "references": neighbours[i].tolist(),
                    "scores": scores[i].tolist(),
                }
                matches.append(match)
            if source >= 0:
                copies += 1
                found += int(neighbours[i, 0] == source)

        if step % PRINT_EVERY == 0:
            ms = (time.perf_counter() - start) * 1000 / PRINT_EVERY
            print(
                f"batch {step}/{len(loader)} matches {len(matches)} "
                f"recall@1 {found / max(copies, 1):.3f} {ms:.3f} ms/step",
                flush=True,
            )
            start = time.perf_counter()
    return matches


def main():
    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model = Encoder().to(device).eval()
    references = References()
    index, centre = build_index(model, references, device)
    print(f"indexed {len(index)} references", flush=True)

    loader = DataLoader(Crawl(references), batch_size=BATCH_SIZE)
    matches = search(model, loader, index, centre, device)
    print(f"{len(matches)} of {NUM_PASSAGES} passages overlap the references; the closest:")
    for match in sorted(matches, key=lambda m: -m["scores"][0])[:20]:
        print(match)


if __name__ == "__main__":
    main()
