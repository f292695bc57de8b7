"""The real sampler, built against the real CUPTI headers, under a stand-in CUPTI and program."""

import os
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
from gpuwhy.toolchain import locks, tools
from support import compiled, once
from support.sampling import FAKE


def build(place):
    real = tools.for_gpu("cupti")
    assert real, "run `gpuwhy tools install cupti`"
    compiler, name = ["g++", "-std=c++17", "-pthread", *(f"-I{each}" for each in real.includes)], real.path.name
    library = ["-shared", "-fPIC", f"-Wl,-soname,{name},--default-symver", FAKE / "cupti.cpp", "-o", place / name]
    subprocess.run([*compiler, *library], check=True)
    empty = ["-shared", "-Wl,-soname,libnvperf_host.so", "-xc", os.devnull, "-o", place / "libnvperf_host.so"]
    subprocess.run(["g++", *empty], check=True)
    (driver := place / "driver" / "libcuda.so.1").parent.mkdir()
    soname = f"-Wl,-soname,{driver.name}"
    subprocess.run([*compiler, "-shared", "-fPIC", soname, FAKE / "driver.cpp", "-o", driver], check=True)
    linked = [place / name, driver, "-ldl", f"-Wl,--disable-new-dtags,-rpath={driver.parent}"]
    subprocess.run([*compiler, FAKE / "program.cpp", *linked, "-o", place / "program"], check=True)
    compiled.nvcc("-cubin", "-lineinfo", "-arch=sm_90", FAKE / "stalls.cu", "-o", place / "k.cubin")


@pytest.fixture(scope="session")
def built():
    place = once.made("fake-cupti", build)
    cubin = place / "k.cubin"
    ((mangled, code),) = [pair for pair in compiled.kernels_of(cubin).items() if "gather" in pair[0]]
    table = subprocess.check_output(["readelf", "-sW", cubin], text=True, stderr=subprocess.DEVNULL)
    symbol = re.search(rf"(\d+):.* FUNC .* {mangled}$", table, re.MULTILINE)[1]

    def emit(opcode, reason, count, instructions=1):
        offset = next(each.offset for each in code if each.opcode == opcode)
        return f"emit {symbol} {mangled} {offset} {instructions} {reason} {count}"

    return SimpleNamespace(place=place, program=str(place / "program"), load=f"load {cubin}", emit=emit)


class Sampling:
    """Runs a script of the stand-in program under `gpuwhy sample`. A call gives the output, and what gpuwhy said."""

    def __init__(self, built, place):
        self.built, self.place, self.folder = built, place, place / "s"

    def start(self, script, *options, under=(), **env):
        command = [sys.executable, "-m", "gpuwhy", "sample", "-o", self.folder, *options, "--", *under]
        env = os.environ | {"LD_LIBRARY_PATH": str(self.built.place)} | env
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([*command, self.built.program, *script.split()], env=env, cwd=self.place, **pipes)

    def finish(self, program, status=0):
        with program:
            try:
                out, said = program.communicate(timeout=60)
            finally:
                program.kill()
        assert program.returncode == status, said
        return out, said.splitlines()[1:] if "gpuwhy stalls" in said else said.splitlines()

    def __call__(self, *arguments, status=0, **settings):
        return self.finish(self.start(*arguments, **settings), status)


@pytest.fixture
def run(built, tmp_path):
    return Sampling(built, tmp_path)


@pytest.fixture(scope="module")
def started(built, tmp_path_factory, request):
    """For tests that mostly wait out one of the sampler's time limits. Their programs start early, and wait together.

    Mark such a test `@pytest.mark.parametrize("waited", [(SCRIPT, OPTION...)], indirect=True)`.
    """
    own = [item for item in request.session.items if item.module is request.module and "waited" in item.fixturenames]
    Sampling(built, tmp_path_factory.mktemp("first"))("")  # the sampler is built once
    programs = {}
    for arguments in (item.callspec.params["waited"] for item in own):
        run = Sampling(built, tmp_path_factory.mktemp("waiting"))
        programs[arguments] = run, run.start(*arguments, **{locks.FOLDER_VARIABLE: str(run.place)})
    yield programs
    for _, program in programs.values():
        with program:
            program.kill()


@pytest.fixture
def waited(started, request):
    run, program = started[request.param]
    out, said = run.finish(program)
    return SimpleNamespace(out=out, said=said, folder=run.folder)
