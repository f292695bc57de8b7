"""Capture and replay PyTorch training steps as CUDA graphs, again and again, and check each against eager steps.

gpuwhy sample --overhead 50% --window 0.1 -- python benchmarks/sampling/graphs.py SECONDS
"""

import copy
import sys
import time

import torch

STEPS = 50


def step(model: torch.nn.Module, x: torch.Tensor) -> None:
    gradients = torch.autograd.grad(model(x).square().mean(), list(model.parameters()))
    with torch.no_grad():
        for weights, gradient in zip(model.parameters(), gradients, strict=True):
            weights -= 0.1 * gradient


def main(seconds: str) -> None:
    x, graphs = torch.randn(1024, 1024, device="cuda"), 0
    eager = torch.nn.Sequential(torch.nn.Linear(1024, 1024), torch.nn.GELU(), torch.nn.Linear(1024, 1024)).cuda()
    step(eager, x)
    end = time.perf_counter() + float(seconds)
    while time.perf_counter() < end:
        graphed, graph = copy.deepcopy(eager), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step(graphed, x)
        for _ in range(STEPS):
            graph.replay()
            step(eager, x)
        torch.testing.assert_close(graphed.state_dict(), eager.state_dict(), rtol=0, atol=0)
        graphs += 1
    print(f"{graphs} graphs of {STEPS} replays each gave the eager weights, bit for bit")


if __name__ == "__main__":
    main(*sys.argv[1:])
