"""Time `gpuwhy diagnose` of a PyTorch trace against an earlier commit's, which ranks no operators, in one run.

    python benchmarks/operator_speed.py [TRACE...] [--against 5fa7f60] [--rounds 7]

With no trace it makes a synthetic one of 25 MB. Each figure is the median of fresh processes, their imports included,
and the two versions take turns. A first turn of each, which compiles the bytecode, is left out.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from gpuwhy.scratch import scratch_folder
from pytorch_trace_speed import make_trace

ROOT = Path(__file__).parents[1]


def measure(checkout: Path, trace: Path) -> tuple[float, float]:
    """Seconds of CPU, and on the clock."""
    variables = os.environ | {"PYTHONPATH": str(checkout / "workflow"), "PYTHONDONTWRITEBYTECODE": ""}
    command, begun = [sys.executable, "-m", "gpuwhy", "diagnose", str(trace)], time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"{checkout} could not diagnose {trace}")
    return usage.ru_utime + usage.ru_stime, time.perf_counter() - begun


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="*", type=Path)
    parser.add_argument("--against", default="5fa7f60")
    parser.add_argument("--rounds", type=int, default=7)
    arguments, worst = parser.parse_args(), 0.0
    with scratch_folder() as folder:
        archive = subprocess.check_output(["git", "archive", arguments.against, "workflow"], cwd=ROOT)
        subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
        if not arguments.traces:
            make_trace(folder / "synthetic.json", 25e6)
        for trace in arguments.traces or [folder / "synthetic.json"]:
            rounds = [[*measure(folder, trace), *measure(ROOT, trace)] for _ in range(arguments.rounds + 1)]
            old_cpu, old, new_cpu, new = map(statistics.median, zip(*rounds[1:], strict=True))
            print(
                f"{trace.name}: CPU {new_cpu:.2f} s against {old_cpu:.2f} s ({new_cpu / old_cpu:.2f}), "
                f"on the clock {new:.2f} s against {old:.2f} s ({new / old:.2f})"
            )
            worst = max(worst, new_cpu / old_cpu)
    return int(worst > 1)


if __name__ == "__main__":
    sys.exit(main())
