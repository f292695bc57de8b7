"""Answers from executed counts, from instructions that need a newer GPU's code, and the comparison."""

import json
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest
from gpuwhy.analysis.instructions.comparison import compare
from gpuwhy.analysis.instructions.counting import count, executions
from gpuwhy.analysis.instructions.identity import same_code
from gpuwhy.analysis.instructions.questions import answers
from gpuwhy.errors import GpuwhyError
from gpuwhy.formats import sass
from gpuwhy.formats.ncu import ncu_rep
from gpuwhy.formats.ncu.profile import Executed
from gpuwhy.toolchain import binaries
from support.compiled import code, kernels_of, nvcc

RECORDING = Path(__file__).parents[2] / "results" / "recorded" / "pagerank.tar.xz"
SOURCE = """\
extern "C" __global__ void k(const float* x, const int* keys, float* y, int* seen, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float v = x[i];
#if WIDE
  v = v * 0.1 + 0.3;
#else
  v = v * 0.1f + 0.3f;
#endif
  y[i] = v;
  atomicAdd(seen + keys[i], 1);
}
"""


@pytest.fixture(scope="module")
def spmv():
    """One kernel as ncu saw it on a GPU, with the listing of its cubin."""
    with tarfile.open(RECORDING) as archive:

        def text(ending, part=""):
            return archive.extractfile(next(m for m in archive if m.name.endswith(ending) and part in m.name)).read()

        launch = ncu_rep.launches(json.loads(text("/kernels.json", "/baseline-spmv"))["kernels"])[0]
        listed = {each.mangled: each.instructions for each in sass.functions(text(".sass").decode())}
    return launch.instructions, listed, launch.metrics


def test_a_profile_is_the_same_code_as_its_own_listing_and_no_other(spmv):
    executed, listed, _ = spmv
    as_printed = [sass.instruction(each.sass, each.offset) for each in executed]
    assert [name for name in listed if same_code(as_printed, listed[name])] == ["spmv"]
    assert same_code(listed["spmv"], sass.profiled(executed))
    assert not same_code([], [])


@pytest.mark.parametrize(
    ("opcode", "change"),
    [
        ("BRA", lambda each: replace(each, target=each.target + 16)),
        ("LDG", lambda each: replace(each, operands=("R99", *each.operands[1:]))),
        ("EXIT", lambda each: replace(each, predicate="!P0")),
    ],
)
def test_one_changed_instruction_is_other_code(spmv, opcode, change):
    executed, listed, _ = spmv
    first = next(each for each in listed["spmv"] if each.opcode == opcode)
    assert not same_code(sass.profiled(executed), [change(each) if each is first else each for each in listed["spmv"]])


def test_a_profile_and_its_listing_agree_and_the_profile_adds_what_ran(spmv):
    executed, listed, metrics = spmv
    profiled, static = answers(sass.profiled(executed)), answers(listed["spmv"])
    assert {name: each.counts for name, each in profiled.items()} == {
        name: each.counts for name, each in static.items()
    }
    assert static["tail_control_flow"].executed_share is None
    assert 0 < profiled["tail_control_flow"].executed_share < 1
    ran = executions(sass.profiled(executed))
    assert ran == pytest.approx(metrics["smsp__inst_executed.sum"], rel=0.001)


CALLS = """\
__device__ __noinline__ double mine(double v) {
  return v * v + 1;
}
extern "C" __global__ void k(double* x) {
  double v = pow(x[0], x[1]);
  v = mine(v) / x[2];
  x[3] = x[4] / v;
}
"""


def test_the_compiler_s_own_subroutines_are_put_on_the_line_that_calls_them(tmp_path):
    (source := tmp_path / "k.cu").write_text(CALLS)
    nvcc("-cubin", "-lineinfo", "-arch=sm_90", source, "-o", cubin := tmp_path / "k.cubin")
    (function,) = sass.functions(binaries.listing(cubin))
    lines = {each.offset: each.line for each in function.instructions}

    def line_of(part):
        (offset,) = [offset for label, offset in function.labels.items() if part in label]
        return lines[offset]

    assert (line_of("accurate_pow"), line_of("mine"), line_of("div_rn_f64")) == (5, 2, None)


def test_a_profile_puts_a_subroutine_on_the_line_that_calls_it_most():
    """A synthetic profile, in which the subroutine has the last line before it, as it has in a real one."""
    rows = [
        ("CALL.REL.NOINC 0x30", 3, 1),
        ("CALL.REL.NOINC 0x30", 4, 9),
        ("EXIT", 5, 1),
        ("DFMA R2, R2, R2, R4", 5, 10),
    ]
    executed = [Executed(16 * i, text, "k.cu", line, {"inst_executed": n}) for i, (text, line, n) in enumerate(rows)]
    assert [each.line for each in sass.profiled(executed)] == [3, 4, 5, 4]


def test_executionss_outweigh_the_listing():
    body = code("LDG.E.128 R4, [R2.64]\nLDG.E R8, [R2.64]\nHMMA.16816.F32 R4, R8, R12, R4\nEXIT")
    assert [answers(body)[name].verdict for name in ("vector_loads", "matrix_units")] == ["yes", "yes"]
    ran = answers([replace(each, counters={"inst_executed": n}) for each, n in zip(body, (0, 90, 0, 10), strict=True)])
    assert [ran[name].verdict for name in ("vector_loads", "matrix_units")] == ["no", "no"]
    assert ran["vector_loads"].executed_share == 0.9


