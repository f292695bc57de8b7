"""The profile stage: ncu's counters for one launch, after warm-up."""

import shutil
from pathlib import Path

from gpuwhy.collect.capture import uses_profiler_range
from gpuwhy.collect.context import Context, Gated
from gpuwhy.collect.gate import recheck
from gpuwhy.collect.launch import Run, launch
from gpuwhy.collect.target import Target
from gpuwhy.formats.names import is_collective
from gpuwhy.formats.ncu import ncu_rep
from gpuwhy.formats.traces import nsys_sqlite
from gpuwhy.toolchain import tools
from gpuwhy.toolchain.doctor import COUNTERS_REMEDY

EXTRACT = "kernels.json"
# ncu's default would lock the clocks, and flush the caches that were warm when the kernel was timed.
_SETTINGS = {"clock_control": "none", "cache_control": "none", "replay_mode": "kernel", "set": "full"}
_REFUSED = f"this user may not read the GPU's counters (ERR_NVGPUCTRPERM). To allow it, {COUNTERS_REMEDY}"
_OF_A_SERVER = (
    "ncu picks a launch by its count, which in a server depends on when requests arrive; "
    "launch that kernel from a `workload` or a `command`"
)
# Each as its name, nsys's column and ncu's metric. They tell two compilations of one kernel apart.
_RESOURCES = (
    ("registers", "registersPerThread", "launch__registers_per_thread"),
    ("bytes of static shared memory", "staticSharedMemory", "launch__shared_mem_per_block_static"),
    ("bytes of dynamic shared memory", "dynamicSharedMemory", "launch__shared_mem_per_block_dynamic"),
)


def profile(context: Context, gated: Gated, target: Target, export: Path) -> None:
    """Counters that can't be had are a limit of the study, not an error. `export` is the target's capture."""
    attempt, fault, compiled = context.attempt, None, []
    # ncu replays the kernel, and only its first pass would follow the harness's own eviction.
    settings = _SETTINGS | ({"cache_control": "all"} if context.study.timing.cache == "cold" else {})
    limit: str | None = tools.why_not("ncu")
    if is_collective(target.name):
        limit = "it is a collective, and replaying one would hang its peers"
    elif gated.subject.server:
        limit = _OF_A_SERVER
    elif not limit and (tool := tools.for_gpu("ncu")):
        attempt.tools["ncu"] = tool.version
        written = context.scratch / "profile.ncu-rep"
        profiler = [
            str(tool.path),
            *(word for name, value in settings.items() for word in (f"--{name.replace('_', '-')}", value)),
            *("--profile-from-start", "off" if uses_profiler_range(context.study, gated) else "on"),
            *("--target-processes", "all", "--kernel-name-base", "mangled", "--kernel-name", target.mangled),
            *("--launch-skip", str(target.skip), "--launch-count", "1", "--export", str(written)),
        ]
        run = launch(context, gated, "profile", warmups=context.study.timing.warmups, profiler=profiler)
        compiled = run.cache.compiled
        limit = _why_no_report(run) if run.fault or not written.is_file() else None
        if limit is None:
            fault = recheck(context, gated, run)
            kernels = ncu_rep.extract(
                Path(shutil.move(written, attempt.private(written.name))), attempt.scrubber.symbol
            )
            attempt.write_json(EXTRACT, {"kernels": kernels})
            limit = _other_code(compiled) or _other_launch(kernels, target, export)
    about = {"name": target.name, "mangled": target.mangled, "grid": target.grid, "block": target.block}
    # The remedy names root, which may also be this user's name.
    said = limit if limit in (None, _REFUSED) else attempt.scrubber.text(str(limit))
    outcome = {"compiled": compiled, "limit": said, "fault": fault}
    attempt.write_json("profile.json", {**about, "settings": settings, **outcome})


def _why_no_report(run: Run) -> str:
    text = run.finished.text + run.stdout.decode(errors="replace")
    if "ERR_NVGPUCTRPERM" in text:
        return _REFUSED
    said = [line.split("==")[-1].strip() for line in text.splitlines() if line.startswith("==ERROR==")]
    return f'ncu said "{said[0]}"' if said else f"under ncu, {run.fault or 'the kernel was not launched'}"


def _other_code(compiled: list[str]) -> str | None:
    if not compiled:
        return None
    return f"under ncu, the program compiled or tuned {Path(compiled[0]).name} anew, so it did not run the timed code"


def _other_launch(kernels: list[dict[str, dict[str, dict[str, int]]]], target: Target, export: Path) -> str | None:
    if not kernels:
        return "under ncu, the kernel was not launched"
    metrics = kernels[0]["metrics"]
    shape = [tuple(metrics[f"launch__{part}_dim_{axis}"]["value"] for axis in "xyz") for part in ("grid", "block")]
    if shape != [target.grid, target.block]:
        return f"ncu met a launch of grid {shape[0]} and block {shape[1]}, which is not the one captured"
    for name, column, metric in _RESOURCES:
        found, captured = metrics.get(metric, {}).get("value"), _amounts(export, target, column)
        if found is not None and captured and found not in captured:
            return f"ncu met a launch with {found:,.0f} {name}, and the captured one has {min(captured):,}"
    return None


def _amounts(export: Path, target: Target, column: str) -> set[int]:
    """A column's values in the launches of the target's kernel and shape. Empty where the capture lacks it."""
    database = nsys_sqlite.open_export(export)
    if not database.has(nsys_sqlite.KERNELS, column, "mangledName"):
        return set()
    rows = database.rows(
        f"SELECT DISTINCT value, gridX, gridY, gridZ, blockX, blockY, blockZ, {column} FROM {nsys_sqlite.KERNELS} "
        f"JOIN StringIds ON StringIds.id = mangledName WHERE {column} IS NOT NULL"
    )
    return {row[7] for row in rows if (row[0], row[1:4], row[4:7]) == target.identity}
