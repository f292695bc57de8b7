"""A diagnosis in words, and on one screen of a terminal."""

import textwrap
from collections.abc import Iterator

from gpuwhy.analysis.timeline.result import Against, Change, Diagnosis, Group, KernelChange, StartUp
from gpuwhy.formats.names import kernel_name
from gpuwhy.units import counted, duration, percent, printable, shortened

WIDTH = 118
SHOWN = 3  # of each list, so that the whole fits one screen


def window(diagnosis: Diagnosis) -> str:
    what = "the span of GPU work"
    if diagnosis.range is not None:
        what = f'{counted(diagnosis.instances, "instance")} of "{shortened(diagnosis.range, 40)}"'
    total, busy = diagnosis.window_ns, diagnosis.gpu_busy_ns
    return (
        f"The window is {duration(total)} ({what}). The GPU is busy for {duration(busy)}, "
        f"{percent(busy / max(total, 1))} of it, with {counted(diagnosis.kernel_count, 'kernel')}."
    )


def saving_base(diagnosis: Diagnosis) -> str:
    if diagnosis.saving_base_ns == diagnosis.window_ns:
        return "the window"
    return f"the {duration(diagnosis.saving_base_ns)} that the window takes without the profiler's share"


def steady(diagnosis: Diagnosis) -> str | None:
    if (part := diagnosis.steady) is None:
        return None
    return (
        f"From {duration(part.start_ns)} to {duration(part.end_ns)}, a period of {duration(part.period_ns)} "
        f"and {counted(part.operations, 'GPU operation')} repeats {part.repeats:,} times."
    )


def critical_path(diagnosis: Diagnosis | StartUp, least: float = 0.001) -> str:
    parts = sorted(diagnosis.critical_path.items(), key=lambda item: -item[1])
    total = max(sum(diagnosis.critical_path.values()), 1)
    return ", ".join(f"{name} {percent(time / total)}" for name, time in parts if time >= least * total)


def apart(diagnosis: Diagnosis) -> dict[str, str | None]:
    """The long stalls, and the start-up. A stall with no known cause is told of in a limit."""
    stalls = [stall for stall in diagnosis.stalls if stall.cause != "unexplained"]
    said = {"Long stalls": " ".join(f"{each.in_words()} ({each.cause})." for each in stalls) or None}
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


def terminal(name: str, diagnosis: Diagnosis) -> str:
    lines = _compared(diagnosis.against) if diagnosis.against else _diagnosed(diagnosis)
    head = f"{name}: {', '.join([diagnosis.source, *diagnosis.gpus])}"
    return "\n".join(textwrap.fill(printable(line), WIDTH, subsequent_indent="      ") for line in (head, *lines))


def _diagnosed(diagnosis: Diagnosis) -> Iterator[str]:
    yield from (f"Damaged trace: {damage}" for damage in diagnosis.damage)
    if diagnosis.window_ns:
        yield window(diagnosis)
        yield from filter(None, [steady(diagnosis)])
        yield f"Critical path, of the window: {critical_path(diagnosis)}."
        yield ""
        yield (
            f"Predicted savings, of {saving_base(diagnosis)}. They do not add up."
            if diagnosis.findings
            else "No fix on the timeline saves 2%."
        )
    for rank, finding in enumerate(diagnosis.findings):
        summary = finding.summary if rank < SHOWN else ""
        yield f"  {percent(finding.saving):>6}  {finding.cause}: {summary}".rstrip(": ")
        if rank == 0:
            yield f"          Fix: {finding.fix}"
    if groups := diagnosis.groups[:SHOWN]:
        yield ""
        yield f"What repeats and adds to the critical path ({len(groups)} of {diagnosis.group_count:,} groups):"
    for group in groups:
        where = f", in {shortened(context(group), 50)}" if context(group) else ""
        pair = f"{shortened(group.producer, WIDTH)} → {shortened(group.consumer, WIDTH)}"
        what = f"{group.count:,} × {group.kind} ({group.cause})"
        yield f"  {duration(group.added_ns):>8}  {what}: {pair}{where}"
        yield shortened(f"            {'; '.join(filter(None, [group.dependency, group.filled_by]))}", WIDTH)
    yield ""
    if once := diagnosis.one_offs[:SHOWN]:
        yield "One-off costs: " + "; ".join(f"{duration(o.duration_ns)}, {shortened(o.name)}" for o in once) + "."
    yield from (f"{title}: {words}" for title, words in apart(diagnosis).items() if words)
    yield f"Next scope: {diagnosis.next_scope}. {diagnosis.next_scope_reason}"
    yield from (f"Limit: {limit}" for limit in other_limits(diagnosis))


def _compared(against: Against) -> Iterator[str]:
    def row(change: Against | Change | KernelChange, name: str) -> str:
        return f"  {signed(change.change_ns):>10}  {name}: {duration(change.old_ns)} → {duration(change.new_ns)}"

    yield row(against, "one instance" if against.per == "instance" else "the window")
    for by, split in (("cause", against.by_cause), ("range", against.by_range)):
        yield f"By {by}, on the critical path:"
        yield from (row(change, shortened(change.name)) for change in split[: SHOWN + 1])
    for title, changes in (
        ("By kernel, in GPU time", against.by_kernel),
        ("Kernels with no counterpart", against.unmatched),
    ):
        if changes:
            yield f"{title}:" if len(changes) <= SHOWN + 1 else f"{title} ({SHOWN + 1} of {len(changes):,}):"
        for change in changes[: SHOWN + 1]:
            renamed = f"{kernels(change.old)} → {kernels(change.new)}"
            grounds = f" (matched by {change.matched_by})" if change.matched_by else ""
            yield row(change, kernels(change.new) if change.old == change.new else renamed + grounds)
    yield from (f"Limit: {limit}" for limit in against.limits)
