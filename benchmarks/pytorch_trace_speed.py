"""Time the reading of a large PyTorch profiler trace against `json.load`, on the same file, in one run.

    python benchmarks/pytorch_trace_speed.py [--megabytes 590] [--rounds 3]

The trace is synthetic: training steps with shapes and Python frames, printed as the profiler prints them, at epoch
times. Each figure is a fresh process's CPU time, its imports included. The reader then gets a trace ten times as large,
which needs that much room in the temporary folder.
"""

import argparse
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpuwhy.scratch import scratch_folder

MOST_TIME_RATIO, MOST_BYTES, GROWTH, MOST_GROWTH = 0.5, 1.5 * 2**30, 10, 11.0  # the last allows for noise
EPOCH_NS, OPERATOR_NS, OPERATORS_A_STEP = 1_700_000_000 * 10**9, 60_007, 500
PROGRAMS = {
    "json.load": "import json, sys; json.load(open(sys.argv[1]))",
    "read": "import sys, pathlib; from gpuwhy.formats.traces.any_trace import read; read(pathlib.Path(sys.argv[1]))",
    "diagnose": "import sys; from gpuwhy.cli.main import main; sys.exit(main(['diagnose', sys.argv[1]]))",
}


def event(category: str, name: str, start_ns: int, duration_ns: int, args: str, on_gpu: bool = False) -> str:
    where = '"pid": 0, "tid": 7' if on_gpu else '"pid": 4242, "tid": 4242'
    times = f'"ts": {start_ns // 1000}.{start_ns % 1000:03}, "dur": {duration_ns // 1000}.{duration_ns % 1000:03}'
    head = f'"ph": "X", "cat": "{category}", "name": "{name}", {where}'
    return f'  {{\n    {head},\n    {times},\n    "args": {{\n      {args}\n    }}\n  }},\n'


def operator(n: int) -> Iterator[str]:
    at, kind, ids = EPOCH_NS + n * OPERATOR_NS, n % 40, f'"External id": {n + 1}'
    if n % OPERATORS_A_STEP == 0:
        yield event("user_annotation", f"ProfilerStep#{n // OPERATORS_A_STEP}", at, OPERATORS_A_STEP * OPERATOR_NS, ids)
    for depth, frame in enumerate([f"model.py({10 + kind}): forward", "torch/nn/modules/module.py(1740): _call_impl"]):
        args = f'"Python parent id": {2 * n + depth}, "Python id": {2 * n + depth + 1}, "Ev Idx": {4 * n + depth}'
        yield event("python_function", frame, at + 101 * depth, 50_000 - 503 * depth, args)
    for depth, name in enumerate(["aten::linear", "aten::addmm"]):
        args = (
            f'{ids},"Record function id": 0, "Concrete Inputs": ["", "", "1"], '
            '"Input type": ["float", "float", "Scalar"], "Input Strides": [[768, 1], [1, 768], []], '
            f'"Input Dims": [[{64 + kind}, 768], [768, 768], []], "Ev Idx": {4 * n + 2 + depth}'
        )
        yield event("cpu_op", name, at + 9_000 + 1_013 * depth, 30_000 - 2_017 * depth, args)
    yield event("cuda_runtime", "cudaLaunchKernel", at + 20_000, 5_123, f'{ids}, "cbid": 211, "correlation": {n + 1}')
    args = (
        f'{ids}, "queued": 0, "device": 0, "context": 1,\n      "stream": 7, "correlation": {n + 1},\n      '
        '"registers per thread": 32,\n      "shared memory": 0,\n      "blocks per SM": 1.454545,\n      '
        f'"warps per SM": 5.818182,\n      "grid": [{192 + kind}, 1, 1],\n      "block": [128, 1, 1]'
    )
    name = (
        f"void at::native::vectorized_elementwise_kernel<4, at::native::Functor{kind}<float>, std::array<char*, 2ul> >"
    )
    yield event("kernel", f"{name}(int)", at + 27_000, 21_345, args, on_gpu=True)
    for phase in "sf":
        flow = f'"ph": "{phase}", "id": {n + 1}, "pid": 0, "tid": 7, "ts": {at // 1000}.000'
        yield f'  {{\n    {flow},\n    "cat": "ac2g", "name": "ac2g"\n  }},\n'


def make_trace(path: Path, size: float) -> None:
    with path.open("w") as file:
        written, n = file.write('{\n  "schemaVersion": 1,\n  "traceEvents": [\n'), 0
        while written < size or n % OPERATORS_A_STEP:
            written, n = written + file.write("".join(operator(n))), n + 1
        file.write('  {\n    "name": "Record Window End", "ph": "i", "s": "g", "pid": "", "tid": ""\n  }\n  ]\n}\n')


def measure(program: str, path: Path) -> tuple[float, int]:
    """CPU seconds, and the most bytes in memory."""
    child = subprocess.Popen([sys.executable, "-c", PROGRAMS[program], str(path)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{program} failed")
    seconds, most = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024
    print(f"{path.stat().st_size / 1e6:7,.0f} MB  {program:10} {seconds:6.2f} s  {most / 2**30:5.2f} GiB", flush=True)
    return seconds, most


def growth(program: str, usual: Path, large: Path) -> tuple[float, float]:
    """Of time and memory. The usual size runs again and again beside the large, since a machine's speed drifts."""
    with ThreadPoolExecutor(1) as pool:
        running, beside = pool.submit(measure, program, large), [measure(program, usual)]
        while not running.done():
            beside.append(measure(program, usual))
    seconds, most = (statistics.mean(each) for each in zip(*beside, strict=True))
    return running.result()[0] / seconds, running.result()[1] / most


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=590)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with scratch_folder() as folder:
        make_trace(path := folder / "trace.json", arguments.megabytes * 1e6)
        rounds = [{program: measure(program, path) for program in PROGRAMS} for _ in range(arguments.rounds)]
        make_trace(large := folder / "large.json", GROWTH * arguments.megabytes * 1e6)
        grown = {program: growth(program, path, large) for program in ("read", "diagnose")}
    seconds, most = ({name: statistics.median(each[name][i] for each in rounds) for name in PROGRAMS} for i in (0, 1))
    checks = [
        ("read / json.load, time", seconds["read"] / seconds["json.load"], MOST_TIME_RATIO),
        ("diagnose, GiB", most["diagnose"] / 2**30, MOST_BYTES / 2**30),
        *((f"{name}, growth of time", grown[name][0], MOST_GROWTH) for name in grown),
        *((f"{name}, growth of memory", grown[name][1], MOST_GROWTH) for name in grown),
    ]
    for what, value, limit in checks:
        print(f"{what}: {value:.2f}, {'within' if value <= limit else 'OVER'} {limit:g}")
    return int(any(value > limit for _, value, limit in checks))


if __name__ == "__main__":
    sys.exit(main())
