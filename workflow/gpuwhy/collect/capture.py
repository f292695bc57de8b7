"""The capture stage: an nsys trace of warmed repetitions."""

import math

from gpuwhy.collect.clean_export import clean_export, name_ranks
from gpuwhy.collect.context import Context, Gated
from gpuwhy.collect.environment import environment
from gpuwhy.collect.gate import recheck
from gpuwhy.collect.launch import launch
from gpuwhy.collect.unchanged import IMPORTS_WITHIN_S
from gpuwhy.errors import GpuwhyError
from gpuwhy.formats.traces import nsys_sqlite
from gpuwhy.formats.traces.trace import column
from gpuwhy.study.model import Study
from gpuwhy.toolchain import nsys, tools
from gpuwhy.toolchain.nsys_session import Session
from gpuwhy.toolchain.rank_processes import RankProcesses

EXPORT = "trace.sqlite"
BOUNDED_S, LEAST_STEPS = 2, 5  # of a program that may never end


def uses_profiler_range(study: Study, gated: Gated) -> bool:
    """Whether the program marks its own steady part, with cudaProfilerStart and cudaProfilerStop."""
    return study.capture.range == "profiler-api" if study.capture.range else gated.has_harness


def _bounds(gated: Gated) -> list[str]:
    """For a program with `steps` that had not ended when its gate stopped it: a little from where it was then."""
    if not ((found := gated.found).ran_on or found.step_ns):
        return []
    start_s = found.timed_s or IMPORTS_WITHIN_S
    length_s = max(BOUNDED_S, LEAST_STEPS * (found.step_ns or 0) / 1e9)
    return [f"--delay={math.ceil(start_s)}", f"--duration={math.ceil(length_s)}", "--kill=sigkill"]


def capture(context: Context, gated: Gated) -> None:
    study, attempt = context.study, context.attempt
    if gated.failed:
        attempt.write_json("capture.json", {"status": "skipped", "fault": None})
        return
    tool = tools.require("nsys", "capture a timeline")
    attempt.tools["nsys"] = tool.version
    report, served = attempt.private("trace.nsys-rep").absolute(), gated.subject.server is not None
    ranged = not served and not gated.subject.steps and uses_profiler_range(study, gated)
    # nsys expands % in its output's name, so it writes into the scratch folder.
    written = context.scratch / report.name
    options = [
        f"--trace={','.join(dict.fromkeys(('cuda', 'nvtx', *study.capture.trace)))}",
        *("--sample=none", "--cpuctxsw=none", f"--cuda-graph-trace={study.capture.graphs}"),
        # By default the end of the range kills the program, and its closing gate would never run.
        *(("--capture-range=cudaProfilerApi", "--capture-range-end=stop") if ranged else ()),
        # Tracing events makes independent streams wait for each other, and some versions do it by default.
        *([f"{nsys.EVENT_TRACE}=false"] if nsys.has_event_trace(tool) else ()),
        # Without this, nsys follows only the workers that call exec.
        *(["--trace-fork-before-exec=true"] if served else ()),
        *_bounds(gated),
    ]
    replaced = {option.partition("=")[0] for option in study.capture.options}
    options = [word for word in options if word.partition("=")[0] not in replaced]
    options += [*study.capture.options, f"--output={written}"]
    env = nsys.environment(environment(context, gated.subject))
    seen = RankProcesses(nsys_sqlite.RANK_VARIABLES)
    run = launch(
        context,
        gated,
        "capture",
        warmups=study.timing.warmups,
        # Between two loads a server idles while the next one starts, which would read as its own host work.
        repetitions=1 if served else study.capture.repetitions,
        profiler=() if served else [str(tool.path), "profile", *options],
        env=env,
        session=Session(tool.path, options, env, attempt.ran) if served else None,
        watch=seen.look,
    )
    where = f'{study.path}: the capture of "{gated.subject.label}"'
    is_cut_short = bool(_bounds(gated)) and written.is_file()  # so nsys has killed it, and says so
    if run.fault and not is_cut_short:
        raise GpuwhyError(f"{where} failed: under nsys, {run.fault}")
    if not written.is_file():
        unranged = "the program never called cudaProfilerStart; call it, or set `capture: {range: process}`"
        cause = unranged if ranged else "nsys wrote no report"
        raise GpuwhyError(f"{where} is empty: {nsys.LIBDW_HINT if written.with_suffix('.qdstrm').exists() else cause}")

    export = context.scratch / "export.sqlite"
    attempt.ran(nsys.export(written, export, tool))
    report.write_bytes(written.read_bytes())
    clean_export(export, attempt.folder / EXPORT, attempt.scrubber.symbol)
    if (work := nsys_sqlite.read(attempt.folder / EXPORT).work).num_rows == 0:
        raise GpuwhyError(
            f"{where} is empty: it has no kernel, copy or graph. If the program uses no GPU, set `device: cpu`. "
            f"If it does, check that nsys {tool.version} is as new as the driver, and that no other profiler runs."
        )
    ranks = {pid: seen.ranks[pid] for pid in set(column(work, "process").tolist()) if pid in seen.ranks}
    if is_job := len(numbers := sorted(set(ranks.values()))) > 1:
        name_ranks(attempt.folder / EXPORT, ranks)
    repetitions = run.report.repetitions if run.report else []
    attempt.write_json(
        "capture.json",
        {
            "status": "captured",
            "fault": None if gated.subject.steps else recheck(context, gated, run),
            "warmed": ranged or served,
            "repetitions": len(repetitions) or 1,
            "batch": study.timing.batch,
            "graph": study.timing.graph,
            "compiled": run.cache.compiled,
            "loaded": run.cache.loaded,
            "instrumented_wall_ns": [repetition.wall_ns for repetition in repetitions],  # no score
            "counters": [repetition.counters for repetition in repetitions],
            **({"ranks": numbers, "world_size": max(seen.world_size, numbers[-1] + 1)} if is_job else {}),
        },
    )
