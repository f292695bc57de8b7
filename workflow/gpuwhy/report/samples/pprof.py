"""Samples in pprof's format: a gzipped protocol buffer of perftools.profiles.Profile."""

import gzip
from collections.abc import Iterable

from gpuwhy.analysis.samples.stalls import blame_of
from gpuwhy.analysis.samples.totals import Totals
from gpuwhy.formats.names import kernel_name
from gpuwhy.formats.samples import Code

_FUNCTION_SPACING = 1 << 32  # offsets start again in each function, and pprof wants one space of addresses
_MOST = (1 << 63) - 1


def _varint(value: int) -> bytes:
    digits = bytearray()
    while value > 0x7F:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*digits, value])


def _message(fields: Iterable[tuple[int, int | bytes]]) -> bytes:
    return b"".join(
        _varint(number << 3) + _varint(min(value, _MOST))
        if isinstance(value, int)
        else _varint(number << 3 | 2) + _varint(len(value)) + value
        for number, value in fields
    )


def export(totals: Totals, code: Code) -> bytes:
    """Each sample is one frame: its kernel, at its source line. Its labels are `stall`, and `waits_for` where known."""
    strings: dict[str, int] = {"": 0}
    functions: dict[tuple[str, str], int] = {}
    fields: list[tuple[int, int | bytes]] = []

    def text(value: str) -> int:
        return strings.setdefault(value, len(strings))

    def function_id(mangled: str, file: str) -> int:
        if (mangled, file) not in functions:
            functions[mangled, file] = len(functions) + 1
            name = text(kernel_name(code.names.get(mangled, mangled)))
            fields.append((5, _message([(1, len(functions)), (2, name), (3, text(mangled)), (4, text(file))])))
        return functions[mangled, file]

    cycles = _message([(1, text("cycles")), (2, text("count"))])
    fields += [(1, _message([(1, text("samples")), (2, text("count"))])), (1, cycles), (11, cycles), (12, 1)]
    # The flags say that functions, files and lines are resolved, so a reader looks for no binary.
    end = (len(totals.by_function) + 1) * _FUNCTION_SPACING
    fields.append((3, _message([(1, 1), (2, 0), (3, end), (5, text("gpu")), (7, 1), (8, 1), (9, 1)])))
    locations = 0
    for number, function in enumerate(totals.ranked(), 1):
        blame, last = blame_of(function, code), None
        for (offset, reason), amount in sorted(totals.by_function[function].items(), key=lambda pair: pair[0]):
            if offset != last:
                instruction, last, locations = blame and blame.at(offset), offset, locations + 1
                file, line = (instruction and instruction.place) or ("", 0)
                frame = _message([(1, function_id(function.mangled, file)), (2, line)])
                fields.append(
                    (4, _message([(1, locations), (2, 1), (3, number * _FUNCTION_SPACING + offset), (4, frame)]))
                )
            labels = {"stall": reason}
            if awaited := blame and blame.awaited(offset, reason):
                labels["waits_for"] = f"{awaited.place.file}:{awaited.place.line}" if awaited.place else awaited.text
            tags = [(3, _message([(1, text(key)), (2, text(value))])) for key, value in labels.items()]
            fields.append((2, _message([(1, locations), (2, amount.samples), (2, round(amount.cycles)), *tags])))
    fields += [(9, totals.start_ns), (10, totals.end_ns - totals.start_ns), (14, text("cycles"))]
    fields += [(6, value.encode(errors="replace")) for value in strings]
    return gzip.compress(_message(fields), mtime=0)
