"""Run many small programs under the harness, each in a fork of one process that has imported PyTorch.

The argument is a JSON list of folders. Each holds `project/train.py` and `told.json`, and is given the harness's files.
`told.json` may also give the number of `ranks`, each of which is a fork, and another `mode` than the gate.
Run this text with `python -c`: the harness would take a file for one of the user's own.
"""

import atexit
import gc
import json
import os
import runpy
import signal
import sys
import time
from pathlib import Path

import torch
import torch._inductor.cudagraph_trees
import torch.fx.experimental.symbolic_shapes
from gpuwhy.harness import fixes, protocol
from gpuwhy.harness.steps import cycle, measurement, readings, start, team, window

HUNG_S = 20


def run(folder, told, rank):
    os.setsid()
    os.chdir(folder / "project")
    log = os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(log, stream)
    atexit._clear()
    sys.path.insert(0, str(Path.cwd()))
    os.environ.update(
        {
            protocol.STEPS: json.dumps({**told, "started": time.time()}),
            protocol.MODE: told.get("mode", "gate"),
            protocol.REPORT: str(folder / "report.json"),
            protocol.WARMUPS: "3",
            protocol.REPETITIONS: "5",
        }
    )
    if "ranks" in told:
        os.environ.update(RANK=str(rank), WORLD_SIZE=str(told["ranks"]), GLOO_SOCKET_IFNAME="lo")
    try:
        start.start()
        runpy.run_path(str(Path("train.py").absolute()), run_name="__main__")
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        atexit._run_exitfuncs()
        sys.stdout.flush()
        os._exit(0)


def main():
    # What each fork would otherwise load for itself.
    torch.set_num_threads(1)
    torch.optim.SGD([torch.zeros(1)]).step()
    with torch.profiler.profile():
        fixes.load()
    gc.freeze()
    window.WARM_S = window.SETTLED_S = window.SCREENED_S = window.TIMED_S = 0
    cycle.LEAST_PAUSE_S, measurement.LOOKS_EACH_S = 0.15, 0  # a busy machine's stalls are shorter
    team.PATIENCE_S = 2
    readings.READ_S = 0.2
    for folder in map(Path, json.loads(sys.argv[1])):
        told, pids = json.loads((folder / "told.json").read_text()), []
        for rank in range(told.get("ranks", 1)):
            pids.append(os.fork() or run(folder, told, rank))
        deadline = time.monotonic() + HUNG_S
        while not all(os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) for pid in pids):
            if (folder / protocol.FINISHED).exists() or time.monotonic() > deadline:
                break
            time.sleep(0.005)
        for pid in pids:
            os.killpg(pid, signal.SIGKILL)
        for pid in pids:
            os.waitpid(pid, 0)


if __name__ == "__main__":
    main()
