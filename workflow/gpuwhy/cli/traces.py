"""`gpuwhy diagnose` and `gpuwhy stats`: for a trace that the user already has."""

import argparse
import ctypes
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from gpuwhy import files
from gpuwhy.analysis import trace_files
from gpuwhy.analysis.timeline.diagnosis import Examined
from gpuwhy.cli.arguments import refuse_overwriting, say_written
from gpuwhy.errors import DONE, GpuwhyError, suggest
from gpuwhy.evidence import user_files
from gpuwhy.formats.ncu import any_profile
from gpuwhy.formats.traces import any_trace
from gpuwhy.report.render.blocks import Block
from gpuwhy.report.timeline import diagnosis_text
from gpuwhy.units import parse_duration

SCHEMA_VERSION = 1
LARGE_BYTES = 32 << 20
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def _reuse_freed_memory() -> None:
    """glibc hands each large array back to the kernel, and faulting the next one in takes a third of a diagnosis."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for option, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, 2**31 - 1), (_M_ARENA_MAX, 1)):
            mallopt(option, value)
        # NumPy asks for huge pages on what it allocates. This is never touched, and the heap keeps that advice.
        with suppress(MemoryError):
            np.empty(2**31 - 2**26, np.uint8)


def diagnose(arguments: argparse.Namespace) -> int:
    paths = [arguments.file, *arguments.others]
    refuse_overwriting([*paths, arguments.against, *arguments.rule], [arguments.html, arguments.perfetto])
    if trace_files.is_job(paths):
        _refuse_for_a_job(arguments)
    elif any_profile.is_profile(arguments.file):
        from gpuwhy.cli import profiles

        return profiles.diagnose(arguments)
    if any(
        path and path.is_file() and path.stat().st_size > LARGE_BYTES for path in (arguments.file, arguments.against)
    ):
        _reuse_freed_memory()
    accepted = f"{trace_files.KINDS}; or {any_profile.KINDS}"
    step_ns = None if arguments.step_time is None else parse_duration(arguments.step_time)
    examined = trace_files.examine(paths, arguments.range, accepted, arguments.against, step_ns)
    if arguments.kernel is not None or arguments.rule:
        raise GpuwhyError(f"{arguments.file}: --kernel and --rule are for a kernel profile, and this is a trace")
    name, diagnosis = trace_files.name(paths), examined.diagnosis
    if not isinstance(examined, Examined):
        _refuse_for_a_job(arguments)
        if arguments.html:
            from gpuwhy.report.ranks import job_section

            inputs = [folder / rank.file for folder in paths for rank in examined.diagnosis.ranks]
            refuse_overwriting(inputs, [arguments.html])
            _write_page(arguments.html, name, job_section.page(name, examined.diagnosis, examined.view))
    elif arguments.html:
        from gpuwhy.analysis.summaries import cuda_gpu_kern_sum
        from gpuwhy.analysis.timeline import view
        from gpuwhy.report.timeline import diagnosis_section

        kernels = cuda_gpu_kern_sum(examined.graph.model.trace)["Name"].to_pylist() if examined.graph else []
        _write_page(arguments.html, name, diagnosis_section.page(name, diagnosis, view.of(examined), kernels))
    if arguments.perfetto and isinstance(examined, Examined):
        from gpuwhy.report.timeline import perfetto

        with user_files.output(arguments.perfetto) as partial:
            perfetto.write(examined, partial)
    if arguments.json:
        print(files.to_json(diagnosis.to_json()).rstrip())
    else:
        print(diagnosis_text.terminal(name, diagnosis, has_page=bool(arguments.html)))
    say_written({"the page": arguments.html, "the trace for Perfetto": arguments.perfetto}, arguments.json)
    return DONE


def _refuse_for_a_job(arguments: argparse.Namespace) -> None:
    for option in ("against", "perfetto", "kernel", "rule"):
        if getattr(arguments, option):
            raise GpuwhyError(f"{arguments.file}: --{option} is not for several ranks; give it one rank's file")


def _write_page(path: Path, name: str, blocks: Iterable[Block]) -> None:
    from gpuwhy.report.render import html

    user_files.write_output(path, html.render(f"{name}: gpuwhy diagnosis", list(blocks)))


def stats(arguments: argparse.Namespace) -> int:
    from gpuwhy.analysis.summaries import REPORTS
    from gpuwhy.formats.arrow_files import write_parquet
    from gpuwhy.formats.traces import parquet
    from gpuwhy.report.render import tables

    names = [name for given in arguments.report or REPORTS for name in given.split(",")]
    if unknown := [name for name in names if name not in REPORTS]:
        raise GpuwhyError(f'there is no report "{unknown[0]}"; {suggest(unknown[0], REPORTS)}')
    form = "json" if arguments.json else arguments.format
    if form == "csv" and len(names) > 1:
        raise GpuwhyError(f"a CSV file holds one table; name one with --report: {', '.join(REPORTS)}")
    outputs = [arguments.tables / file for file in parquet.FILES] if arguments.tables else []
    refuse_overwriting([arguments.file], outputs)
    trace = any_trace.read(arguments.file)
    for position, path in enumerate(outputs):
        with user_files.output(path) as partial:
            write_parquet(trace.tables()[position], partial)
    made = {name: REPORTS[name](trace) for name in names}
    if form == "json":
        reports = {name: table.to_pylist() for name, table in made.items()}
        print(files.to_json({"schema_version": SCHEMA_VERSION, "reports": reports}), end="")
        return DONE
    for name, table in made.items():
        if not table.num_rows:
            print(f"{arguments.file}: the trace has no data for {name}", file=sys.stderr)
        print(tables.to_csv(table) if form == "csv" else f"{name}\n{tables.to_text(table)}\n", end="")
    return DONE
