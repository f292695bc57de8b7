"""Small PyTorch jobs of several ranks, for the harness to measure."""

from support.step_programs import BF16, WORKERS, module, reading, stream, training

JOIN = """\
import os, torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel as DDP
rank = int(os.environ["RANK"])
dist.init_process_group("gloo", init_method=f"file://{os.environ['GPUWHY_REPORT']}.store", rank=rank, world_size=2)
"""
SHARDED = """\
from torch.distributed.fsdp import fully_shard
def sharded(model):
    fully_shard(model.a)
    return fully_shard(model)
"""
# A sum over the ranks inside the model, as in tensor parallelism. Only rank 1's gradients are chaotic.
SUMMING = module("(dist.all_reduce(torch.ones(1)), self.b(self.a(x)).mul(1 + 999 * rank).sin().mul(1e-4) + 1)[1]")
PIPELINE = """\
model = net(8)
with torch.no_grad():
    for i in range(200):
        dist.send(model(x), 1) if rank == 0 else (dist.recv(x, 0), model(x))
"""
OWN_PROFILER = "if rank == 0:\n    (own := torch.profiler.profile()).start()\n"
UNEVEN_WARM_UP = "if rank == 1:\n    iter(idle := DataLoader(range(9), num_workers=1, prefetch_factor=9))\n"
COLLECTS = "if rank:\n        gc.collect(0)\n    else:\n        gc.collect(1)"
JOBS = {
    "ddp": (
        UNEVEN_WARM_UP + training("DDP(net())", then=COLLECTS),
        {"apply": ["bf16", "no_gc_collect"]},
    ),
    "ddp, collecting": (training("DDP(net())", then="rank and gc.collect()"), {}),
    "ddp, pauses": (training("DDP(net())", 999, "time.sleep(0.2 * rank * (i % 10 == 5))"), {}),
    "ddp, timed": (training("DDP(net())"), {"mode": "timing"}),
    "ddp, short": (training("DDP(net())", steps=18), {}),
    "ddp, short again": (training("DDP(net())", steps=18), {"available": 14}),
    "ddp, no effect": (training("DDP(net())"), {"apply": ["channels_last"]}),
    "ddp, own profiler": (
        OWN_PROFILER + training("DDP(net())", then="rank or gc.collect(0)"),
        {"apply": ["no_gc_collect"]},
    ),
    "ddp, cancellation": (module("self.b(self.a(x) + 1000 * rank - 1000 * rank)") + training("DDP(Net())"), BF16),
    "ddp, repeats": (
        reading(stream("(range(200) if rank else range(k, 200, n))")).replace("= net()", "= DDP(net())"),
        WORKERS,
    ),
    "fsdp": (SHARDED + module("self.b(self.a(x))") + training("sharded(Net())"), BF16),
    "fsdp, cancellation": (SHARDED + module("self.b(self.a(x) + 1000 - 1000)") + training("sharded(Net())"), BF16),
    "summing": (SUMMING + training("DDP(Net())"), BF16),
    "pipeline": (PIPELINE, {}),
}
