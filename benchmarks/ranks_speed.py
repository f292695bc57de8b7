"""Time `gpuwhy diagnose FOLDER` against the time that Holistic Trace Analysis needs to load the folder, in one run.

    python benchmarks/ranks_speed.py PYTHON [--megabytes 25]

PYTHON is an interpreter that has `HolisticTraceAnalysis`, which runs with its default settings. The traces are
synthetic: a simulated job with tensor, data and pipeline parallelism, and one slow rank, which gpuwhy must name.
First come 64 ranks, and then 64 and 640 ranks of a tenth of the size. Each figure is of a fresh process and all of its
descendants, imports included. It needs 2 GB in the temporary folder.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

import psutil
from gpuwhy.scratch import scratch_folder

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.simulated_job import MS, Fault, Job

MOST_TIME_RATIO, MOST_GIB, GROWTH, MOST_GROWTH = 0.5, 4, 10, 11.0  # the last allows for noise
RANKS, SLOW_RANK, BYTES_A_LAYER = 64, 21, 242_000  # the last is what a layer adds to each trace of this job
LOAD = "import sys; from hta.trace_analysis import TraceAnalysis; TraceAnalysis(trace_dir=sys.argv[1])"


@dataclass(frozen=True)
class Measured:
    seconds: float
    cpu_seconds: float
    gib: float


def write_job(folder: Path, ranks: int, megabytes: float) -> None:
    shape = {"tensor": 4, "data": ranks // 8, "pipeline": 2, "microbatches": 3, "ranks_a_host": 8}
    layers, faults = round(megabytes * 1e6 / BYTES_A_LAYER), (Fault("slower", 1.3, SLOW_RANK),)
    job = Job(**shape, steps=5, layers=layers, bucket_bytes=10**8, jitter=0.02, skew_ns=20 * MS, faults=faults)
    sizes = [path.stat().st_size for path in job.run.write(folder)]
    print(f"{ranks} ranks of {sum(sizes) / ranks / 1e6:.1f} MB", flush=True)


def measure(name: str, command: list[str], output: Path) -> Measured:
    """Memory is the most that the processes held together, where a page that several share counts for each."""
    with output.open("w") as out, output.with_suffix(".log").open("w+") as log:
        begun, child, most = time.perf_counter(), subprocess.Popen(command, stdout=out, stderr=log), 0
        root, used = psutil.Process(child.pid), dict[int, float]()
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            with suppress(psutil.NoSuchProcess):
                family = [root, *root.children(recursive=True)]
                most = max(most, sum(each.memory_info().rss for each in family))
                used |= {each.pid: sum(each.cpu_times()[:2]) for each in family}
            time.sleep(0.05)
        seconds, (_, status, usage) = time.perf_counter() - begun, ended
        if status:
            log.seek(0)
            sys.exit(f"{name} failed:\n{log.read()}")
    cpu_seconds = max(usage.ru_utime + usage.ru_stime, sum(used.values()))  # the first lacks workers that it left
    found = Measured(seconds, cpu_seconds, max(most, usage.ru_maxrss * 1024) / 2**30)
    print(f"  {name:14} {seconds:7.1f} s  {cpu_seconds:7.1f} s of CPU  {found.gib:5.2f} GiB", flush=True)
    return found


def written(folder: Path, ranks: int, megabytes: float) -> Path:
    with ProcessPoolExecutor(1) as pool:  # so that the simulation's memory is given back
        pool.submit(write_job, folder, ranks, megabytes).result()
    return folder


def diagnose(folder: Path) -> Measured:
    answer = folder.with_suffix(".json")
    found = measure(
        f"gpuwhy, {folder.name}", [sys.executable, "-m", "gpuwhy", "diagnose", str(folder), "--json"], answer
    )
    if (named := json.loads(answer.read_text())["stragglers"]) != [SLOW_RANK]:
        sys.exit(f"rank {SLOW_RANK} is slow, but gpuwhy names {named}")
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("--megabytes", type=float, default=25)
    arguments = parser.parse_args()
    with scratch_folder() as scratch:
        large = written(scratch / "large", RANKS, arguments.megabytes)
        ours, theirs = diagnose(large), measure("HTA", [arguments.python, "-c", LOAD, str(large)], scratch / "hta.txt")
        shutil.rmtree(large)
        small = written(scratch / "few", RANKS, arguments.megabytes / GROWTH)
        grown = written(scratch / "many", GROWTH * RANKS, arguments.megabytes / GROWTH)
        # The short runs come before and after the long one, since a machine's speed drifts.
        few = [diagnose(folder) for folder in (small, small, grown, small, small)]
        many = few.pop(2)
    checks = [
        ("gpuwhy / HTA, time", ours.seconds / theirs.seconds, MOST_TIME_RATIO),
        ("gpuwhy / HTA, CPU time", ours.cpu_seconds / theirs.cpu_seconds, MOST_TIME_RATIO),
        ("GiB", ours.gib, MOST_GIB),
        ("more ranks, growth of time", many.seconds / mean(each.seconds for each in few), MOST_GROWTH),
        ("more ranks, growth of CPU time", many.cpu_seconds / mean(each.cpu_seconds for each in few), MOST_GROWTH),
        ("more ranks, GiB", many.gib, MOST_GIB),
    ]
    for what, value, limit in checks:
        print(f"{what}: {value:.2f}, {'within' if value <= limit else 'OVER'} {limit:g}")
    return int(any(value > limit for _, value, limit in checks))


if __name__ == "__main__":
    sys.exit(main())
