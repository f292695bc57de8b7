"""Measures one pair in a process of its own. `record.py` starts it, and tells it when to go on."""

import fcntl
import gc
import importlib
import json
import lzma
import math
import os
import socket
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from pair import DEVICE, ON_GPU, PAIRS, Pair, Step, size

ROUNDS = 5
ROUND_S = 0.08
LONG_STEP_S = 0.15  # A longer step gets fewer rounds.
PROFILER_OPTIONS: dict[str, dict[str, Any]] = {
    "stacks": {"record_shapes": True, "with_stack": True},
    "shapes": {"record_shapes": True},
    "bare": {},
    "gpu": {"activities": [torch.profiler.ProfilerActivity.CUDA]},
    "gc": {
        "record_shapes": True,
        "with_stack": True,
        "experimental_config": torch.profiler._ExperimentalConfig(record_python_gc_info=True),
    },
}


def synchronize() -> None:
    if ON_GPU:
        torch.cuda.synchronize()


def set_flags(pair: Pair, variant: str) -> None:
    torch.set_float32_matmul_precision("high" if variant == "tf32" else "highest")
    torch.autograd.set_detect_anomaly(variant == pair.anomaly)


def step_seconds(step: Step, count: int) -> float:
    synchronize()
    began = time.perf_counter()
    for _ in range(count):
        step()
    synchronize()
    return (time.perf_counter() - began) / count


def warm_up(pair: Pair, variants: tuple[str, ...], lock: Path) -> dict[str, Step]:
    steps = {}
    for variant in variants:
        torch.manual_seed(0)
        set_flags(pair, variant)
        steps[variant] = pair.build(variant)
    # Load cuDNN and cuBLAS before taking a turn.
    image = torch.ones(8, 8, 8, 8, device=DEVICE)
    torch.nn.functional.conv2d(image @ image, image)
    with lock.open("w") as turn:
        if not pair.compiles:
            fcntl.flock(turn, fcntl.LOCK_EX)
        for variant, step in steps.items():
            set_flags(pair, variant)
            step_seconds(step, size(3, 1))
            torch.cuda.empty_cache()
    gc.collect()
    return steps


def time_variants(pair: Pair, steps: dict[str, Step]) -> dict[str, Any]:
    counts, longest = {}, 0.0
    for variant, step in steps.items():
        set_flags(pair, variant)
        step_seconds(step, pair.settle_steps)
        seconds = step_seconds(step, 2 if pair.settle_steps > 1 else 1)
        longest = max(longest, seconds)
        # An even count, as two loader workers deliver their batches in twos.
        counts[variant] = 1 if seconds > LONG_STEP_S else 2 * math.ceil(ROUND_S / seconds / 2)
    rounds: dict[str, list[float]] = {variant: [] for variant in steps}
    for _ in range(size(3 if longest > LONG_STEP_S or pair.settle_steps > 1 else ROUNDS, 1)):
        for variant, step in steps.items():
            set_flags(pair, variant)
            if counts[variant] > 1:
                step_seconds(step, pair.settle_steps)
            rounds[variant].append(round(step_seconds(step, counts[variant]) * 1e3, 4))
    return {variant: {"step_ms": statistics.median(ms), "rounds_ms": ms} for variant, ms in rounds.items()}


def trace(step: Step, warmup: int, active: int, way: str) -> Any:
    schedule = torch.profiler.schedule(wait=0, warmup=warmup, active=active, repeat=1)
    with torch.profiler.profile(schedule=schedule, **PROFILER_OPTIONS[way]) as profiler:
        for _ in range(warmup + active):
            step()
            profiler.step()
    return profiler


def compress(path: Path) -> None:
    quick = {"id": lzma.FILTER_LZMA2, "preset": 6, "mf": lzma.MF_HC4, "depth": 8}
    Path(f"{path}.xz").write_bytes(lzma.compress(path.read_bytes(), filters=[quick]))
    path.unlink()


def measure(name: str, variants: tuple[str, ...], folder: Path, lock: Path) -> Iterator[None]:
    """Stages end at each `yield`. The first runs beside other processes, the second alone, and so on in turn."""
    pair = PAIRS[name]
    steps = warm_up(pair, variants, lock)
    yield
    path = folder / f"{name}.pair.json"
    from_other_process = json.loads(path.read_text())["variants"] if path.exists() else {}
    facts = {
        "cause": pair.cause,
        "decoy": pair.decoy,
        "fix": pair.variants[1],
        "variants": from_other_process | time_variants(pair, steps),
        "gpu": torch.cuda.get_device_name() if ON_GPU else None,
        "versions": {
            library: str(sys.modules[library].__version__)
            for library in ("torch", "torchvision", "transformers", "timm")
            if library in sys.modules
        },
    }
    path.write_text(json.dumps(facts, indent=1))
    torch.cuda.empty_cache()
    yield
    # The profiler takes seconds to start for the first time, and slows launches from then on.
    trace(synchronize, 1, 1, "stacks")
    traces = [(variant, variant, "stacks" if pair.stacks else "shapes") for variant in steps]
    traces += [("slow", f"slow-{way}", way) for way in pair.more_traces if "slow" in steps]
    for variant, label, way in traces:
        yield
        set_flags(pair, variant)
        step_seconds(steps[variant], 1)
        profiler = trace(steps[variant], pair.settle_steps, pair.traced_steps, way)
        torch.cuda.empty_cache()
        yield
        profiler.export_chrome_trace(str(folder / f"{name}.{label}.json"))
        del profiler
    for _, label, _ in traces:
        compress(folder / f"{name}.{label}.json")


def run_for_nsys(name: str, lock: Path, operators: bool) -> Iterator[None]:
    step = warm_up(PAIRS[name], ("slow",), lock)["slow"]
    yield
    step_seconds(step, 3)
    torch.cuda.profiler.start()
    with torch.autograd.profiler.emit_nvtx(record_shapes=True) if operators else nullcontext():
        for _ in range(6):
            with torch.cuda.nvtx.range("step"):
                step()
        synchronize()
    torch.cuda.empty_cache()
    yield
    torch.cuda.profiler.stop()


def main(module: str, name: str, mode: str, folder: str, lock: str, address: str) -> None:
    with socket.socket(socket.AF_UNIX) as recorder:
        recorder.connect(address)
        importlib.import_module(module)
        if mode.startswith("nsys"):
            stages = run_for_nsys(name, Path(lock), operators=mode == "nsys-operators")
        else:
            stages = measure(name, PAIRS[name].variants if mode == "all" else (mode,), Path(folder), Path(lock))
        try:
            for _ in stages:
                recorder.sendall(b".")
                if not recorder.recv(1):
                    return
        finally:
            recorder.shutdown(socket.SHUT_RDWR)
    if not mode.startswith("nsys"):
        os._exit(0)  # The next timings wait for this process, and an orderly exit takes seconds.


if __name__ == "__main__":
    main(*sys.argv[1:])
