"""The memory of both workloads of phases.py under default sampling, side by side on a GPU. It needs PyTorch.

python benchmarks/sampling/memory.py FOLDER [MINUTES]
"""

import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import psutil
import pynvml
from gpuwhy.analysis.samples import folder

WORKLOADS = ("gpu-bound", "launch-bound")
STEPPING = """\
import sys, phases
(step := phases.workload(sys.argv[1]))()
print(flush=True)
while True:
    step()
"""


def start(stack: ExitStack, place: Path, workload: str) -> int:
    """It returns once the first step is over. `gpuwhy sample` becomes the program, so that has this id."""
    command = [sys.executable, "-m", "gpuwhy", "sample", "-o", str(place), "--", sys.executable, "-c", STEPPING]
    child = stack.enter_context(
        subprocess.Popen([*command, workload], cwd=Path(__file__).parent, stdout=subprocess.PIPE)
    )
    stack.callback(child.kill)
    if not (child.stdout and child.stdout.readline()):
        sys.exit(f"{workload} did not start")
    return child.pid


def main(name: str, minutes: str = "5") -> None:
    pynvml.nvmlInit()
    device, places = pynvml.nvmlDeviceGetHandleByIndex(0), {each: Path(name, each).resolve() for each in WORKLOADS}
    readings: dict[tuple[str, str], dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        ids = {workload: start(stack, place, workload) for workload, place in places.items()}
        began = time.monotonic()
        while (minute := int(time.monotonic() - began) // 60) < int(minutes):
            listed = {each.pid: each.usedGpuMemory for each in pynvml.nvmlDeviceGetComputeRunningProcesses(device)}
            for workload, pid in ids.items():
                readings[workload, "resident"][minute].append(psutil.Process(pid).memory_info().rss)
                if listed.get(pid):  # in a container, NVML may give the host's ids
                    readings[workload, "on the GPU"][minute].append(listed[pid])
            readings["both", "on the GPU"][minute].append(pynvml.nvmlDeviceGetMemoryInfo(device).used)
            time.sleep(1)
    for (workload, where), by_minute in readings.items():
        medians = ", ".join(f"{median(values) / 2**20:,.1f}" for values in by_minute.values())
        print(f"{workload}, MiB {where}, each minute's median: {medians}", flush=True)
    for workload, place in places.items():
        found, windows = folder.read(place, most_listed=0).stalls(), len(list((place / "slices").iterdir()))
        print(f"{workload} on {', '.join(found.gpus)}: {windows} windows, {found.samples:,} samples")


if __name__ == "__main__":
    main(*sys.argv[1:])
