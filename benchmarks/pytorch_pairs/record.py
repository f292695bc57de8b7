"""Times and traces slow and fixed pairs on a GPU: `python record.py development OUTDIR`.

Each pair has its own process. A batch of them builds, compiles and exports side by side, and they take turns at
timing and tracing while all the others sleep. OUTDIR gets tar files of `NAME.pair.json` (the step times),
`NAME.VARIANT.json.xz` (the traces) and logs. This needs PyTorch and the models' libraries, but not gpuwhy.
"""

import argparse
import importlib
import json
import lzma
import os
import signal
import socket
import subprocess
import sys
import tarfile
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

GPU_USERS = 5  # Processes that warm up at once, each with up to 12 GiB.
BUILD_LIMIT_S = 75
STAGE_LIMIT_S = 15
TAR_BYTES = 13 * 2**20
NSYS_OPTIONS = (
    "profile -t cuda,nvtx --sample=none --cpuctxsw=none --capture-range=cudaProfilerApi --capture-range-end=stop"
    " --export=sqlite"
)
BEGAN = time.monotonic()

# A pair, its mode (all, the name of one variant, nsys or nsys-operators), and variables for its process.
Job = tuple[str, str, dict[str, str]]


def say(text: str) -> None:
    print(f"{time.monotonic() - BEGAN:5.0f} s  {text}", flush=True)


class Worker:
    def __init__(self, job: Job, number: int, scratch: Path, options: argparse.Namespace) -> None:
        name, mode, environment = job
        self.label = f"{name}.{mode}"
        self.log = scratch / "results" / f"{self.label}.log"
        self.connection: socket.socket | None = None
        self.running = True
        address, lock = scratch / f"{number}.socket", scratch / f"{number % GPU_USERS}.lock"
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(str(address))
        self.listener.listen()
        command = [sys.executable, str(Path(__file__).with_name("worker.py")), options.module, name, mode]
        command += [str(scratch / "results"), str(lock), str(address)]
        if mode.startswith("nsys"):
            command = [options.nsys_path, *NSYS_OPTIONS.split(), "-o", str(scratch / f"{self.label}.x"), *command]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | environment,
                start_new_session=True,
            )

    def go(self) -> None:
        if self.running and self.connection:
            with suppress(OSError):
                self.connection.sendall(b".")

    def wait(self, until: float) -> None:
        """Returns when the worker's stage ends. One that overruns is killed."""
        if not self.running:
            return
        try:
            while not self.connection:
                self.listener.settimeout(0.5)
                try:
                    self.connection = self.listener.accept()[0]
                except TimeoutError:
                    if self.process.poll() is not None or time.monotonic() > until:
                        raise
            self.connection.settimeout(max(until - time.monotonic(), 0.01))
            if self.connection.recv(1):
                return
            if self.process.wait(max(until - time.monotonic(), 0.01)):
                say(f"{self.label} failed: {self.log.read_text(errors='replace')[-300:]}")
        except (OSError, subprocess.TimeoutExpired) as error:
            say(f"{self.label} was stopped: {error}")
        self.stop()

    def stop(self) -> None:
        if self.running:
            self.running = False
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)


def run_batch(workers: list[Worker], deadline: float, patience: int) -> None:
    def limit(seconds: float) -> float:
        return min(time.monotonic() + seconds * patience, deadline)

    until = limit(BUILD_LIMIT_S)
    while any(worker.running for worker in workers) and time.monotonic() < deadline:
        for worker in workers:
            worker.wait(until)
        say("together")
        for worker in workers:
            worker.go()
            worker.wait(limit(STAGE_LIMIT_S))
        say("alone")
        for worker in workers:
            worker.go()
        until = limit(2 * STAGE_LIMIT_S)
    for worker in workers:
        worker.stop()


def pack(scratch: Path, out: Path) -> None:
    def compress(path: Path) -> None:
        name = path.name.replace(".x.", ".").removesuffix(".xz")
        (scratch / "results" / f"{name}.xz").write_bytes(lzma.compress(path.read_bytes(), preset=1))
        path.unlink()

    # What nsys wrote, and the traces of a worker that was stopped before it compressed them.
    loose = [path for path in scratch.glob("results/*.json") if not path.name.endswith(".pair.json")]
    with ThreadPoolExecutor() as pool:
        list(pool.map(compress, [*loose, *scratch.glob("*.sqlite")]))
    groups: list[list[Path]] = [[]]
    for path in sorted(scratch.glob("results/*"), key=lambda path: path.stat().st_size):
        if sum(member.stat().st_size + 2048 for member in [*groups[-1], path]) > TAR_BYTES:
            groups.append([])
        groups[-1].append(path)
    for number, group in enumerate(groups):
        with tarfile.open(out / f"pairs-{number}.tar", "w") as archive:
            for path in group:
                archive.add(path, path.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("module", help="the file of pairs, without .py")
    parser.add_argument("out", type=Path)
    parser.add_argument("--only", default="", help="names of pairs, with commas")
    parser.add_argument("--seconds", type=float, default=3600, help="stop then, and pack what is done")
    parser.add_argument("--batch", type=int, default=20, help="processes at once")
    parser.add_argument("--nsys", default="", help="pairs to run under nsys too; NAME:operators adds emit_nvtx")
    parser.add_argument("--nsys-path", default="nsys")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix="pairs"))
    (scratch / "results").mkdir()
    # Importing the pairs here leaves bytecode for every worker.
    sys.dont_write_bytecode = False
    sys.pycache_prefix = os.environ.setdefault("PYTHONPYCACHEPREFIX", str(scratch / "bytecode"))
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", TORCHINDUCTOR_COMPILE_THREADS="1", HF_HUB_OFFLINE="1")
    importlib.import_module(options.module)
    registry = importlib.import_module("pair")
    jobs: list[Job] = []
    for name in options.only.split(",") if options.only else registry.PAIRS:
        environment = dict(registry.PAIRS[name].slow_environment)
        jobs += [(name, "slow", environment), (name, "fixed", {})] if environment else [(name, "all", {})]
    for entry in filter(None, options.nsys.split(",")):
        jobs.append((entry.partition(":")[0], "nsys-operators" if ":" in entry else "nsys", {}))
    deadline = BEGAN + options.seconds
    for first in range(0, len(jobs), options.batch):
        if time.monotonic() > deadline:
            break
        batch, workers = jobs[first : first + options.batch], []
        say(f"starting {len(batch)} processes")
        for number, job in enumerate(batch, first):
            try:
                workers.append(Worker(job, number, scratch, options))
            except OSError as error:
                say(f"{job[0]} did not start: {error}")
        run_batch(workers, deadline, patience=1 if registry.ON_GPU else 10)
        pack(scratch, options.out)
    for path in sorted(scratch.glob("results/*.pair.json")):
        times = {variant: timing["step_ms"] for variant, timing in json.loads(path.read_text())["variants"].items()}
        say(f"{path.name.partition('.')[0]} {times}")


if __name__ == "__main__":
    main()
