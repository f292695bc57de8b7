"""A diagnosis in words, and on one screen of a terminal."""

import re
import textwrap
from collections.abc import Iterator

from gpuwhy.analysis.ranks.result import JobDiagnosis
from gpuwhy.analysis.timeline.result import Against, Change, Diagnosis, Group, KernelChange, OperatorChange, StartUp
from gpuwhy.formats.names import kernel_name
from gpuwhy.report.ranks import job_text, job_words
from gpuwhy.report.render.terminal import WIDTH
from gpuwhy.report.timeline import answer, legend
from gpuwhy.report.timeline.answer import Advice, Answer, Fix, Row
from gpuwhy.units import counted, duration, percent, printable, shortened

SHOWN = 3  # of each list, so that the whole fits one screen
OPERATORS_SHOWN = 8
TIME_WIDTH = 10


def window(diagnosis: Diagnosis) -> str:
    what = "from the GPU's first work to its last"
    if diagnosis.range is not None:
        what = f'{counted(diagnosis.instances, "run")} of "{shortened(diagnosis.range, 40)}"'
    total, busy = diagnosis.window_ns, diagnosis.gpu_busy_ns
    return (
        f"The diagnosed time is {duration(total)} ({what}). The GPU is busy for {duration(busy)}, "
        f"{percent(busy / max(total, 1))} of it, with {counted(diagnosis.kernel_count, 'kernel')}."
    )


def steady(diagnosis: Diagnosis) -> str | None:
    if (part := diagnosis.steady) is None:
        return None
    return (
        f"From {duration(part.start_ns)} to {duration(part.end_ns)}, a cycle of {duration(part.period_ns)} "
        f"and {counted(part.operations, 'GPU operation')} repeats {part.repeats:,} times."
    )


def _plain(part: str) -> str:
    return legend.label(part).lower()


def critical_path(diagnosis: Diagnosis | StartUp, least: float = 0.001) -> str:
    parts = sorted(diagnosis.critical_path.items(), key=lambda item: -item[1])
    total = max(sum(diagnosis.critical_path.values()), 1)
    return ", ".join(f"{_plain(name)} {percent(time / total)}" for name, time in parts if time >= least * total)


def apart(diagnosis: Diagnosis) -> dict[str, str | None]:
    """The long stalls, and the start-up. A stall with no known cause is told of in a limit."""
    stalls = [stall for stall in diagnosis.stalls if stall.cause != "unexplained"]
    said = {"Long stalls": " ".join(f"{each.in_words()} ({_plain(each.cause)})." for each in stalls) or None}
    if start_up := diagnosis.start_up:
        longest = "".join(f" Its longest stall is {each.in_words()}." for each in start_up.stalls[:1])
        spent = critical_path(start_up, least=0.05)
        said["Start-up"] = f"{duration(start_up.duration_ns)} before the steps, of which {spent}.{longest}"
    return said


def other_limits(diagnosis: Diagnosis) -> list[str]:
    return [limit for limit in diagnosis.limits if limit not in diagnosis.damage]


def context(group: Group) -> str:
    return "; ".join(filter(None, [group.range, group.operator]))


def kernels(names: list[str]) -> str:
    return " + ".join(dict.fromkeys(shortened(kernel_name(name), WIDTH) for name in names)) or "nothing"


def signed(ns: float) -> str:
    return ("+" if ns > 0 else "−" if ns < 0 else "") + duration(abs(ns))


def operator(change: OperatorChange) -> str:
    was = f" (was {answer.dtypes(change.old_dtypes)})" * bool(change.old_dtypes)
    return f"{change.name} {answer.inputs(change.shapes, change.dtypes)}".strip() + was


