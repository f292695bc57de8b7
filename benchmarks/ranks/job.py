# mypy: ignore-errors
"""Record four ranks with planted faults, and time each fault and its fix with no profiler.

    torchrun --nproc-per-node 4 benchmarks/ranks/job.py OUT SET[:CASE,...] ...

It writes OUT/SET/CASE/rank-N.json, and OUT/SET/CASE.json with the truth.
The ranks share one GPU. With none, they use Gloo.
"""

import contextlib
import gc
import json
import os
import random
import statistics
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Dataset

RANK, WORLD = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SCALE = 1 if DEVICE == "cuda" else 64  # a CPU gets a batch this much smaller
WARM_STEPS, BLOCKS, TIMED_STEPS, TRACED_STEPS = 3, 2, 10, 10


@dataclass(frozen=True)
class Plan:
    late: int | None = None  # with a delay and no rank, another rank is late in each step
    loader_s: float = 0.0
    length: float = 1.0  # of the late rank's inputs, over the others'
    all_lengths: float = 1.0
    objects: int = 0  # that the late rank collects in each step
    batches: int = 1  # in a step
    no_sync: bool = False
    bucket_mb: float = 25.0
    groups: bool = False


EVEN = Plan()
# For each case: the fault, and then each fix.
SETS = {
    "development": {
        "none": (EVEN, {}),
        "loader": (Plan(late=2, loader_s=0.030), {"like_peers": EVEN}),
        "inputs": (Plan(late=1, length=6), {"like_peers": EVEN, "balanced": Plan(all_lengths=2.25)}),
        "moving": (Plan(loader_s=0.025), {"like_peers": EVEN}),
        "accumulation": (Plan(batches=3), {"no_sync": Plan(batches=3, no_sync=True)}),
        "buckets": (Plan(bucket_mb=0.05), {"larger": EVEN}),
        "groups": (Plan(groups=True, late=3, loader_s=0.030), {"like_peers": Plan(groups=True)}),
    },
    "unseen": {
        "none": (EVEN, {}),
        "loader": (Plan(late=0, loader_s=0.018), {"like_peers": EVEN}),
        "inputs": (Plan(late=3, length=5), {"like_peers": EVEN, "balanced": Plan(all_lengths=2)}),
        "moving": (Plan(loader_s=0.045), {"like_peers": EVEN}),
        "collection": (Plan(late=1, objects=100_000), {"like_peers": EVEN}),
    },
}


def development_model():
    """The model, and the shape of a sample whose length is 1."""
    layers = [layer for _ in range(4) for layer in (nn.Linear(256, 256), nn.GELU())]
    return nn.Sequential(*layers, nn.Linear(256, 1)), (512, 256)


def unseen_model():
    layers = [layer for _ in range(3) for layer in (nn.Conv1d(128, 128, 5, padding=2), nn.GroupNorm(4, 128), nn.SiLU())]
    return nn.Sequential(Transposed(), *layers), (1024, 128)


class Transposed(nn.Module):
    def forward(self, x):
        return x.transpose(1, 2)


class Lengths(Dataset):
    """Each item is the length of a batch. Its values are on the device already."""

    def __init__(self, plan):
        self.plan = plan

    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        plan = self.plan
        late = random.Random(index).randrange(WORLD) if plan.late is None else plan.late
        until = time.perf_counter() + (plan.loader_s if late == RANK else 0)
        while time.perf_counter() < until:
            sum(range(20_000))
        return plan.all_lengths * (plan.length if late == RANK else 1)


class Job:
    def __init__(self, make_model, plan, groups):
        torch.manual_seed(0)
        model, (self.length, width) = make_model()
        self.plan, self.groups = plan, groups
        self.model = nn.parallel.DistributedDataParallel(model.to(DEVICE), bucket_cap_mb=plan.bucket_mb)
        self.optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
        self.values = torch.randn(128 // SCALE, 6 * self.length, width, device=DEVICE)
        self.batches = iter(DataLoader(Lengths(plan), batch_size=None))
        self.kept = [[] for _ in range(plan.objects * (plan.late == RANK))]
        for _ in range(WARM_STEPS):
            self.step()

    def step(self):
        plan = self.plan
        self.optimizer.zero_grad()
        for number in range(1, plan.batches + 1):
            batch = self.values[:, : int(self.length * next(self.batches))].contiguous()
            if plan.groups:
                self.exchange(batch[0, :64].clone())
            with self.model.no_sync() if plan.no_sync and number < plan.batches else contextlib.nullcontext():
                loss = self.model(batch).square().mean()
                loss.backward()
        self.optimizer.step()
        loss.item()
        if self.kept:
            gc.collect()

    def exchange(self, values):
        """As tensor parallelism does within a pair of ranks, and a pipeline between the pairs."""
        dist.all_reduce(values, group=self.groups[RANK // 2])
        if RANK < 2:
            dist.send(values, RANK + 2)
        else:
            dist.recv(values, RANK - 2)

    def step_ms(self):
        dist.barrier()
        self.step()
        start = time.perf_counter()
        for _ in range(TIMED_STEPS):
            self.step()
        return (time.perf_counter() - start) * 1000 / TIMED_STEPS


def trace(job, path, with_stack):
    schedule = torch.profiler.schedule(wait=0, warmup=2, active=TRACED_STEPS, repeat=1)
    with torch.profiler.profile(schedule=schedule, record_shapes=True, with_stack=with_stack) as profiler:
        for _ in range(2 + TRACED_STEPS):
            job.step()
            profiler.step()
    path.parent.mkdir(parents=True, exist_ok=True)
    profiler.export_chrome_trace(str(path))


def mark_for_nsys(job):
    torch.cuda.profiler.start()
    for _ in range(TRACED_STEPS):
        with torch.cuda.nvtx.range("step"):
            job.step()
    torch.cuda.profiler.stop()


def record(out, name, case):
    (fault, fixes), make_model = SETS[name][case], globals()[f"{name}_model"]
    groups = [dist.new_group(pair) for pair in ([0, 1], [2, 3])] if fault.groups else None
    jobs = {key: Job(make_model, plan, groups) for key, plan in {"fault": fault, **fixes}.items()}
    if os.environ.get("UNDER_NSYS"):
        mark_for_nsys(jobs["fault"])
        return
    times = {key: [] for key in jobs}
    for _ in range(BLOCKS):
        for key, job in jobs.items():
            times[key].append(job.step_ms())
    trace(jobs["fault"], out / name / case / f"rank-{RANK}.json", with_stack=case == "collection")
    if RANK == 0:
        means = {key: statistics.mean(each) for key, each in times.items()}
        truth = {"gpu": torch.cuda.get_device_name() if DEVICE == "cuda" else None, "pytorch": torch.__version__}
        truth |= {
            "late": fault.late,
            "step_ms": times,
            "savings": {key: 1 - means[key] / means["fault"] for key in fixes},
        }
        (out / name / f"{case}.json").write_text(json.dumps(truth, indent=1))
        print(name, case, json.dumps(truth), flush=True)


def main():
    # NCCL refuses two ranks on one GPU, unless it takes them for different hosts.
    os.environ.update(NCCL_HOSTID=f"rank-{RANK}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1", GLOO_SOCKET_IFNAME="lo")
    dist.init_process_group("nccl" if DEVICE == "cuda" else "gloo")
    for wanted in sys.argv[2:]:
        name, _, cases = wanted.partition(":")
        for case in cases.split(",") if cases else SETS[name]:
            record(Path(sys.argv[1]), name, case)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
