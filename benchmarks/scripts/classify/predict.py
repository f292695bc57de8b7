# mypy: ignore-errors
"""Tag a stream of JPEG photos with a ConvNeXt classifier, averaging each photo with its mirror image."""

import io
import json
import os
import time
from collections import Counter, deque

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from transformers import ConvNextConfig, ConvNextForImageClassification

SMALL = os.environ.get("SMALL") == "1"
BATCH, CROP = (2, 64) if SMALL else (16, 224)
WIDTHS, DEPTHS = ([16, 32, 64, 128], [1, 1, 1, 1]) if SMALL else ([128, 256, 512, 1024], [2, 2, 6, 2])
LABELS = [f"category_{i:03d}" for i in range(400)]
MEAN = np.array([0.485, 0.456, 0.406], dtype=np.float32)
STD = np.array([0.229, 0.224, 0.225], dtype=np.float32)
device = "cuda" if torch.cuda.is_available() else "cpu"


def make_photo(rng):
    size = tuple(int(side) for side in rng.integers(CROP * 5 // 4, CROP * 7 // 4, 2))
    image = Image.fromarray(rng.integers(0, 256, (12, 12, 3), dtype=np.uint8)).resize(size, Image.BICUBIC)
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()


class Photos(Dataset):
    def __init__(self):
        rng = np.random.default_rng(0)
        self.files = [make_photo(rng) for _ in range(128)]

    def __len__(self):
        return 400_000

    def __getitem__(self, index):
        image = Image.open(io.BytesIO(self.files[index % len(self.files)])).convert("RGB")
        side = 0.875 * min(image.size)
        left, top = (image.width - side) / 2, (image.height - side) / 2
        image = image.resize((CROP, CROP), Image.BILINEAR, box=(left, top, left + side, top + side))
        pixels = (np.asarray(image, dtype=np.float32) / 255 - MEAN) / STD
        return index, torch.from_numpy(pixels).permute(2, 0, 1)


@torch.no_grad()
def predict(model, images):
    logits = model(pixel_values=torch.cat([images, images.flip(-1)])).logits
    plain, mirrored = logits.softmax(-1).chunk(2)
    return (plain + mirrored) / 2


def main():
    torch.manual_seed(0)
    config = ConvNextConfig(hidden_sizes=WIDTHS, depths=DEPTHS, id2label=dict(enumerate(LABELS)))
    model = ConvNextForImageClassification(config).to(device).eval()
    loader = DataLoader(Photos(), batch_size=BATCH)
    records, counts = deque(maxlen=10_000), Counter()

    step, start = 0, time.perf_counter()
    while True:
        for ids, images in loader:
            probs = predict(model, images.to(device))
            scores, classes = probs.topk(5)
            for photo, row_scores, row_classes in zip(ids.tolist(), scores.tolist(), classes.tolist(), strict=True):
                tags = {LABELS[c]: round(s, 5) for c, s in zip(row_classes, row_scores, strict=True)}
                records.append(json.dumps({"photo": photo, "tags": tags}))
                counts[LABELS[row_classes[0]]] += 1
            step += 1

            if step % 50 == 0:
                if device == "cuda":
                    torch.cuda.synchronize()
                ms = (time.perf_counter() - start) * 1000 / 50
                label, count = counts.most_common(1)[0]
                print(f"step {step}  commonest {label} ({count} of {counts.total()})  {ms:.3f} ms/step", flush=True)
                start = time.perf_counter()


if __name__ == "__main__":
    main()
