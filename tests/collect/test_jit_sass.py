"""SASS out of a JIT cache. The cubins and the disassembler are real."""

import shutil
from pathlib import Path

import pytest
from gpuwhy.collect import ptx, sass
from gpuwhy.toolchain import nvrtc
from support import project

SOURCE = """\
extern "C" __global__ void idle(float* x) { x[0] = 0; }
extern "C" __global__ void heavy(TYPE* x) { x[threadIdx.x] *= 3; }
"""
CUPY_PREFIX = b"0" * 40 + b"\0a table of names\0"


@pytest.fixture
def tuned(stand_ins):
    stand_ins.write("k.cu", SOURCE)
    shutil.copy(Path(project.__file__).parent / "bin" / "jitting.py", stand_ins.folder)
    for kind, prefix in (("float", b""), ("double", CUPY_PREFIX)):
        cubin, _ = nvrtc.compile_cubin(stand_ins.folder / "k.cu", ["-lineinfo", "-arch=sm_90", f"-DTYPE={kind}"])
        (stand_ins.folder / kind).write_bytes(prefix + cubin[:-1] if prefix else cubin)  # CuPy drops the last zero
    return stand_ins


def listed(project):
    (path,) = project.results.glob("live/sass/*/*/sass.json")
    return path.parent, project.json(path)


def test_each_subject_gets_the_jit_kernel_that_it_launched_and_not_its_tuners_losers(tuned):
    variants = "a: {command: python3 -S jitting.py k double float}, b: {command: python3 -S jitting.py k float double}"
    build = "{cuda: [k.cu], compiler: nvrtc, flags: [-DTYPE=int]}"
    tuned.measure(f"build: {build}\ntiming: {{processes: 2}}\nvariants: {{{variants}}}", "report")
    folder, found = listed(tuned)
    assert sorted(kernel["mangled"] for kernel in found["kernels"] if kernel["subjects"] is None) == ["heavy", "idle"]
    if not all(capture["loaded"] for capture in tuned.evidence("capture/*/*/capture.json")):
        pytest.skip("this file system keeps no access times")
    for variant, opcode, instruction in (("a", "FMUL", "mul.f32"), ("b", "DMUL", "mul.f64")):
        (kernel,) = [kernel for kernel in found["kernels"] if variant in (kernel["subjects"] or ())]
        listing = (folder / kernel["listing"]).read_text()
        assert (kernel["mangled"], opcode in listing, "idle" in listing) == ("heavy", True, False)
        assert '"<study>/k.cu", line 2' in listing
        assert instruction in (folder / kernel["ptx"]).read_text()


def test_a_bounded_listing_keeps_the_kernel_that_took_the_time(tuned, monkeypatch):
    monkeypatch.setattr(sass, "MOST_KERNELS", 1)
    tuned.write("k.cu", SOURCE + 'extern "C" __global__ void last() {}')
    tuned.measure(
        "build: {cuda: [k.cu], compiler: nvrtc, flags: [-DTYPE=int]}\nvariants: {a: {command: 'true'}}", "sass"
    )
    _, found = listed(tuned)
    assert ([kernel["mangled"] for kernel in found["kernels"]], found["omitted"]) == (["heavy"], 2)


def test_published_ptx_spells_no_path_in_numbers():
    text = ".global .align 1 .b8 $str[3] = {47, 104, 0};\nret;\n\t.section\t.debug_info\n\t{\n.b8 47\n.b8 104\n\t}\n"
    assert " ".join(ptx.cleaned(text, str).split()) == ".global .align 1 .b8 $str[3] = {...}; ret;"