@pytest.mark.parametrize("name", ["IMMA.16832.S8.S8", "DMMA.884", "HGMMA.64x128x16.F32", "QGMMA", "OMMA.SF", "UTCHMMA"])
def test_each_generation_s_matrix_instructions_count(name):
    assert answers(code(f"{name} R4, R8, R12, R4"))["matrix_units"].verdict == "yes"


@pytest.mark.parametrize(
    ("text", "question", "verdict"),
    [
        ("HFMA2.MMA R4, R8, R12, R4", "matrix_units", "no"),
        ("UTMALDG.2D [UR8], [UR4]\nLDG.E R0, [R2.64]", "vector_loads", "yes"),
        ("LDG.E.ENL2.256 R8, R4, desc[UR4][R4.64]", "vector_loads", "yes"),
        ("LDG.E.64 R2, [R2.64]\nSTG.E.64 [R4.64], R2", "vector_loads", "partly"),
        ("LDG.E.64 R2, [R2.64]\nLDG.E R0, [R2.64]", "vector_loads", "no"),
        ("IADD3 R6, R1, 0x8, RZ\nSTL [R1+0x8], R0\nCALL.ABS.NOINC R2", "spills", "no"),
        ("IADD3 R6, R1, R0, RZ\nSTL [R1], R0\nSTL [R1+0x80], R0\nLDL R2, [R6]\nLDL.LU R3, [R1+0x80]", "spills", "yes"),
    ],
)
def test_instructions_that_are_easily_mistaken(text, question, verdict):
    assert answers(code(text))[question].verdict == verdict


def test_a_branch_back_from_a_rare_path_is_no_loop():
    body = code("@P0 BRA 0x40\nSTL [R1], R0\nLDL R0, [R1]\nEXIT\nMOV R0, RZ\nBRA 0x10")
    assert answers(body)["spills"].counts["in_loops"] == 0


def test_a_bad_pattern_says_what_one_looks_like():
    with pytest.raises(GpuwhyError, match=r"such as LDG or LDG\.128"):
        count([], "LDG R0")


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    source = tmp_path_factory.mktemp("builds") / "k.cu"
    source.write_text(SOURCE)
    for wide in (0, 1):
        nvcc("-cubin", "-lineinfo", "-arch=sm_90", f"-DWIDE={wide}", source, "-o", source.with_name(f"{wide}.cubin"))
    return [kernels_of(source.with_name(f"{wide}.cubin"))["k"] for wide in (1, 0)]


def moved(instructions, after, by):
    def line(number):
        return number + by * (number > after)

    return [
        replace(each, line=line(each.place.line), file=each.place.file, callers=()) if each.place else each
        for each in instructions
    ]


def paired(comparison):
    return {row.before.line: row.after.line for row in comparison.rows if row.before and row.after}


@pytest.mark.parametrize("sources", [None, {"k.cu": SOURCE}])
def test_the_branches_of_an_if_directive_face_each_other(builds, sources):
    comparison = compare(*builds, sources, sources)
    assert {a: b for a, b in paired(comparison).items() if a != b} == {6: 8}
    assert ("DFMA", 1, 0) in [(each.name, each.before, each.after) for each in comparison.mnemonics]
    (row,) = (row for row in comparison.rows if row.before and row.before.line == 6)
    assert row.after.source == (sources and "v = v * 0.1f + 0.3f;")


@pytest.mark.parametrize("with_text", [False, True])
@pytest.mark.parametrize(("after", "by"), [(0, 1), (3, 1), (0, 40)])
def test_lines_that_only_moved_have_not_changed(builds, after, by, with_text):
    lines = SOURCE.splitlines()
    texts = [{"k.cu": SOURCE}, {"k.cu": "\n".join(lines[:after] + [""] * by + lines[after:])}] if with_text else []
    comparison = compare(builds[0], moved(builds[0], after, by), *texts)
    assert not any(row.changed for row in comparison.rows)
    assert paired(comparison)[10] == 10 + by


def test_registers_predicates_and_addresses_are_ignored_but_constants_are_not():
    def changed(text):
        before = "@P0 LDG.E R2, desc[UR4][R6.64+0x4]\nIMAD R0, R2, 0x20, c[0x0][0x210]\n@P1 BRA 0x0"
        return sum(row.changed for row in compare(code(before), code(text)).rows)

    assert changed("IMAD R9, R3, 0x20, c[0x0][0x218]\n@P2 LDG.E R3, desc[UR6][R8.64]\n@!P0 BRA 0x10") == 0
    assert changed("IMAD R9, R3, 0x21, c[0x0][0x218]\n@P2 LDG.E R3, desc[UR6][R8.64]\n@!P0 BRA 0x10") == 2


def test_without_line_information_instructions_are_grouped_by_kind(builds):
    comparison = compare(builds[0], [replace(each, file=None, line=None) for each in builds[1]])
    changed = {row.kind: bool(row.changed) for row in comparison.rows}
    assert (comparison.grouped_by, changed["Floating point"], changed["Global memory"]) == ("kind", True, False)
