"""Run Snakemake on the package's Snakefile, for the command line, the Python API and the MCP server alike."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Protocol

from gpuwhy import bundled, files, messages
from gpuwhy.errors import BAD_INPUT, DONE, FAILED, NO_VERDICT, GpuwhyError, suggest
from gpuwhy.evidence import keys
from gpuwhy.evidence.user_files import MOVED
from gpuwhy.scratch import scratch_folder
from gpuwhy.stages import RULES, STAGES
from gpuwhy.toolchain.process import ending

GRACE_S = 15  # a run that is stopped gives its jobs 10 s to write their records
_STATE = ".snakemake"
# As `-m snakemake`, with less time spent on collecting garbage among its imports and at its exit.
_SNAKEMAKE = (
    "import sys; from gpuwhy.startup import collect_less; collect_less(); "
    "from gpuwhy.pipeline.interrupts import end_with; end_with(int(sys.argv.pop(1))); sys.argv[0] = 'snakemake'; "
    "from gpuwhy.pipeline.outlet import Outlet; Outlet.is_relayed = True; "
    # Snakemake makes a temporary folder before it reads the Snakefile. In our scratch, a kill can't leave it behind.
    "import tempfile; tempfile.tempdir = sys.argv.pop(1); from snakemake.cli import main; main()"
)
_USAGE = 2  # as argparse exits
_LOG_LINES_SHOWN = 12
_JOB_FAILED = "RuleException:"
_STATUSES = {messages.ERROR: BAD_INPUT, messages.UNDECIDED: NO_VERDICT, messages.FAILED: FAILED}


@dataclass(frozen=True)
class Ran:
    status: int  # one of gpuwhy's own
    output: str = ""  # the verdicts and the report's path, or a dry run's list
    fault: str = ""  # where the status is not 0: why, in the run's own words
    log: Path | None = None  # all that a failed run said
    moved: tuple[str, ...] = ()  # a sentence for each file of the user's that was in the way


def config_of(study: Path, rerun: str | None = None, variant: str | None = None) -> dict[str, object]:
    if variant is not None and rerun is None:
        raise GpuwhyError("a variant narrows a rerun; give the stage to rerun with it, as in --rerun timing")
    return {"study": str(study), "rerun": rerun, "variant": variant}


class Running(Protocol):
    """A run, or a trial that is made of several."""

    def finish(self, on_line: Callable[[str], None]) -> Ran: ...
    def stop(self, number: int) -> None: ...
    def abandon(self) -> None: ...


class Run:
    """It sets no signal handler and needs no event loop, so any thread can use it."""

    def __init__(self, config: Mapping[str, object], options: Sequence[str] = (), folder: Path = Path()) -> None:
        if options and options[0].isidentifier() and options[0] not in ("all", *STAGES, *RULES.values()):
            raise GpuwhyError(f'there is no stage "{options[0]}"; {suggest(options[0], STAGES)}')
        self._config, self._options, self._folder = config, options, folder
        self._child: subprocess.Popen[str] | None = None
        self._stopped_by = 0

    def finish(self, on_line: Callable[[str], None]) -> Ran:
        """`on_line` gets each line of standard error as it comes: Snakemake's, and gpuwhy's with their prefixes."""
        state = self._folder / _STATE
        had_state = state.exists()
        with scratch_folder() as scratch, Path(scratch, "out").open("w+b") as output:
            # A file, since --config would read a variant called 12.10 as a number. A cluster's nodes read it too.
            config_file = (state / "gpuwhy" / f"{keys.digest(self._config)}.json").absolute()
            files.write_json(config_file, self._config)
            command = [
                # -P keeps a file in the user's folder from being imported in the place of a library.
                *(sys.executable, "-P", "-c", _SNAKEMAKE, str(os.getpid()), str(scratch), *self._options),
                *("--snakefile", str(bundled.SNAKEFILE), "--configfile", str(config_file), "--logger", "gpuwhy"),
            ]
            status, lines = self._relay(command, output.fileno(), on_line)
            output.seek(0)
            said = output.read().decode(errors="replace")
        planned = [line.removeprefix(messages.PLANNED) for line in lines if line.startswith(messages.PLANNED)]
        concluded = status == DONE or any(line.startswith(messages.FAILED) for line in lines)
        if planned or not concluded:  # in a dry run, Snakemake logs to standard output
            for line in said.splitlines():
                lines.append(line)
                on_line(line)
            said = "".join(f"{line}\n" for line in planned)
        # Snakemake makes its folders even in a dry run. Any other run, ours or another's, has begun a log there.
        if not (had_state or (state / "log").exists() or any(map(messages.is_progress, lines))):
            shutil.rmtree(state, ignore_errors=True)
        elif not had_state:
            with suppress(OSError):  # the disk may be full
                (state / ".gitignore").write_text("*\n")
        moved = tuple(line.removeprefix(MOVED) for line in lines if line.startswith(MOVED))
        return replace(Ran(DONE, said) if status == DONE else _failure(status, said, lines, state), moved=moved)

    def stop(self, number: int) -> None:
        """For another thread, or a signal's handler. The run ends as if by that signal, and can be resumed."""
        self._stopped_by = self._stopped_by or number
        if self._child is not None:
            self._child.terminate()

    def abandon(self) -> None:
        """Stop it, and kill it if that takes long. It is for a caller that lives on, and must not wait for ever."""
        self.stop(signal.SIGTERM)
        (killer := threading.Timer(GRACE_S, self._kill)).daemon = True
        killer.start()

    def _kill(self) -> None:
        if self._child is not None:
            self._child.kill()

    def _relay(self, command: list[str], output: int, on_line: Callable[[str], None]) -> tuple[int, list[str]]:
        lines: list[str] = []
        with subprocess.Popen(
            command,
            cwd=self._folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        ) as child:
            self._child = child
            try:
                if self._stopped_by:
                    self.stop(self._stopped_by)
                for line in child.stderr or ():
                    if lines and messages.is_progress(lines[-1]) and messages.is_progress(line):
                        lines.pop()  # or a long job would fill the log
                    lines.append(line.rstrip("\n"))
                    if not line.startswith(messages.PLANNED):
                        on_line(lines[-1])
            except BaseException:  # such as a notebook's interrupt, after which its kernel lives on
                self.abandon()
                child.communicate()
                raise
        return -self._stopped_by or child.returncode, lines


