"""Does it use the matrix units (tensor cores)?"""

import re
from collections import Counter

from gpuwhy.analysis.instructions.answer import Answer, answer, executed_sentence, listed
from gpuwhy.analysis.instructions.code import Code
from gpuwhy.formats.sass import Instruction
from gpuwhy.units import counted

# By opcode alone: the modifier in HFMA2.MMA only picks the pipe that runs an ordinary multiply-add.
_MATRIX = re.compile(r"[A-Z]*MMA")
_MULTIPLY_ADDS = ("FFMA", "FFMA2", "DFMA", "HFMA2", "IDP")
_FORMS_NAMED = 3


def is_matrix(each: Instruction) -> bool:
    return bool(_MATRIX.fullmatch(each.opcode))


def matrix_units(code: Code) -> Answer:
    matrix = [i for i, each in enumerate(code.instructions) if is_matrix(each)]
    # HFMA2 with -RZ is how the compiler loads a constant.
    plain = [
        i
        for i, each in enumerate(code.instructions)
        if each.opcode in _MULTIPLY_ADDS and "-RZ" not in each.operands[1:2]
    ]
    counts = {"matrix_instructions": len(matrix), "multiply_adds": len(plain)}
    if not matrix:
        sentence = "It has no matrix instruction"
        if plain:
            opcodes = ", ".join(sorted({f"`{code.instructions[i].opcode}`" for i in plain}))
            sentence += f", and {counted(len(plain), 'ordinary multiply-add')} ({opcodes})"
        return answer(code, "no", f"{sentence}.", counts, [])
    forms = Counter(code.instructions[i].mnemonic for i in matrix)
    parts = [f"{count:,} `{form}`" for form, count in forms.most_common(_FORMS_NAMED)]
    parts += ["others"] * (len(forms) > _FORMS_NAMED)
    sentence = f"It has {listed(parts)}.{executed_sentence(code, matrix)}"
    return answer(code, "no" if code.share(matrix) == 0 else "yes", sentence, counts, matrix)
