"""The four answers, against what was planted in kernels that the real nvcc compiles."""

import re
from types import SimpleNamespace

import pytest
from gpuwhy.analysis.instructions.counting import count
from gpuwhy.analysis.instructions.questions import answers
from support.compiled import PLANTED, kernels_of, nvcc

# Every answer that is not "no".
EXPECTED = {
    "vector_loads": {
        **dict.fromkeys(["vector_loads", "pair_loads", "staged_loads", "written_remainder", "scalar_tail"], "yes"),
        "mixed_loads": "partly",
        "no_loads": "n-a",
    },
    "spills": {"spilled": "yes", "local_array": "partly"},
    "matrix_units": {"matrix_units": "yes"},
    "tail_control_flow": {
        **dict.fromkeys(["remainder_loop", "written_remainder", "scalar_tail", "guarded_elements"], "yes"),
        "bounds_guard": "partly",
    },
}


@pytest.fixture(scope="module", params=["sm_75", "sm_90", "sm_120"])
def built(request, tmp_path_factory):
    cubin = tmp_path_factory.mktemp("planted") / "planted.cubin"
    log = nvcc("-cubin", "-lineinfo", f"-arch={request.param}", "-Xptxas=-v", PLANTED, "-o", cubin)
    kernels = kernels_of(cubin)
    assert len(kernels) == len(re.findall(r'^(?:KERNEL|extern "C")', PLANTED.read_text(), re.MULTILINE))
    found = {name: answers(code) for name, code in kernels.items()}
    return SimpleNamespace(arch=request.param, log=log, kernels=kernels, answers=found)


def marked(mark):
    return next(i for i, line in enumerate(PLANTED.read_text().splitlines(), 1) if line.endswith(f"// {mark}"))


@pytest.mark.parametrize("question", EXPECTED)
def test_what_was_planted_is_found_and_nothing_else(built, question):
    verdicts = {name: each[question].verdict for name, each in built.answers.items()}
    assert {name: verdict for name, verdict in verdicts.items() if verdict != "no"} == EXPECTED[question]


def test_spilled_bytes_are_those_that_ptxas_reports(built):
    reported = re.findall(r"properties for (\w+)\n.* (\d+) bytes spill stores, (\d+) bytes spill loads", built.log)
    assert len(reported) == len(built.kernels)
    for name, stored, loaded in reported:
        counts = built.answers[name]["spills"].counts
        assert (counts["spill_store_bytes"], counts["spill_load_bytes"]) == (int(stored), int(loaded))


def test_the_tail_s_parts_are_told_apart(built):
    def parts(name):
        counts = built.answers[name]["tail_control_flow"].counts
        return [counts[key] for key in ("bounds_guards", "predicated_exits", "guards_in_loops", "remainder_loops")]

    assert parts("bounds_guard") == [1, 1, 0, 0]
    assert parts("guarded_elements") == [1, 1, 4, 0]
    assert parts("remainder_loop") == [0, 0, 0, 1]


@pytest.mark.parametrize(
    ("kernel", "question", "mark"),
    [
        ("vector_loads", "vector_loads", "vector_loads:load"),
        ("local_array", "spills", "local_array:index"),
        ("matrix_units", "matrix_units", "matrix_units:mma"),
        ("bounds_guard", "tail_control_flow", "bounds_guard:guard"),
        ("guarded_elements", "tail_control_flow", "guarded_elements:guard"),
    ],
)
def test_an_answer_points_at_the_user_s_line(built, kernel, question, mark):
    assert (str(PLANTED), marked(mark)) in [(line.file, line.line) for line in built.answers[kernel][question].lines]


def test_patterns_count_opcodes_and_modifiers(built):
    mixed = built.kernels["mixed_loads"]
    assert [count(mixed, pattern) for pattern in ("LDG", "LDG.128", "ldg.32", "LD", "NOP", "BRA")] == [5, 1, 4, 0, 0, 0]
    assert count(built.kernels["double_loads"], "DFMA") == 1
    assert count(built.kernels["half_arithmetic"], "*MMA") == 0 < count(built.kernels["matrix_units"], "*MMA")
    assert count(built.kernels["staged_loads"], "LDGSTS") == (built.arch != "sm_75")
