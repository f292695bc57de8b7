"""Run a server's load. One run of that command is one repetition, so gpuwhy knows when warm-up has ended."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuwhy import files
from gpuwhy.collect.context import Context
from gpuwhy.collect.server import Running
from gpuwhy.formats import harness_json
from gpuwhy.harness import protocol

# A load's connection breaks a moment before the server's end is known.
_DYING_S = 0.5
_OF_THE_CLIENT = ("cpus", "threads", "floor_ns")


@dataclass(frozen=True)
class Output:
    """What one run left for the gate."""

    stdout: bytes
    files: tuple[tuple[Path, bytes], ...] = ()


@dataclass
class Loads:
    """The runs against one server. After a fault, no more are made."""

    context: Context
    server: Running
    command: Sequence[str]
    told: Mapping[str, str]
    checked: Sequence[Path]  # the files that the gate reads
    cpus: Sequence[int] | None
    fault: str | None = None
    outputs: list[Output] = field(default_factory=list)
    _content: dict[str, Any] = field(default_factory=lambda: {"warmups": [], "repetitions": []})

    def warm_up(self, count: int) -> None:
        own = self.server.settings.warmup
        for _ in range(count):
            if own:
                self._run("warmup", own)
            else:
                self._load("warmups")

    def repeat(self, count: int) -> None:
        """Only the last run is asked for a sweep, which a process makes once."""
        for left in reversed(range(count)):
            self._load("repetitions", sweeps=not left)

    def write_report(self) -> None:
        """All the runs as one process's JSON."""
        if self.fault is None:
            files.write_json(self._report, {"protocol": protocol.VERSION, **self._content})

    @property
    def _report(self) -> Path:
        return Path(self.told[protocol.REPORT])

    def _run(self, name: str, command: Sequence[str], sweeps: bool = False) -> tuple[bytes, int] | None:
        if self.fault:
            return None
        for path in (self._report, *self.checked):
            if path.is_file():
                path.unlink()
        told = {**self.told, protocol.WARMUPS: "0", protocol.REPETITIONS: "1"}
        if not sweeps:
            told.pop(protocol.LOADS, None)
        finished = self.server.client(command, self.context.study.timeout_s, told, self.cpus)
        self.context.attempt.ran(command, finished.text)
        if ended := self.server.ended(_DYING_S if finished.fault else 0):
            last = self.server.service.log.strip().splitlines()[-1:]
            self.fault = ": ".join([f"the server {ended} under its load", *(line[:300] for line in last)])
        elif finished.fault:
            self.fault = f"the `{name}` command {finished.fault}"
        return None if self.fault else (finished.stdout, finished.wall_ns)

    def _load(self, part: str, sweeps: bool = False) -> None:
        if (ran := self._run("load", self.command, sweeps)) is None:
            return
        stdout, wall_ns = ran
        self.outputs.append(Output(stdout, tuple((path, path.read_bytes()) for path in self.checked if path.is_file())))
        said: dict[str, Any] = {"repetitions": [{"wall_ns": wall_ns}]}
        if self._report.exists():
            try:
                harness_json.read(self._report)
            except ValueError as error:
                self.fault = f"the JSON that the load wrote to ${protocol.REPORT} is not valid: {error}"
                return
            said = files.read_json(self._report)
        if len(self.outputs) > 1 and ("protocol" in said) != ("protocol" in self._content):
            self.fault = f"the load wrote ${protocol.REPORT} in some runs and not in others"
        self._content[part] += said["repetitions"]
        # One run that gives no verdict, or a bad one, decides for them all.
        gate = self._content.get("gate")
        verdict = said.get("gate") if len(self.outputs) == 1 or (gate and gate["passed"]) else gate
        others = {key: value for key, value in said.items() if key not in ("warmups", "repetitions", *_OF_THE_CLIENT)}
        self._content |= others | {"gate": verdict}
