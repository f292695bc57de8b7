"""Diagnose a trace."""

from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from gpuwhy.analysis.spans import Spans
from gpuwhy.analysis.timeline import causes, loader_pace, periods, step_time, whole_steps, window
from gpuwhy.analysis.timeline.causes import unfused_pointwise
from gpuwhy.analysis.timeline.details import groups, limits, stalls
from gpuwhy.analysis.timeline.details.operator_times import MOST_LISTED, OperatorTimes
from gpuwhy.analysis.timeline.model.costs import Model
from gpuwhy.analysis.timeline.model.events import Events, gather
from gpuwhy.analysis.timeline.model.one_offs import PROFILER, RARE_STALL
from gpuwhy.analysis.timeline.repair.mending import Mended, mend
from gpuwhy.analysis.timeline.replay import loops
from gpuwhy.analysis.timeline.replay.baseline import Baseline
from gpuwhy.analysis.timeline.replay.critical_path import PARTS, SCOPE, CriticalPath, critical_path
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.analysis.timeline.result import Diagnosis, Finding, OneOff, OperatorTime, joined
from gpuwhy.analysis.timeline.savings import Savings
from gpuwhy.analysis.timeline.together import Together
from gpuwhy.formats.traces.trace import Trace, Work, column
from gpuwhy.units import duration, percent

LEAST_SAVING = 0.02  # of the window without its one-off costs: below this, a prediction is within its own error
WORTH_FIXING = 0.15  # a finding this large decides where to look next
MOST_ONE_OFFS = 20
_SCOPE_WORDS = {"kernel": "Kernels", "transfer": "Copies and collectives", "host": "Calls and delays on the host"}


@dataclass(frozen=True)
class Examined:
    """A diagnosis, with what it was made from, for drawing and comparing."""

    diagnosis: Diagnosis
    graph: Graph | None = None
    path: CriticalPath | None = None
    baseline: Baseline | None = None
    together: Together | None = None

    def with_savings_of(self, combinations: Iterable[Sequence[str]]) -> Diagnosis:
        """Each is several of the fixes that gpuwhy can make."""
        found = {joined(names): self.together.saving(names) for names in combinations if self.together}
        known = {name: saving for name, saving in found.items() if saving is not None}
        return replace(self.diagnosis, combined=self.diagnosis.combined | known)


def examine(trace: Trace, range_name: str | None = None, untraced_ns: float | None = None) -> Examined:
    """Diagnose every instance of a range, or with none the whole span of GPU work.

    `untraced_ns` is what one instance takes with no profiler, where that is known.
    """
    return examine_mended(mend(trace), range_name, untraced_ns)


def examine_mended(
    mended: Mended,
    range_name: str | None = None,
    untraced_ns: float | None = None,
    gathered: tuple[Events, periods.Found | None] | None = None,
    step_ns: int | None = None,
    pace: loader_pace.Pace = loader_pace.UNKNOWN,
) -> Examined:
    """`gathered` is the window's events and what repeats in them, where the caller has those already.

    `step_ns` is the user's word for what one step takes with no profiler.
    """
    trace = mended.trace
    chosen = window.choose(trace, range_name)
    if chosen is None or chosen.spans.total == 0:
        limit = "The trace has no kernels, copies or graphs. Either the program ran none, or they were not traced."
        why, path_ns = (
            [limit if chosen is None else "The part of the trace to diagnose takes no time."],
            dict.fromkeys(PARTS, 0),
        )
        return Examined(
            Diagnosis(source=trace.source, gpus=trace.gpus, range=range_name, critical_path=path_ns, limits=why)
        )

    # NumPy lets two threads run, so the second takes whatever needs nothing of the first one's next step.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(loops.compiled, trace.calls.num_rows + 2 * trace.work.num_rows)
        model = Model(mended, chosen, gathered[0] if gathered else gather(mended, chosen), pace.timed)
        if gathered:
            model.repeating = gathered[1]
        known = pool.submit(groups.Surroundings, model)
        graph, spans = Graph(model, keeps_costs=model.pytorch), chosen.spans
        unchanged = graph.replay(model.costs)
        all_untraced_ns = None if untraced_ns is None else round(untraced_ns * chosen.repeats)
        if step_ns is not None:
            all_untraced_ns = step_time.of_window(graph, step_ns, pace.timed.fetch_ns)
        replays = pool.submit(Savings, graph, all_untraced_ns, pace)
        path = critical_path(graph, unchanged)
        of_path = pool.submit(lambda: (path.totals(), one_offs_on(graph, path), stalls.find(graph, path)))
        pool.submit(lambda: model.steps)  # the model keeps them
        on_gpu = pool.submit(_on_gpu, model)
        grouped, group_count = groups.find(
            graph, path, known.result(), lambda: replays.result().saved_ns("stream_dependency")
        )
    baseline, repeating = replays.result().baseline, model.repeating
    (busy_ns, kernel_count, times, ranked), (totals, once, stops) = on_gpu.result(), of_path.result()
    has_work = busy_ns > 0 or bool(model.work_inside.any())

    # Where other work hid the profiler's, the program is no quicker without it.
    profiler_ns = sum(cost.duration_ns for cost in once if cost.name.startswith((PROFILER, RARE_STALL)))
    profiler_ns = min(profiler_ns, max(baseline.once_ns, 0))
    # The program pays its other one-off costs with no profiler too, but a timing is of warm steps.
    kept_ns = baseline.once_ns - profiler_ns if all_untraced_ns is None else 0
    correction, base_ns = baseline.correction, baseline.window_ns + kept_ns
    predicted = replays.result().findings(kept_ns) if has_work else []
    recurring_ns = max(correction.window_ns if correction else spans.total - totals["one_off"], 1)
    findings = [finding for finding in predicted if finding.saved_ns >= LEAST_SAVING * recurring_ns]
    scope, reason = (
        _next_scope(findings, totals, recurring_ns) if has_work else (Diagnosis.next_scope, Diagnosis.next_scope_reason)
    )
    if model.pytorch and scope == "host" and not _decides(findings, recurring_ns) and 2 * busy_ns > recurring_ns:
        # The critical path is the traced one, on which the profiler's own time counts as the host's.
        scope = "kernel"
        reason = f"With no profiler, the GPU is busy for {percent(min(busy_ns / recurring_ns, 1))} of the time."

    together = replays.result().together(kept_ns)
    damage = list(limits.damage(model))
    diagnosis = Diagnosis(
        source=trace.source,
        gpus=trace.gpus,
        range=range_name,
        instances=len(chosen.instances),
        window_start_ns=chosen.origin,
        window_ns=spans.total,
        saving_base_ns=base_ns,
        gpu_busy_ns=busy_ns,
        kernel_count=kernel_count,
        kernels_beside_model=unfused_pointwise.kernels_beside(model) if model.pytorch and has_work else 0,
        next_scope=scope,
        next_scope_reason=reason,
        findings=findings,
        negligible=[finding for finding in predicted if finding not in findings],
        plan=together.plan(LEAST_SAVING * recurring_ns) if has_work else [],
        whole_steps=times.whole.steps if times.whole else None,
        operators=ranked[:MOST_LISTED],
        operator_count=len(ranked),
        utilisation=times.utilisation(base_ns),
        critical_path=totals,
        groups=grouped,
        group_count=group_count,
        one_offs=once,
        stalls=stops,
        steady=repeating[0] if repeating else None,
        step=step_time.step(model, all_untraced_ns or base_ns),
        tracing_correction=correction,
        damage=damage,
        limits=[
            *damage,
            *times.limits(),
            *limits.others(model, totals, correction, totals["one_off"] - profiler_ns, stops, step_ns is not None),
        ],
    )
    return Examined(diagnosis, graph, path, baseline, together)


