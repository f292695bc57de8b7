"""Why one subject's time differs between two results, from its two captures."""

from dataclasses import dataclass, field

from gpuwhy import files
from gpuwhy.analysis.timeline.comparison import against
from gpuwhy.analysis.timeline.diagnosis import Examined, examine
from gpuwhy.analysis.timeline.result import Against
from gpuwhy.audit.setups import Result
from gpuwhy.claims.facts import DIAGNOSIS
from gpuwhy.claims.outcome import Kernel, Key, OfSubject
from gpuwhy.collect.capture import EXPORT
from gpuwhy.errors import GpuwhyError
from gpuwhy.formats.names import kernel_name
from gpuwhy.formats.traces import nsys_sqlite


@dataclass(frozen=True)
class Cause(OfSubject):
    variant: str
    case: str
    cause: str | None = None  # the part of the critical path that changed most, in the direction of the timing
    against: Against | None = None  # as `gpuwhy diagnose --against` gives it
    kernel: str | None = None  # where the cause is `kernel`: the one that changed most
    kernel_cause: str | None = None  # the finding that its slower profile has, and its faster one has less of
    queue_ns: list[float] = field(default_factory=list)  # a request's mean wait, old and new, which no capture shows
    limit: str | None = None


def cause(old: Result, new: Result, key: Key, is_slower: bool) -> Cause:
    served = [row.times.get("queue") for side in (old, new) for row in side.outcome.requests if row.key == key]
    queue_ns = [each.values_ns["mean"] for each in served if each] if len(served) == 2 and all(served) else []
    before, after = (_examined(side, key) for side in (old, new))
    if before is None or after is None:
        return Cause(*key, queue_ns=queue_ns, limit="the cause can be named only where both results have a trace")
    try:
        split = against(after, before)
    except GpuwhyError as error:
        return Cause(*key, queue_ns=queue_ns, limit=str(error))
    sign = 1 if is_slower else -1
    if sign * split.change_ns <= 0:
        return Cause(*key, None, split, queue_ns=queue_ns, limit="the traces don't show the change")

    top, kernel, finding = max(split.by_cause, key=lambda change: sign * change.change_ns).name, None, None
    if top == "kernel":
        most = max([*split.by_kernel, *split.unmatched], key=lambda change: sign * change.change_ns)
        slow_names, fast_names = ([kernel_name(name) for name in names] for names in (most.new, most.old)[::sign])
        slow, fast = ([row for row in side.outcome.kernels if row.key == key] for side in (new, old)[::sign])
        had, has = _savings(fast, fast_names), _savings(slow, slow_names)
        grown = {name: saving - had.get(name, 0) for name, saving in has.items() if saving > 2 * had.get(name, 0)}
        kernel, finding = next(iter(slow_names), None), max(grown, key=grown.__getitem__, default=None)
    return Cause(*key, top, split, kernel, finding, queue_ns)


def _savings(kernels: list[Kernel], names: list[str]) -> dict[str, float]:
    return {finding.cause: finding.saving for row in kernels if row.name in names for finding in row.findings}


def _examined(result: Result, key: Key) -> Examined | None:
    listed = {artifact["path"] for artifact in result.manifest["artifacts"]}
    paths = [
        f"{job['folder']}/{name}"
        for stage, name in (("capture", EXPORT), ("diagnose", DIAGNOSIS))
        for job in result.jobs(stage)
        if (job.get("variant"), job.get("case")) == key
    ]
    if len(paths) != 2 or not listed.issuperset(paths):
        return None
    export, diagnosis = (result.folder / path for path in paths)
    return examine(nsys_sqlite.read(export), files.read_json(diagnosis)["range"])
