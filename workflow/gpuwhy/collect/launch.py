"""Run a subject in a fresh process, perhaps under a profiler."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from gpuwhy import bundled
from gpuwhy.collect import jit, server, unchanged
from gpuwhy.collect.context import Built, Context, Gated
from gpuwhy.collect.environment import environment
from gpuwhy.collect.server_load import Loads, Output
from gpuwhy.errors import DISK_FULL, FREE_SPACE, GpuwhyError
from gpuwhy.formats import harness_json
from gpuwhy.formats.steps_json import Found
from gpuwhy.harness import protocol
from gpuwhy.study.metric import Metric
from gpuwhy.study.model import Argv, Study, Subject, Timing
from gpuwhy.study.printed_figures import Reading
from gpuwhy.study.server import PORT
from gpuwhy.toolchain import machine, process
from gpuwhy.toolchain.nsys_session import Session

_LEAST_FREE_BYTES = 1 << 20
# A profiler prints to the program's standard output, so the shell sends the program's own elsewhere.
_REDIRECT = ("sh", "-c", 'out=$1; shift; exec "$@" >"$out"', "sh")


@dataclass(frozen=True)
class Run:
    finished: process.Finished
    folder: Path  # this process's own files
    stdout: bytes
    report: harness_json.Report | None
    fault: str | None
    cache: jit.Use  # its names are cleaned
    outputs: tuple[Output, ...] = ()  # of a server: what its loads left, each different one once
    found: Found | None = None  # with `steps`

    def figures(self, metric: Metric) -> dict[str, Any]:
        """The study's metric, from the harness or else from what was printed. Raises ValueError, with the cause."""
        repetitions = self.report.repetitions if self.report and not metric.pattern else []
        given = (each.metrics[metric.name] for each in repetitions if metric.name in each.metrics)
        found = [Reading(each.value, each.unit) for each in given]
        for stream in (self.stdout, self.finished.stderr):
            found = found or metric.printed(stream.decode(errors="replace"))
        if not found:
            sought = (
                "nothing that the pattern of `metric` matches" if metric.pattern else f'no number after "{metric.name}"'
            )
            raise ValueError(f"the program printed {sought}")
        recorded = metric.recorded(found)
        if (middle := median(recorded["metric"])) <= 0:
            raise ValueError(f"the program gave {middle:g} as its {metric.name}, and a ratio needs a figure above 0")
        return recorded


def pinned_cpus(study: Study) -> list[int] | None:
    """The last CPUs, since the first one takes most interrupts."""
    return process.allowed_cpus()[-study.cpus :] if study.cpus else None


def _command(context: Context, built: Built) -> Argv:
    subject = built.subject
    if subject.workload:
        return machine.executable(context.study, subject), str(bundled.PACKAGE / "harness/launch.py"), *subject.workload
    return context.with_kept_binaries(subject.command, built)


def launch(
    context: Context,
    built: Built,
    mode: str,
    *,
    warmups: int = 0,
    repetitions: int = 1,
    loads: Sequence[float] = (),
    argv: Sequence[str] = (),
    profiler: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    session: Session | None = None,
    known: Found | None = None,
    watch: Callable[[], None] | None = None,
) -> Run:
    """Run the subject, or `argv` in its place. The files that its gate checks are removed first, so none is stale.

    A server is traced by a `session`, not a `profiler`. It is started for `argv` only if that asks for its port.
    With `steps`, `known` is what the gate of the unchanged program found. `watch` is called again and again while
    a program that is no server runs.
    """
    study, subject = context.study, built.subject
    folder = Path(tempfile.mkdtemp(dir=context.scratch))
    report, stdout = folder / "report.json", folder / "stdout"
    # The gate stage makes single runs, since its key holds no timing setting.
    timing = study.timing if isinstance(built, Gated) else Timing()
    told = {
        protocol.BATCH: str(timing.batch),
        protocol.GRAPH: str(int(timing.graph)),
        protocol.EVICT: str(bundled.PACKAGE / "harness/include/evict.ptx") if timing.cache == "cold" else "",
        protocol.MODE: mode,
        protocol.WARMUPS: str(warmups),
        protocol.REPETITIONS: str(repetitions),
        **({protocol.LOADS: json.dumps(list(loads))} if loads else {}),
        protocol.PARAMS: json.dumps(subject.written["params"]),
        protocol.BUILD: str(context.build_folder(built)),
        protocol.DEVICE: study.device,
        protocol.REPORT: str(report),
    }
    program, found = list(argv or _command(context, built)), None

    def start(words: Sequence[str], env: Mapping[str, str], until: Callable[[], bool] | None) -> process.Finished:
        place, cpus = context.folder(subject), pinned_cpus(study)
        words = [*profiler, *_REDIRECT, str(stdout), *words] if profiler else words

        def watched() -> bool:
            assert watch
            watch()
            return bool(until and until())

        ends = watched if watch else until
        return process.run_kept(words, cwd=place, env=env, timeout_s=study.timeout_s, cpus=cpus, until=ends)

    with (
        context.taking(gated_paths(context, subject)),
        jit.working_copy(context, built) if isinstance(built, Gated) else nullcontext() as cache,
    ):
        _remove_gated(context, subject)
        context.restore_outputs(built)
        env = {**(env or environment(context, subject)), **(cache.variables if cache else {})}
        if subject.server and (not argv or any(PORT in word for word in argv)):
            finished, loaded = _serve(context, built, argv or subject.command, env, told, session)
            content, fault = None if loaded.fault else loaded.report, loaded.fault
            outputs = tuple(dict.fromkeys(loaded.outputs))
        else:
            if subject.steps:
                known = built.found if isinstance(built, Gated) else known or Found()
                finished, found, fault = unchanged.run(context, built, program, {**env, **told}, known, start)
            else:
                finished = start(program, {**env, **told}, None)
                fault = finished.fault and f"the program {finished.fault}"
            printed = stdout.read_bytes() if stdout.exists() else b""
            context.attempt.ran([*profiler, *program], printed.decode(errors="replace") + finished.text)
            content, outputs = None, ()
            if fault is None:
                content, fault = harness_json.left_by("the program", report)
        used = cache.use(context.attempt.scrubber.symbol) if cache else jit.Use()

    if fault:
        _check_space(fault, context.scratch, context.attempt.folder, context.folder(subject))
    if isinstance(built, Gated) and fault is None and (content or not built.has_harness):
        _check_obeyed(study, subject, content)
    return Run(finished, folder, printed if profiler else finished.stdout, content, fault, used, outputs, found)


