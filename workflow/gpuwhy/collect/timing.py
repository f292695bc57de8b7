"""The timing stage: no profiler, fresh processes, variants alternating in seeded blocks."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from gpuwhy.collect.context import Context, Gated
from gpuwhy.collect.gate import recheck
from gpuwhy.collect.launch import THREAD_VARIABLES, environment, launch, pinned_cpus
from gpuwhy.evidence import keys
from gpuwhy.formats.harness_json import Repetition
from gpuwhy.toolchain import gpu, process


def block_order(variants: Sequence[str], seed: int, block: int) -> list[str]:
    """A shuffle that depends on no library's random generator."""
    return sorted(variants, key=lambda variant: keys.digest(seed, block, variant))


def timing(context: Context, subjects: Sequence[Gated]) -> None:
    """Write one file a block. A variant that fails its gate takes no part in later blocks."""
    settings = context.study.timing
    running = {gated.subject.variant: gated for gated in subjects if not gated.failed}
    # A program with no harness can't warm up inside its process. Its gate has run it once, which is the default.
    for gated in running.values():
        if not gated.has_harness and "warmups" in context.study.written.get("timing", {}):
            for _ in range(settings.warmups):
                shutil.rmtree(launch(context, gated, "timing").folder)

    for block in range(1, settings.processes + 1):
        processes = [_time(context, running[name]) for name in block_order(list(running), settings.seed, block)]
        context.attempt.write_json(f"block-{block:05}.json", {"block": block, "processes": processes})
        for timed in processes:
            if timed["fault"]:
                del running[timed["variant"]]


def _time(context: Context, gated: Gated) -> dict[str, Any]:
    study, on_gpu = context.study, context.study.device == "cuda"
    before, throttled = (gpu.state(), gpu.throttled_ns()) if on_gpu else (None, {})
    warmups, repeated, loads = study.timing.warmups, study.timing.repetitions, study.timing.sweep.loads_of
    run = launch(context, gated, "timing", warmups=warmups, repetitions=repeated, loads=loads(gated.subject.variant))
    after, now_throttled = (gpu.state(), gpu.throttled_ns()) if on_gpu else (None, {})
    fault = recheck(context, gated, run)
    shutil.rmtree(run.folder)

    report, env = run.report, environment(study, gated.subject)
    repetitions = report.repetitions if report else [Repetition(run.finished.wall_ns, None, {})]
    return {
        "variant": gated.subject.variant,
        "fault": fault,
        "warmups": [asdict(repetition) for repetition in (report.warmups if report else [])],
        "repetitions": [asdict(repetition) for repetition in repetitions],
        "sweep": [asdict(repetition) for repetition in (report.sweep if report else [])],
        "batch": study.timing.batch,
        "graph": study.timing.graph,
        "floor_ns": run.floor_ns,
        "compiled": [context.attempt.scrubber.symbol(name) for name in run.cache.compiled],
        "process_wall_ns": run.finished.wall_ns,
        "process_cpu_ns": run.finished.cpu_ns,
        "cpus": (report and report.cpus) or pinned_cpus(study) or process.allowed_cpus(),
        "threads": report and report.threads,
        "thread_limits": {name: env[name] for name in THREAD_VARIABLES if name in env},
        "gpu_before": before and asdict(before),
        "gpu_after": after and asdict(after),
        "throttled_ns": {name: total - throttled.get(name, total) for name, total in now_throttled.items()},
    }
