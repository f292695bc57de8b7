"""Find the PTX that a cubin came from, and make it fit to publish."""

import re
import struct
from collections.abc import Callable

_EMBEDDED = b".nv_debug_ptx_txt"
_SECTION_TABLE = struct.Struct("<40xQ10xHHH")  # of a 64-bit ELF header: its offset, entry size, length and names' index
_SECTION = struct.Struct("<I20xQQ")  # name, offset and size
# Both spell text, such as the source's path, as lists of numbers, which no cleaning of text would find.
_DEBUG_SECTION = re.compile(r"^\s*\.section\s+\.debug_\w+\s*\{[^}]*\}", re.MULTILINE)
_BYTES = re.compile(r"(\.b8\s+[^\s=;]+\s*=\s*)\{[^}]*\}")


def embedded(cubin: bytes) -> str | None:
    """A cubin with line information holds its PTX, without the comments and the `.loc` lines."""
    try:
        table, size, count, names = _SECTION_TABLE.unpack_from(cubin)
        sections = [_SECTION.unpack_from(cubin, table + i * size) for i in range(count)]
        for name, offset, length in sections:
            if cubin.startswith(_EMBEDDED + b"\0", sections[names][1] + name):
                lines = cubin[offset : offset + length].decode(errors="replace").split("\0")
                return "".join(f"{line}\n" for line in lines if line.strip())
    except (struct.error, IndexError):
        pass
    return None


def defines(text: str, mangled: str) -> bool:
    return re.search(rf"\.(?:entry|func)\s+(?:\([^)]*\)\s*)?{re.escape(mangled)}\s*\(", text) is not None


def cleaned(text: str, clean: Callable[[str], str]) -> str:
    return clean(_BYTES.sub(r"\1{...}", _DEBUG_SECTION.sub("", text)))
