"""What running nsys needs, and its export of a report to SQLite."""

import ctypes
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuwhy.errors import GpuwhyError
from gpuwhy.toolchain import compatibility, gpu, process, tools

LIBDW = "libdw.so.1"
LIBDW_HINT = f"this nsys needs {LIBDW} to make a report; {tools.INSTALL_HINT}, or install libdw1 (elfutils)"
EVENT_TRACE, _EVENT_TRACE_DRIVER = "--cuda-event-trace", (12, 8)


def libdw_folder() -> Path:
    return tools.prefix() / "libdw"


def _system_has_libdw() -> bool:
    try:
        ctypes.CDLL(LIBDW)
    except OSError:
        return False
    return True


def lacks_libdw() -> bool:
    """The nsys inside Nsight Compute needs a library that its package leaves out."""
    tool = tools.for_gpu("nsys")
    bundled = tool is not None and tool.path.parent.parent.name == "host"
    return bundled and not (libdw_folder() / LIBDW).exists() and not _system_has_libdw()


def why_not(options: Sequence[str] = ()) -> str | None:
    """Why no timeline can be captured on the GPU with the user's `options`, and the remedy."""
    if why := tools.why_not("nsys") or (LIBDW_HINT if lacks_libdw() else None):
        return why
    if asked := re.search(rf"{EVENT_TRACE}[= ](\w+)", " ".join(options)):
        tool, found, remedy = tools.require("nsys", "capture"), gpu.find(), "take it out of `capture.options`"
        if not has_event_trace(tool):
            return f"nsys {tool.version} has no {EVENT_TRACE}; {remedy}"
        if asked[1] != "false" and found and compatibility.numbers(found.cuda) < _EVENT_TRACE_DRIVER:
            return f"{EVENT_TRACE} needs a driver for CUDA 12.8, and this one is for CUDA {found.cuda}; {remedy}"
    return None


def has_event_trace(tool: tools.Tool) -> bool:
    """Only some builds of 2025.1 have that option, and an nsys stops at one that it doesn't know."""
    if (version := compatibility.numbers(tool.version)[:2]) != (2025, 1):
        return version > (2025, 1)
    return EVENT_TRACE in process.run([str(tool.path), "profile", "--help"], timeout_s=60).text


def environment(base: Mapping[str, str]) -> dict[str, str]:
    if _system_has_libdw() or not libdw_folder().is_dir():
        return dict(base)
    folders = filter(None, [base.get("LD_LIBRARY_PATH"), str(libdw_folder())])
    return {**base, "LD_LIBRARY_PATH": os.pathsep.join(folders)}


def export(report: Path, sqlite: Path, tool: tools.Tool | None = None) -> list[str]:
    """Export a report into a scratch folder, and return the command that did it."""
    tool = tool or tools.find("nsys") or tools.require("nsys", f"open {report.name}")
    # nsys goes by the file's ending, and may write beside its input, so it is given a link in the output's folder.
    link = sqlite.with_name("input.nsys-rep")
    link.symlink_to(report.resolve())
    argv = [str(tool.path), "export", "--type=sqlite", "--force-overwrite=true", f"--output={sqlite}", str(link)]
    finished = process.run(argv, env=environment(os.environ), timeout_s=3600)
    if finished.fault or not sqlite.is_file():
        raise GpuwhyError(
            f"{report}: nsys {tool.version} can't export it: it {finished.fault or 'wrote nothing'}\n"
            "The file may be cut short, or from a newer nsys. Run `nsys export --type sqlite` where it was captured."
        )
    return argv
