"""What running nsys needs, and its export of a report to SQLite."""

import ctypes
import os
from collections.abc import Mapping
from pathlib import Path

from gpuwhy.errors import GpuwhyError
from gpuwhy.toolchain import process, tools

LIBDW = "libdw.so.1"
LIBDW_HINT = f"this nsys needs {LIBDW} to make a report; {tools.INSTALL_HINT}, or install libdw1 (elfutils)"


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
    tool = tools.find("nsys")
    bundled = tool is not None and tool.path.parent.parent.name == "host"
    return bundled and not (libdw_folder() / LIBDW).exists() and not _system_has_libdw()


def environment(base: Mapping[str, str]) -> dict[str, str]:
    if _system_has_libdw() or not libdw_folder().is_dir():
        return dict(base)
    folders = filter(None, [base.get("LD_LIBRARY_PATH"), str(libdw_folder())])
    return {**base, "LD_LIBRARY_PATH": os.pathsep.join(folders)}


def export(report: Path, sqlite: Path) -> list[str]:
    """Export a report into a scratch folder, and return the command that did it."""
    tool = tools.require("nsys", f"open {report.name}")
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