def _check_obeyed(study: Study, subject: Subject, report: harness_json.Report | None) -> None:
    """A program that ignores a batch or a cold cache times something else."""
    for name in ("batch", "graph", "cache"):
        if getattr(report or Timing(), name) != getattr(study.timing, name):
            cause = (
                f'its JSON does not confirm "{name}". If it includes gpuwhy.hpp, build it again (`--rerun build`); '
                f"if not, obey ${protocol.BATCH}, ${protocol.GRAPH} and ${protocol.EVICT} as docs/protocol.md says"
                if report
                else "it has no harness. Give it one (docs/protocol.md), or remove the setting"
            )
            raise GpuwhyError(f'{study.path}: "{subject.label}" ignored `timing.{name}`: {cause}')


def _check_space(fault: str, *folders: Path) -> None:
    """A program that met a full disk has not failed its gate: with space, it can be measured."""
    free = {folder: shutil.disk_usage(folder) for folder in folders}
    full = [folder for folder, usage in free.items() if usage.total and usage.free < _LEAST_FREE_BYTES]
    if full or any(os.strerror(number) in fault for number in DISK_FULL):
        raise GpuwhyError(f"{f'the disk of {full[0]}' if full else 'a disk'} is full, and {fault}.\n{FREE_SPACE}")


def _serve(
    context: Context,
    built: Built,
    load: Sequence[str],
    env: Mapping[str, str],
    told: Mapping[str, str],
    session: Session | None,
) -> tuple[process.Finished, Loads]:
    """Returns the server's own times with its last load's output, and the loads."""
    subject, cpus = built.subject, pinned_cpus(context.study)
    # The load keeps off the server's CPUs, where there are others.
    spare = [cpu for cpu in process.allowed_cpus() if cpu not in cpus] if cpus else None
    env = {**env, **{name: told[name] for name in (protocol.MODE, protocol.PARAMS, protocol.BUILD, protocol.DEVICE)}}
    folder = Path(told[protocol.REPORT]).parent
    with server.serving(context, built, folder, env=env, cpus=cpus, session=session) as running:
        loads = Loads(context, running, load, told, gated_paths(context, subject), spare or None)
        loads.warm_up(int(told[protocol.WARMUPS]))
        if session and not loads.fault:
            session.start()
        loads.repeat(int(told[protocol.REPETITIONS]))
        if session and not loads.fault:
            session.stop()
        running.has_failed = loads.fault is not None
    stdout = loads.outputs[-1].stdout if loads.outputs else b""
    return process.Finished(0, stdout, b"", running.service.wall_ns, running.service.cpu_ns, None), loads


def output_file(context: Context, subject: Subject) -> Path | None:
    if not (subject.gate and subject.gate.file):
        return None
    path = context.folder(subject) / subject.gate.file
    if path.is_dir():
        raise GpuwhyError(f"{context.study.path}: the gate's `file` is a folder; name one file, or use a `checker`")
    return path


def gated_paths(context: Context, subject: Subject) -> list[Path]:
    """A checker may read any of the files that the program writes."""
    names = subject.outputs if subject.gate and subject.gate.checker else ()
    paths = [output_file(context, subject), *(context.folder(subject) / name for name in names)]
    return [path for path in paths if path]


def _remove_gated(context: Context, subject: Subject) -> None:
    for path in filter(Path.is_file, gated_paths(context, subject)):
        path.unlink(missing_ok=True)


def put_back(context: Context, subject: Subject, output: Output) -> None:
    """Make the gated files what one of a server's loads left."""
    _remove_gated(context, subject)
    for path, content in output.files:
        path.write_bytes(content)
