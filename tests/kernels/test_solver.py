"""The solver's own sources, compiled for the CPU against a fake CUDA runtime and cuBLAS."""

import json
import os
import re
import runpy
import shutil
import subprocess

import numpy as np
import pytest
from gpuwhy import bundled
from gpuwhy.collect.build import HARNESS_INCLUDE
from gpuwhy.harness import arrays, protocol
from scipy.sparse.linalg import cg

SOURCES = bundled.ROOT / "kernels" / "solver-lifecycle"
EAGER = runpy.run_path(str(SOURCES / "eager.py"))
SEED, RTOL, ATOL = 20261015, 1e-8, 1e-12

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")


def compiled(folder, old="", new=""):
    for source in filter(lambda path: path.suffix in (".cu", ".cuh", ".hpp"), SOURCES.iterdir()):
        text = re.sub(r"(\w+)<<<(.*)>>>", r"fake::launch(\1, \2)", source.read_text())
        (folder / source.name).write_text(text.replace(old, new))
    includes = [f"-I{bundled.ROOT / 'tests/support/fake_cuda'}", f"-I{HARNESS_INCLUDE}"]
    subprocess.run(["g++", "-std=c++17", "-xc++", *includes, "solver.cu", "-o", "solver"], cwd=folder, check=True)
    return folder / "solver"


@pytest.fixture(scope="module")
def solver(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("solver"))


def run(solver, lifecycle, method, n=24, width=1):
    """The report of two captured repetitions, and the calls that they made."""
    env = os.environ | {"GPUWHY_MODE": "capture", "GPUWHY_REPETITIONS": "2"}
    argv = map(str, (solver, lifecycle, method, n, SEED, RTOL, ATOL, width))
    done = subprocess.run(list(argv), env=env, capture_output=True, text=True)
    assert done.stdout, done.stderr
    return json.loads(done.stdout), {name: int(count) for name, count in map(str.split, done.stderr.splitlines())}


def scipy_iterations(n):
    a, b = EAGER["system"](n, SEED)
    iterates = []
    cg(a, b, rtol=RTOL, atol=ATOL, M=np.diag(1 / a.diagonal()), callback=iterates.append)
    return len(iterates)


@pytest.mark.parametrize(
    ("lifecycle", "method", "n", "width"),
    [
        ("fresh", "device", 300, 1),
        ("fresh", "host", 300, 1),
        ("fresh", "own", 24, 1),
        ("reused", "device", 300, 4),
        ("reused", "graph", 300, 1),
    ],
)
def test_each_method_passes_its_gate_in_as_many_iterations_as_scipy(solver, lifecycle, method, n, width):
    report, _ = run(solver, lifecycle, method, n, width)
    assert report["gate"]["passed"]
    expected = dict.fromkeys(("iterations", "matvecs"), scipy_iterations(n))
    assert [each["counters"] for each in report["repetitions"]] == [expected] * 2


@pytest.mark.parametrize(
    ("lifecycle", "method", "allocations", "handles"),
    [
        ("fresh", "device", 8, 1),
        ("reused", "device", 0, 0),
        ("workspace", "device", 6, 1),
        ("workspace", "host", 6, 1),
        ("prepare", "device", 2, 0),
    ],
)
def test_each_repetition_pays_what_its_boundary_says(solver, lifecycle, method, allocations, handles):
    report, calls = run(solver, lifecycle, method)
    assert report["gate"]["passed"]
    paid = [calls.get(name, 0) / 2 for name in ("cudaMalloc", "cudaFree", "cublasCreate", "cublasDestroy")]
    assert paid == [allocations, allocations, handles, handles]


def test_the_gate_fails_a_solver_whose_own_residual_converges_on_a_wrong_answer(tmp_path):
    broken = compiled(tmp_path, "s + ALPHA, p, 1, x", "s + ONE, p, 1, x")
    for lifecycle in ("fresh", "workspace", "prepare"):
        assert "true residual" in run(broken, lifecycle, "device")[0]["gate"]["detail"]


def test_python_makes_the_same_system_to_the_bit(tmp_path):
    (tmp_path / "dump.cpp").write_text(
        '#include <cstdio>\n#include "system.hpp"\n'
        f"int main() {{ System s(37, {SEED}); for (auto v : {{s.a, s.b}}) fwrite(v.data(), 8, v.size(), stdout); }}"
    )
    subprocess.run(["g++", "-std=c++17", f"-I{SOURCES}", "dump.cpp"], cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "a.out") == b"".join(v.tobytes() for v in EAGER["system"](37, SEED))


def test_pytorch_solves_it_in_as_many_iterations_as_scipy(torch_python, tmp_path):
    params = {"n": 1024, "seed": SEED, "rtol": RTOL, "atol": ATOL, "device": "cpu"}
    told = {protocol.MODE: "capture", protocol.WARMUPS: "0", protocol.REPETITIONS: "1", protocol.DEVICE: "cpu"}
    told |= {protocol.PARAMS: json.dumps(params), protocol.BUILD: ".", protocol.REPORT: "report.json"}
    argv = [torch_python, bundled.PACKAGE / "harness" / "launch.py", SOURCES / "eager.py", "Eager"]
    subprocess.run(argv, cwd=tmp_path, env=os.environ | told, check=True)
    (repetition,) = json.loads((tmp_path / "report.json").read_text())["repetitions"]
    assert repetition["counters"] == dict.fromkeys(("iterations", "matvecs"), scipy_iterations(1024))
    for name in (protocol.BEFORE, protocol.AFTER):
        (residual,) = arrays.load(tmp_path / name).values()
        assert 0 < residual <= RTOL
