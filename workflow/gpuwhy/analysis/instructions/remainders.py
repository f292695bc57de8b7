"""Find the code that handles what unrolled or vectorised code leaves over.

It is a loop, or a stretch that may be skipped, beside the main code. It does the same work through the same pointers,
but less of it at a time, or with narrower accesses.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpuwhy.analysis.instructions.flow import Flow, Loop
from gpuwhy.analysis.instructions.origins import PARAMETERS, Origins

_ARITHMETIC = re.compile(r"([FDH])(?:ADD|MUL|FMA)2?|(MUFU|FMNMX|[HID]MMA)")


@dataclass(frozen=True)
class Remainder:
    instructions: Sequence[int]
    is_loop: bool
    main: int  # the first instruction of the code that it completes


@dataclass(frozen=True)
class _Work:
    moved: Counter[tuple[str, bool]]  # bytes a thread, by space and direction
    arithmetic: Counter[str]
    pointers: int
    widest_bytes: int  # of its global accesses

    @property
    def is_vectorised(self) -> bool:
        """Eight bytes may be one double or one pointer, unless the arithmetic is narrower."""
        return self.widest_bytes > 8 or (self.widest_bytes == 8 and not self.arithmetic.keys().isdisjoint("FH"))

    def completes(self, main: "_Work", main_is_loop: bool) -> bool:
        if self.moved.keys() != main.moved.keys() or self.arithmetic.keys() != main.arithmetic.keys():
            return False
        if self.pointers and main.pointers and not self.pointers & main.pointers:
            return False
        ratios = {main.moved[key] / size for key, size in self.moved.items()}
        ratios = ratios or {main.arithmetic[key] / count for key, count in self.arithmetic.items()}
        if len(ratios) != 1 or self.widest_bytes > main.widest_bytes:
            return False
        return self.widest_bytes < main.widest_bytes or (main_is_loop and min(ratios) > 1)


@dataclass(frozen=True)
class _Part:
    instructions: Sequence[int]
    within: Loop | None
    is_loop: bool
    work: _Work


def find_remainders(flow: Flow, origins: Origins) -> list[Remainder]:
    def part(indices: Sequence[int], loop: Loop | None = None) -> _Part:
        within = flow.parent(loop) if loop else flow.loop_of(indices[0])
        return _Part(indices, within, loop is not None, _work(flow, origins, indices))

    loops = sorted((part(flow.inside(loop), loop) for loop in flow.loops), key=lambda each: -len(each.instructions))
    stretches = [part(stretch) for stretch in _stretches(flow)]
    stretches = [each for each in stretches if each.work.moved or each.work.arithmetic.total() > 1]
    mains = loops + [each for each in stretches if each.work.is_vectorised]
    found: list[Remainder] = []
    taken: set[int] = set()
    for each in loops + stretches:
        beside = (main for main in mains if main.within == each.within and taken.isdisjoint(each.instructions))
        if main := next((main for main in beside if each.work.completes(main.work, main.is_loop)), None):
            found.append(Remainder(each.instructions, each.is_loop, main.instructions[0]))
            taken.update(each.instructions)
    return found


def _stretches(flow: Flow) -> Iterator[list[int]]:
    """Blocks that a branch or an exit may skip, and then the instructions of one block that share a guard."""
    for block, sources in zip(flow.blocks, flow.predecessors, strict=True):
        if len(sources) == 1 and flow.code[branch := flow.blocks[sources[0]][-1]].conditions:
            ends_loop = flow.jumps.get(branch, branch + 1) <= branch
            if flow.leaves(branch) and not ends_loop:
                yield [i for i in block if not flow.leaves(i)] or [block.start]
    for block in flow.blocks:
        guarded = defaultdict(list)
        for i in block:
            if flow.code[i].predicate and not flow.leaves(i):
                guarded[flow.code[i].predicate].append(i)
        yield from guarded.values()


def _work(flow: Flow, origins: Origins, indices: Sequence[int]) -> _Work:
    moved: Counter[tuple[str, bool]] = Counter()
    arithmetic: Counter[str] = Counter()
    pointers = widest = 0
    for i in indices:
        each = flow.code[i]
        if each.space in ("global", "shared", "generic") and each.bytes_per_thread:
            moved[each.space, each.stores] += each.bytes_per_thread
            widest = max(widest, each.bytes_per_thread * (each.space != "shared"))
            for operand in each.operands:
                pointers |= origins.of(i, operand) & PARAMETERS if "[" in operand else 0
        elif (kind := _ARITHMETIC.fullmatch(each.opcode)) and "-RZ" not in each.operands[1:2]:  # that one is a move
            arithmetic[kind[1] or kind[2]] += 1
    return _Work(moved, arithmetic, pointers, widest)
