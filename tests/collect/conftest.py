import subprocess
from pathlib import Path

import pytest
from gpuwhy.pipeline import job, workflow
from gpuwhy.toolchain import gpu, tools
from support import project as projects
from support import synthetic
from support.synthetic import US, Program

STAND_INS = Path(projects.__file__).parent / "bin"


class OnStandIns(projects.Project):
    """Runs a cuda study's jobs in this process, which is quicker than through Snakemake."""

    def measure(self, study, stage="claims"):
        self.write("study.yaml", "name: demo\n" + study)
        config = {"study": self.folder / "study.yaml", "results": self.folder / "results", "evidence": "live"}
        self.plan, _ = workflow.plan_study(config)
        if stage in ("profile", "claims", "report"):
            self._finish("select")
            self.plan.add_profiles()
            self._finish("explain")
        self._finish(stage)

    def _finish(self, stage):
        for each in self.plan.with_needs(self.plan.at(stage)):
            if not self.plan.path(each).exists():
                job.run(self.plan, each)

    def evidence(self, pattern):
        return [self.json(path) for path in sorted(self.results.glob(f"live/{pattern}"))]

    @property
    def limits(self):
        return " ".join(self.json("claims.json")["limits"])


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    subprocess.run(["cc", "-shared", "-fPIC", STAND_INS / "libcuda.c", "-o", folder / "libcuda.so.1"], check=True)
    return folder


@pytest.fixture
def stand_ins(tmp_path, monkeypatch, driver):
    program = Program()
    program.kernel("heavy", 2 * US, grid=12288, block=256)
    project = OnStandIns(tmp_path / "study")
    project.trace = synthetic.write(tmp_path / "trace.sqlite", program)
    project.use_synthetic_gpu(project.trace)
    for name in ("PATH", "SYNTHETIC_TRACE", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.setenv(name, project.env[name])
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver))
    monkeypatch.setattr(gpu, "find", lambda: gpu.Gpu("Synthetic GPU", "1.0", "13.0", "sm_90"))
    monkeypatch.setattr(gpu, "state", lambda: None)
    monkeypatch.setattr(gpu, "throttled_ns", dict)
    tools.find.cache_clear()
    yield project
    tools.find.cache_clear()
