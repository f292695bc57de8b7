"""Run a subject in a fresh process, perhaps under a profiler."""

import json
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from gpuwhy import bundled
from gpuwhy.collect import batching, jit
from gpuwhy.collect.context import Built, Context, Gated
from gpuwhy.errors import GpuwhyError
from gpuwhy.formats import harness_json
from gpuwhy.harness import protocol
from gpuwhy.study.model import Argv, Study, Subject, Timing
from gpuwhy.toolchain import machine, process

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# A profiler prints to the program's standard output, so the shell sends the program's own elsewhere.
_REDIRECT = ("sh", "-c", 'out=$1; shift; exec "$@" >"$out"', "sh")


@dataclass(frozen=True)
class Run:
    finished: process.Finished
    folder: Path  # this process's own files
    stdout: bytes
    report: harness_json.Report | None
    fault: str | None
    floor_ns: float | None
    cache: jit.Use


def pinned_cpus(study: Study) -> list[int] | None:
    """The last CPUs, since the first one takes most interrupts."""
    return process.allowed_cpus()[-study.cpus :] if study.cpus else None


def environment(study: Study, subject: Subject) -> dict[str, str]:
    threads = dict.fromkeys(THREAD_VARIABLES, str(study.threads)) if study.threads else {}
    # NVML numbers GPUs by bus, so CUDA must too, or the record would describe another card.
    order = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if study.device == "cuda" else {}
    return {**order, **os.environ, **threads, **subject.env}


def command(context: Context, built: Built) -> Argv:
    subject = built.subject
    if subject.workload:
        return (machine.executable(subject), str(bundled.PACKAGE / "harness" / "launch.py"), *subject.workload)
    return context.with_kept_binaries(subject.command, built)


def launch(
    context: Context,
    built: Built,
    mode: str,
    *,
    warmups: int = 0,
    repetitions: int = 1,
    argv: Sequence[str] = (),
    profiler: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
) -> Run:
    """Run the subject, or `argv` in its place. The files that its gate checks are removed first, so none is stale."""
    study, subject = context.study, built.subject
    folder = Path(tempfile.mkdtemp(dir=context.scratch))
    report, stdout = folder / "report.json", folder / "stdout"
    told = {
        # The gate stage makes single runs, since its key holds no timing setting.
        **batching.request(study.timing if isinstance(built, Gated) else Timing()),
        protocol.MODE: mode,
        protocol.WARMUPS: str(warmups),
        protocol.REPETITIONS: str(repetitions),
        protocol.PARAMS: json.dumps(subject.params),
        protocol.BUILD: str(context.build_folder(built)),
        protocol.DEVICE: study.device,
        protocol.REPORT: str(report),
    }
    for written in _checked_files(context, subject):
        written.unlink(missing_ok=True)
    context.restore_outputs(built)
    program = list(argv or command(context, built))
    with jit.working_copy(context, built) if isinstance(built, Gated) else nullcontext() as cache:
        finished = process.run(
            [*profiler, *_REDIRECT, str(stdout), *program] if profiler else program,
            cwd=context.folder,
            env={**(env or environment(study, subject)), **(cache.variables if cache else {}), **told},
            timeout_s=study.timeout_s,
            cpus=pinned_cpus(study),
        )
        used = cache.use() if cache else jit.Use()
    printed = stdout.read_bytes() if stdout.exists() else b""
    context.attempt.ran([*profiler, *program], printed.decode(errors="replace") + finished.text)

    fault, content, floor_ns = finished.fault and f"the program {finished.fault}", None, None
    if fault is None and report.exists():
        try:
            content, floor_ns = harness_json.read(report), batching.floor_ns(report)
        except ValueError as error:
            fault = f"the JSON that the program wrote to ${protocol.REPORT} is not valid: {error}"
    if isinstance(built, Gated) and fault is None and (content or not built.has_harness):
        batching.confirm(study, subject, report)
    return Run(finished, folder, printed if profiler else finished.stdout, content, fault, floor_ns, used)


def output_file(context: Context, subject: Subject) -> Path | None:
    if not (subject.gate and subject.gate.file):
        return None
    path = context.folder / subject.gate.file
    if path.is_dir():
        raise GpuwhyError(f"{context.study.path}: the gate's `file` is a folder; name one file, or use a `checker`")
    return path


def _checked_files(context: Context, subject: Subject) -> list[Path]:
    """A checker may read any of the files that the program writes."""
    names = subject.outputs if subject.gate and subject.gate.checker else ()
    paths = [output_file(context, subject), *(context.folder / name for name in names)]
    return [path for path in paths if path and path.is_file()]


def set_aside_output(context: Context, subject: Subject) -> None:
    """Keep what the gated files held before this study ran, since each run removes them."""
    for path in dict.fromkeys(_checked_files(context, subject)):
        shutil.move(path, context.attempt.private(f"replaced/{path.name}"))
