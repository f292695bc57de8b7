"""How often the stopping rule calls identical variants different, and how soon it catches a slowdown. All simulated.

python benchmarks/false_alarms.py
"""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuwhy.claims import stopping, timings
from gpuwhy.claims.facts import Facts, so_far
from gpuwhy.claims.outcome import Comparison
from gpuwhy.collect.timing import first_look, goes_on
from gpuwhy.study.model import Study
from gpuwhy.study.resolve import resolve

Noise = Callable[[random.Random], float]
NOISES: dict[str, Noise] = {
    "log-normal, 10%": lambda chance: chance.lognormvariate(0, 0.1),
    "2%, and one process in ten 50% slower": lambda chance: (
        chance.lognormvariate(0, 0.02) * (1 + (chance.random() < 0.1) / 2)
    ),
    "2%, in two humps 20% apart": lambda chance: chance.lognormvariate(0, 0.02) * chance.choice((1, 1.2)),
}
GATE = {"status": "passed", "detail": None, "reference": "none", "harness": True}
# Of a timed process, what the stopping rule does not look at.
UNDISTURBED: dict[str, Any] = {
    **dict.fromkeys(("fault", "threads", "gpu_before", "gpu_after")),
    **{"warmups": [], "cpus": [], "throttled_ns": {}, "process_wall_ns": 1e9, "process_cpu_ns": 1e9},
}


@dataclass(frozen=True)
class Simulated:
    different: float  # the share of runs in which some variant was called faster or slower
    within_ten: float  # the share in which that happened within ten pairs
    pairs: float  # on average


def run(study: Study, slowdown: float, noise: Noise, chance: random.Random) -> list[Comparison]:
    """The timing stage's own rule, on made-up processes that each use a second of the budget."""

    def facts(processes: list[dict[str, Any]]) -> dict[str, Facts]:
        return {s.variant: so_far(s, GATE, processes, first_look(study.timing, processes)) for s in study.subjects}

    processes: list[dict[str, Any]] = []
    while goes_on(
        study.timing, len(processes) // len(study.subjects), processes, lambda p: stopping.is_settled(study, facts(p))
    ):
        for subject in study.subjects:
            wall_ns = 1e6 * noise(chance) * (1 + slowdown if subject.baseline else 1)
            repetitions: list[dict[str, Any]] = [{"wall_ns": wall_ns, "gpu_ns": None, "counters": {}}]
            processes.append(UNDISTURBED | {"variant": subject.variant, "repetitions": repetitions, "spent_ns": 1e9})
    baseline, *others = facts(processes).values()
    return [comparison for other in others if (comparison := timings.compare(other, baseline, study.margin))]


def simulate(slowdown: float, noise: Noise, variants: int = 1, pairs: int = 64, runs: int = 1000) -> Simulated:
    """`pairs` is what the budget allows."""
    data = {
        "name": "simulated",
        "variants": {f"v{i}": {"command": ["true"]} for i in range(variants + 1)},
        "timing": {"budget_s": pairs * (variants + 1)},
    }
    study = resolve(data, Path("simulated.yaml"))
    results = [run(study, slowdown, noise, random.Random(seed)) for seed in range(runs)]
    wanted = ("slower",) if slowdown else ("faster", "slower")
    called = [each[0].processes for each in results if any(comparison.verdict in wanted for comparison in each)]
    mean_pairs = math.fsum(each[0].processes for each in results) / runs
    return Simulated(len(called) / runs, sum(count <= 10 for count in called) / runs, mean_pairs)


def main() -> None:
    print("| Noise between processes | False alarms | Five variants | Slow ones | 30% slowdown caught in ten pairs |")
    print("|---|--:|--:|--:|--:|")
    for name, noise in NOISES.items():
        one, five, slower = simulate(0, noise), simulate(0, noise, variants=5), simulate(0.3, noise)
        shares = one.different, five.different, simulate(0, noise, pairs=3).different, slower.within_ten
        print(f"| {name.capitalize()} | {' | '.join(f'{share:.1%}' for share in shares)} |")


if __name__ == "__main__":
    main()
