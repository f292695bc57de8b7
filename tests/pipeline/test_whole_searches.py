"""Whole searches, on synthetic programs whose step is known for every choice of fixes."""

import random
from itertools import product

import pytest
from gpuwhy.harness import fixes
from gpuwhy.pipeline.trial.costs import USUAL_BUDGET_S
from support.synthetic_trial import START_S, UNCHANGED, search, seen

PROGRAMS = 200
CHOICES = [
    (None, "tf32", "bf16"),
    (None, "compile", "cuda_graphs"),
    *((None, name) for name in ("sdpa", "fused_optimizer", "workers")),
]


class Program:
    """Each fix scales the GPU's time and the host's. Measurements and predictions are off as real ones have been."""

    def __init__(self, seed):
        self.draws = draws = random.Random(seed)
        self.gpu, self.host, self.loader = draws.uniform(10, 50), draws.uniform(4, 30), draws.choice([0, 1, 10, 60])
        tf32, fused = draws.uniform(0.4, 1), draws.uniform(0.5, 0.95)
        self.scales = {
            "tf32": (tf32, 1),
            "bf16": (tf32 * draws.uniform(0.5, 0.9), 1.15),
            "sdpa": (draws.uniform(0.8, 1), 0.95),
            "fused_optimizer": (0.97, draws.uniform(0.9, 1)),
            "workers": (1, 1),
            "compile": (fused, draws.uniform(0.75, 1)),
            "cuda_graphs": (fused, 0.35),
        }
        self.failing = draws.choice([None, None, None, "bf16", "workers", "cuda_graphs"])

    def times(self, apply):
        """The step's, and the GPU's."""
        gpu, host = self.gpu, self.host
        for name in apply:
            of_gpu, of_host = self.scales[{"one_worker": "workers", "compile_blocks": "compile"}.get(name, name)]
            gpu, host = gpu * of_gpu, host * of_host
        waits = 0 if {"workers", "one_worker"} & set(apply) else self.loader
        return waits + max(gpu, host) + 0.1 * min(gpu, host), gpu

    def quickest(self):
        choices = ([name for name in choice if name] for choice in product(*CHOICES))
        return min(self.times(apply)[0] for apply in choices if self.failing not in apply or self.failing == "workers")

    def gate(self, variant):
        if self.failing in variant.apply:
            return seen(variant, None)
        step, gpu = self.times(variant.apply)
        savings = {name: 1 - self.times(variant.adding(name).apply)[0] / step for name in self.scales}
        predicted = {name: min(each * self.draws.gauss(1, 0.1), 0.95) for name, each in savings.items() if each > 0}
        compiles = any(fixes.load()[name].compiles for name in variant.apply)
        compiled = {"compilations": 1, "warm_up_ns": 15e9} if compiles else {}
        drift = self.draws.gauss(1, 0.005 if gpu > 0.85 * step else 0.05)
        return seen(variant, step * drift, gpu / step, compiled, **predicted)

    def share_of_quickest(self, left_s):
        evidence = [self.gate(UNCHANGED)]
        while variants := (found := search(*evidence)).next_round(left_s):
            assert not {frozenset(each.apply) for each in variants} & {frozenset(e.variant.apply) for e in evidence}
            evidence += (gates := list(map(self.gate, variants)))
            left_s -= found.costs.round_s([found.costs.gate_s(each) for each in gates])
        assert left_s >= 4 * START_S  # for two processes of each
        best = next((each.variant.apply for each in found.standings.recommended()), ())
        assert self.failing not in best
        return self.quickest() / self.times(best)[0]


@pytest.mark.parametrize(("left_s", "least"), [(USUAL_BUDGET_S - 2.5 * START_S, 0.95), (180, 0.8)])
def test_most_searches_reach_nine_tenths_of_the_quickest(left_s, least):
    shares = [Program(seed).share_of_quickest(left_s) for seed in range(PROGRAMS)]
    assert sum(share >= 0.9 for share in shares) >= least * PROGRAMS
