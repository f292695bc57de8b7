"""Drive one Python workload through one process: set-up, gate, warm-ups, repetitions, gate."""

from __future__ import annotations

import importlib.util
import json
import os
import sys
from pathlib import Path

from gpuwhy.harness import arrays, operators, protocol, typed_numbers
from gpuwhy.harness.device import Cpu, Cuda
from gpuwhy.harness.repetition import Repetition, floor_ns
from gpuwhy.harness.workload import Workload


def main(file: str, class_name: str) -> None:
    mode, report = os.environ[protocol.MODE], Path(os.environ[protocol.REPORT])
    tracer = operators.Tracer(report.with_name(protocol.OPERATORS)) if mode == "operators" else None
    params = json.loads(os.environ[protocol.PARAMS], object_hook=typed_numbers.restored)
    workload = _load(Path(file), class_name)(params, Path(os.environ[protocol.BUILD]))
    if mode == "reference":
        arrays.save(workload.reference(), report.with_name(protocol.REFERENCE))
        return

    workload.setup()
    on_gpu, profiled = os.environ[protocol.DEVICE] == "cuda", mode in ("capture", "profile", "operators")
    batch, graph = int(os.environ.get(protocol.BATCH, "1")), os.environ.get(protocol.GRAPH) == "1"
    device = Cuda() if on_gpu else Cpu()
    _gated(workload, device, report.with_name(protocol.BEFORE), graph=False)
    ptx = os.environ.get(protocol.EVICT)
    repetition = Repetition(workload, device, batch, graph, device.evictor(Path(ptx).read_bytes()) if ptx else None)
    warmups = [repetition.measure(events=not profiled) for _ in range(int(os.environ[protocol.WARMUPS]))]
    if profiled:
        (tracer or device).start_profiler()
    scored = mode == "timing"
    repetitions = [repetition.measure(not profiled, scored) for _ in range(int(os.environ[protocol.REPETITIONS]))]
    if profiled:
        (tracer or device).stop_profiler()
    loads = json.loads(os.environ.get(protocol.LOADS, "[]")) if scored else []
    sweep = [{"load": load, **repetition.measure(True, scored, load)} for load in loads]
    floor = {"floor_ns": floor_ns(device, workload.stream())} if on_gpu and mode == "timing" else {}
    _gated(workload, device, report.with_name(protocol.AFTER), graph)

    host: dict[str, object] = {}
    if sys.platform == "linux":
        host = {"cpus": sorted(os.sched_getaffinity(0)), "threads": len(list(Path("/proc/self/task").iterdir()))}
    content = {"protocol": protocol.VERSION, "warmups": warmups, "repetitions": repetitions, "sweep": sweep, **host}
    obeyed = {"batch": batch, "graph": graph, "cache": "cold" if ptx else "warm"}
    report.write_text(json.dumps({**content, **obeyed, **floor}, default=float))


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


def _gated(workload: Workload, device: Cpu, path: Path, graph: bool) -> None:
    """One run, since a batch may leave another result. Work that escaped a graph's capture is poisoned over."""
    repetition = Repetition(workload, device, graph=graph)
    for array in workload.outputs():
        arrays.poison(array)
    device.synchronize()
    repetition.measure(events=False)
    arrays.save(workload.result(), path)
