"""The sass stage: the instructions of built and JIT kernels, with source lines, registers, spills and PTX."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from gpuwhy import files
from gpuwhy.collect import cubins, ptx
from gpuwhy.collect.context import Context
from gpuwhy.collect.cubins import Captured, Cubin
from gpuwhy.evidence.attempt import Attempt
from gpuwhy.evidence.record import Evidence
from gpuwhy.formats import sass as listing
from gpuwhy.toolchain import binaries, tools

# A program may link a library of thousands of kernels, and an archive should stay small.
MOST_KERNELS = 100
MOST_PTX_BYTES = 4 << 20  # of one file
_BANNER = re.compile(r"^(?=//-{8,} )", re.MULTILINE)  # nvdisasm starts each section with one
_CODE = re.compile(r"//-+ \.text\.(\S+)")


def sass(context: Context, build: Evidence, captures: Sequence[Captured]) -> None:
    """`captures` are those of the build's subjects. With no GPU there are none, and only the build is listed."""
    attempt = context.attempt
    if limit := tools.why_not("cuobjdump") or tools.why_not("nvdisasm"):
        attempt.write_json("sass.json", {"kernels": [], "omitted": 0, "limit": limit})
        return
    found = [*cubins.of_build(context, build, partial(_log, attempt)), *cubins.of_jit(context, captures)]
    time_ns = sum((captured.time_ns for captured in captures), Counter[str]())
    ranked = sorted(((cubin, name) for cubin in found for name in cubin.functions), key=lambda pair: -time_ns[pair[1]])
    kernels: list[dict[str, Any]] = []
    for cubin in found:
        if names := [name for holder, name in ranked[:MOST_KERNELS] if holder is cubin]:
            kernels += _listed(attempt, cubin, names)
    omitted = len(ranked[MOST_KERNELS:])
    about = {"kernels": kernels, "omitted": omitted, "limit": None if kernels else listing.NO_KERNELS}
    attempt.write_json("sass.json", about)


def _listed(attempt: Attempt, cubin: Cubin, names: Collection[str]) -> Iterator[dict[str, Any]]:
    clean, log = attempt.scrubber.symbol, partial(_log, attempt)
    text = clean(_only(names, binaries.listing(cubin.path, log)))
    file = _write(attempt, f"{cubin.stem}.sass", text)
    sources = [*(path.read_text(errors="replace") for path in cubin.ptx), ptx.embedded(cubin.path.read_bytes()) or ""]
    sources = [source for source in sources if len(source) <= MOST_PTX_BYTES]
    subjects = {clean(name): cubin.functions[name] for name in names}
    for kernel in listing.kernels(clean(binaries.resource_usage(cubin.path, log)), text):
        if kernel.mangled in subjects:
            source = next((source for source in sources if ptx.defines(source, kernel.mangled)), None)
            yield {
                **asdict(kernel),
                "listing": file,
                "ptx": source and _write(attempt, f"{cubin.stem}.ptx", ptx.cleaned(source, clean)),
                "subjects": subjects[kernel.mangled],
            }


def _only(names: Collection[str], text: str) -> str:
    """The listing without the code of other functions."""
    sections = [(_CODE.match(section), section) for section in _BANNER.split(text)]
    return "".join(section for code, section in sections if code is None or code[1] in names)


def _write(attempt: Attempt, name: str, text: str) -> str:
    """Returns the file's name, which is numbered where other text already has the one asked for."""
    stem, _, ending = name.rpartition(".")
    content, copies = text.encode("utf-8", "backslashreplace"), 1
    while (path := attempt.folder / name).exists() and path.read_bytes() != content:
        copies += 1
        name = f"{stem}-{copies}.{ending}"
    files.write_bytes(path, content)
    return name


def _log(attempt: Attempt, tool: tools.Tool, arguments: Sequence[str], printed: str) -> None:
    attempt.tools[tool.name] = tool.version
    attempt.ran([tool.name, *arguments], printed)
