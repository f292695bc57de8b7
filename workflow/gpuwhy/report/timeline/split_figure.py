"""The one bar that shows where a step's time goes."""

from collections import Counter
from collections.abc import Iterator, Mapping
from statistics import fmean

from gpuwhy.analysis.ranks.result import JobDiagnosis
from gpuwhy.analysis.timeline import causes
from gpuwhy.analysis.timeline.model.one_offs import PROFILER, RARE_STALL
from gpuwhy.analysis.timeline.replay.critical_path import OFF_GPU
from gpuwhy.analysis.timeline.result import Diagnosis, View
from gpuwhy.report.render.blocks import LEAST_REST, REST_COLOUR, Share, Span, Split, Strong
from gpuwhy.report.timeline import legend
from gpuwhy.report.timeline.answer import Answer
from gpuwhy.units import duration

LEAST_SHARE = 0.02  # of the step: smaller parts are shown together
NOTABLY_MORE = 0.05  # of the step: a saving that exceeds its part of the bar by this much is explained
_SLOWED_BY_TRACING = ("launch_overhead", "host_work")
_COPIES_OF = ("blocking_sync", "data_loading")  # causes on the CPU whose work on the GPU is copies


def split(diagnosis: Diagnosis, view: View | None, *of: Span) -> Iterator[Split]:
    """`of` ends the title. There is no bar where the trace has no time to split."""
    said = Answer(diagnosis)
    if isinstance(diagnosis, JobDiagnosis):
        step_ns, parts, note = _of_job(diagnosis)
    elif diagnosis.window_ns:
        step_ns, (parts, of_cause) = said.step.untraced_ns, _of_trace(diagnosis, view, said.busy)
        idle = "Idle time is divided by what the GPU waited for in the trace." * (said.busy < 1 - LEAST_SHARE)
        note = " ".join(filter(None, [idle, _beyond_the_bar(said, of_cause)]))
    else:
        return
    shown = [each for each in parts if each[1] >= LEAST_SHARE]
    if (rest := 1 - sum(share for _, share, _ in shown)) >= LEAST_REST:
        shown.append(("Everything else", rest, REST_COLOUR))
    title = Strong("Where a step's time goes" if said.step.marked_by else "Where the time goes")
    yield Split([title, *of], [Share(label, share, duration(share * step_ns), c) for label, share, c in shown], note)


def _beyond_the_bar(said: Answer, of_cause: Mapping[str, float]) -> str | None:
    """Why a fix saves more than the share that the bar gives its cause."""
    more = (each for each in said.findings() if each.fix.saving > of_cause.get(each.cause, 0) + NOTABLY_MORE)
    if not (names := ", ".join(dict.fromkeys(legend.label(each.cause).lower() for each in more))):
        return None
    return (
        f"A fix can save more than its cause's part of the bar (here: {names}). It also removes time that the bar "
        "counts under other names, such as launching kernels and waiting."
    )


def _of_trace(
    diagnosis: Diagnosis, view: View | None, busy: float
) -> tuple[list[tuple[str, float, str]], dict[str, float]]:
    """The bar's parts, and the share of each cause in them."""
    step = Answer(diagnosis).step
    gpu_ns = Counter[str]()
    for part, ns in (view.gpu_ns if view and view.gpu_ns else {"": 1}).items():
        gpu_ns[part if part not in OFF_GPU else "transfer" if part in _COPIES_OF else "kernel"] += ns
    on_gpu = _scaled(gpu_ns, busy)
    waits = {part: float(diagnosis.critical_path.get(part, 0)) for part in OFF_GPU}
    # A timing is of warm steps. An estimate has the program's one-off costs, but not the profiler's.
    timed = diagnosis.tracing_correction and not diagnosis.tracing_correction.estimated
    own = (each.duration_ns for each in diagnosis.one_offs if not each.name.startswith((PROFILER, RARE_STALL)))
    waits["one_off"] = 0 if timed else sum(own)
    # The profiler slows the CPU's calls and Python, so those get the idle time that the other waits leave.
    slowed = {part: waits.pop(part) for part in _SLOWED_BY_TRACING}
    taken = min(sum(waits.values()) / max(step.count * step.untraced_ns, 1), 1 - busy)
    idle = _scaled(waits, taken) | _scaled(slowed, 1 - busy - taken)

    has_kinds = any(on_gpu.get(name, 0) >= LEAST_SHARE for name, cause in causes.load().items() if cause.changes)

    def named(state: str, part: str) -> str:
        words = "Other kernels" if part == "kernel" and has_kinds else legend.label(part)
        words = words if words[:2].isupper() else words[:1].lower() + words[1:]
        return f"GPU {state}" + f" ({words})" * bool(words)

    parts = [
        (named(state, part), share, legend.colour(part or "kernel"))
        for state, shares in (("busy", on_gpu), ("idle", idle))
        for part, share in sorted(shares.items(), key=lambda item: -item[1])
    ]
    return parts, {part: on_gpu.get(part, 0) + idle.get(part, 0) for part in on_gpu | idle}


def _scaled(weights: Mapping[str, float], total: float) -> dict[str, float]:
    return {part: total * weight / sum(weights.values()) for part, weight in weights.items() if weight}


def _of_job(job: JobDiagnosis) -> tuple[float, list[tuple[str, float, str]], str]:
    ranks = [each for each in job.ranks if each.rank not in job.stragglers] or job.ranks
    step_ns = max(fmean(each.step_ns for each in ranks), 1)
    compute = fmean(each.compute_ns for each in ranks) / step_ns
    exposed = fmean(each.exposed_ns for each in ranks) / step_ns
    other = "GPU idle" if job.gpu_busy_ns else "Other work, such as loading data"
    parts = [
        (legend.label("compute"), compute, legend.colour("compute")),
        ("In collectives, or waiting there for other ranks", exposed, legend.colour("collective_wait")),
        (other, 1 - compute - exposed, REST_COLOUR),
    ]
    whose = "the ranks that are not late" if len(ranks) < len(job.ranks) else "all ranks"
    return step_ns, parts, f"The mean of {whose}, under the profiler. A collective beside compute counts as computing."
