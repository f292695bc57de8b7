"""One step's time, as traced and with no profiler."""

from gpuwhy.analysis.timeline.model.costs import Model
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.analysis.timeline.result import Step
from gpuwhy.analysis.timeline.steps import REPEATING
from gpuwhy.errors import GpuwhyError
from gpuwhy.units import duration

# Beyond these, a stated time is of other work. Processes differ by less, and tracing slows no kernel by so much.
MOST_OF_TRACED = 1.5
LEAST_OF_GPU_WORK = 0.75


def of_window(graph: Graph, step_ns: int, fetch_ns: float = 0.0) -> int:
    """What the window takes with no profiler, by the user's word for one step.

    `fetch_ns` of that step is known to go in waits for a loader, which the traced steps may have been spared.
    """
    model = graph.model
    steps, said = model.steps, f"the step time, {duration(step_ns)},"
    which = "No steps are marked, so the whole trace counts as one. Mark them, and give --range."
    which = f"A step is {_in_words(steps.marked_by)}; --range names another." if steps.marked_by else which
    if step_ns - fetch_ns > MOST_OF_TRACED * (traced_ns := model.window.spans.total / steps.count):
        raise GpuwhyError(
            f"{said} is far longer than a traced step's {duration(traced_ns)}, and tracing only adds time. "
            f"Check its unit, and that it leaves out the warm-up. {which}"
        )
    if step_ns < LEAST_OF_GPU_WORK * (busy_ns := graph.busiest_stream_ns(model.costs) / steps.count):
        raise GpuwhyError(
            f"{said} is shorter than the {duration(busy_ns)} for which a step keeps the GPU busy. "
            f"Check its unit, and wait for the GPU before you read the clock. {which}"
        )
    return round(step_ns * steps.count)


def step(model: Model, untraced_ns: int) -> Step:
    """`untraced_ns` is the window's."""
    count = model.steps.count
    return Step(count, round(model.window.spans.total / count), round(untraced_ns / count), model.steps.marked_by)


def _in_words(marked_by: str) -> str:
    return f"one cycle of {marked_by}" if marked_by == REPEATING else f'one "{marked_by}"'
