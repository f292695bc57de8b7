"""Samples in pprof's format: a gzipped protocol buffer of perftools.profiles.Profile."""

import gzip

from gpuwhy.analysis.samples.stalls import blame_of
from gpuwhy.analysis.samples.totals import Totals
from gpuwhy.formats.names import kernel_name
from gpuwhy.formats.protobuf import message_classes
from gpuwhy.formats.samples import Code

_FUNCTION_SPACING = 1 << 32  # offsets start again in each function, and pprof wants one space of addresses
_MOST = (1 << 63) - 1
# The fields that are written. A name or a label is a position in the string table.
_SCHEMA = {
    "Profile": {
        "sample_type": (1, "repeated ValueType"),
        "sample": (2, "repeated Sample"),
        "mapping": (3, "repeated Mapping"),
        "location": (4, "repeated Location"),
        "function": (5, "repeated Function"),
        "string_table": (6, "repeated bytes"),
        "time_nanos": (9, "uint64"),
        "duration_nanos": (10, "uint64"),
        "period_type": (11, "ValueType"),
        "period": (12, "int64"),
        "default_sample_type": (14, "int64"),
    },
    "ValueType": {"type": (1, "int64"), "unit": (2, "int64")},
    "Sample": {"location_id": (1, "uint64"), "value": (2, "repeated int64"), "label": (3, "repeated Label")},
    "Label": {"key": (1, "int64"), "str": (2, "int64")},
    "Mapping": {
        "id": (1, "uint64"),
        "memory_limit": (3, "uint64"),
        "filename": (5, "int64"),
        "has_functions": (7, "bool"),
        "has_filenames": (8, "bool"),
        "has_line_numbers": (9, "bool"),
    },
    "Location": {"id": (1, "uint64"), "mapping_id": (2, "uint64"), "address": (3, "uint64"), "line": (4, "Line")},
    "Line": {"function_id": (1, "uint64"), "line": (2, "int64")},
    "Function": {"id": (1, "uint64"), "name": (2, "int64"), "system_name": (3, "int64"), "filename": (4, "int64")},
}


def export(totals: Totals, code: Code) -> bytes:
    """Each sample is one frame: its kernel, at its source line. Its labels are `stall`, and `waits_for` where known."""
    strings: dict[str, int] = {"": 0}
    functions: dict[tuple[str, str], int] = {}

    def text(value: str) -> int:
        return strings.setdefault(value, len(strings))

    samples, cycles = ({"type": text(name), "unit": text("count")} for name in ("samples", "cycles"))
    profile = message_classes(_SCHEMA)["Profile"](
        sample_type=[samples, cycles], default_sample_type=text("cycles"), period_type=cycles, period=1
    )
    profile.time_nanos, profile.duration_nanos = totals.start_ns, totals.end_ns - totals.start_ns
    # The flags say that functions, files and lines are resolved, so a reader looks for no binary.
    resolved = {"has_functions": True, "has_filenames": True, "has_line_numbers": True}
    end = (len(totals.by_function) + 1) * _FUNCTION_SPACING
    profile.mapping.add(id=1, memory_limit=end, filename=text("gpu"), **resolved)
    for number, function in enumerate(totals.ranked(), 1):
        blame, amounts, last = blame_of(function, code), totals.by_function[function], None
        for (offset, reason), count in sorted(amounts.samples.items()):
            if offset != last:
                file, line = blame.at(offset).place or ("", 0)
                function_id = functions.setdefault((function.mangled, file), len(functions) + 1)
                frame = {"function_id": function_id, "line": line}
                address, last = min(number * _FUNCTION_SPACING + offset, _MOST), offset
                profile.location.add(id=len(profile.location) + 1, mapping_id=1, address=address, line=frame)
            values = [min(round(value), _MOST) for value in (count, amounts.cycles[offset, reason])]
            sample = profile.sample.add(location_id=len(profile.location), value=values)
            sample.label.add(key=text("stall"), str=text(reason))
            if awaited := blame.awaited(offset, reason):
                where = f"{awaited.place.file}:{awaited.place.line}" if awaited.place else awaited.text
                sample.label.add(key=text("waits_for"), str=text(where))
    for (mangled, file), number in functions.items():
        name = kernel_name(code.names.get(mangled, mangled))
        profile.function.add(id=number, name=text(name), system_name=text(mangled), filename=text(file))
    profile.string_table.extend(value.encode(errors="replace") for value in strings)
    return gzip.compress(profile.SerializeToString(), mtime=0)
