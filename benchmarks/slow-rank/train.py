# mypy: ignore-errors
"""An endless DistributedDataParallel loop, in which rank 1's loader is slow.

    gpuwhy try -- torchrun --nproc-per-node 2 train.py

The fetch and the rest of a step are both sleeps, so workers save about half. All ranks share the first GPU. With none,
they use Gloo.
"""

import os
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Dataset, DistributedSampler

FETCH_S = WORK_S = 0.04
RANK = int(os.environ["RANK"])
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Readings(Dataset):
    def __len__(self):
        return 10**4

    def __getitem__(self, index):
        if RANK == 1:
            time.sleep(FETCH_S)
        return torch.linspace(-1, 1 + index / len(self), 256).reshape(4, 64)


# NCCL refuses two ranks on one GPU, unless it takes them for different hosts.
os.environ.update(NCCL_HOSTID=f"rank-{RANK}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1", GLOO_SOCKET_IFNAME="lo")
dist.init_process_group("nccl" if DEVICE == "cuda" else "gloo")
model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 8)).to(DEVICE))
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
readings = Readings()
loader = DataLoader(readings, sampler=DistributedSampler(readings))
while True:
    for batch in loader:
        optimizer.zero_grad()
        loss = model(batch.to(DEVICE)).square().mean()
        loss.backward()
        optimizer.step()
        loss.item()
        time.sleep(WORK_S)
