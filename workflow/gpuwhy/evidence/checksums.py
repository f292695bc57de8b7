"""Checksums of a user's files. Each is remembered in the results, so large data is hashed once and not on each run."""

import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from gpuwhy import files
from gpuwhy.toolchain.observer import signature

_MEMORY = ".checksums.json"
_SETTLED_NS = 2 * 10**9  # a file system's clock ticks coarsely, so a newer file could change and keep its times


class Checksums:
    def __init__(self, results: Path) -> None:
        self._path = results / _MEMORY
        self._known, self._has_grown = files.read_mapping(self._path), False

    def sha256(self, path: Path | str) -> str:
        now, known = signature(name := str(path)), self._known.get(name)
        if known and known[0] == now:
            return str(known[1])
        start_ns, sha256 = time.time_ns(), files.sha256(Path(path))
        if now and now[-1] < start_ns - _SETTLED_NS:
            self._known[name], self._has_grown = [now, sha256], True
        return sha256

    def save(self) -> None:
        if self._has_grown:
            self._has_grown = False
            with suppress(OSError):  # it only saves time
                files.write_json(self._path, self._known)


@cache
def of(results: Path) -> Checksums:
    return Checksums(results)
