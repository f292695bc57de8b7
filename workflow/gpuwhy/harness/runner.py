"""Drive one Python workload through one process: set-up, gate, warm-ups, repetitions, gate."""

from __future__ import annotations

import importlib.util
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

from gpuwhy.harness import arrays, protocol
from gpuwhy.harness.device import Cpu, Cuda
from gpuwhy.harness.ranges import Range
from gpuwhy.harness.workload import Workload


def main(file: str, class_name: str) -> None:
    mode, report = os.environ[protocol.MODE], Path(os.environ[protocol.REPORT])
    workload = _load(Path(file), class_name)(json.loads(os.environ[protocol.PARAMS]), Path(os.environ[protocol.BUILD]))
    if mode == "reference":
        arrays.save(workload.reference(), report.with_name(protocol.REFERENCE))
        return

    workload.setup()
    device = Cuda() if os.environ[protocol.DEVICE] == "cuda" else Cpu()
    profiled = mode in ("capture", "profile")
    _gated(workload, device, report.with_name(protocol.BEFORE))
    warmups = [_repeat(workload, device, not profiled) for _ in range(int(os.environ[protocol.WARMUPS]))]
    if profiled:
        device.start_profiler()
    repetitions = [_repeat(workload, device, not profiled) for _ in range(int(os.environ[protocol.REPETITIONS]))]
    if profiled:
        device.stop_profiler()
    _gated(workload, device, report.with_name(protocol.AFTER))

    host: dict[str, object] = {}
    if sys.platform == "linux":
        host = {"cpus": sorted(os.sched_getaffinity(0)), "threads": len(list(Path("/proc/self/task").iterdir()))}
    content = {"protocol": protocol.VERSION, "warmups": warmups, "repetitions": repetitions, **host}
    report.write_text(json.dumps(content, default=float))


def _load(file: Path, class_name: str) -> type[Workload]:
    sys.path.insert(0, str(file.resolve().parent))
    spec = importlib.util.spec_from_file_location("gpuwhy_workload", file)
    if spec is None or spec.loader is None:
        raise SystemExit(f"{file} is not a Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    found = getattr(module, class_name, None)
    if not (isinstance(found, type) and issubclass(found, Workload)):
        raise SystemExit(f"{file} has no class {class_name} that derives from gpuwhy.harness.Workload")
    return found


def _gated(workload: Workload, device: Cpu, path: Path) -> None:
    for array in workload.outputs():
        arrays.poison(array)
    device.synchronize()
    _repeat(workload, device, events=False)
    arrays.save(workload.result(), path)


def _repeat(workload: Workload, device: Cpu, events: bool) -> dict[str, Any]:
    """One repetition. A profiled one records no CUDA events, which would show in its trace as the workload's."""
    workload.reset()
    workload.counters = {}
    stream = workload.stream()
    device.synchronize()
    with Range(protocol.REPETITION_RANGE):
        if events:
            device.mark_start(stream)
        start_ns = time.perf_counter_ns()
        workload.run()
        if events:
            device.mark_end(stream)
        device.synchronize()
        wall_ns = time.perf_counter_ns() - start_ns
    return {"wall_ns": wall_ns, "gpu_ns": device.elapsed_ns() if events else None, "counters": workload.counters}
