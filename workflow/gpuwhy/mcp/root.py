"""The folder that the server may read. Every path that a client gives, or that a file names, passes through here."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from gpuwhy.errors import GpuwhyError

_REMEDY = "or start the server with another --root"


@dataclass(frozen=True)
class Root:
    folder: Path  # absolute, with no link in it

    @classmethod
    def at(cls, folder: Path) -> Self:
        if not folder.is_dir():
            raise GpuwhyError(f"{folder}: no such folder; give --root the folder that holds your results and traces")
        return cls(folder.resolve())

    def holds(self, path: Path) -> bool:
        return self._real(path).is_relative_to(self.folder)

    def path(self, given: str | Path) -> Path:
        """With its links resolved. The refusal is the same whether or not anything is there."""
        try:
            real = self._real(Path(given))
        except ValueError:  # a NUL, or a character that no file name can hold
            raise GpuwhyError(f"{str(given)!r} is not a path; give one under the root") from None
        if not real.is_relative_to(self.folder):
            raise GpuwhyError(f"{given}: this leads outside the root, {self.folder}; give a path under it, {_REMEDY}")
        if real.exists() and not (real.is_file() or real.is_dir()):
            raise GpuwhyError(f"{given}: not a plain file or a folder; give one of those")
        return real

    def check_tree(self, folder: Path) -> None:
        """For a folder whose files name one another, so that any of them may be opened."""
        seen, pending = {folder}, [folder]
        while pending:
            with os.scandir(pending.pop()) as entries:
                for entry in entries:
                    path = self._real(Path(entry)) if entry.is_symlink() else Path(entry)
                    if not path.is_relative_to(self.folder):
                        raise GpuwhyError(
                            f"{entry.path}: this link leads outside the root, {self.folder}; "
                            f"put a copy in its place, {_REMEDY}"
                        )
                    if path.is_dir() and path not in seen:
                        seen.add(path)
                        pending.append(path)

    def name(self, path: Path) -> str:
        """What a client calls a path under the root."""
        return path.relative_to(self.folder).as_posix()

    def shorten(self, text: str) -> str:
        """With the paths in it as a client calls them."""
        return text.replace(f"{self.folder}/", "")

    def _real(self, path: Path) -> Path:
        real = Path(os.path.realpath(self.folder / path))
        # At a loop, realpath leaves the rest as it is written, so `loop/../link` would come back as a link.
        if any(part.is_symlink() for part in (real, *real.parents) if part.is_relative_to(self.folder)):
            raise GpuwhyError(f"{path}: its links form a loop; fix them, or give the file itself")
        return real
