"""Run many small programs under the harness, each in a fork of one process that has imported PyTorch.

The argument is a JSON list of folders. Each holds `project/train.py` and `told.json`, and is given the harness's files.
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
from gpuwhy.harness.steps import measurement, samples, start

HUNG_S = 20


def run(folder):
    told = json.loads((folder / "told.json").read_text())
    os.setsid()
    os.chdir(folder / "project")
    log = os.open(folder / "log", os.O_WRONLY | os.O_CREAT)
    for stream in (1, 2):
        os.dup2(log, stream)
    atexit._clear()
    sys.path.insert(0, str(Path.cwd()))
    os.environ.update(
        {
            protocol.STEPS: json.dumps({**told, "started": time.time()}),
            protocol.MODE: "gate",
            protocol.REPORT: str(folder / "report.json"),
            protocol.WARMUPS: "3",
            protocol.REPETITIONS: "5",
        }
    )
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
    measurement.WARM_S = measurement.SCREENED_S = 0
    samples.READ_S = 0.2
    for folder in map(Path, json.loads(sys.argv[1])):
        if (pid := os.fork()) == 0:
            run(folder)
        deadline = time.monotonic() + HUNG_S
        while not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if (folder / protocol.FINISHED).exists() or time.monotonic() > deadline:
                break
            time.sleep(0.005)
        os.killpg(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


if __name__ == "__main__":
    main()
