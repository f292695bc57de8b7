"""What the evidence can't show, or what may have disturbed it."""

import math
from collections.abc import Iterator
from statistics import median

from gpuwhy.claims import flags, requests, start_up, timings
from gpuwhy.claims.facts import Facts
from gpuwhy.claims.outcome import Timing
from gpuwhy.formats.sass import NO_KERNELS
from gpuwhy.statistics import intervals
from gpuwhy.study.metric import Metric
from gpuwhy.study.model import Basis
from gpuwhy.study.requests import TIMES, Time
from gpuwhy.units import counted, duration, percent

# From here up, the timer's own cost visibly pulls a ratio toward 1.
MOST_FLOOR_SHARE = 0.1
# A suggested batch brings the floor down to about this share.
WANTED_FLOOR_SHARE = 0.01
# One launch from Python costs up to about this much, so a longer kernel hides the next one's launch.
SHORT_KERNEL_NS = 30_000
# A GPU that is kept fed is busy for more of a batch than this.
LEAST_BUSY_SHARE = 0.7


def of_subject(facts: Facts, time: Basis = None) -> Iterator[str]:
    """Sentences that name no variant, so that one which holds for several variants can be said once."""
    if facts.failed:
        return
    if facts.gate.status == "none":
        yield "There is no gate, so nothing checks that the answer is right. Add a `gate` to the study."
    if facts.gate.reference == "baseline":
        yield "The gate's reference is the baseline's own output: it shows agreement, not correctness."
    if lent := [name for item in facts.of_stage("gate") for name in item.record.get("lent", ())]:
        yield f"The revision has no {', '.join(lent)}, so the checkout's was used, and no change in it is measured."
    if isinstance(time, Metric):
        yield f"The program measures its own {time.name}, and nothing checks what that figure covers."
        if len(medians := requests.metric_medians(facts)) > 1 and len(set(medians)) == 1:
            yield f"Each process gave the same {time.name}, so rounding may hide a change; print more digits."
    elif facts.subject.steps and not facts.gate.harness:
        yield "The program does not use PyTorch, so its steps were not timed. If it is in Python, `steps` can name one."
    elif not facts.gate.harness:
        yield start_up.limit(facts)
    yield from _of_timing(facts, time)
    if figures := timings.timed(facts):
        yield from _of_floor(figures)
        yield from _of_launch_cost(facts, figures)
    yield from _of_requests(facts, time)
    yield from _of_jit(facts)
    yield from _of_ranks(facts)
    if facts.capture and not facts.capture.warmed and not facts.found.ran_on:
        yield "The trace covers the whole process, with its start-up and first calls."
    if facts.repetitions and facts.repetitions.whole_graphs:
        yield "CUDA graphs were traced whole, so the kernels inside them are not counted."
    for profiled in facts.profiles:
        if limit := facts.why_no_counters(profiled):
            yield f"There are no counters for {profiled.name}: {limit}. Then rerun the profile stage."
    if facts.sample and facts.sample.limit:
        yield f"There are no PC samples: {facts.sample.limit}. Then rerun the sample stage."
    if facts.stalls and not facts.stalls.warmed:
        yield "The PC samples cover the whole process, with its start-up and first calls."
    yield from _of_sass(facts)


def _of_timing(facts: Facts, time: Basis) -> Iterator[str]:
    yield from (flag.text for flag in flags.of_subject(facts, time))
    compared = timings.timed(facts, time)
    if compared and (positions := intervals.outliers(compared.values)):
        far = ", ".join(f"{compared.shown(compared.values[at])} in block {at + 1}" for at in positions)
        which = f" of the {compared.name}" if compared.name else ""
        yield f"Outliers{which} were kept: {far}, against a median of {compared.shown(median(compared.values))}."


def _of_sass(facts: Facts) -> Iterator[str]:
    if facts.sass is None:
        return
    # A program that only calls libraries has none, and misses nothing until one of their kernels is profiled.
    if (limit := facts.sass.limit) and (limit != NO_KERNELS or facts.subject.build or facts.profiles):
        yield f"There is no SASS: {limit}."
    if omitted := facts.sass.omitted:
        yield f"The SASS leaves out {counted(omitted, 'kernel')}: those that took the least time, or did not run."


def _of_requests(facts: Facts, time: Basis) -> Iterator[str]:
    served = requests.served(facts)
    if served and (failed := served.offered - served.completed):
        yield f"{failed:,} of {counted(served.offered, 'request')} failed, and are in no percentile or rate."
    if not isinstance(time, Time):
        return
    if facts.processes and not timings.timed(facts, time):
        yield f"A timed process has no completed request with a {TIMES[time.of]}, so nothing is compared by it."
    if served and facts.diagnosis and not facts.phases:
        yield "The trace does not mark the requests, so no saving of a request's time is predicted from it."


def _of_floor(figures: Timing) -> Iterator[str]:
    if not figures.floor_ns or figures.floor_ns < MOST_FLOOR_SHARE * figures.repetition_ns:
        return
    # The work's own time is lost in the floor's noise below about a tenth of it.
    work_ns = max(figures.repetition_ns - figures.floor_ns, figures.floor_ns / 10)
    batch = 10 ** math.ceil(math.log10(figures.batch * figures.floor_ns / (WANTED_FLOOR_SHARE * work_ns)))
    # Only the first run of a batch would be cold.
    remedy = "Judge by `gpu.event_ns`" if figures.cache == "cold" else f"Set `timing: {{batch: {batch}, graph: true}}`"
    yield (
        f"The time is near the timer's floor: an empty repetition takes {duration(figures.floor_ns)}, and this one "
        f"{duration(figures.repetition_ns)}. {remedy}."
    )


def _of_launch_cost(facts: Facts, figures: Timing) -> Iterator[str]:
    """Tracing slows launches but hardly kernels, so the traced busy time is set against the untraced whole."""
    if figures.batch == 1 or figures.graph or not facts.repetitions:
        return
    kernels = facts.repetitions.kernel.values()
    count, total_ns = sum(sum(each.count) for each in kernels), sum(sum(each.total_ns) for each in kernels)
    busy_ns = median(facts.repetitions.busy_ns)
    if total_ns < SHORT_KERNEL_NS * count and busy_ns < LEAST_BUSY_SHARE * figures.repetition_ns:
        yield (
            f"The batch is still bound by launch cost: the GPU is busy for {duration(busy_ns)} of its "
            f"{duration(figures.repetition_ns)} ({percent(busy_ns / figures.repetition_ns)}). "
            "Set `timing: {graph: true}`."
        )


def _of_ranks(facts: Facts) -> Iterator[str]:
    if (found := facts.found).ranks and len(found.ranks) < found.world_size:
        yield f"Only {len(found.ranks)} of the {found.world_size} ranks were measured: those that took steps here."


def _of_jit(facts: Facts) -> Iterator[str]:
    if facts.gate.jit and (names := facts.gate.jit.elsewhere):
        yield f"`env` sets {' and '.join(names)}, so nothing checks that each stage ran the same JIT code."
    remedy = "Make the first run compile all that later ones need, from sources that don't change between processes."
    if count := sum(bool(timed.compiled) for timed in facts.processes):
        yield (
            f"{counted(count, 'timed process', 'timed processes')} of {len(facts.processes)} compiled or tuned code "
            f"that the gate's cache lacks, so they may not all have run the same code. {remedy}"
        )
    if facts.capture and facts.capture.compiled:
        yield f"The traced process compiled or tuned code anew, so it may not show the timed code. {remedy}"
