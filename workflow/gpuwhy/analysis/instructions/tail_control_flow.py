"""What does it cost to handle a size that is no multiple of the grid, the unrolling or the vector width?"""

from collections.abc import Iterator

from gpuwhy.analysis.instructions.answer import Answer, answer, listed
from gpuwhy.analysis.instructions.code import Code
from gpuwhy.analysis.instructions.flow import Flow
from gpuwhy.analysis.instructions.origins import BLOCK, COUNTER, DATA, PARAMETERS, THREAD
from gpuwhy.units import counted, percent

_ORDERS = frozenset(["LT", "LE", "GT", "GE"])


def tail_control_flow(code: Code) -> Answer:
    flow = code.flow
    left_over = {i for remainder in code.remainders for i in remainder.instructions}
    own_tests = set(_loop_tests(flow))
    selectors = set(_selectors(code)) - left_over
    guarded = [
        i
        for i, each in enumerate(code.instructions)
        if each.conditions
        and (flow.leaves(i) or each.space in ("global", "generic"))
        and not (i in own_tests or i in left_over or i in selectors)
        and any(_is_bounds_test(code, test) for test in flow.tests(i))
    ]
    # A guard is one predicate, however many accesses it protects. One that is set before a loop is paid once.
    guards = {j for i in guarded for name in flow.code[i].conditions for j in flow.setters(i, name.lstrip("!"))}
    repeated = {j for j in guards if flow.loop_of(j)}
    branches = {i for i in (*guarded, *selectors) if flow.leaves(i)}
    joins = set(_reconvergence(flow, branches))
    control = branches | joins | {test for i in (*guarded, *selectors) for test in flow.tests(i)}
    control -= left_over
    loops = sum(remainder.is_loop for remainder in code.remainders)
    counts = {
        "bounds_guards": len(guards - repeated),
        "guards_in_loops": len(repeated),
        "predicated_exits": sum(flow.code[i].opcode == "EXIT" for i in branches),
        "predicated_accesses": sum(not flow.leaves(i) for i in guarded),
        "remainder_loops": loops,
        "remainder_blocks": len(code.remainders) - loops,
        "remainder_instructions": len(left_over),
        "reconvergence": len(joins),
        "control_instructions": len(control),
        "instructions": len(code.instructions),
    }
    if not control and not left_over:
        return answer(code, "no", "It has no bounds guard and no remainder code.", counts, [])
    parts = [
        counted(counts[key], noun) + where
        for key, noun, where in (
            ("bounds_guards", "bounds guard", " outside any loop"),
            ("guards_in_loops", "bounds guard", " inside a loop"),
            ("remainder_loops", "remainder loop", ""),
            ("remainder_blocks", "remainder block", ""),
        )
        if counts[key]
    ]
    sentence = f"It has {listed(parts or ['a bounds guard'])}. {_cost(code, control, left_over, bool(joins))}"
    return answer(code, "yes" if repeated or left_over else "partly", sentence, counts, control | left_over)


def _cost(code: Code, control: set[int], left_over: set[int], reconverges: bool) -> str:
    what = "Tests, branches and reconvergence" if reconverges else "Tests and branches"
    if (share := code.share(control)) is None:
        sentence = f"{what} for the tail are {len(control):,} of its {len(code.instructions):,} instructions"
        return sentence + (f", and remainder code is {len(left_over):,} more." if left_over else ".")
    sentence = f"{what} for the tail are {percent(share)} of the executed warp instructions"
    return sentence + (f", and remainder code is {percent(code.share(left_over) or 0)}." if left_over else ".")


def _is_bounds_test(code: Code, i: int) -> bool:
    """An index against a size. `threadIdx.x < 32` picks a role, and `x[i] > 0` looks at data: neither is one."""
    each = code.instructions[i]
    if not each.opcode.endswith("ISETP") or _ORDERS.isdisjoint(each.modifiers) or len(each.operands) < 4:
        return False
    left, right = (code.origins.of(i, operand) for operand in each.operands[2:4])
    return _is_index_and_size(left, right) or _is_index_and_size(right, left)


def _is_index_and_size(index: int, size: int) -> bool:
    if index & DATA or not index & (THREAD | BLOCK | COUNTER):
        return False
    return bool(index & BLOCK or (index | size) & PARAMETERS or (size & DATA and index & COUNTER))


def _loop_tests(flow: Flow) -> Iterator[int]:
    """The branch that each loop would need whatever its size: its last way out."""
    for loop in flow.loops:
        ways_out = [
            i
            for i in flow.inside(loop)
            if flow.leaves(i)
            and flow.code[i].conditions
            and (i not in flow.jumps or not loop.blocks.issuperset(flow.successors[flow.block_of[i]]))
        ]
        yield from ways_out[-1:]


def _selectors(code: Code) -> Iterator[int]:
    """What chooses between the main code and its remainders: the branch that may skip each."""
    flow = code.flow
    for remainder in code.remainders:
        for start in (remainder.instructions[0], remainder.main):
            before = next((i for i in range(start - 1, -1, -1) if flow.leaves(i)), None)
            if before is not None and flow.code[before].conditions and flow.jumps.get(before, start + 1) > start:
                yield before


def _reconvergence(flow: Flow, branches: set[int]) -> Iterator[int]:
    """Each BSSY whose first branch is one of these, with its BSYNC."""
    for i, each in enumerate(flow.code):
        later = range(i + 1, len(flow.code))
        if each.opcode == "BSSY" and next(filter(flow.leaves, later), None) in branches:
            yield i
            for j in later:
                if flow.code[j].opcode == "BSYNC" and flow.code[j].operands[:1] == each.operands[:1]:
                    yield j
                    break