def _on_gpu(model: Model) -> tuple[int, int, OperatorTimes, list[OperatorTime]]:
    """How long the GPU is busy in the window, how many kernels it runs, and their operators."""
    works, times = model.events.works, OperatorTimes(model, whole_steps.find(model))
    seen = works.kind != Work.MISSING
    busy = Spans.union(works.start[seen], works.end[seen])
    busy_ns = int(model.window.spans.overlap(busy.start, busy.end).sum())
    return busy_ns, _kernel_count(model.trace, model.window), times, times.ranked


def _kernel_count(trace: Trace, chosen: window.Window) -> int:
    start, end = (column(trace.work, edge) - chosen.origin for edge in ("start", "end"))
    return int(((column(trace.work, "kind") == Work.KERNEL) & chosen.touches(start, end)).sum())


def _decides(findings: list[Finding], recurring_ns: int) -> bool:
    return bool(findings) and findings[0].saved_ns >= WORTH_FIXING * recurring_ns


def _next_scope(findings: list[Finding], totals: dict[str, int], recurring_ns: int) -> tuple[str, str]:
    window_ns = sum(totals.values())
    if _decides(findings, recurring_ns):
        top = findings[0]
        return top.scope, f"{causes.load()[top.cause].label}: its fix would save {percent(top.saving)} of the time."
    times = {scope: sum(totals[part] for part in SCOPE if SCOPE[part] == scope) for scope in _SCOPE_WORDS}
    if 2 * (missing_ns := totals["missing"]) > recurring_ns:
        return "none", f"The trace has no records for {duration(missing_ns)} of its {duration(window_ns)}. Trace again."
    times["host"] += totals["unexplained"]
    scope = max(times, key=times.__getitem__)
    return scope, (
        f"{_SCOPE_WORDS[scope]} take {duration(times[scope])} of the critical path's {duration(window_ns)}, "
        f"and no fix that a trace can show saves {WORTH_FIXING:.0%}."
    )


def one_offs_on(graph: Graph, path: CriticalPath) -> list[OneOff]:
    time: Counter[str] = Counter()
    count: Counter[str] = Counter()
    for piece in np.flatnonzero(path.is_of("one_off") & (path.inside > 0)).tolist():
        key = int(path.node[piece]), bool(path.in_gap[piece])
        name = graph.model.one_offs.names.get(key, PROFILER)
        time[name] += int(path.inside[piece])
        count[name] += 1
    ranked = [OneOff(name, count[name], time[name]) for name in sorted(time, key=lambda name: (-time[name], name))]
    if rest := ranked[MOST_ONE_OFFS:]:
        return [*ranked[:MOST_ONE_OFFS], OneOff("others", sum(o.count for o in rest), sum(o.duration_ns for o in rest))]
    return ranked