def terminal(name: str, diagnosis: Diagnosis, *, has_page: bool = False) -> str:
    about, more = [diagnosis.source, *diagnosis.gpus], None
    if isinstance(diagnosis, JobDiagnosis):
        about, lines = [job_words.extent(diagnosis), *about], _of_job(diagnosis)
        more = "More: --html PAGE draws a map of ranks by steps, and --json gives all the details as data."
    elif diagnosis.against:
        lines = _compared(diagnosis.against, diagnosis)
    else:
        lines = _diagnosed(diagnosis)
        if diagnosis.window_ns:
            more = "More: --html PAGE draws the timeline and gives all the details, and --json gives them as data."
    return "\n".join([_filled(f"{name}: {', '.join(about)}"), *lines, *([more] if more and not has_page else [])])


def _filled(text: str, indent: int = 0, hanging: int = 3) -> str:
    first, later = " " * indent, " " * hanging
    return textwrap.fill(printable(text), WIDTH, initial_indent=first, subsequent_indent=later, break_on_hyphens=False)


def _findings(said: Answer, verdict: str = "") -> Iterator[str]:
    yield from (_filled(answer.damaged(damage)) for damage in said.diagnosis.damage)
    yield _filled(f"{said.opening()} {verdict}")
    best = answer.best_fix(findings := said.findings())
    for rank, advice in enumerate(findings, 1):
        yield from _advice(rank, advice, best)
    if closing := said.closing():
        yield from ("", _filled(closing))
    if title := said.plan_title():
        yield from ("", _filled(f"{title}. {answer.IN_ORDER}"))
        shown = {fix.code for rank, each in enumerate(findings, 1) for _, fix in _fixes(rank, each, best)}
        for fix in said.plan():
            yield _filled(f"{duration(fix.after_ns):>{TIME_WIDTH}}  {fix.words}", 0, TIME_WIDTH + 2)
            yield from _code(fix, TIME_WIDTH + 6) if fix.code not in shown else ()


def _of_job(job: JobDiagnosis) -> Iterator[str]:
    yield from (*_findings(Answer(job), job_words.verdict(job)), *job_text.tables(job), "")
    notes = [job_words.clocks(job), job_words.skipped(job), *(f"Limit: {limit}" for limit in other_limits(job))]
    yield from map(_filled, filter(None, notes))


def _diagnosed(diagnosis: Diagnosis) -> Iterator[str]:
    said = Answer(diagnosis)
    yield from _findings(said)
    # The screen that the findings leave goes to the operators.
    if rows := said.operators(max(OPERATORS_SHOWN - len(diagnosis.findings), SHOWN + 1)):
        yield from ("", f"{said.operators_title()}:", *_operators(rows))
    yield from map(_filled, filter(None, [said.utilisation()]))
    yield ""
    yield from _gaps(said)
    yield from map(_filled, _details(diagnosis))


def _advice(rank: int, advice: Advice, best: Fix | None) -> Iterator[str]:
    yield ""
    yield _filled(f"{rank}. {advice.label} ({advice.cause}): {advice.fix.gain}")
    yield _filled(f"In `{advice.site}`. " * bool(advice.site) + advice.seen, 3)
    for lead, fix in _fixes(rank, advice, best):
        yield from (_filled(f"{lead} {fix.words}", 3), *_code(fix, 7))


def _fixes(rank: int, advice: Advice, best: Fix | None) -> list[tuple[str, Fix]]:
    return [("Fix:", advice.fix), *((lead, fix) for lead, fix in advice.others() if rank == 1 or fix is best)]


def _code(fix: Fix, indent: int) -> list[str]:
    return [" " * indent + printable(line) for line in (fix.code or "").splitlines()]


