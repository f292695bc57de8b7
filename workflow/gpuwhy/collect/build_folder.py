"""Variants are built in one folder, so one variant's build must neither use nor replace what another's left."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gpuwhy.collect.context import UNLISTED, Context
from gpuwhy.evidence import user_files
from gpuwhy.study.sources import is_environment

_LOADED = re.compile(r".*\.(so(\.\d+)*|cubin|fatbin|ptx)")


@contextmanager
def building(context: Context, folder: Path, outputs: Sequence[Path]) -> Iterator[None]:
    """For a build command. It keeps the libraries and programs that the command writes besides its `outputs`."""
    names = {output.name for output in outputs}
    with context.taking(outputs) as aside:
        for output in filter(Path.is_file, outputs):
            aside[output] = Path(shutil.move(output, tempfile.mkdtemp(dir=context.scratch)))
        before = _binaries(context, folder, names)
        for path in before:
            # These would look up to date whatever the flags are now. Some tools build an output elsewhere and copy it.
            if (path.suffix == ".o" or path.name in names) and user_files.is_own(path):
                path.unlink()
        try:
            yield
        finally:
            written = [path for path, at in _binaries(context, folder, names).items() if before.get(path) != at]
            user_files.note(written)
            for output, place in aside.items():
                if not os.path.lexists(output):
                    shutil.copy2(place, output, follow_symlinks=False)
    for path in written:
        if path.suffix != ".o" and path.name not in names:
            shutil.copy(path, context.attempt.private(f"{UNLISTED}{path.relative_to(folder)}"))


def _binaries(context: Context, folder: Path, names: set[str]) -> dict[Path, int]:
    """When each was last changed. Hidden folders, environments and results are not looked into."""
    found, results = {}, context.attempt.results.resolve()
    for top, inner, files in os.walk(folder):
        inner[:] = [
            name
            for name in inner
            if not (name.startswith(".") or name == "results" or Path(top, name).resolve() == results)
            and not is_environment(Path(top, name))
        ]
        for name in files:
            is_program = "." not in name and os.access(Path(top, name), os.X_OK)
            is_built = is_program or name in names or name.endswith(".o") or _LOADED.fullmatch(name)
            if is_built and (path := Path(top, name)).is_file() and not path.is_symlink():
                found[path] = path.stat().st_mtime_ns
    return found
