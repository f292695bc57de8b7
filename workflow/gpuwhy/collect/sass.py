"""The sass stage: the kept binaries' instructions, with source lines, registers and spills."""

import tempfile
from dataclasses import asdict
from pathlib import Path

from gpuwhy.collect.context import Context, binaries
from gpuwhy.errors import GpuwhyError
from gpuwhy.evidence.record import Evidence
from gpuwhy.formats import sass as listing
from gpuwhy.toolchain import process, tools

_EM_CUDA = (190).to_bytes(2, "little")  # a cubin's machine type, at byte 18 of its ELF header


def sass(context: Context, build: Evidence) -> None:
    attempt, kernels = context.attempt, []
    absent = [name for name in ("cuobjdump", "nvdisasm") if tools.find(name) is None]
    limit = f"{' and '.join(absent)} could not be found; {tools.INSTALL_HINT}" if absent else None
    for name in [] if absent else binaries(build):
        for cubin in _cubins(context, build.path(name).absolute()):
            usage = _run(context, "cuobjdump", "--dump-resource-usage", str(cubin))
            text = attempt.scrubber.symbol(_run(context, "nvdisasm", "--print-code", "--print-line-info", str(cubin)))
            if found := listing.kernels(attempt.scrubber.symbol(usage), text):
                file = f"{cubin.stem}.sass"
                (attempt.folder / file).write_text(text, encoding="utf-8")
                kernels += [{**asdict(kernel), "listing": file} for kernel in found]
    if not kernels and limit is None:
        limit = "the kept binaries hold no SASS: their kernels are compiled at run time, or are in a library"
    attempt.write_json("sass.json", {"kernels": kernels, "limit": limit})


def _cubins(context: Context, binary: Path) -> list[Path]:
    with binary.open("rb") as stream:
        if stream.read(20)[18:] == _EM_CUDA:
            return [binary]
    folder = Path(tempfile.mkdtemp(dir=context.scratch))
    argv = [str(tools.require("cuobjdump", "read SASS").path), "--extract-elf", "all", str(binary)]
    context.attempt.ran(argv, process.run(argv, cwd=folder).text)  # it fails on a file with no device code: no cubins
    return sorted(folder.glob("*.cubin"))


def _run(context: Context, name: str, *arguments: str) -> str:
    tool = tools.require(name, "read SASS")
    context.attempt.tools[name] = tool.version
    finished = process.run([str(tool.path), *arguments])
    context.attempt.ran([name, *arguments], finished.stderr.decode(errors="replace"))
    if finished.fault:
        raise GpuwhyError(f"{arguments[-1]}: {name} {tool.version} {finished.fault}; use one as new as the compiler")
    return finished.stdout.decode(errors="replace")
