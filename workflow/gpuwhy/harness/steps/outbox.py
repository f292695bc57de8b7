"""The files in which a measured process leaves what it found, for the job that started it."""

from __future__ import annotations

import json
import os
import signal
from pathlib import Path
from typing import Any, NoReturn

from gpuwhy.harness import protocol
from gpuwhy.harness.steps.program import Program
from gpuwhy.harness.steps.team import Place


class Outbox:
    def __init__(self, program: Program, folder: Path) -> None:
        self._program, self._folder = program, folder
        self.is_ours: bool | None = None  # until it is claimed
        self.place: Place | None = None  # if it was claimed as a rank

    def claim(self) -> bool:
        """Of all the program's processes, one is measured, or else each rank."""
        if self.is_ours is None and (place := self._program.place):
            self.is_ours, self.place = True, place
            self.own.mkdir(parents=True, exist_ok=True)
            (self._folder / protocol.MEASURING).touch()
        if self.is_ours is None and self._program.is_first_rank:
            try:
                (self._folder / protocol.MEASURING).touch(exist_ok=False)
                self.is_ours = True
            except FileExistsError:
                self.is_ours = False
        return bool(self.is_ours)

    @property
    def of_ranks(self) -> Path:
        return self._folder / protocol.RANKS

    @property
    def own(self) -> Path:
        return self.of_ranks / str(self.place.rank) if self.place else self._folder

    def write_times(self, repetitions_ns: list[float]) -> None:
        counters = {name: count for fix in self._program.fixes for name, count in fix.counters().items()}
        rows = [{"wall_ns": each, "counters": counters} for each in repetitions_ns]
        report = {"protocol": protocol.VERSION, "repetitions": rows}
        (self.own / Path(os.environ[protocol.REPORT]).name).write_text(json.dumps(report), encoding="utf-8")

    def write_found(self, found: dict[str, Any]) -> None:
        """A rank may be killed at any moment, once another has failed."""
        (partial := self.own / f"{protocol.FOUND}.partial").write_text(json.dumps(found), encoding="utf-8")
        partial.replace(self.own / protocol.FOUND)

    def write_patch(self) -> None:
        edits = self._program.edits
        if self.place:
            edits.pool(self.of_ranks / "edits.json")
        (self._folder / protocol.PATCH).write_bytes(edits.patch())
        (self._folder / protocol.CHANGES).write_bytes(edits.changes())
        (self._folder / protocol.TO_PASTE).write_bytes(edits.to_paste())

    def stop(self, is_last: bool) -> NoReturn:
        """So that neither the program nor its wrapper goes on to save or to upload anything."""
        if is_last:
            (self._folder / protocol.FINISHED).touch()
        while True:
            signal.pause()
