"""Read SASS: its instructions and functions, and the figures that `cuobjdump --dump-resource-usage` prints."""

import re
from dataclasses import dataclass

from gpuwhy.formats.sass.instructions import Instruction, Place, instruction
from gpuwhy.formats.sass.listing import Function, functions, profiled

__all__ = ["Function", "Instruction", "Kernel", "Place", "functions", "instruction", "kernels", "profiled"]

NO_KERNELS = "neither the build nor the JIT cache holds any, so the kernels are in a library, or were built elsewhere"
_USAGE = re.compile(r"^[ \t]*Function (\S+):[ \t\r]*\n\s*(REG:.*)$", re.MULTILINE)
_SECTION = re.compile(r"^[ \t]*\.section\s+([^\s,]+)", re.MULTILINE)
_OPCODE = re.compile(r"^[ \t]*/\*[0-9a-f]{4,}\*/\s+(?:@!?\w+\s+)?([A-Z][A-Z0-9_]*)", re.MULTILINE)


@dataclass(frozen=True)
class Kernel:
    mangled: str
    registers: int
    shared_bytes: int
    stack_bytes: int  # local memory a thread: spilled registers, and arrays indexed at run time
    instructions: int
    local_loads: int
    local_stores: int


def kernels(resource_usage: str, disassembly: str) -> list[Kernel]:
    _, *parts = _SECTION.split(disassembly)
    code = dict(zip(parts[::2], parts[1::2], strict=True))
    found = []
    for name, line in _USAGE.findall(resource_usage):
        usage = {key: int(value) for key, value in re.findall(r"(\w+):(\d{1,18})", line)}
        opcodes = [opcode for opcode in _OPCODE.findall(code.get(f".text.{name}", "")) if opcode != "NOP"]
        found.append(
            Kernel(
                mangled=name,
                registers=usage.get("REG", 0),
                shared_bytes=usage.get("SHARED", 0),
                stack_bytes=usage.get("STACK", 0) + usage.get("LOCAL", 0),
                instructions=len(opcodes),
                local_loads=opcodes.count("LDL"),
                local_stores=opcodes.count("STL"),
            )
        )
    return found
