"""Hold `gpuwhy diagnose FOLDER` against simulated jobs that are drawn at random, and print how far it is off.

    python benchmarks/ranks_accuracy.py [--jobs 20] [--first-seed 0] [--misses]

The traces are synthetic. Each kind of fault gets that many jobs, of 2 to 16 ranks, with skewed clocks and up to 3% of
jitter. A true saving comes from simulating the job again with the fix made. `--misses` prints each job whose rank or
reason is wrong, or whose saving is over 5 points off.
"""

import argparse
import random
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import gpuwhy
from gpuwhy.scratch import scratch_folder

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.simulated_job import MB, MS, US, Fault, Job

LAYOUTS = [(1, 2, 1), (1, 4, 1), (1, 8, 1), (2, 2, 1), (4, 2, 1), (1, 2, 2), (1, 3, 3), (2, 2, 2), (2, 4, 2)]
REASONS = {
    "loader": "loader",
    "collection": "garbage_collection",
    "host": "host_work",
    "shapes": "larger_shapes",
    "slower": "slower_kernels",
}
# The cause, a word in the code of the finding that names the fix, and that fix.
FIXES: dict[str, tuple[str, str, dict[str, Any]]] = {
    **dict.fromkeys(["none", *REASONS, "moving"], ("straggler", "", {"faults": ()})),
    "no overlap": ("exposed_communication", "DistributedDataParallel", {"overlap": True}),
    "small buckets": ("small_collectives", "bucket_cap_mb", {"bucket_bytes": 25 * MB}),
    "no_sync left out": ("small_collectives", "no_sync", {"no_sync": True}),
}
LEAST_SAVING = 0.05  # a fault that costs less need not be named
MISS = 0.05


def drawn(kind: str, seed: int) -> Any:
    chance = random.Random(f"{kind} {seed}")
    tensor, data, pipeline = chance.choice(LAYOUTS)
    job = Job(tensor, data, pipeline, chance.randint(4, 8), chance.randint(3, 6), seed=seed, skew_ns=100 * MS)
    job = replace(job, microbatches=chance.randint(1, 3), overlap=chance.random() < 0.7, jitter=chance.uniform(0, 0.03))
    job = replace(job, reads_loss=chance.random() < 0.8, data_link=chance.choice([15, 40, 100]), gradient_bytes=25 * MB)
    rank, delay_ns = chance.randrange(job.world_size), chance.uniform(0.2, 1.5) * job.run.step_ns
    if kind in REASONS:
        size = chance.uniform(1.2, 2) if kind in ("shapes", "slower") else delay_ns
        return replace(job, faults=(Fault(kind, size, rank),))
    turns = tuple(chance.sample(range(job.world_size), job.world_size))
    small = {"layers": chance.randint(40, 41), "tokens": 2048, "activation_bytes": 2 * MB}
    small |= {"gradient_bytes": MB, "bucket_bytes": 2 * MB}  # with an even number of layers, all have one size
    changes: dict[str, dict[str, Any]] = {
        "none": {},
        "moving": {"faults": (Fault(chance.choice(["loader", "collection", "host"]), delay_ns, turns),)},
        "no overlap": {"overlap": False},
        "small buckets": small | {"latency_ns": chance.randint(50, 800) * US, "steps": 3, "microbatches": 1},
        "no_sync left out": {"no_sync": False, "microbatches": chance.randint(2, 4)},
    }
    return replace(job, **changes[kind])


def last_steps_ns(job: Any, count: int) -> float:
    """A long first step is left out of a diagnosis as start-up, and so of the truth."""
    before = job.steps - count
    return float(job.run.step_ns * job.steps - (before and replace(job, steps=before).run.step_ns * before))


def names_rightly(kind: str, job: Any, answer: dict[str, Any], true_saving: float) -> bool:
    if kind == "moving":
        return not answer["stragglers"]
    named = [(each["rank"], each["reason"], each["persistent"]) for each in answer["late"]]
    planted = [(fault.rank, REASONS[fault.kind], True) for fault in job.faults]
    return named == planted or (not named and true_saving < LEAST_SAVING)


def note_errors(errors: dict[str, list[float]], run: Any, answer: dict[str, Any]) -> None:
    has_all_steps = answer["step"]["count"] == run.job.steps
    for rank in answer["ranks"]:
        for name, true in run.times(rank["rank"]).items() if has_all_steps else ():
            errors[f"{name}, % of the step"].append(100 * abs(rank[name] - true) / run.step_ns)
        off_ns = abs(rank["clock_offset_ns"] - run.clock_ns[rank["rank"]] + run.clock_ns[0])
        errors["clock offset, µs"].append(off_ns / US)
        errors["clock offset, over the stated error"].append(off_ns / max(answer["clock_error_ns"], 1))
    bandwidths = run.bandwidths()
    for row in answer["collectives"]:
        true = bandwidths[tuple(row["members"]), row["kind"], row["bytes"]] * 1e9
        errors["bus bandwidth, %"].append(100 * abs(row["bus_bytes_s"] / true - 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--misses", action="store_true")
    arguments = parser.parse_args()
    errors: dict[str, list[float]] = defaultdict(list)
    print("| Fault | Ranks and reasons right | Saving's median error, points | Its largest |\n|---|--:|--:|--:|")
    for kind, (cause, word, fix) in FIXES.items():
        right, points = 0, []
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.jobs):
            job = drawn(kind, seed)
            with scratch_folder() as folder:
                job.run.write(folder)
                answer = gpuwhy.diagnose(folder).data
            found = [each for each in answer["findings"] + answer["negligible"] if word in (each["code"] or "")]
            predicted = max((each["saving"] for each in found if each["cause"] == cause), default=0)
            slow_ns, fixed_ns = (last_steps_ns(each, answer["step"]["count"]) for each in (job, replace(job, **fix)))
            true = max(1 - fixed_ns / slow_ns, 0)
            right += (is_right := names_rightly(kind, job, answer, true))
            points.append(100 * abs(predicted - true))
            note_errors(errors, job.run, answer)
            if arguments.misses and (not is_right or abs(predicted - true) > MISS):
                late = [(each["rank"], each["reason"], each["persistent"]) for each in answer["late"]]
                print(f"drawn({kind!r}, {seed}): {predicted:.1%} for {true:.1%}, {late}, {job}", file=sys.stderr)
        print(f"| {kind} | {right} of {len(points)} | {median(points):.1f} | {max(points):.1f} |", flush=True)
    print("\n| Error of | Median | Largest |\n|---|--:|--:|")
    for name, values in errors.items():
        print(f"| {name} | {median(values):.2f} | {max(values):.2f} |")


if __name__ == "__main__":
    main()
