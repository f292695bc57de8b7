"""The timing stage on a real GPU: a planted slowdown, another tenant, a cold cache, and identical variants.

python benchmarks/timing_on_gpu.py FOLDER [planted tenant cold identical]
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpuwhy.claims import timings
from gpuwhy.claims.facts import Facts
from gpuwhy.report import wording
from gpuwhy.toolchain import gpu
from gpuwhy.units import duration
from in_process import facts, plan_study, run_through

SOURCE = Path(__file__).resolve().with_name("spin.cu")
GPU_BOUND, SLOWER = "spin 200000 1 262144", "spin 202000 1 262144"
LAUNCH_BOUND, FITS_L2 = "spin 1 400 256", "spin 0 1 4194304"
MARGIN = 0.005  # the default, 2%, would rightly call a slowdown of 1% the same
COMPARISONS = 20


def write(folder: Path, *commands: str, **timing: object) -> Path:
    study = {
        "name": "spin",
        "margin": MARGIN,
        "build": {"cuda": [str(SOURCE)], "executable": "spin"},
        "gate": {"compare": "harness"},
        "timing": timing,
        "variants": {name: {"command": command} for name, command in zip("ab", commands, strict=False)},
    }
    (path := folder / "study.yaml").write_text(json.dumps(study))
    return path


def timed(folder: Path, *commands: str, **timing: object) -> list[Facts]:
    config: dict[str, Any] = {"study": write(folder, *commands, **timing), "results": folder / "results"}
    plan = plan_study(config | {"evidence": "live"})
    run_through(plan, "timing")
    return list(facts(plan))


def check(folder: Path, *options: str) -> None:
    command = [sys.executable, "-m", "gpuwhy", "run", "study.yaml", "--check", *options]
    print(f"exit status {subprocess.run(command, cwd=folder, check=False).returncode}", flush=True)


def planted(folder: Path) -> None:
    write(folder, GPU_BOUND, SLOWER)
    check(folder)


@contextmanager
def competing(folder: Path, delay_s: float, launches: int) -> Iterator[None]:
    binary = next(folder.glob("results/spin/live/build/*/*/bin/spin"))
    script = f'sleep {delay_s}; exec "$0" 200000 {launches} 262144'
    with subprocess.Popen(["sh", "-c", script, binary], stdout=subprocess.DEVNULL) as other:
        yield
        other.kill()


def tenant(folder: Path) -> None:
    """One that is there from the start, and then one that comes and goes while the check runs."""
    timed(folder, GPU_BOUND, GPU_BOUND, processes=2)
    write(folder, GPU_BOUND, GPU_BOUND, processes=6)
    with competing(folder, 0, 100_000):
        check(folder, "--wait", "1")
    with competing(folder, 5, 100):
        check(folder)


def cold(folder: Path) -> None:
    for cache in ("warm", "cold"):
        figures = timings.timed(timed(folder, FITS_L2, processes=2, cache=cache)[0])
        assert figures and figures.gpu_ns
        print(f"reading 16 MiB, {cache}: {duration(figures.gpu_ns)} between CUDA events", flush=True)


def identical(folder: Path) -> None:
    """An interval that excludes 1 is counted as an alarm even inside the margin, where its verdict is `same`."""
    alarms = 0
    for seed in range(COMPARISONS):
        command = (GPU_BOUND, LAUNCH_BOUND)[seed % 2]
        old, new = timed(folder, command, command, seed=seed, budget_s=10)
        comparison = timings.compare(new, old, MARGIN)
        assert comparison
        alarms += not comparison.ci_low <= 1 <= comparison.ci_high
        found = f"{comparison.verdict}, {wording.ratio(comparison.interval)}, {comparison.processes} pairs"
        print(f"{command}: {found}; {alarms} false alarms in {seed + 1}", flush=True)


def main(name: str, *parts: str) -> None:
    (folder := Path(name).resolve()).mkdir(parents=True, exist_ok=True)
    print(gpu.find(), flush=True)
    for part in (planted, tenant, cold, identical):
        if not parts or part.__name__ in parts:
            print(f"== {part.__name__}", flush=True)
            part(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
