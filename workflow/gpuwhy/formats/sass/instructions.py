"""One SASS instruction, as nvdisasm, cuobjdump or an ncu report prints it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Space = Literal["global", "shared", "local", "generic", "constant"]

# Each memory opcode's space, whether it loads, and whether it stores. A copy counts by its global side.
_MEMORY: dict[str, tuple[Space, bool, bool]] = {
    **dict.fromkeys(["LDG", "LDGSTS", "UTMALDG", "LDGMC"], ("global", True, False)),
    **dict.fromkeys(["STG", "RED", "REDG", "UTMASTG", "UTMAREDG", "UBLKRED"], ("global", False, True)),
    **dict.fromkeys(["LDS", "LDSM"], ("shared", True, False)),
    **dict.fromkeys(["STS", "STSM", "STAS", "REDAS"], ("shared", False, True)),
    **dict.fromkeys(["LDC", "ULDC", "LDCU"], ("constant", True, False)),
    "LDL": ("local", True, False),
    "STL": ("local", False, True),
    "LD": ("generic", True, False),
    "ST": ("generic", False, True),
    "ATOMG": ("global", True, True),
    "ATOMS": ("shared", True, True),
    "ATOM": ("generic", True, True),
}
_BULK = frozenset(["UTMALDG", "UTMASTG", "UTMAREDG", "UBLKCP", "UBLKRED"])
_WIDTH = re.compile(r"(?:[USF]|BF)?(8|16|32|64|128|256)(?:x([248]))?")
JUMPS = frozenset(["BRA", "JMP", "BRX", "BRXU", "JMX", "JMXU"])
_ADDRESSED = frozenset(["BRA", "JMP", "BSSY", "CALL", "RET", "LEPC", "WARPSYNC"])
_NO_RESULT = JUMPS | {"CALL", "RET", "EXIT", "BSSY", "BSYNC", "BREAK", "BAR", "WARPSYNC", "NANOSLEEP", "KILL", "YIELD"}
_PREDICATE_RESULT_FIRST = frozenset(["SHFL", "ATOM", "ATOMG", "LOP3", "ULOP3", "LDG", "MATCH", "ELECT", "IMNMX"])
_DOUBLE = frozenset(["DADD", "DMUL", "DFMA", "DSETP", "DMNMX"])
_CONVERSIONS = frozenset(["F2F", "F2I", "I2F", "FRND"])

_NOTE = re.compile(r"/\*.*?\*/|\(\*.*?\*\)|\s[&?][A-Za-z][^\s;]*")  # encodings, annotations and scheduling hints
_PARTS = re.compile(r"(?:@(!?\w+)\s+)?([A-Z][A-Z0-9_]*)((?:\.\w+)*)(.*)", re.DOTALL)
_REGISTER = re.compile(r"(?<![\w.$])(U?[RP])(\d{1,3})(?!\w)(\.64)?")
_PREDICATE = re.compile(r"!?U?P(?:\d+|T)")
_ADDRESS = re.compile(r"(?:^|\s)(0x[0-9a-f]{1,16})$")
_TOOLKIT_FILE = re.compile(
    r"(?:^|[/\\])(?:(?:cuda_\w+|sm_\d+_\w+|device_\w+|math_functions|vector_functions|mma)\.h(?:pp)?$"
    r"|targets[/\\][\w-]+[/\\]include[/\\]|cuda[\w.-]*[/\\]include[/\\]|triton[/\\]language[/\\])"
)


class Place(NamedTuple):
    file: str
    line: int


@dataclass(frozen=True)
class Instruction:
    offset: int
    predicate: str | None  # its guard, such as P0 or !UP1
    opcode: str  # empty where the text is not an instruction
    modifiers: tuple[str, ...]
    operands: tuple[str, ...]
    file: str | None = None  # where code was inlined, the innermost place
    line: int | None = None
    callers: tuple[Place, ...] = ()  # the calls that it was inlined at, innermost first
    target: int | None = None  # where it branches to: an offset within a Function, or else the address as printed
    counters: Mapping[str, float] = field(default_factory=dict, compare=False)  # from a profile

    def count(self, counter: str = "inst_executed") -> float:
        """By default, how many times a warp executed it."""
        return self.counters.get(counter, 0)

    @property
    def mnemonic(self) -> str:
        return ".".join([self.opcode, *self.modifiers])

    @property
    def text(self) -> str:
        guard = f"@{self.predicate} " if self.predicate else ""
        return f"{guard}{self.mnemonic} {', '.join(self.operands)}".strip()

    @property
    def place(self) -> Place | None:
        """The source line to show: the innermost one outside the toolkit's own headers, where there is one."""
        if self.file is None or self.line is None:
            return None
        frames = (Place(self.file, self.line), *self.callers)
        return next((frame for frame in frames if not _TOOLKIT_FILE.search(frame.file)), frames[-1])

    @property
    def _memory(self) -> tuple[Space | None, bool, bool]:
        if self.opcode == "UBLKCP":  # its modifiers name the destination's space, then the source's
            if "G" not in self.modifiers[:2]:
                return "shared", True, True
            return "global", self.modifiers[0] != "G", self.modifiers[0] == "G"
        return _MEMORY.get(self.opcode, (None, False, False))

    @property
    def space(self) -> Space | None:
        return self._memory[0]

    @property
    def loads(self) -> bool:
        return self._memory[1]

    @property
    def stores(self) -> bool:
        return self._memory[2]

    @property
    def is_double(self) -> bool:
        """Whether it is arithmetic on the FP64 pipe."""
        return self.opcode in _DOUBLE

    @property
    def is_bulk(self) -> bool:
        """Whether the tensor memory accelerator moves a whole tile for it."""
        return self.opcode in _BULK

    @property
    def bytes_per_thread(self) -> int | None:
        """None where it is no memory instruction, and for a bulk copy, whose size is not in its text."""
        if self.space is None or self.is_bulk:
            return None
        if self.opcode in ("LDSM", "STSM"):
            return 4 * (4 if "4" in self.modifiers else 2 if "2" in self.modifiers else 1)
        for modifier in self.modifiers:
            if width := _WIDTH.fullmatch(modifier):
                return int(width[1]) * int(width[2] or 1) // 8
        return 4

    @property
    def conditions(self) -> tuple[str, ...]:
        """The predicates that decide whether it acts. A branch or an exit may take one as an operand too."""
        named = [self.predicate] if self.predicate else []
        if self.opcode in JUMPS or self.opcode in ("EXIT", "RET", "CALL"):
            named += filter(_PREDICATE.fullmatch, self.operands)
        return tuple(name for name in named if name not in ("PT", "UPT"))

    @property
    def writes(self) -> frozenset[str]:
        """Registers and predicates, with pairs and vectors spelt out. Of a matrix fragment, only the first register."""
        return frozenset(name for i in range(self._results) for name in self._registers(i))

    @property
    def reads(self) -> frozenset[str]:
        """As `writes`, with its guard. RZ and PT are constants, and are left out."""
        names = [name for i in range(self._results, len(self.operands)) for name in self._registers(i)]
        return frozenset([*names, *(name.lstrip("!") for name in self.conditions)])

    @property
    def _results(self) -> int:
        """How many of the leading operands are written."""
        if not self.operands or self.opcode in _NO_RESULT or "[" in self.operands[0]:
            return 0
        is_predicate = [bool(_PREDICATE.fullmatch(operand)) for operand in self.operands] + [False] * 3
        if self.opcode in ("VOTE", "VOTEU"):
            return len(self.operands) - 1
        if is_predicate[0]:
            return 1 + (is_predicate[1] or (self.opcode in _PREDICATE_RESULT_FIRST and len(self.operands) > 1))
        if self.loads and "256" in self.modifiers:
            return min(2, len(self.operands))
        return 1 + is_predicate[1] + (is_predicate[1] and is_predicate[2])  # the carries of an addition

    def _registers(self, index: int) -> list[str]:
        operand = self.operands[index]
        span = 1 if "[" in operand else self._span(index)
        return [
            f"{kind}{int(number) + i}"
            for kind, number, pair in _REGISTER.findall(operand)
            for i in range(1 if "P" in kind else 2 if pair else span)
        ]

    def _span(self, index: int) -> int:
        """How many consecutive registers a data operand names."""
        if size := self.bytes_per_thread:
            return min(4, max(1, size // 4))  # a 256-bit access names two groups of four
        if self.opcode in _CONVERSIONS:
            return 2 if self._converts_64_bits(index == 0) else 1
        if "WIDE" in self.modifiers:
            return 2 if index in (0, self._results + 2) else 1
        if self.opcode == "CS2R":
            return 1 if "32" in self.modifiers else 2
        return 2 if self.is_double or "64" in self.modifiers else 1

    def _converts_64_bits(self, result: bool) -> bool:
        types = [modifier for modifier in self.modifiers if _WIDTH.fullmatch(modifier)]
        if self.opcode in ("F2F", "FRND"):
            return "F64" in (types[:1] if result else types[-1:])
        return "F64" in types if result == (self.opcode == "I2F") else bool({"S64", "U64"} & set(types))


def instruction(text: str, offset: int = 0, file: str | None = None, line: int | None = None) -> Instruction:
    """Never fails: text that is no instruction gives one with no opcode."""
    bare = _NOTE.sub(" ", text[:1000]).partition(";")[0].replace(".reuse", "").strip()
    parts = _PARTS.fullmatch(bare)
    if parts is None:
        return Instruction(offset, None, "", (), (), file, line)
    predicate, opcode, modifiers, rest = parts.groups()
    operands = tuple(filter(None, (" ".join(operand.split()) for operand in rest.split(","))))
    address = _ADDRESS.search(operands[-1]) if operands and opcode in _ADDRESSED else None
    if opcode == "WARPSYNC" and "COLLECTIVE" not in modifiers:  # its number is a mask
        address = None
    target = int(address[1], 16) if address else None
    return Instruction(offset, predicate, opcode, tuple(modifiers.split(".")[1:]), operands, file, line, (), target)
