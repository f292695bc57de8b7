from dataclasses import replace

import pytest
from gpuwhy.analysis.instructions.comparison import compare
from gpuwhy.analysis.instructions.identity import same_code
from gpuwhy.analysis.instructions.questions import answers
from gpuwhy.formats import sass
from hypothesis import given, settings
from hypothesis import strategies as st

LISTING = """\
\t.headerflags\t@"EF_CUDA_64BIT_ADDRESS EF_CUDA_SM80 EF_CUDA_VIRTUAL_SM(EF_CUDA_SM75)"
\t.section\t.text.k,"ax",@progbits
        .type           k,@function
        .other          k,@"STO_CUDA_ENTRY STV_DEFAULT"
\t//## File "/cuda/include/cuda_fp16.hpp", line 900 inlined at "/src/step.cuh", line 4
\t//## File "/src/step.cuh", line 4 inlined at "/src/k.cu", line 9
\t//## File "/src/k.cu", line 9
        /*0000*/                   HADD2 R0, R0, R0 ;
.L_x_0:
\t//## File "/src/k.cu", line 9
        /*0010*/              @!P0 BRA `(.L_x_0) ;
\t.section\t.nv.constant0.k,"a",@progbits
        /*0000*/ \t.byte\t0x04, 0x2f
\t.section\t.text.helper,"ax",@progbits
        .type           helper,@function
        /*0000*/                   RET.ABS.NODEC R20 0x0 ;
"""


@pytest.mark.parametrize(
    "text",
    [
        "        /*00a0*/              @!P0 LDG.E.64 R2, desc[UR4][R6.64+0x4] ;",
        "  /*00a0*/  @!P0 LDG.E.64 R2, desc[UR4][R6.64+0x4] ;   /* 0x0000040406028981 */",
        "@!P0  LDG.E.64 R2, desc[UR4][R6.reuse.64+0x4]",
    ],
)
def test_each_tool_s_spelling_gives_one_instruction(text):
    assert sass.instruction(text) == sass.Instruction(0, "!P0", "LDG", ("E", "64"), ("R2", "desc[UR4][R6.64+0x4]"))


@pytest.mark.parametrize(
    ("text", "space", "size", "loads", "stores"),
    [
        ("LDG.E.LTC128B.CONSTANT R0, [R2.64]", "global", 4, True, False),
        ("LDG.E.ENL2.256 R8, R4, desc[UR4][R4.64]", "global", 32, True, False),
        ("LDGSTS.E.BYPASS.128 [R7], desc[UR4][R2.64]", "global", 16, True, False),
        ("UTMALDG.2D [UR8], [UR4]", "global", None, True, False),
        ("UBLKCP.G.S [UR8], [UR4], UR6", "global", None, False, True),
        ("REDG.E.ADD.F64.RN.STRONG.GPU [R2.64], R4", "global", 8, False, True),
        ("LDSM.16.M88.4 R4, [R0]", "shared", 16, True, False),
        ("STS.U16 [R0], R1", "shared", 2, False, True),
        ("LDL.LU.64 R4, [R1+0x8]", "local", 8, True, False),
        ("ST.E.U8 [R2.64], R0", "generic", 1, False, True),
        ("LDC.64 R2, c[0x0][0x210]", "constant", 8, True, False),
        ("LDGDEPBAR", None, None, False, False),
    ],
)
def test_memory_instructions_say_what_they_move(text, space, size, loads, stores):
    each = sass.instruction(text)
    assert (each.space, each.bytes_per_thread, each.loads, each.stores) == (space, size, loads, stores)


@pytest.mark.parametrize(
    ("text", "writes", "reads"),
    [
        ("LDG.E.128 R4, desc[UR4][R2.64]", "R4 R5 R6 R7", "UR4 R2 R3"),
        ("@!P1 STG.E.64 [R2.64], R8", "", "P1 R2 R3 R8 R9"),
        ("IMAD.WIDE R2, R0, 0x4, R6", "R2 R3", "R0 R6 R7"),
        ("IADD3 R4, P2, R4, -R9, RZ", "R4 P2", "R4 R9"),
        ("ISETP.GE.OR P0, PT, R0, UR4, !P1", "P0", "R0 UR4 P1"),
        ("DFMA R2, R4, R6, 1", "R2 R3", "R4 R5 R6 R7"),
        ("F2F.F32.F64 R0, R2", "R0", "R2 R3"),
        ("I2F.F64.U16 R2, R0", "R2 R3", "R0"),
        ("SHFL.DOWN PT, R3, R0, 0x10, 0x1f", "R3", "R0"),
        ("BRA.U !UP0, 0x340", "", "UP0"),
    ],
)
def test_registers_read_and_written(text, writes, reads):
    each = sass.instruction(text)
    assert (each.writes, each.reads) == (set(writes.split()), set(reads.split()))


def test_a_listing_gives_functions_with_labels_and_inlined_lines():
    kernel, helper = sass.functions(LISTING)
    assert (kernel.mangled, kernel.arch, kernel.is_kernel, helper.is_kernel) == ("k", "sm_80", True, False)
    inlined, branch = kernel.instructions
    assert (inlined.line, inlined.callers) == (900, (("/src/step.cuh", 4), ("/src/k.cu", 9)))
    assert inlined.place == ("/src/step.cuh", 4)
    assert (branch.place, branch.callers, branch.target) == (("/src/k.cu", 9), (), 16)


_OPCODES = (
    "BRA BRX BSSY BSYNC CALL.REL EXIT RET NOP LDG.E.64 LDG.256 STG.128 STL LDL.LU ISETP.GE FADD F2F VOTE MOV UBLKCP"
)
_OPERANDS = [
    "R1",
    "R2",
    "P0",
    "!PT",
    "[R1+0x4]",
    "[R2.64]",
    "c[0x0][0x210]",
    "SR_CTAID.X",
    "0x0",
    "0x20",
    "0x7f00",
    "`(",
]
_LINE = st.text(max_size=20) | st.builds(
    lambda guard, opcode, operands: f"{guard}{opcode} {', '.join(operands)}",
    st.sampled_from(["", "@P0 "]),
    st.sampled_from(_OPCODES.split()),
    st.lists(st.sampled_from(_OPERANDS), max_size=5),
)


def test_blank_lines_take_no_longer_than_their_number():
    (kernel,) = sass.kernels("\n" * 300_000 + " Function k:\n REG:8", ".section .text.k" + "\n" * 300_000 + "x")
    assert (kernel.registers, kernel.instructions) == (8, 0)


@settings(max_examples=80, deadline=None, derandomize=True)
@given(st.lists(_LINE, max_size=12), st.integers(0, len(LISTING)))
def test_odd_text_crashes_neither_the_parser_nor_the_analysis(lines, cut):
    text = LISTING[:cut] + "".join(f"\n/*{16 * i:04x}*/ {line}" for i, line in enumerate(lines))
    sass.kernels(f" Function k:\n REG:{text}", text)
    loose = [sass.instruction(line, 16 * i, "k.cu", i) for i, line in enumerate(lines)]
    for code in (loose, *(function.instructions for function in sass.functions(text))):
        answers([replace(each, counters={"inst_executed": i % 2}) for i, each in enumerate(code)])
        compare(code, loose)
        same_code(code, loose)
