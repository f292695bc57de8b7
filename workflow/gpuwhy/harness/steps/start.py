"""What each Python process of the program does before its own first line."""

from __future__ import annotations

import json
import multiprocessing
import os
import random
import re
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuwhy.harness import fixes, held, protocol
from gpuwhy.harness.imports import after_import
from gpuwhy.harness.steps import named, pasting, places
from gpuwhy.harness.steps.edits import Edits
from gpuwhy.harness.steps.finder import Finder
from gpuwhy.harness.steps.measurement import Measurement
from gpuwhy.harness.steps.program import Known, Program


def start() -> None:
    told = json.loads(os.environ[protocol.STEPS])
    held.hold(told["shadow"], told["passing"])
    if os.environ[protocol.MODE] == "capture":  # nsys stops it
        return
    folder = Path(os.environ[protocol.REPORT]).parent
    program = Program(told["folder"], os.environ[protocol.MODE] == "gate", Known(**told["known"]))
    if to_paste := told.get("paste"):
        pasting.paste(to_paste, told["folder"])
    program.fixes = fixes.make([] if to_paste else told["apply"], program)
    finder = Finder(program, Measurement(program, folder, told["available"], told["started"], told.get("stride", 1)))
    _note_crashes(folder, program)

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


def _note_crashes(folder: Path, program: Program) -> None:
    """PyTorch's errors end with hints, so the last line that a program prints seldom says what went wrong."""
    usual, path = sys.excepthook, folder / protocol.CRASH

    def hook(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        inner = re.findall(r"^[\w.]+(?:Error|Exception): .*", str(error), re.MULTILINE)  # as from a loader's worker
        first = re.sub(r"(?<=[a-z,])\n *(?=[a-z])", " ", str(error).strip()).partition("\n")[0]  # it may be wrapped
        rank = _rank(program)
        where = ", ".join([*[f"rank {rank}"] * (rank is not None), *_own_lines(error, program.edits)[-1:]])
        with suppress(FileExistsError), path.open("x", encoding="utf-8") as file:  # a launcher fails after its ranks
            said = (inner[-1] if inner else f"{kind.__name__}: {first}")[:400]
            file.write(f"raised {said}" + f" ({where})" * bool(where))
        if ending := _silent_ending(error, folder):
            path.write_text(ending, encoding="utf-8")
        usual(kind, error, trace)
        # PyTorch 2.11 would wait 5 s for each of a loader's workers.
        for child in (each for each in multiprocessing.active_children() if each.daemon):
            child.terminate()
        if rank is not None:
            (folder / f"{protocol.RANK_CRASHED}-{rank}").touch()

    sys.excepthook = hook


def _own_lines(error: BaseException, edits: Edits) -> list[str]:
    """From the outermost in. A loader's worker and the compiler give the innermost ones in their error's text."""
    text = "".join(traceback.format_exception(type(error), error, error.__traceback__, chain=False))
    sites = (places.Site(file, int(line)) for file, line in re.findall(r'File "([^"]+)", line (\d+)', text))
    return [f"at {edits.in_words(site)}" for site in sites if places.is_users(site.file) and edits.name_inside(site)]


def _rank(program: Program) -> int | None:
    if place := program.place:
        return place.rank
    return int(os.environ.get("RANK") or 0) if int(os.environ.get("WORLD_SIZE") or 1) > 1 else None


def _silent_ending(error: BaseException, folder: Path) -> str | None:
    """From torchrun's error: a rank that ended with no exception. Its peers' exceptions only say that it is gone."""
    followed = (-signal.SIGTERM, *[-signal.SIGABRT] * any(folder.glob(f"{protocol.RANK_CRASHED}-*")))  # as NCCL's do
    for rank, failure in (vars(error)["failures"] if type(error).__name__ == "ChildFailedError" else {}).items():
        if (code := failure.exitcode) not in followed and not (folder / f"{protocol.RANK_CRASHED}-{rank}").exists():
            how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
            return f"lost rank {rank}, which {how}"
    return None
