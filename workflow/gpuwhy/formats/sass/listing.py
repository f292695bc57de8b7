"""The functions of a listing from nvdisasm or `cuobjdump --dump-sass`, and of a profile."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from gpuwhy.formats.ncu.profile import Executed
from gpuwhy.formats.sass.instructions import Instruction, Place, instruction

INSTRUCTION_BYTES = 16
_FUNCTION_ALIGNMENT = 128
_ARCH = re.compile(r"(?:\.target\s+|code for |arch = )(sm_\d+[a-z]?)")
_ARCH_FLAG = re.compile(r"\bEF_CUDA_SM(\d+)")
_START = re.compile(r"\.section\s+(?:\.text\.([^\s,]+))?|Function : (\S+)")
_CODE = re.compile(r"/\*([0-9a-f]{4,16})\*/\s+([^.\s].*)")
_LABEL = re.compile(r"([^\s:]+):")
_SYMBOL = re.compile(r"`\(([^()]+)\)$")
_FRAME = re.compile(r'(?:File|inlined at) "([^"]*)", line (\d{1,9})')


@dataclass(frozen=True)
class Function:
    mangled: str
    arch: str | None  # such as sm_90a
    instructions: tuple[Instruction, ...]  # with the subroutines that follow its body, and the padding
    labels: Mapping[str, int] = field(default_factory=dict)  # each one's offset
    is_kernel: bool = True  # false for a device function that was compiled apart, where the listing tells


def functions(listing: str) -> list[Function]:
    sections: list[tuple[str | None, str | None, list[str]]] = []
    arch: str | None = None
    for line in map(str.strip, listing.splitlines()):
        if named := _ARCH.match(line):
            arch = named[1]
        elif line.startswith(".headerflags"):
            if (flag := _ARCH_FLAG.search(line)) and not (arch or "").startswith(f"sm_{flag[1]}"):
                arch = f"sm_{flag[1]}" + "a" * ("EF_CUDA_ACCELERATORS" in line)
        elif start := _START.match(line):
            sections.append((start[1] or start[2], arch, []))
        elif sections:
            sections[-1][2].append(line)
    found = (_function(name, arch, lines) for name, arch, lines in sections if name)
    return [function for function in found if function.instructions]


def _function(name: str, arch: str | None, lines: Sequence[str]) -> Function:
    code: list[Instruction] = []
    labels: dict[str, int] = {}
    frames: list[Place] = []
    is_kernel, inlined = True, False
    for line in lines:
        if found := _CODE.match(line):
            parsed = instruction(found[2], int(found[1], 16), *(frames[0] if frames else (None, None)))
            if parsed.opcode:
                code.append(replace(parsed, callers=tuple(frames[1:])) if frames[1:] else parsed)
            inlined = False
        elif line.startswith("//##"):
            # An inlined instruction has a comment for each frame, each starting where the last one ended.
            places = [Place(file, int(number)) for file, number in _FRAME.findall(line)]
            frames = frames + places[1:] if inlined and places[:1] == frames[-1:] else places
            inlined = len(places) > 1
        elif label := _LABEL.fullmatch(line):
            labels[label[1]] = code[-1].offset + INSTRUCTION_BYTES if code else 0
        elif line.startswith(".type") and not code:
            is_kernel = False
        elif "STO_CUDA_ENTRY" in line:
            is_kernel = True
    return Function(name, arch, _at_their_calls([_resolved(each, labels) for each in code]), labels, is_kernel)


def _resolved(each: Instruction, labels: Mapping[str, int]) -> Instruction:
    symbol = _SYMBOL.search(each.operands[-1]) if each.operands else None
    return replace(each, target=labels[symbol[1]]) if symbol and symbol[1] in labels else each


def profiled(executed: Iterable[Executed]) -> tuple[Instruction, ...]:
    """A profile's instructions, in the same order, with its absolute branch addresses turned into offsets."""
    code = [replace(instruction(ran.sass, ran.offset, ran.file, ran.line), counters=ran.counters) for ran in executed]
    return _at_their_calls(rebased(code), is_profile=True)


def _at_their_calls(code: Sequence[Instruction], *, is_profile: bool = False) -> tuple[Instruction, ...]:
    """The compiler's subroutines, as for pow or a division, have no source, and the tools give them the line before.

    Each gets the line that calls it most. In a listing, where several lines call it, it gets none.
    """
    index, calls = {each.offset: i for i, each in enumerate(code)}, defaultdict(list)
    for i, each in enumerate(code):
        if each.opcode == "CALL" and each.target in index and index[each.target] > i:
            calls[index[each.target]].append(i)
    placed = list(code)
    for start, end in pairwise([*sorted(calls), len(code)]):
        before = code[start - 1]
        if before.opcode not in ("EXIT", "RET", "BRA", "BPT") or before.conditions:
            continue  # a CALL may also be a jump within one routine
        if any(each.line and (each.file, each.line) != (before.file, before.line) for each in code[start:end]):
            continue
        callers = [placed[i] for i in calls[start]]
        source = max(callers, key=Instruction.count)
        if not is_profile and len({each.place for each in callers}) > 1:
            source = replace(source, file=None, line=None, callers=())
        for i in range(start, end):
            placed[i] = replace(code[i], file=source.file, line=source.line, callers=source.callers)
    return tuple(placed)


def rebased(code: Sequence[Instruction]) -> tuple[Instruction, ...]:
    """With targets as offsets, or None where the load address can't be told. A listing's code is left as it is."""
    offsets = {each.offset for each in code}
    branches = [each for each in code if each.target is not None and each.opcode in ("BRA", "BSSY")]
    end = max(offsets, default=0) + INSTRUCTION_BYTES
    if all((each.target or 0) <= end for each in branches):
        return tuple(code)
    base = _load_address(code, branches, offsets)
    return tuple(
        each if each.target is None else replace(each, target=None if base is None else each.target - base)
        for each in code
    )


def _load_address(code: Sequence[Instruction], branches: Sequence[Instruction], offsets: set[int]) -> int | None:
    """A function ends in a branch to itself, and BSSY names the instruction after a BSYNC."""
    last = next((each for each in reversed(code) if each.opcode != "NOP"), code[-1])
    targets = [each.target or 0 for each in branches]
    guesses = Counter[int]()
    if last.opcode == "BRA" and not last.conditions and last.target is not None:
        guesses[last.target - last.offset] = len(code)
    joins = [each.offset + INSTRUCTION_BYTES for each in code if each.opcode == "BSYNC"]
    for target in [each.target or 0 for each in branches if each.opcode == "BSSY"][:8]:
        guesses.update(target - join for join in joins)
    for base, _ in guesses.most_common():
        if base % _FUNCTION_ALIGNMENT == 0 and all(target - base in offsets for target in targets):
            return base
    return None
