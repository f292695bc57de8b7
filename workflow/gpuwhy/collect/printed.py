"""Read the study's metric from one process."""

from statistics import median
from typing import Any

from gpuwhy.collect.launch import Run
from gpuwhy.study.metric import Metric
from gpuwhy.study.readings import Reading


def values(metric: Metric, run: Run) -> dict[str, Any]:
    """Each time that it was given, and their unit. Raises ValueError, with the cause, where they can't be compared."""
    repetitions = run.report.repetitions if run.report and not metric.pattern else []
    given = (each.metrics[metric.name] for each in repetitions if metric.name in each.metrics)
    found = [Reading(each.value, each.unit) for each in given]
    for stream in (run.stdout, run.finished.stderr):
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
