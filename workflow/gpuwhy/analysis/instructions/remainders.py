"""Find the code that handles what an unrolled or vectorised loop leaves over.

It is a loop, or a stretch that may be skipped, beside the main loop. It does a fraction of the same work, through the
same pointers.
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
    main: Loop


@dataclass(frozen=True)
class _Work:
    moved: Counter[tuple[str, bool]]  # bytes a thread, by space and direction
    arithmetic: Counter[str]
    pointers: int

    def is_fraction_of(self, whole: "_Work") -> bool:
        if self.moved.keys() != whole.moved.keys() or self.arithmetic.keys() != whole.arithmetic.keys():
            return False
        if self.pointers and whole.pointers and not self.pointers & whole.pointers:
            return False
        ratios = {whole.moved[key] / size for key, size in self.moved.items()}
        ratios = ratios or {whole.arithmetic[key] / count for key, count in self.arithmetic.items()}
        return len(ratios) == 1 and min(ratios) > 1


def find_remainders(flow: Flow, origins: Origins) -> list[Remainder]:
    parents = {loop: flow.parent(loop) for loop in flow.loops}
    works = {loop: _work(flow, origins, flow.inside(loop)) for loop in flow.loops}
    largest_first = sorted(flow.loops, key=lambda loop: -len(flow.inside(loop)))
    candidates = [(flow.inside(loop), parents[loop], True) for loop in largest_first]
    candidates += [(stretch, flow.loop_of(stretch[0]), False) for stretch in _stretches(flow)] if flow.loops else []
    found: list[Remainder] = []
    taken: set[int] = set()
    for indices, parent, is_loop in candidates:
        work = _work(flow, origins, indices)
        if not taken.isdisjoint(indices) or not (is_loop or work.moved or work.arithmetic.total() > 1):
            continue
        for main in largest_first:
            if parents[main] == parent and work.is_fraction_of(works[main]):
                found.append(Remainder(indices, is_loop, main))
                taken.update(indices)
                break
    return found


def _stretches(flow: Flow) -> Iterator[list[int]]:
    """Blocks that a branch or an exit may skip, and then the instructions of one block that share a guard."""
    for block in flow.blocks[1:]:
        before = block.start - 1
        if flow.leaves(before) and flow.code[before].conditions and flow.jumps.get(before, block.stop) >= block.stop:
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
    pointers = 0
    for i in indices:
        each = flow.code[i]
        if each.space in ("global", "shared", "generic") and each.bytes_per_thread:
            moved[each.space, each.stores] += each.bytes_per_thread
            for operand in each.operands:
                pointers |= origins.of(i, operand) & PARAMETERS if "[" in operand else 0
        elif (kind := _ARITHMETIC.fullmatch(each.opcode)) and "-RZ" not in each.operands[1:2]:  # that one is a move
            arithmetic[kind[1] or kind[2]] += 1
    return _Work(moved, arithmetic, pointers)
