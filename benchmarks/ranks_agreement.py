"""Compare each rank's times in `gpuwhy diagnose FOLDER` with those of Holistic Trace Analysis (HTA).

    python benchmarks/ranks_agreement.py PYTHON FOLDER...

PYTHON is an interpreter that has `HolisticTraceAnalysis`. HTA gives totals, which are divided here by the steps. It is
told to keep the last step, which by default it drops. It does not tell waiting from transfer.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import gpuwhy

MOST_DIFFERENCE = 0.01
# HTA reports the overlap as a percentage. The time that it is a percentage of comes from HTA's own functions.
ASK = """
import json, sys
from hta.trace_analysis import TraceAnalysis
from hta.utils.utils import is_comm_kernel, merge_kernel_intervals

analysis = TraceAnalysis(trace_dir=sys.argv[1], include_last_profiler_step=True)
compute = analysis.get_temporal_breakdown(visualize=False).set_index("rank")["compute_time(us)"]
overlap = analysis.get_comm_comp_overlap(visualize=False).set_index("rank")["comp_comm_overlap_pctg"]
symbols, found = analysis.t.symbol_table.get_sym_table(), {}
for rank, events in analysis.t.traces.items():
    names = events["name"].map(symbols.__getitem__)
    steps = events["dur"][names.str.startswith("ProfilerStep") & events["stream"].eq(-1)]
    merged = merge_kernel_intervals(events[names.map(is_comm_kernel) & events["stream"].ne(-1)].copy())
    inside = (merged["end"] - merged["ts"]).sum()
    totals = [steps.sum(), compute[rank], inside, inside * (1 - overlap[rank] / 100)]
    keys = ["step_ns", "compute_ns", "communication_ns", "exposed_ns"]
    found[rank] = {key: 1000 * float(total) / len(steps) for key, total in zip(keys, totals)}
print(json.dumps(found))
"""


def compare(python: str, folder: Path) -> float:
    """Prints the table, and returns the largest relative difference."""
    asked = subprocess.run([python, "-c", ASK, str(folder)], capture_output=True, text=True)
    if asked.returncode:
        sys.exit(f"HTA could not read {folder}:\n{asked.stderr}")
    theirs, worst = json.loads(asked.stdout.splitlines()[-1]), 0.0
    print(f"\n{folder.name}: µs in a step, by gpuwhy / by HTA\n")
    print("| Rank | Step | Compute | Communication | Exposed |\n|--:|--:|--:|--:|--:|")
    for rank in gpuwhy.diagnose(folder).data["ranks"]:
        pairs = [(rank[key], other) for key, other in theirs[str(rank["rank"])].items()]
        worst = max(worst, *(abs(ours - other) / max(other, 1) for ours, other in pairs))
        cells = " | ".join(f"{ours / 1000:,.0f} / {other / 1000:,.0f}" for ours, other in pairs)
        print(f"| {rank['rank']} | {cells} |")
    return worst


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("folders", nargs="+", type=Path)
    arguments = parser.parse_args()
    worst = max(compare(arguments.python, folder) for folder in arguments.folders)
    print(
        f"\nLargest difference: {worst:.2%}, {'within' if worst <= MOST_DIFFERENCE else 'OVER'} {MOST_DIFFERENCE:.0%}"
    )
    return int(worst > MOST_DIFFERENCE)


if __name__ == "__main__":
    sys.exit(main())
