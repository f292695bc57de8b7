"""Where each operand's value came from: the thread's index, a parameter, memory. Each origin is a bit."""

import heapq
import re
from collections.abc import Mapping
from functools import reduce
from operator import or_

from gpuwhy.analysis.instructions.flow import Flow

DATA, THREAD, BLOCK, COUNTER = 1, 2, 4, 8
PARAMETERS = ~15  # a bit for each 8 bytes of constant memory

_CONSTANT = re.compile(r"c\[0x([0-9a-f]{1,2})\]\[0x([0-9a-f]{1,4})\]")
_REGISTER = re.compile(r"\bU?R\d+")
_ADDITIONS = frozenset(["IADD", "IADD3", "VIADD", "UIADD3", "IMAD"])
# Bank 0 also holds the block's and the grid's shape and the stack pointer: here up to sm_90, and here after it.
_LAUNCH_STATE = (range(0x30), range(0x358, 0x380))


class Origins:
    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._own = [self._introduced(i) for i in range(len(flow.code))]
        self._seen: dict[int, Mapping[str, int]] = {}
        # A subroutine's arguments are unknown, and so count as data.
        arguments = {f"R{number}": DATA for number in range(2, 256)}
        states = {entry: dict(arguments) if entry else {} for entry in flow.entries}
        pending = list(flow.entries)
        while pending:
            block = heapq.heappop(pending)
            state = self._through(block, dict(states[block]))
            for successor in flow.successors[block]:
                known = states.get(successor)
                merged = {**state, **{name: bits | state.get(name, 0) for name, bits in (known or {}).items()}}
                if merged != known:
                    states[successor] = merged
                    if successor not in pending:
                        heapq.heappush(pending, successor)

    def of(self, i: int, operand: str) -> int:
        """The origins of one operand of instruction `i`, which must be a comparison or a memory access."""
        state = self._seen.get(i, {})
        registers = _REGISTER.findall(operand.rpartition("][")[2])  # less the descriptor in desc[UR4][R2.64]
        return reduce(or_, (state.get(name, 0) for name in registers), _parameter(operand))

    def _through(self, block: int, state: dict[str, int]) -> dict[str, int]:
        flow = self._flow
        for i in flow.blocks[block]:
            each = flow.code[i]
            if each.opcode.endswith("ISETP") or each.space == "global":
                self._seen[i] = {name: state.get(name, 0) for name in flow.reads[i]}
            bits = self._own[i]
            if bits != DATA:
                bits = reduce(or_, (state.get(name, 0) for name in flow.reads[i] if "P" not in name), bits)
            for name in flow.writes[i]:
                state[name] = bits | (state.get(name, 0) if each.predicate else 0)
        return state

    def _introduced(self, i: int) -> int:
        each = self._flow.code[i]
        if each.loads and each.space != "constant":
            return DATA
        text = " ".join(each.operands)
        steps = each.opcode in _ADDITIONS and self._flow.loop_of(i) and self._flow.reads[i] & self._flow.writes[i]
        return (
            THREAD * ("SR_TID" in text or "SR_LANEID" in text)
            | BLOCK * ("SR_CTAID" in text)
            | COUNTER * bool(steps)
            | _parameter(text)
        )


def _parameter(text: str) -> int:
    found = _CONSTANT.search(text)
    if found is None:
        return 0
    bank, address = int(found[1], 16), int(found[2], 16)
    return 0 if bank == 0 and any(address in part for part in _LAUNCH_STATE) else 16 << address // 8
