import subprocess
from pathlib import Path

import pytest
from gpuwhy.toolchain import gpu, tools
from support import project as projects
from support import synthetic
from support.synthetic import US, Program

STAND_INS = Path(projects.__file__).parent / "bin"


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    subprocess.run(["cc", "-shared", "-fPIC", STAND_INS / "libcuda.c", "-o", folder / "libcuda.so.1"], check=True)
    return folder


@pytest.fixture
def stand_ins(tmp_path, monkeypatch, driver):
    program = Program()
    program.kernel("heavy", 2 * US, grid=12288, block=256)
    project = projects.InProcess(tmp_path / "study")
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
