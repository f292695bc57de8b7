"""A program with no harness is timed whole. How much of that is start-up, and what can still be said?"""

from statistics import median

from gpuwhy.claims.facts import Facts
from gpuwhy.units import duration, percent

WHOLE_PROCESS = "process"  # a boundary of this name says that start-up is part of the question
MOST_SHARE = 0.5  # from here up, a change of twice the margin in the rest can hide inside the margin
REMEDY = "Read a figure that the program prints with `metric:`, give it a harness, or make it run longer."


def share(facts: Facts) -> float | None:
    """Of a process's time, that outside the diagnosed window. None where no capture of the whole process shows it."""
    if facts.gate.harness or facts.subject.steps or not (facts.diagnosis and facts.capture) or facts.capture.warmed:
        return None
    window_ns, before_ns = facts.diagnosis.saving_base_ns, facts.diagnosis.window_start_ns
    # Tracing lengthens the window, so the trace's own proportion bounds it too.
    return 1 - window_ns / max(_process_ns(facts), before_ns + window_ns, 1)


def dominates(facts: Facts) -> bool:
    return (share(facts) or 0) >= MOST_SHARE


def may_dominate(facts: Facts) -> bool:
    if share(facts) is not None:
        return dominates(facts)
    return not facts.gate.harness and facts.subject.boundary.name != WHOLE_PROCESS


def limit(facts: Facts) -> str:
    whole = "The program has no harness, so each timing is of a whole process, start-up included."
    if (part := share(facts)) is None:
        return whole
    remedy = f" {REMEDY}" * dominates(facts)
    return f"{whole} Start-up and exit are about {percent(part)} of its {duration(_process_ns(facts))}.{remedy}"


def why_not_same(*pair: Facts) -> str:
    if any(map(dominates, pair)):
        return f"The whole processes take the same time, but start-up is most of it, and can hide a change. {REMEDY}"
    return (
        f"The whole processes take the same time, but start-up may be most of it, and can hide a change. {REMEDY} "
        f"If the whole process is what matters, set `boundary: {{name: {WHOLE_PROCESS}}}`."
    )


def _process_ns(facts: Facts) -> float:
    return float(median(timed.process_wall_ns for timed in facts.processes))
