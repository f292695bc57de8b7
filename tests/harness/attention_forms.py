"""Rewrite each attention of a folder as the harness would, and compare the two at other sizes than it saw.

Run this text with `python -c`. It prints, for each file, the new text and how far the results differ.
"""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import torch
from gpuwhy.harness.attention.watch import Watch
from gpuwhy.harness.steps import places
from gpuwhy.harness.steps.edits import Edits


def results(file, queries, keys, is_masked=True):
    torch.manual_seed(0)
    layer = runpy.run_path(str(file))["Attention"]().eval()
    q, k, v = (torch.randn(2, 3, length, 8, requires_grad=True) for length in (queries, keys, keys))
    padding = torch.arange(keys) >= torch.tensor([keys, max(keys - 2, 1)]).view(2, 1, 1, 1)
    padding[1] |= keys == 12  # a sequence that is all padding
    output = layer(q, k, v, padding if is_masked else None)
    gradients = torch.autograd.grad(output, (q, k, v, layer.learnt), torch.randn(output.shape), materialize_grads=True)
    return torch.cat([each.flatten() for each in (output, *gradients)])


def at_each_size(file):
    found = {}
    for size in (5, 5), (12, 12), (1, 1), (1, 7), (4, 9), (5, 5, False):
        try:
            found[size] = results(file, *size)
        except (RuntimeError, TypeError, AttributeError):
            continue
    return found


def rewritten(file):
    old, edits = at_each_size(file), Edits(str(file.parent))
    places.own_sources.cache_clear()
    sys.modules["own"] = type("Own", (), {"__file__": str(file)})
    with (watch := Watch(edits)).watching(torch, torch.nn.Identity()):
        results(file, 5, 5)
    for change in watch.changes:
        edits.make(change)
    if patch := edits.patch():
        subprocess.run(["patch", "-s", "-p0"], input=patch, cwd=file.parent, check=True)
    new = at_each_size(file)
    apart = {size: (new[size] - old[size]).abs().max() if size in new else 99 for size in old}
    off = max(float(apart[size]) if apart[size] < 99 else 99 for size in old if old[size].isfinite().all())
    return {"text": file.read_text(), "off": off, "reason": watch.reason}


if __name__ == "__main__":
    print(json.dumps({file.stem: rewritten(file) for file in Path(sys.argv[1]).iterdir()}))
