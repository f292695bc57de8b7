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


def windows(place: Path) -> int:
    return len(list(place.glob("slices/*.json")))


def medians(groups: dict[int, list[int]]) -> str:
    return ", ".join(f"{median(values) / 2**20:,.1f}" for values in groups.values())


def main(name: str, minutes: str = "5") -> None:
    pynvml.nvmlInit()
    device, places = pynvml.nvmlDeviceGetHandleByIndex(0), {each: Path(name, each).resolve() for each in WORKLOADS}
    readings: dict[tuple[str, str], dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    by_windows: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        ids = {workload: start(stack, place, workload) for workload, place in places.items()}
        began = time.monotonic()
        while (minute := int(time.monotonic() - began) // 60) < int(minutes):
            listed = {each.pid: each.usedGpuMemory for each in pynvml.nvmlDeviceGetComputeRunningProcesses(device)}
            for workload, pid in ids.items():
                readings[workload, "resident"][minute].append(resident := psutil.Process(pid).memory_info().rss)
                by_windows[workload][windows(places[workload])].append(resident)
                if listed.get(pid):  # in a container, NVML may give the host's ids
                    readings[workload, "on the GPU"][minute].append(listed[pid])
            readings["both", "on the GPU"][minute].append(pynvml.nvmlDeviceGetMemoryInfo(device).used)
            time.sleep(1)
    for (workload, where), by_minute in readings.items():
        print(f"{workload}, MiB {where}, each minute's median: {medians(by_minute)}", flush=True)
    for workload, groups in by_windows.items():
        print(f"{workload}, MiB resident, the median after {list(groups)} windows: {medians(groups)}", flush=True)
    for workload, place in places.items():
        found = folder.read(place, most_listed=0).stalls()
        print(f"{workload} on {', '.join(found.gpus)}: {windows(place)} windows, {found.samples:,} samples")


if __name__ == "__main__":
    main(*sys.argv[1:])
