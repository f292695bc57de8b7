"""Diagnose a trace."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuwhy.analysis.spans import Spans
from gpuwhy.analysis.timeline import causes, periods, window
from gpuwhy.analysis.timeline.details import groups, limits, stalls
from gpuwhy.analysis.timeline.details.operator_times import MOST_LISTED, OperatorTimes
from gpuwhy.analysis.timeline.model.costs import Model
from gpuwhy.analysis.timeline.model.events import Events, gather
from gpuwhy.analysis.timeline.model.one_offs import PROFILER, RARE_STALL
from gpuwhy.analysis.timeline.repair.mending import Mended, mend
from gpuwhy.analysis.timeline.replay.baseline import Baseline
from gpuwhy.analysis.timeline.replay.critical_path import PARTS, SCOPE, CriticalPath, critical_path
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.analysis.timeline.result import Diagnosis, Finding, OneOff, Option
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
) -> Examined:
    """`gathered` is the window's events and what repeats in them, where the caller has those already."""
    trace = mended.trace
    chosen = window.choose(trace, range_name)
    if chosen is None or chosen.spans.total == 0:
        limit = "The trace has no kernels, copies or graphs. Either the program ran none, or they were not traced."
        why, path_ns = [limit if chosen is None else "The window is empty."], dict.fromkeys(PARTS, 0)
        return Examined(
            Diagnosis(source=trace.source, gpus=trace.gpus, range=range_name, critical_path=path_ns, limits=why)
        )

    events, repeating = gathered or (gather(mended, chosen), None)
    graph = Graph(Model(mended, chosen, events))
    works, spans = events.works, chosen.spans
    unchanged = graph.replay(graph.model.costs)
    all_untraced_ns = None if untraced_ns is None else round(untraced_ns * chosen.repeats)
    # The replays and the critical path need nothing of each other, and NumPy lets two threads run.
    with ThreadPoolExecutor(1) as pool:
        replays = pool.submit(_predict, graph, all_untraced_ns)
        seen = works.kind != Work.MISSING
        busy = pool.submit(Spans.union, works.start[seen], works.end[seen])
        repeats = None if gathered else pool.submit(periods.find, events)
        path = critical_path(graph, unchanged)
        grouped, group_count = groups.find(graph, path, lambda: replays.result()[1])
    baseline, predictions = replays.result()
    totals, once, repeating = path.totals(), _one_offs(graph, path), repeats.result() if repeats else repeating
    busy_ns = int(spans.overlap(busy.result().start, busy.result().end).sum())
    has_work = busy_ns > 0 or bool(graph.model.work_inside.any())

    # Where other work hid the profiler's, the program is no quicker without it.
    profiler_ns = sum(cost.duration_ns for cost in once if cost.name.startswith((PROFILER, RARE_STALL)))
    profiler_ns = min(profiler_ns, max(baseline.already_ns, 0))
    correction = baseline.correction
    base_ns = correction.window_ns if correction else spans.total - profiler_ns
    predicted = _ranked(predictions, base_ns) if has_work else []
    recurring_ns = max(correction.window_ns if correction else spans.total - totals["one_off"], 1)
    findings = [finding for finding in predicted if finding.saved_ns >= LEAST_SAVING * recurring_ns]
    scope, reason = (
        _next_scope(findings, totals, recurring_ns) if has_work else (Diagnosis.next_scope, Diagnosis.next_scope_reason)
    )

    damage, stops = list(limits.damage(graph.model)), stalls.find(graph, path)
    times = OperatorTimes(graph.model)
    diagnosis = Diagnosis(
        source=trace.source,
        gpus=trace.gpus,
        range=range_name,
        instances=len(chosen.instances),
        window_start_ns=chosen.origin,
        window_ns=spans.total,
        saving_base_ns=base_ns,
        gpu_busy_ns=busy_ns,
        kernel_count=_kernel_count(trace, chosen),
        next_scope=scope,
        next_scope_reason=reason,
        findings=findings,
        negligible=[finding for finding in predicted if finding not in findings],
        operators=times.ranked[:MOST_LISTED],
        operator_count=len(times.ranked),
        utilisation=times.utilisation(base_ns),
        critical_path=totals,
        groups=grouped,
        group_count=group_count,
        one_offs=once,
        stalls=stops,
        steady=repeating[0] if repeating else None,
        tracing_correction=correction,
        damage=damage,
        limits=[
            *damage,
            *times.limits(),
            *limits.others(graph.model, totals, correction, totals["one_off"] - profiler_ns, stops),
        ],
    )
    return Examined(diagnosis, graph, path)


def _predict(graph: Graph, untraced_ns: int | None) -> tuple[Baseline, list[Finding]]:
    """Replay each cause's fix. The savings are in nanoseconds only, until their denominator is known."""
    baseline = Baseline(graph, untraced_ns)
    return baseline, [
        Finding(
            cause=name,
            saving=0.0,
            saved_ns=baseline.beyond(predicted.saved_ns),
            scope=cause.scope,
            summary=predicted.summary,
            fix=predicted.fix or cause.fix,
            site=predicted.site,
            code=predicted.code,
            options=[replace(each, saved_ns=baseline.beyond(each.saved_ns)) for each in predicted.options],
            all_sites_ns=baseline.beyond(predicted.all_sites_ns) if predicted.all_sites_ns else 0,
        )
        for name, cause in causes.load().items()
        for predicted in cause.predict(graph, baseline.costs)
    ]


def _ranked(findings: list[Finding], base_ns: int) -> list[Finding]:
    """Each saving as a share of `base_ns`, the largest first, however small."""

    def shared(fix: Finding | Option) -> dict[str, Any]:
        return {"saved_ns": min(fix.saved_ns, base_ns), "saving": min(fix.saved_ns, base_ns) / max(base_ns, 1)}

    def whole(found: Finding) -> Finding:
        options = [replace(each, **shared(each)) for each in found.options]
        return replace(found, **shared(found), options=options, all_sites_ns=min(found.all_sites_ns, base_ns))

    return sorted(map(whole, findings), key=lambda finding: -finding.saving)


def _kernel_count(trace: Trace, chosen: window.Window) -> int:
    start, end = (column(trace.work, edge) - chosen.origin for edge in ("start", "end"))
    return int(((column(trace.work, "kind") == Work.KERNEL) & chosen.touches(start, end)).sum())


def _next_scope(findings: list[Finding], totals: dict[str, int], recurring_ns: int) -> tuple[str, str]:
    window_ns = sum(totals.values())
    if findings and findings[0].saved_ns >= WORTH_FIXING * recurring_ns:
        top = findings[0]
        return top.scope, f"Removing {top.cause} would save {percent(top.saving)} of the window."
    times = {scope: sum(totals[part] for part in SCOPE if SCOPE[part] == scope) for scope in _SCOPE_WORDS}
    if 2 * (missing_ns := totals["missing"]) > recurring_ns:
        return "none", f"The trace has no records for {duration(missing_ns)} of its {duration(window_ns)}. Trace again."
    times["host"] += totals["unexplained"]
    scope = max(times, key=times.__getitem__)
    return scope, (
        f"{_SCOPE_WORDS[scope]} take {duration(times[scope])} of the critical path's {duration(window_ns)}, "
        f"and no fix on the timeline saves {WORTH_FIXING:.0%}."
    )


def _one_offs(graph: Graph, path: CriticalPath) -> list[OneOff]:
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
