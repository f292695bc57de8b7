"""Run under the sampler by overhead.py: steps of one workload, in phases that alternate with and without sampling.

python benchmarks/sampling/phases.py gpu-bound|launch-bound WINDOWS LEAST_SECONDS

It prints its start-up time, and then each phase, as lines of JSON.
"""

import ctypes
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

# Windows are some 40 s apart, and only the sampled phases count toward that.
PLAIN_S, SAMPLED_S, ALWAYS_S = 0.04, 0.3, 0.6
WARMING_S = 0.5


def workload(name: str) -> Callable[[], None]:
    size, launches, operation = (8192, 2, torch.mm) if name == "gpu-bound" else (256, 400, torch.add)
    a = torch.randn(size, size, dtype=torch.bfloat16, device="cuda")
    out = torch.empty_like(a)

    def step() -> None:
        for _ in range(launches):
            operation(a, a, out=out)
        torch.cuda.synchronize()

    return step


def alternate(step: Callable[[], None], sampler: ctypes.CDLL, windows: int, least_s: float) -> None:
    """A window is wholly inside one phase, with its enabling and disabling. Sampling that stays on pays those once, so
    there they are left out."""
    windowed = os.environ["GPUWHY_SAMPLE_MODE"] == "windows"
    slices = Path(os.environ["GPUWHY_SAMPLE_FOLDER"], "slices")

    def step_until(paused: bool, earliest: float = 0) -> int:
        steps = 0
        while time.perf_counter() < earliest or not sampler.gpuwhy_pause_sampling(paused):
            step()
            steps += 1
        return steps

    def phase(sampled: bool, length_s: float) -> int:
        step()  # untimed, after the last phase's bookkeeping
        step_until(not sampled)
        began = time.perf_counter()
        steps = step_until(windowed or not sampled, began + length_s)
        seconds = time.perf_counter() - began
        written = len(list(slices.iterdir()))
        print(json.dumps({"steps": steps, "seconds": seconds, "slices": written}))
        return written

    step_until(False, time.perf_counter() + WARMING_S)
    end = time.perf_counter() + least_s
    first = seen = phase(False, PLAIN_S if windowed else ALWAYS_S / 4)
    if not windowed:
        for _ in range(windows + 1):
            phase(True, ALWAYS_S)
            phase(False, ALWAYS_S / 4)
        return
    # It ends on a window that does not count, so that each one that does is followed by its whole gap.
    while not slices.with_name("warning.txt").exists():
        phase(True, SAMPLED_S)
        before, seen = seen, phase(False, PLAIN_S)
        if seen > max(before, first + windows) and time.perf_counter() > end:
            return


def main(name: str, windows: str, least_s: str) -> None:
    start = time.perf_counter()
    (step := workload(name))()
    print(json.dumps({"start_up_s": time.perf_counter() - start}))
    if library := os.environ.get("CUDA_INJECTION64_PATH"):
        alternate(step, ctypes.CDLL(library), int(windows), float(least_s))


if __name__ == "__main__":
    main(*sys.argv[1:])