def _operators(rows: list[Row]) -> Iterator[str]:
    cells = [("share", "time", "calls", "of peak", "operator", "where")]
    cells += [(r.share, r.time, r.calls, r.peak, f"{r.name} {r.inputs}".strip(), _brief(r.site)) for r in rows]
    *numbers, names, sites = (max(map(len, column)) * any(column[1:]) for column in zip(*cells, strict=True))
    room = WIDTH - sum(width + 2 for width in numbers if width) - 4
    names = min(names, max(room - sites, room * 2 // 3))
    for *figures, name, site in cells:
        shown = "".join(f"  {cell:>{width}}" for cell, width in zip(figures, numbers, strict=True) if width)
        yield f"{shown}  {shortened(name, names):<{names}}  {shortened(site, room - names) * bool(sites)}".rstrip()


def _brief(site: str) -> str:
    """A file and its line, or the innermost module."""
    return re.sub(r"^\S*/|(?<=\d) \(.*\)$", "", site)


def _gaps(said: Answer) -> Iterator[str]:
    """With no line of code to name, the kernels on either side of a gap tell where it is."""
    if any(each.site and each.code for each in said.diagnosis.findings) or any(
        each.shapes for each in said.diagnosis.operators
    ):
        return
    if groups := list(said.gaps().values())[:SHOWN]:
        yield "The GPU's largest waits, summed over all the diagnosed time:"
    for group in groups:
        where = f", in {shortened(context(group), 50)}" if context(group) else ""
        pair = f"{shortened(group.producer, WIDTH)} → {shortened(group.consumer, WIDTH)}"
        what = f"{duration(group.added_ns)} in {group.count:,} × {group.kind} ({_plain(group.cause)})"
        yield _filled(f"{what}: {pair}{where}", 2, 6)
        yield shortened(f"      {'; '.join(filter(None, [group.dependency, group.filled_by]))}", WIDTH)


def _details(diagnosis: Diagnosis) -> Iterator[str]:
    if once := [each for each in diagnosis.one_offs if each.duration_ns >= answer.LEAST_SHARE * diagnosis.window_ns]:
        costs = "; ".join(f"{duration(each.duration_ns)}, {shortened(each.name)}" for each in once[:SHOWN])
        yield f"One-off costs: {costs}."
    yield from (f"{title}: {words}" for title, words in apart(diagnosis).items() if words)
    yield from (f"Limit: {limit}" for limit in other_limits(diagnosis))


def _compared(against: Against, diagnosis: Diagnosis) -> Iterator[str]:
    def renamed(change: KernelChange) -> str:
        if change.old == change.new:
            return kernels(change.new)
        grounds = f" (matched by {change.matched_by})" * bool(change.matched_by)
        return f"{kernels(change.old)} → {kernels(change.new)}{grounds}"

    yield from map(_filled, [*answer.changed(against), *map(answer.damaged, diagnosis.damage)])
    splits: dict[str, list[tuple[str, Change | KernelChange | OperatorChange]]] = {
        "By operator and shape, in GPU time": [(operator(each), each) for each in against.by_operator],
        "By cause, on the critical path": [(legend.label(each.name), each) for each in against.by_cause],
        "By range, on the critical path": [(shortened(each.name), each) for each in against.by_range],
        "By kernel, in GPU time": [(renamed(each), each) for each in against.by_kernel],
        "Kernels in only one of the traces": [(renamed(each), each) for each in against.unmatched],
    }
    least_ns = answer.LEAST_SHARE * max(against.old_ns, against.new_ns)
    for title, rows in splits.items():
        shown = [(name, each) for name, each in rows if abs(each.change_ns) >= least_ns][: SHOWN + 1]
        if shown and not (title.startswith("By range") and len(rows) == 1):
            yield from ("", f"{title}{f' ({len(shown)} of {len(rows):,})' * (len(shown) < len(rows))}:")
            for name, each in shown:
                times = f"{duration(each.old_ns)} → {duration(each.new_ns)}"
                yield shortened(f"  {signed(each.change_ns):>9}  {times:<17}  {name}", WIDTH)
    left = [f"What is left: {advice.headline()}" for advice in Answer(diagnosis).findings()[:1]]
    if rest := [*left, *(f"Limit: {limit}" for limit in against.limits)]:
        yield from ("", *map(_filled, rest))
