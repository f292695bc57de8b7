"""Checksums of a user's files. Each is remembered in the results, so large data is hashed once and not on each run."""

import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from gpuwhy import files
from gpuwhy.toolchain.observer import signature

_MEMORY = ".checksums.json"
_FILE_COST_BYTES, _WORTH_SAVING_BYTES = 32 << 10, 4 << 20  # a run with nothing to do should write nothing
_SETTLED_NS = 2 * 10**9  # a file system's clock ticks coarsely, so a newer file could change and keep its times


class Checksums:
    def __init__(self, results: Path) -> None:
        self._path = results / _MEMORY
        self._known, self._unsaved_bytes = files.read_mapping(self._path), 0

    def sha256(self, path: Path | str) -> str:
        now, known = signature(name := str(path)), self._known.get(name)
        if known and known[0] == now:
            return str(known[1])
        start_ns, sha256 = time.time_ns(), files.sha256(Path(path))
        if now and now[-1] < start_ns - _SETTLED_NS:
            self._known[name] = [now, sha256]
            self._unsaved_bytes += now[0] + _FILE_COST_BYTES
        return sha256

    def save(self) -> None:
        if self._unsaved_bytes >= _WORTH_SAVING_BYTES:
            self._unsaved_bytes = 0
            with suppress(OSError):  # it only saves time
                files.write_json(self._path, self._known)


@cache
def of(results: Path) -> Checksums:
    return Checksums(results)
