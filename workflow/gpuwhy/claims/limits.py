"""What the evidence can't show, or what may have disturbed it."""

from collections.abc import Iterator

from gpuwhy.claims import timings
from gpuwhy.claims.facts import Facts
from gpuwhy.units import duration

# Throttling for less than this share of a process's life can't move a median.
LEAST_THROTTLED_SHARE = 0.01


def of_subject(facts: Facts) -> Iterator[str]:
    """Sentences that name no variant, so that one which holds for several variants can be said once."""
    if facts.failed:
        return
    if facts.gate["status"] == "none":
        yield "There is no gate, so nothing checks that the answer is right."
    if facts.gate["reference"] == "baseline":
        yield "The gate's reference is the baseline's own output: it shows agreement, not correctness."
    if not facts.gate["harness"]:
        yield "The program has no harness, so each timing is of a whole process, start-up included."
    yield from _of_timing(facts)
    if facts.capture and not facts.capture["warmed"]:
        yield "The capture covers the whole process, with its start-up and first calls."
    if facts.repetitions and facts.repetitions["whole_graphs"]:
        yield "CUDA graphs were traced whole, so the kernels inside them are not counted."
    for profiled in facts.profiles:
        if profiled["limit"]:
            yield f"There are no counters for {profiled['name']}: {profiled['limit']}. Then rerun the profile stage."
    if facts.sass and facts.sass["limit"]:
        yield f"There is no SASS: {facts.sass['limit']}."


def _of_timing(facts: Facts) -> Iterator[str]:
    states = [timed[when] for timed in facts.processes for when in ("gpu_before", "gpu_after") if timed[when]]
    reasons = {reason for state in states for reason in state["throttled"]}
    for timed in facts.processes:
        least_ns = LEAST_THROTTLED_SHARE * timed["process_wall_ns"]
        reasons |= {reason for reason, time_ns in timed["throttled_ns"].items() if time_ns > least_ns}
    if reasons:
        yield f"The GPU was throttled while timing ({', '.join(sorted(reasons))}), so times may not repeat."
    if any(state["other_processes"] for state in states):
        yield "Another process was on the GPU while timing; time it again on an idle one."
    if (figures := timings.timed(facts)) and figures.outliers:
        far = ", ".join(
            f"{duration(figures.process_medians_ns[block - 1])} in block {block}" for block in figures.outliers
        )
        yield f"Outliers were kept: {far}, against a median of {duration(figures.wall_ns)}."