def _failure(status: int, output: str, lines: Sequence[str], state: Path) -> Ran:
    own = [line for line in lines if line.startswith(messages.SAYS)]
    if status < 0 or status > 128:
        number = abs(status) % 128
        last = f", after: {own[-1].removeprefix(messages.SAYS)}" if own else ""
        return Ran(128 + number, output, f"the run {ending(-number)}{last}. Run it again, and it goes on from there.")
    for prefix, meant in _STATUSES.items():
        if (first := next((i for i, line in enumerate(own) if line.startswith(prefix)), None)) is not None:
            rest = [
                line.removeprefix(messages.SAYS).strip() for line in own[first + 1 :] if not messages.is_progress(line)
            ]
            # Before any job has started, the error is all that there is to say.
            log = _keep_log(state, lines) if any(map(messages.is_progress, own)) else None
            return Ran(meant, output, "\n".join([own[first].removeprefix(prefix), *rest]), log)
    others = [line for line in lines if line.strip() and not line.startswith(messages.SAYS)]
    if status == _USAGE and others and not own:
        raise GpuwhyError(f"{others[-1]}; see `gpuwhy run --help` and `snakemake --help`")
    end = others.index(_JOB_FAILED) if _JOB_FAILED in others else len(others)  # what the job said comes before that
    last = "\n".join(others[:end][-_LOG_LINES_SHOWN:])
    where = f", and its whole log is in {log}" if (log := _keep_log(state, lines)) else ""
    raise GpuwhyError(f"Snakemake stopped{where}. Its last lines:\n{last}")


def _keep_log(state: Path, lines: Sequence[str]) -> Path | None:
    """Beside Snakemake's own logs, which lack what the jobs said."""
    path = state / "log" / f"{datetime.now():%Y-%m-%dT%H%M%S.%f}.failed.log"
    with suppress(OSError):  # the disk may be full
        if path.parent.is_dir():
            files.write_text(path, "\n".join(lines) + "\n")
            return path
    return None
