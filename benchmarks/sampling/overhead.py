"""What sampling costs on a GPU, in windows, all the time, and with kernels serialised. It needs PyTorch.

python benchmarks/sampling/overhead.py FOLDER [gpu-bound launch-bound]

A run that the folder already holds is only read.
"""

import json
import math
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from statistics import variance
from typing import Any

from gpuwhy import files
from gpuwhy.analysis.samples import folder
from gpuwhy.statistics.intervals import CONFIDENCE, critical

PHASES = Path(__file__).with_name("phases.py")
WINDOWS = 5
LEAST_S = {"gpu-bound": 0, "launch-bound": 300}  # launches are the noisier
Phase = dict[str, Any]


def run(place: Path, workload: str, mode: str | None) -> tuple[float, list[Phase]]:
    """Its start-up time, and its phases: a plain one, and then a sampled and a plain one in turn."""
    if not (printed := place.with_suffix(".jsonl")).exists():
        sampler = [sys.executable, "-m", "gpuwhy", "sample", "-o", str(place), "--mode", mode, "--"] if mode else []
        command = [*sampler, sys.executable, str(PHASES), workload, str(WINDOWS), str(LEAST_S[workload])]
        files.write_text(printed, subprocess.check_output(command, text=True))
    first, *phases = map(json.loads, printed.read_text().splitlines())
    return first["start_up_s"], phases[:-2] if mode == "windows" else phases


def overhead(phases: list[Phase]) -> tuple[float, float, int]:
    """The steps lost in the sampled phases, at the pace of the plain phase before each, over the steps taken; its
    interval's reach; and the windows.

    The controller sets their number, so phases with and without one vary apart. A short plain phase runs a little slow,
    which would show as a gain between windows, so no such gain is counted.
    """
    lost: dict[bool, list[float]] = {True: [], False: []}
    for plain, sampled in list(pairwise(phases))[::2]:
        expected = sampled["seconds"] * plain["steps"] / plain["seconds"]
        lost[sampled["slices"] > plain["slices"]].append(expected - sampled["steps"])
    groups = [group for group in lost.values() if group]
    reach = math.hypot(
        *(critical(len(each) - 1, CONFIDENCE) * math.sqrt(len(each) * variance(each)) for each in groups)
    )
    steps = sum(phase["steps"] for phase in phases[1::2])
    return (sum(lost[True]) + max(sum(lost[False]), 0)) / steps, reach / steps, len(lost[True])


def main(name: str, *workloads: str) -> None:
    print("| Workload | Mode | Overhead | Windows | Samples | A second | Top stall | Start-up, more |\n|" + "---|" * 8)
    for workload in workloads or LEAST_S:
        plain_s, _ = run(Path(name, f"{workload}-plain"), workload, None)
        for mode in ("always", "serialised", "windows"):
            start_up_s, phases = run(place := Path(name, f"{workload}-{mode}"), workload, mode)
            (cost, reach, windows), found = overhead(phases), folder.read(place, most_listed=0).stalls()
            cells = [
                f"{cost:.2%} ({cost - reach:.2%} to {cost + reach:.2%})",
                str(windows),
                f"{found.samples:,}",
                f"{found.samples / found.sampled_ns * 1e9:,.0f}",
                f"{found.reasons[0].reason}, {found.reasons[0].share:.0%}" if found.reasons else "none",
                f"{start_up_s - plain_s:.2f} s",
            ]
            print(f"| {' | '.join([workload, mode, *cells])} |", flush=True)
    print(f"\nOn {', '.join(found.gpus)}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
