"""Run a server's load. One run of that command is one repetition, so gpuwhy knows when warm-up has ended."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpuwhy.collect.context import Context
from gpuwhy.collect.server import Running
from gpuwhy.formats import harness_json
from gpuwhy.formats.harness_json import Repetition, Report
from gpuwhy.harness import protocol
from gpuwhy.toolchain.process import Finished

# A load's connection breaks a moment before the server's end is known.
_DYING_S = 0.5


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
    report: Report = field(default_factory=lambda: Report([]))  # all the runs, as if one process had made them
    _reports: bool = False  # whether the load times itself

    def warm_up(self, count: int) -> None:
        own = self.server.settings.warmup
        for _ in range(count):
            if own:
                self._run("warmup", own)
            else:
                self.report.warmups.extend(self._load())

    def repeat(self, count: int) -> None:
        """Only the last run is asked for a sweep, which a process makes once."""
        for left in reversed(range(count)):
            self.report.repetitions.extend(self._load(sweeps=not left))

    @property
    def _report_file(self) -> Path:
        return Path(self.told[protocol.REPORT])

    def _run(self, name: str, command: Sequence[str], sweeps: bool = False) -> Finished | None:
        if self.fault:
            return None
        for path in (self._report_file, *self.checked):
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
        return None if self.fault else finished

    def _load(self, sweeps: bool = False) -> list[Repetition]:
        if (ran := self._run("load", self.command, sweeps)) is None:
            return []
        written = tuple((path, path.read_bytes()) for path in self.checked if path.is_file())
        self.outputs.append(Output(ran.stdout, written))
        said, self.fault = harness_json.left_by("the load", self._report_file)
        is_first, so_far = len(self.outputs) == 1, self.report
        if not (is_first or self.fault) and self._reports != bool(said):
            self.fault = f"the load wrote ${protocol.REPORT} in some runs and not in others"
        self._reports = bool(said)
        if said is None:
            return [Repetition(ran.wall_ns)]
        # One run that gives no verdict, or a bad one, decides for them all.
        gate = said.gate if is_first or (so_far.gate and so_far.gate.passed) else so_far.gate
        # Its CPUs, threads and floor are the client's, and so are left out.
        self.report = replace(so_far, gate=gate, sweep=said.sweep, batch=said.batch, graph=said.graph, cache=said.cache)
        return said.repetitions
