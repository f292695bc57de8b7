"""CUDA sources through the real nvcc and nvdisasm."""

from pathlib import Path

from gpuwhy.formats import sass
from gpuwhy.toolchain import binaries, process, tools

PLANTED = Path(__file__).with_name("planted_instructions.cu")


def nvcc(*arguments):
    """What it printed."""
    finished = process.run([str(tools.require("nvcc", "test").path), *map(str, arguments)])
    assert not finished.fault, finished.text
    return finished.text


def kernels_of(cubin):
    return {each.mangled: each.instructions for each in sass.functions(binaries.listing(cubin))}


def code(text):
    """Instructions from lines of SASS, 16 bytes apart."""
    return [sass.instruction(line, 16 * i) for i, line in enumerate(text.strip().splitlines())]
