"""Basic blocks, loops, and which instruction set a predicate. An instruction is named by its index."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from gpuwhy.formats.sass.instructions import JUMPS, Instruction


@dataclass(frozen=True)
class Loop:
    header: int  # a block
    blocks: frozenset[int]


class Flow:
    """A call falls through, and a subroutine is a graph of its own."""

    def __init__(self, code: Sequence[Instruction]) -> None:
        self.code = code
        self.reads = [each.reads for each in code]
        self.writes = [each.writes for each in code]
        index = {each.offset: i for i, each in enumerate(code)}
        # A target may be a NOP that was dropped, so it is the first instruction at or after that offset.
        self.jumps: dict[int, int] = {}
        self._called: set[int] = set()
        for i, each in enumerate(code):
            if each.target is None or (each.opcode not in JUMPS and each.opcode != "CALL"):
                continue
            target = next((index[at] for at in range(each.target, each.target + 128, 16) if at in index), None)
            if target is None:
                continue
            # Where a loop is long, the compiler leaves it by a call over its closing branch.
            if each.opcode != "CALL" or (target == i + 2 and code[i + 1].opcode == "BRA" and each.conditions):
                self.jumps[i] = target
            else:
                self._called.add(target)
        ends = {i + 1 for i in range(len(code)) if self.leaves(i)}
        starts = sorted({0, len(code), *ends, *self.jumps.values(), *self._called})
        self.blocks = [range(start, stop) for start, stop in pairwise(starts)]
        self.block_of = [number for number, block in enumerate(self.blocks) for _ in block]
        self.successors = self._successors()
        self.predecessors: list[list[int]] = [[] for _ in self.blocks]
        for block, successors in enumerate(self.successors):
            for successor in successors:
                self.predecessors[successor].append(block)
        self.entries = [block for block, before in enumerate(self.predecessors) if block == 0 or not before]
        self.loops = self._loops()  # the smallest first
        self._innermost = {block: loop for loop in reversed(self.loops) for block in loop.blocks}

    def leaves(self, i: int) -> bool:
        """Whether control may go elsewhere than to the next instruction."""
        return i in self.jumps or self.code[i].opcode in JUMPS or self.code[i].opcode in ("EXIT", "RET")

    def loop_of(self, i: int) -> Loop | None:
        return self._innermost.get(self.block_of[i])

    def parent(self, loop: Loop) -> Loop | None:
        return next((other for other in self.loops if loop.blocks < other.blocks), None)

    def inside(self, loop: Loop) -> list[int]:
        return [i for block in sorted(loop.blocks) for i in self.blocks[block]]

    def setters(self, i: int, register: str) -> set[int]:
        """The instructions whose value of a register or predicate may reach instruction `i`."""
        found: set[int] = set()
        seen: set[int] = set()
        pending = [(self.block_of[i], i)]
        while pending:
            block, stop = pending.pop()
            for j in range(stop - 1, self.blocks[block].start - 1, -1):
                if register in self.writes[j]:
                    found.add(j)
                    if not self.code[j].conditions:
                        break
            else:
                fresh = set(self.predecessors[block]) - seen
                seen |= fresh
                pending += [(before, self.blocks[before].stop) for before in fresh]
        return found

    def tests(self, i: int) -> set[int]:
        """The comparisons, and the logic between them, that decide whether instruction `i` acts."""
        found: set[int] = set()
        pending = [(i, name.lstrip("!")) for name in self.code[i].conditions]
        while pending:
            for j in self.setters(*pending.pop()) - found:
                found.add(j)
                pending += [(j, name) for name in self.reads[j] if "P" in name]
        return found

    def _successors(self) -> list[list[int]]:
        successors: list[list[int]] = []
        for number, block in enumerate(self.blocks):
            last = self.code[block[-1]]
            onward = not self.leaves(block[-1]) or bool(last.conditions) or bool({"DIV", "CONV"} & set(last.modifiers))
            successors.append([number + 1] if onward and number + 1 < len(self.blocks) else [])
            if block[-1] in self.jumps:
                successors[-1].append(self.block_of[self.jumps[block[-1]]])
        # An indirect branch's targets are in a table. They are taken to be the later blocks that nothing else reaches.
        reached = {block for each in successors for block in each} | {self.block_of[i] for i in self._called}
        for number, block in enumerate(self.blocks):
            if self.code[block[-1]].opcode in JUMPS - {"BRA", "JMP"}:
                successors[number] += [later for later in range(number + 1, len(self.blocks)) if later not in reached]
        return successors

    def _loops(self) -> list[Loop]:
        """From the graph and not from addresses: a rare path is often placed last, and branches backwards."""
        bodies: dict[int, set[int]] = {}
        for latch, header in self._back_edges():
            body, pending = {header}, [latch]
            while pending:
                if (block := pending.pop()) not in body:
                    body.add(block)
                    pending += self.predecessors[block]
            if (body - {header}).isdisjoint(self.entries):
                bodies.setdefault(header, set()).update(body)
        loops = [Loop(header, frozenset(body)) for header, body in bodies.items()]
        return sorted(loops, key=lambda loop: (len(loop.blocks), loop.header))

    def _back_edges(self) -> list[tuple[int, int]]:
        edges = []
        is_open: dict[int, bool] = {}
        for entry in self.entries:
            is_open[entry] = True
            path = [(entry, iter(self.successors[entry]))]
            while path:
                block, onward = path[-1]
                successor = next(onward, None)
                if successor is None:
                    is_open[path.pop()[0]] = False
                elif successor not in is_open:
                    is_open[successor] = True
                    path.append((successor, iter(self.successors[successor])))
                elif is_open[successor]:
                    edges.append((block, successor))
        return edges
