"""The sampler's top stall and line in each kernel of planted.cu, beside Nsight Compute's. It needs `ncu_report`.

python benchmarks/sampling/agreement.py FOLDER

Evidence that the folder already holds is only read. Nsight Compute's side is read with NVIDIA's module alone.
"""

import importlib
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from gpuwhy import files
from gpuwhy.analysis.samples import folder
from gpuwhy.toolchain import tools

SOURCE = Path(__file__).with_name("planted.cu")
STALLED = "smsp__pcsamp_warps_issue_stalled_"
SECONDS = "4"  # the first window has closed by then


def measure(place: Path) -> None:
    place.mkdir(parents=True, exist_ok=True)
    shutil.copy(SOURCE, place)
    nvcc, ncu = (str(tools.require(name, "run this benchmark").path) for name in ("nvcc", "ncu"))
    options = ["--clock-control=none", "--cache-control=none", "--profile-from-start=off", "--section=SourceCounters"]
    for command in (
        [nvcc, "-lineinfo", "-arch=native", SOURCE.name, "-o", "planted"],
        [sys.executable, "-m", "gpuwhy", "sample", "-o", "samples", "--", "./planted", SECONDS],
        [ncu, *options, "-o", "planted", "./planted"],
    ):
        subprocess.run(command, cwd=place, check=True, stdout=subprocess.DEVNULL)


def top_of(action: Any) -> dict[str, Any]:
    reasons, lines = Counter[str](), Counter[int]()
    for name in action.metric_names():
        if name.startswith(STALLED) and not name.endswith("_not_issued"):
            metric = action[name]
            for i in range(metric.num_instances()):
                if samples := metric.as_uint64(i):
                    reasons[name.removeprefix(STALLED)] += samples
                    lines[action.source_info(metric.correlation_ids().as_uint64(i)).line()] += samples
    (reason, of_reason), (line, of_line), total = reasons.most_common(1)[0], lines.most_common(1)[0], reasons.total()
    return {"reason": reason, "reason_share": of_reason / total, "line": line, "line_share": of_line / total}


def main(name: str) -> None:
    if not (report := Path(name, "planted.ncu-rep")).exists():
        measure(report.parent)
    loaded = importlib.import_module("ncu_report").load_report(str(report))
    files.write_json(report.with_name("ncu.json"), ncu := {action.name(): top_of(action) for action in loaded[0]})
    found = folder.read(report.with_name("samples")).stalls()
    print(f"{found.samples:,} samples on {', '.join(found.gpus)}")
    print("| Kernel | Top stall | Nsight Compute's | Top line | Nsight Compute's |\n|" + "---|" * 5)
    for kernel in found.kernels:
        reason, line, theirs = kernel.reasons[0], kernel.lines[0], ncu[kernel.name]
        cells = [
            f"{reason.reason}, {reason.share:.1%}",
            f"{theirs['reason']}, {theirs['reason_share']:.1%}",
            f"{line.line}, {line.share:.1%}",
            f"{theirs['line']}, {theirs['line_share']:.1%}",
        ]
        print(f"| {' | '.join([kernel.name, *cells])} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
