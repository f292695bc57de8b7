"""Are the loads from global memory vectorised?"""

from collections import Counter
from typing import Literal

from gpuwhy.analysis.instructions.answer import Answer, Verdict, answer, listed
from gpuwhy.analysis.instructions.code import Code
from gpuwhy.units import counted, percent

MOST = 0.75  # of the bytes: one scalar beside each 128-bit load still counts as vectorised
_WIDTHS = (256, 128, 64, 32, 16, 8)
_USE_WITHIN = 400  # instructions after a load in which its first use is looked for
_NARROW_USES = frozenset(["FADD", "FMUL", "FFMA", "FMNMX", "FSETP", "HADD2", "HMUL2", "HFMA2", "HMMA", "IMMA", "PRMT"])
_WHOLE_USES = frozenset(["DADD", "DMUL", "DFMA", "DSETP", "DMMA"])

Kind = Literal["vector", "scalar", "unclear"]


def vector_loads(code: Code) -> Answer:
    loads = [
        i
        for i, each in enumerate(code.instructions)
        if each.space in ("global", "generic") and each.loads and not each.stores and each.predicate != "!PT"
    ]
    bulk = [i for i in loads if code.instructions[i].is_bulk]
    sizes = {i: size for i in loads if (size := code.instructions[i].bytes_per_thread)}
    kinds = {i: _kind(code, i, size) for i, size in sizes.items()}
    widths = Counter(8 * size for size in sizes.values())
    counts = {
        "loads": len(loads),
        "vector_loads": len(bulk) + sum(kind == "vector" for kind in kinds.values()),
        **{f"loads_{bits}_bit": widths[bits] for bits in _WIDTHS},
        "async_copies": sum(code.instructions[i].opcode == "LDGSTS" for i in loads),
        "bulk_copies": len(bulk),
    }
    if not loads:
        return answer(code, "n-a", "It loads nothing from global memory.", counts, [])

    parts = [f"{count:,} of {bits} bits" for bits, count in sorted(widths.items(), reverse=True)]
    parts += [f"{len(bulk):,} of whole tiles, by the tensor memory accelerator"] if bulk else []
    sentence = f"{counted(len(loads), 'global load')}: {listed(parts)}."
    if len(widths) == 1 and not bulk:
        sentence = f"{counted(len(loads), 'global load')} of {min(widths)} bits."
    elif not widths:
        sentence = f"The tensor memory accelerator loads whole tiles, in {counted(len(bulk), 'instruction')}."
    if counts["async_copies"]:
        sentence += f" `LDGSTS` takes {counts['async_copies']:,} straight to shared memory."
    if bulk and (code.executed is None or code.ran(bulk)):
        return answer(code, "yes", sentence, counts, loads)

    weights, whole = _weights(code, sizes)
    share = sum(weight for i, weight in weights.items() if kinds[i] == "vector") / (sum(weights.values()) or 1)
    present = {kind for i, kind in kinds.items() if code.threads is None or code.threads[i]}
    verdict: Verdict = "yes" if share >= MOST else "partly" if present - {"scalar"} else "no"
    if not present:
        verdict, sentence = "n-a", f"{sentence} None of them ran."
    elif "vector" in kinds.values() and len(set(kinds.values())) > 1:
        sentence += f" Vector loads move {percent(share)} of the bytes {whole}."
    if "unclear" in present:
        sentence += " The listing does not tell whether a 64-bit load here is one value or two."
    elif widths[64] and all(kinds[i] == "scalar" for i, size in sizes.items() if size == 8):
        sentence += " Each 64-bit load is a single value."
    return answer(code, verdict, sentence, counts, loads)


def _weights(code: Code, sizes: dict[int, int]) -> tuple[dict[int, float], str]:
    """The bytes that each load stands for, and what they add up to."""
    if code.threads:
        return {i: size * code.threads[i] for i, size in sizes.items()}, "that threads loaded"
    left_over = {i for remainder in code.remainders for i in remainder.instructions}
    if main := [i for i in sizes if code.flow.loop_of(i) and i not in left_over]:
        return {i: sizes[i] for i in main}, "in one pass of its main loops"
    main = [i for i in sizes if i not in left_over]
    return {i: sizes[i] for i in main}, "outside its remainder code" if left_over else "in the listing"


def _kind(code: Code, load: int, size: int) -> Kind:
    """A 64-bit load is a double, a pointer or a pair. Its first telling use says which."""
    if size != 8:
        return "vector" if size > 8 else "scalar"
    flow = code.flow
    live = set(flow.writes[load])
    for i in range(load + 1, min(load + _USE_WITHIN, len(code.instructions))):
        each = code.instructions[i]
        if used := live & flow.reads[i]:
            as_address = any(f"[{name}.64" in operand for name in used for operand in each.operands)
            wide = {"F64", "S64", "U64", "X", "EX"} & set(each.modifiers) or each.mnemonic == "IADD.64"
            if each.opcode in _WHOLE_USES or as_address or wide:
                return "scalar"
            if each.opcode in _NARROW_USES:
                return "vector"
        if not (live := live - flow.writes[i]):
            break
    return "unclear"
