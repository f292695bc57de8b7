"""The timing stage: no profiler, fresh processes, variants alternating in seeded blocks."""

import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from gpuwhy.collect import blocks, gpu_conditions
from gpuwhy.collect.context import Context, Gated
from gpuwhy.collect.environment import THREAD_VARIABLES, environment
from gpuwhy.collect.gate import recheck
from gpuwhy.collect.launch import launch, pinned_cpus
from gpuwhy.evidence import keys
from gpuwhy.formats.harness_json import Repetition
from gpuwhy.statistics.design import MOST_PROCESSES, Design
from gpuwhy.study.model import Timing
from gpuwhy.toolchain import machine, process

Timed = dict[str, Any]
Settled = Callable[[list[Timed]], bool]  # whether the processes so far are enough


def block_order(variants: Sequence[str], seed: int, block: int) -> list[str]:
    """A shuffle that depends on no library's random generator."""
    return sorted(variants, key=lambda variant: keys.digest(seed, block, variant))


def timing(context: Context, subjects: Sequence[Gated], is_settled: Settled | None = None, set_aside: int = 0) -> None:
    """Write one file a block. A variant that fails its gate takes no part in later blocks."""
    study, attempt, settings = context.study, context.attempt, context.study.timing
    running = {gated.subject.variant: gated for gated in subjects if gated.can_be_timed}
    cards = [card.uuid for gated in subjects if study.device == "cuda" for card in machine.cards(gated.subject)]
    conditions = keys.digest(
        machine.sitting(study.device), cards, attempt.about.get("fingerprint"), attempt.reads.sha256
    )
    done, stood = blocks.resumable(attempt.folder, conditions, set_aside)
    claims = attempt.about["claims"] = [
        claim for claim in attempt.about.get("claims", ()) if claim in stood or not done
    ]
    for block in done:
        attempt.write_json(blocks.name(block["block"]), block)
    processes = [timed for block in done for timed in block["processes"]]

    def write_design() -> None:
        design = {"conditions": conditions, "kept": len(done), "claims": claims}
        attempt.write_json(blocks.DESIGN, {"first_look": first_look(settings, processes), **design})

    write_design()  # after the kept blocks, so that an attempt which has it has them all

    # A program with no harness can't warm up inside its process. Its gate has run it once, which is the default.
    for gated in running.values():
        if not gated.has_harness and "warmups" in study.written.get("timing", {}):
            for _ in range(settings.warmups):
                shutil.rmtree(launch(context, gated, "timing").folder)

    count = len(done)
    while goes_on(settings, count, processes, is_settled):
        count += 1
        failed = {timed["variant"] for timed in processes if timed["fault"]}
        order = block_order([name for name in running if name not in failed], settings.seed, count)
        fresh = [_time(context, running[name]) for name in order]
        attempt.write_json(blocks.name(count), {"block": count, "processes": fresh})
        processes += fresh
        if count == 1:
            write_design()


def first_look(settings: Timing, processes: list[Timed]) -> int | None:
    """The blocks before the intervals are first looked at. The first block's length decides, and never its ratios."""
    if not settings.budget_s:
        return None
    first_block_ns = {timed["variant"]: timed.get("spent_ns", 0) for timed in reversed(processes)}
    is_slow = settings.processes * sum(first_block_ns.values()) / 1e9 > settings.budget_s
    return settings.least_processes if is_slow and settings.least_processes else settings.processes


def goes_on(settings: Timing, count: int, processes: list[Timed], is_settled: Settled | None) -> bool:
    """The stopping rule, after `count` blocks. It looks at the intervals only where their design allows for a look."""
    if settings.budget_s is None or is_settled is None:
        return count < settings.processes
    spent_s = sum(timed.get("spent_ns", 0) for timed in processes) / 1e9
    if count >= settings.processes and (count >= MOST_PROCESSES or spent_s + spent_s / count > settings.budget_s):
        return False
    return not (Design(first_look=first_look(settings, processes)).looks_at(count) and is_settled(processes))


def _time(context: Context, gated: Gated) -> Timed:
    study, start_ns = context.study, time.perf_counter_ns()
    warmups, repeated, loads = study.timing.warmups, study.timing.repetitions, study.timing.sweep.loads_of
    with gpu_conditions.gpus(study, gated.subject) as seen:
        run = launch(
            context, gated, "timing", warmups=warmups, repetitions=repeated, loads=loads(gated.subject.variant)
        )
    fault = recheck(context, gated, run)
    shutil.rmtree(run.folder)
    figures: Timed = {"metric_unit": ""}
    if gated.subject.metric and fault is None:
        try:
            figures = run.figures(gated.subject.metric)
        except ValueError as error:
            fault = context.attempt.scrubber.text(str(error))

    report, env = run.report, environment(context, gated.subject)
    repetitions = report.repetitions if report else [Repetition(run.finished.wall_ns)]
    return {
        "variant": gated.subject.variant,
        "fault": fault,
        "warmups": [asdict(repetition) for repetition in (report.warmups if report else [])],
        "repetitions": [asdict(repetition) for repetition in repetitions],
        "sweep": [asdict(repetition) for repetition in (report.sweep if report else [])],
        **figures,
        "batch": study.timing.batch,
        "graph": study.timing.graph,
        "cache": study.timing.cache,
        "floor_ns": report and report.floor_ns,
        "compiled": run.cache.compiled,
        **({"patched": True} if gated.to_paste else {}),
        "process_wall_ns": run.finished.wall_ns,
        "process_cpu_ns": run.finished.cpu_ns,
        "cpus": (report and report.cpus) or pinned_cpus(study) or process.allowed_cpus(),
        "threads": report and report.threads,
        "thread_limits": {name: env[name] for name in THREAD_VARIABLES if name in env},
        **seen,
        "spent_ns": time.perf_counter_ns() - start_ns,
    }
