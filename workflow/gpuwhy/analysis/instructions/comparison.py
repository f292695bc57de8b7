"""Two builds of a kernel side by side, by source line, with registers, addresses and scheduling ignored."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal, TypeVar

from gpuwhy.analysis.instructions.code import prepare
from gpuwhy.analysis.instructions.matrix_units import is_matrix
from gpuwhy.analysis.instructions.pairing import pair, source_line
from gpuwhy.formats.sass.instructions import JUMPS, Instruction
from gpuwhy.formats.sass.listing import INSTRUCTION_BYTES

FORMS_KEPT = 2  # a mnemonic with more forms of operands than this, as in an unrolled loop, becomes one run
_NUMBERED = re.compile(r"\b(U?[RP]|S?B)\d+\b")
_CONSTANT = re.compile(r"\bcx?\[[^\]]*\]\[[^\]]*\]")
_ADDRESS = re.compile(r"(?:\w*desc\[[^\]]*\])?\[[^\]]*\]")
_SYMBOL = re.compile(r"(?:32@(?:lo|hi)|`)\(.*\)")
_CONTROL = JUMPS | {"EXIT", "CALL", "RET", "BSSY", "BSYNC", "BREAK", "BAR", "WARPSYNC"}
_KINDS = ("Global memory", "Shared memory", "Local memory", "Matrix units", "Floating point", "Control flow", "Other")

Key = TypeVar("Key")
_Where = tuple[str | None, int | None, str | None]  # a file, a line and its text
_NOWHERE: _Where = (None, None, None)


@dataclass(frozen=True)
class Run:
    text: str  # an instruction without its registers' numbers and its addresses
    count: int
    changed: bool  # whether these are beyond what the other side has


@dataclass(frozen=True)
class Side:
    file: str | None
    line: int | None
    source: str | None
    instructions: int
    runs: tuple[Run, ...]


@dataclass(frozen=True)
class Row:
    kind: str | None  # what the row holds, where that is not a source line
    before: Side | None
    after: Side | None
    changed: int  # instructions removed and added


@dataclass(frozen=True)
class Mnemonic:
    name: str
    before: int
    after: int


@dataclass(frozen=True)
class Comparison:
    grouped_by: Literal["line", "kind"]  # by kind of instruction, where either side has no line information
    instructions_before: int
    instructions_after: int
    mnemonics: tuple[Mnemonic, ...]  # those whose count changed: memory and arithmetic first, then by size
    rows: tuple[Row, ...]


def normalised(each: Instruction) -> str:
    operands = ", ".join(each.operands)
    if each.target is not None or each.opcode in ("BRX", "JMX"):
        operands = re.sub(r"-?0x[0-9a-f]+$", "…", operands)
    operands = _ADDRESS.sub("[…]", _CONSTANT.sub("c[…]", _SYMBOL.sub("…", operands)))
    guard = f"@{each.predicate.lstrip('!')}" if each.predicate else ""  # its sense flips with the test's
    return " ".join(filter(None, [_NUMBERED.sub(r"\1", guard), each.mnemonic, _NUMBERED.sub(r"\1", operands)]))


def compare(
    before: Sequence[Instruction],
    after: Sequence[Instruction],
    sources_before: Mapping[str, str] | None = None,
    sources_after: Mapping[str, str] | None = None,
) -> Comparison:
    """Each side's sources map a file's path or name to its text. Give both where the file is the same."""
    old, new = _comparable(before), _comparable(after)
    old_sources, new_sources = sources_before or {}, sources_after or {}
    rows = []
    by_line = all(any(each.place for each in side) for side in (old, new))
    if by_line:
        left, right = _grouped(old, lambda each: each.place), _grouped(new, lambda each: each.place)
        placed = [{place: code for place, code in side.items() if place} for side in (left, right)]
        for a, b in pair(placed[0], placed[1], old_sources, new_sources):
            where = [
                (*p, source_line(files, p)) if p else _NOWHERE for p, files in ((a, old_sources), (b, new_sources))
            ]
            rows.append(_row(None, left[a] if a else [], right[b] if b else [], *where))
        if None in left or None in right:
            rows.append(_row("Code with no source line", left.get(None, []), right.get(None, [])))
    else:
        kinds = _grouped(old, _kind), _grouped(new, _kind)
        present = [kind for kind in _KINDS if kind in kinds[0] or kind in kinds[1]]
        rows = [_row(kind, kinds[0].get(kind, []), kinds[1].get(kind, [])) for kind in present]
    return Comparison("line" if by_line else "kind", len(old), len(new), _mnemonics(old, new), tuple(rows))


def _comparable(instructions: Sequence[Instruction]) -> list[Instruction]:
    """With no return addresses."""
    code = list(prepare(instructions).instructions)
    returns = {hex(each.offset + INSTRUCTION_BYTES) for each in code if each.opcode == "CALL"}
    for i, each in enumerate(code):
        if each.opcode == "MOV" and each.operands[-1:] and each.operands[-1] in returns:
            code[i] = replace(each, operands=(*each.operands[:-1], "…"))
    return code


def _grouped(code: Sequence[Instruction], key: Callable[[Instruction], Key]) -> dict[Key, list[Instruction]]:
    groups = defaultdict(list)
    for each in code:
        groups[key(each)].append(each)
    return dict(groups)


def _kind(each: Instruction) -> str:
    if each.space not in (None, "constant"):
        return {"shared": "Shared memory", "local": "Local memory"}.get(each.space or "", "Global memory")
    if is_matrix(each):
        return "Matrix units"
    is_move = each.opcode == "HFMA2" and "-RZ" in each.operands[1:2]
    if re.fullmatch(r"[FDH](?:ADD|MUL|FMA|SETP|MNMX)2?|MUFU|F2F", each.opcode) and not is_move:
        return "Floating point"
    return "Control flow" if each.opcode in _CONTROL else "Other"


def _mnemonics(old: Sequence[Instruction], new: Sequence[Instruction]) -> tuple[Mnemonic, ...]:
    before, after = Counter(each.mnemonic for each in old), Counter(each.mnemonic for each in new)
    minor = {each.mnemonic: _kind(each) in ("Control flow", "Other") for each in (*old, *new)}
    changed = [Mnemonic(name, before[name], after[name]) for name in minor if before[name] != after[name]]
    return tuple(sorted(changed, key=lambda row: (minor[row.name], -abs(row.after - row.before), row.name)))


def _row(
    kind: str | None, old: Sequence[Instruction], new: Sequence[Instruction], a: _Where = _NOWHERE, b: _Where = _NOWHERE
) -> Row:
    left, right = _forms(old), _forms(new)
    before = Side(*a, len(old), _runs(left, right)) if old else None
    after = Side(*b, len(new), _runs(right, left)) if new else None
    return Row(kind, before, after, (left - right).total() + (right - left).total())


def _forms(code: Sequence[Instruction]) -> Counter[tuple[int, str, str]]:
    return Counter((_KINDS.index(_kind(each)), each.mnemonic, normalised(each)) for each in code)


def _runs(own: Counter[tuple[int, str, str]], other: Counter[tuple[int, str, str]]) -> tuple[Run, ...]:
    """What differs comes first, and within that, memory and arithmetic before the rest."""
    runs = []
    for changed, forms in ((True, own - other), (False, own & other)):
        for (_, mnemonic), group in groupby(sorted(forms), key=lambda form: form[:2]):
            alike = [Run(form[2], forms[form], changed) for form in group]
            whole = Run(f"{mnemonic} …", sum(run.count for run in alike), changed)
            runs += alike if len(alike) <= FORMS_KEPT else [whole]
    return tuple(runs)
