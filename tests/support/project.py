"""A user's folder with a study in it, driven through the real commands."""

import json
import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

from gpuwhy import bundled
from in_process import plan_study, run_through
from support import warm

SHARED_TRACES = bundled.ROOT.parent / "shared" / "traces"

# Sleeping, not computing, keeps the planted speed-up the same on a busy machine.
WORK = """\
import sys, time
time.sleep(0.15 if sys.argv[1] == "slow" else 0)
print(41 if sys.argv[1] == "wrong" else 42)
"""

SMALLEST = """\
name: demo
device: cpu
variants:
  baseline: {command: [python3, work.py, slow]}
  cached:   {command: [python3, work.py, fast]}
gate: {compare: stdout}
"""


class Project:
    def __init__(self, folder, name="demo"):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.results = self.folder / "results" / name
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        self.env = {**os.environ, "PATH": path, "CUDA_VISIBLE_DEVICES": ""}

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(dedent(text))

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def python(self, *arguments, status=0):
        is_warm = arguments[:2] in (("-m", "gpuwhy"), ("-m", "snakemake"))
        command = [*(warm.python(self.env) if is_warm else [sys.executable]), *map(str, arguments)]
        done = subprocess.run(command, cwd=self.folder, env=self.env, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def gpuwhy(self, *arguments, status=0):
        done = self.python("-m", "gpuwhy", *arguments, status=status)
        assert "Traceback" not in done.stderr
        return done

    def run(self, *options, status=0):
        return self.gpuwhy("run", "study.yaml", *options, status=status)

    def measure_apart(self, study):
        """As `InProcess.measure`, in a process that has this project's variables, and so its stand-ins."""
        folders = [str(bundled.ROOT / name) for name in ("tests", "benchmarks")]
        code = f"import sys; sys.path += {folders}; from support.project import InProcess\n"
        code += f"InProcess({str(self.folder)!r}).measure({study!r}, 'manifest')"
        subprocess.run([*warm.python(self.env), "-c", code], cwd=self.folder, env=self.env, check=True)

    def snakemake(self, *options, status=0):
        command = ["-m", "snakemake", "--snakefile", bundled.SNAKEFILE, *options, "--config", "study=study.yaml"]
        return self.python(*command, status=status)

    def json(self, name):
        return json.loads((self.results / name).read_text())

    def attempts(self):
        return set(self.results.glob("*/*/*/attempt-*"))

    def jobs_run_by(self, action):
        """The (stage, variant) of each job that an action ran, read from the records that it left."""
        before = {path: (path / "job.json").stat().st_mtime_ns for path in self.attempts()}
        action()
        fresh = [path for path in self.attempts() if before.get(path) != (path / "job.json").stat().st_mtime_ns]
        records = [json.loads((path / "job.json").read_text()) for path in fresh]
        return {(record["stage"], record.get("variant")) for record in records if record["stage"] != "conclude"}

    def use_synthetic_gpu(self, trace):
        """Stand-ins for NVML, nsys and ncu. They test the workflow's wiring, and measure nothing."""
        stand_ins = str(Path(__file__).parent / "bin")
        self.env["PYTHONPATH"] = os.pathsep.join(filter(None, [stand_ins, self.env.get("PYTHONPATH")]))
        self.env |= {"SYNTHETIC_TRACE": str(trace), "CUDA_VISIBLE_DEVICES": "0"}
        self.env["PATH"] = os.pathsep.join([stand_ins, self.env["PATH"]])


class InProcess(Project):
    """Runs a study's jobs in this process, which is quicker than through Snakemake."""

    def measure(self, study, stage="claims", again=()):
        self.write("study.yaml", "name: demo\n" + study)
        config = {"study": self.folder / "study.yaml", "results": self.folder / "results", "evidence": "live"}
        self.plan = plan_study(config)
        run_through(self.plan, stage, again)

    def evidence(self, pattern):
        return [self.json(path) for path in sorted(self.results.glob(f"live/{pattern}"))]

    @property
    def limits(self):
        return " ".join(self.json("claims.json")["limits"])


PUBLISHING = {("claims", None), ("report", None), ("manifest", None)}
