"""The four questions, by name."""

from collections.abc import Callable, Mapping, Sequence

from gpuwhy.analysis.instructions.answer import Answer
from gpuwhy.analysis.instructions.code import Code, prepare
from gpuwhy.analysis.instructions.matrix_units import matrix_units
from gpuwhy.analysis.instructions.spills import spills
from gpuwhy.analysis.instructions.tail_control_flow import tail_control_flow
from gpuwhy.analysis.instructions.vector_loads import vector_loads
from gpuwhy.formats.sass import Instruction

QUESTIONS: Mapping[str, tuple[str, Callable[[Code], Answer]]] = {
    "vector_loads": ("Are the loads vectorised?", vector_loads),
    "spills": ("Does it spill?", spills),
    "matrix_units": ("Does it use the tensor cores?", matrix_units),
    "tail_control_flow": ("What do bounds checks and remainder loops cost?", tail_control_flow),
}


def answers(instructions: Sequence[Instruction]) -> dict[str, Answer]:
    code = prepare(instructions)
    return {name: ask(code) for name, (_, ask) in QUESTIONS.items()}
