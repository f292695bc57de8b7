"""Does it spill registers? Spills and arrays that are indexed at run time both live in local memory."""

import re
from collections.abc import Sequence

from gpuwhy.analysis.instructions.answer import Answer, answer, executed_sentence
from gpuwhy.analysis.instructions.code import Code
from gpuwhy.formats.sass import Instruction
from gpuwhy.units import counted

_STACK_POINTER = "R1"
_SLOT = re.compile(r"\[R1(?:\+(-?0x[0-9a-f]+))?\]")


def spills(code: Code) -> Answer:
    local = [i for i, each in enumerate(code.instructions) if each.space == "local"]
    spilled = _spilled(code, local)
    others = sorted(set(local) - set(spilled))
    stores = [code.instructions[i] for i in spilled if code.instructions[i].stores]
    loads = [code.instructions[i] for i in spilled if code.instructions[i].loads]
    counts = {
        "local_loads": sum(code.instructions[i].loads for i in local),
        "local_stores": sum(code.instructions[i].stores for i in local),
        "spill_loads": len(loads),
        "spill_stores": len(stores),
        "spill_load_bytes": sum(each.bytes_per_thread or 0 for each in loads),
        "spill_store_bytes": sum(each.bytes_per_thread or 0 for each in stores),
        "array_accesses": len(others),
        "in_loops": sum(code.flow.loop_of(i) is not None for i in local),
    }
    if not local:
        return answer(code, "no", "It has no local loads or stores (`LDL`, `STL`).", counts, [])
    accesses = counted(len(others), "access", "accesses")
    looped = f"{counts['in_loops']:,} of these {len(local):,} are" if len(local) > 1 else "It is"
    where = f" {looped} inside a loop." if counts["in_loops"] else ""
    ending = where + executed_sentence(code, local)
    if spilled:
        sentence = f"Registers spill to local memory, in {counted(len(stores), 'store')} and "
        sentence += counted(len(loads), "load") + (f". A local array takes {accesses} more." if others else ".")
        return answer(code, "yes", sentence + ending, counts, local)
    if not counts["local_loads"] and any(each.opcode == "CALL" for each in code.instructions):
        sentence = f"No register spills. It has {counted(len(local), 'local store')} for a call, such as to printf."
        return answer(code, "no", sentence, counts, local)
    sentence = f"No register spills can be seen, but an array indexed at run time is in local memory, with {accesses}."
    return answer(code, "partly", sentence + ending, counts, local)


def _spilled(code: Code, local: Sequence[int]) -> list[int]:
    """A spill has a fixed slot on the stack. So may an array's element, but only where the stack's address is taken.

    Spills lie above the arrays in the frame, and only they are loaded with `.LU`, for last use.
    """
    slots = {i: slot for i in local if (slot := _slot(code.instructions[i])) is not None}
    if len(slots) == len(local) and not _takes_stack_address(code):
        return list(local)
    marked = [slot for i, slot in slots.items() if "LU" in code.instructions[i].modifiers]
    return [i for i, slot in slots.items() if slot >= min(marked)] if marked else []


def _slot(each: Instruction) -> int | None:
    found = next(filter(None, map(_SLOT.fullmatch, each.operands)), None)
    return int(found[1] or "0", 16) if found else None


def _takes_stack_address(code: Code) -> bool:
    return any(
        each.space != "local" and _STACK_POINTER in reads and _STACK_POINTER not in writes
        for each, reads, writes in zip(code.instructions, code.flow.reads, code.flow.writes, strict=True)
    )
