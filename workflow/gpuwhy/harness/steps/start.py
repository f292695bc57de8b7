"""What each Python process of the program does before its own first line."""

from __future__ import annotations

import json
import os
import random
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuwhy.harness import fixes, held, protocol
from gpuwhy.harness.imports import after_import
from gpuwhy.harness.steps import named
from gpuwhy.harness.steps.finder import Finder
from gpuwhy.harness.steps.measurement import Measurement
from gpuwhy.harness.steps.program import Program


def start() -> None:
    told = json.loads(os.environ[protocol.STEPS])
    held.hold(told["shadow"], told["passing"])
    if os.environ[protocol.MODE] == "capture":  # nsys stops it
        return
    folder = Path(os.environ[protocol.REPORT]).parent
    program = Program(told["folder"], os.environ[protocol.MODE] == "gate", told["accumulates"])
    program.fixes = fixes.make(told["apply"], program)
    finder = Finder(program, Measurement(program, folder, told["available"], told["started"]), told.get("known"))
    _note_crashes(folder / protocol.CRASH)

    # So that a program with no seed of its own has the same weights and batches in each variant.
    seed = int(os.environ.get("RANK") or 0)
    random.seed(seed)
    after_import("numpy.random", lambda module: module.seed(seed))
    after_import("torch.version", lambda _: (folder / protocol.HAS_PYTORCH).touch())  # early in a slow import

    def with_torch(torch: Any) -> None:
        if not hasattr(torch, "get_autocast_dtype"):
            raise RuntimeError(f"gpuwhy needs PyTorch 2.4 or later inside a program, and this is {torch.__version__}")
        torch.manual_seed(seed)
        program.attach(torch)
        finder.attach()

    after_import("torch", with_torch)
    if told["step"] != "auto":
        named.watch(told["step"], finder.name_step(told["step"]))


def _note_crashes(path: Path) -> None:
    """PyTorch's errors end with hints, so the last line that a program prints seldom says what went wrong."""
    usual = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        inner = re.findall(r"^[\w.]+(?:Error|Exception): .*", str(error), re.MULTILINE)  # as from a loader's worker
        first = str(error).strip().partition("\n")[0]
        with suppress(FileExistsError), path.open("x", encoding="utf-8") as file:  # a launcher fails after its ranks
            file.write(inner[-1] if inner else f"{kind.__name__}: {first}")
        usual(kind, error, trace)

    sys.excepthook = hook
