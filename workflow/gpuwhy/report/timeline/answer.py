"""What a diagnosis begins with, in the words that the terminal, the pages, a notebook and MCP all use."""

from dataclasses import dataclass
from itertools import zip_longest

from gpuwhy.analysis.ranks.result import JobDiagnosis
from gpuwhy.analysis.timeline.result import Against, Diagnosis, Finding, Group, NextFix, OperatorTime, Option, Step
from gpuwhy.analysis.timeline.steps import REPEATING, STEP_RANGES
from gpuwhy.report.timeline import legend
from gpuwhy.units import duration, number, percent, runs, scaled, shortened

MOST_FINDINGS = 5
BUSY = 0.8  # of the step: with more, the GPU's own work is the place to look
LEAST_GAP_NS = 1000  # a GPU takes about this long between any two kernels
LEAST_SHARE = 0.005  # of the window: a gap, an operator or a change that is smaller is not worth a row
NO_SUM = "Each saving is predicted for that fix alone, so the savings do not add up."
IN_ORDER = "Make them in this order. Each time is with that fix and those above it."
_CAUSE_OF_LATENESS = {"loader": "data_loading", "garbage_collection": "garbage_collection", "host_work": "host_work"}
_DTYPES = {"float64": "fp64", "float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}


@dataclass(frozen=True)
class Fix:
    words: str
    code: str | None
    before_ns: float
    after_ns: float
    saving: float
    gain: str  # those two times, and the saving


@dataclass(frozen=True)
class Advice:
    """A finding, in words."""

    label: str
    cause: str
    site: str | None
    seen: str
    fix: Fix
    options: list[Fix]

    def others(self) -> list[tuple[str, Fix]]:
        """Each further fix, with the words that lead to it."""
        return [
            (f"Or cut the time to {duration(each.after_ns)} ({each.saving:.0%} less):", each) for each in self.options
        ]

    def headline(self) -> str:
        return f"{self.label}{f', in {self.site}' * bool(self.site)}: {self.fix.gain}."


def best_fix(findings: list[Advice]) -> Fix | None:
    """It may be a further fix of any finding."""
    return max(
        (fix for each in findings for fix in (each.fix, *each.options)), key=lambda fix: fix.saving, default=None
    )


@dataclass(frozen=True)
class Row:
    """An operator with one set of inputs, over one step."""

    name: str
    inputs: str
    calls: str
    time: str
    share: str
    peak: str
    site: str


@dataclass(frozen=True)
class Answer:
    diagnosis: Diagnosis

    @property
    def step(self) -> Step:
        """A diagnosis that an older version stored has none."""
        found = self.diagnosis
        count = max(found.instances, 1)
        return found.step or Step(count, found.window_ns // count, found.saving_base_ns // count, found.range)

    @property
    def _each(self) -> str:
        return "a step" if self.step.marked_by else "in all"

    def share(self, gpu_ns: int) -> float:
        """Of the step's time with no profiler. A range that does not wait may be shorter than the work it launches."""
        count, whole = self.diagnosis.steps_of_work(), self.diagnosis.whole_steps
        return gpu_ns / max(count * self.step.untraced_ns, whole.gpu_busy_ns if whole else 0, 1)

    @property
    def busy(self) -> float:
        """The share of a step. In a range, the GPU may be busy with work that was launched before it."""
        found = self.diagnosis
        if found.whole_steps and found.range is None:
            return self.share(found.whole_steps.gpu_busy_ns)
        return min(found.gpu_busy_ns / max(found.steps_of_work() * self.step.untraced_ns, 1), 1)

    def opening(self) -> str:
        found, step = self.diagnosis, self.step
        if not found.window_ns:
            return found.next_scope_reason
        subject = "No steps were found. The GPU's work spans"
        if (mark := step.marked_by) is not None:
            what = f"one cycle of {mark}" if mark == REPEATING else f'from one "{mark}" to the next'
            what = f'one "{shortened(mark, 40)}" range' if mark == found.range else what
            subject = "A step takes" if mark in (*STEP_RANGES, "step") else f"A step ({what}) takes"
        taken = duration(step.traced_ns)
        if abs(step.traced_ns - step.untraced_ns) > LEAST_SHARE * step.traced_ns and taken != duration(
            step.untraced_ns
        ):
            about = "about " * (not found.tracing_correction or found.tracing_correction.estimated)
            taken = f"{about}{duration(step.untraced_ns)} ({taken} under the profiler)"
        busy = f" The GPU is busy for {self.busy:.0%} of it." * (found.kind == Diagnosis.kind)
        return f"{subject} {taken}.{busy}"

    def findings(self) -> list[Advice]:
        return [self.advice(finding) for finding in self.diagnosis.findings[:MOST_FINDINGS]]

    def advice(self, finding: Finding) -> Advice:
        fix = self._fix(finding, finding.saving_low, finding.saving_high)
        label, seen = legend.label(finding.cause), finding.summary
        if ranks := self._made_late(finding):
            label += (
                f", which is why {'ranks' if ranks[1:] else 'rank'} {runs(ranks)} {'are' if ranks[1:] else 'is'} late"
            )
            seen = f"This and the late rank are one problem: fix it once, and count one saving. {seen}"
        return Advice(label, finding.cause, finding.site, seen, fix, [*map(self._fix, finding.options)])

    def _made_late(self, finding: Finding) -> list[int]:
        """The ranks that this cause makes late, where their lateness is a finding too."""
        found = self.diagnosis
        if not (isinstance(found, JobDiagnosis) and any(each.cause == "straggler" for each in found.findings)):
            return []
        late = {each.rank for each in found.late if _CAUSE_OF_LATENESS.get(each.reason) == finding.cause}
        return sorted(late) if late & set(finding.ranks or ()) else []

    def _fix(self, fix: Finding | Option | NextFix, low: float | None = None, high: float | None = None) -> Fix:
        before_ns = self.step.untraced_ns
        after_ns = before_ns * (1 - fix.saving)
        less = percent(fix.saving) if fix.saving < 0.01 else f"{fix.saving:.0%}"
        gain = f"{duration(before_ns)} → {duration(after_ns)} {self._each}, {less} less"
        if low is not None and high is not None and f"{low:.0%}" != f"{high:.0%}":
            gain += f" (between {low:.0%} and {high:.0%})"
        return Fix(fix.fix, fix.code, before_ns, after_ns, fix.saving, gain)

    def closing(self) -> str | None:
        """What follows the findings, or stands in their place."""
        findings = self.diagnosis.findings
        if not self.diagnosis.window_ns:
            return None
        if not findings:
            if self.busy >= BUSY and self.diagnosis.kind == Diagnosis.kind:
                return "No fix that gpuwhy knows would save 2%. The time goes on the GPU's own work."
            return f"No fix that gpuwhy knows would save 2%. {self.diagnosis.next_scope_reason}"
        rest = ", ".join(f"{legend.label(each.cause).lower()} {each.saving:.0%}" for each in findings[MOST_FINDINGS:])
        return f"Smaller savings: {rest}. " * bool(rest) + NO_SUM if len(findings) > 1 else None

    def plan(self) -> list[Fix]:
        """Each one's gain is with those before it."""
        return [self._fix(each) for each in self.diagnosis.plan]

    def plan_title(self) -> str | None:
        if not (plan := self.plan()):
            return None
        before, after = duration(plan[0].before_ns), duration(plan[-1].after_ns)
        return f"With {len(plan)} fixes together: {before} → roughly {after} {self._each}"

    def operators_title(self) -> str:
        return f"Where the GPU's time goes{', in each step' * bool(self.step.marked_by)}"

    def operators(self, most: int) -> list[Row]:
        first, rest = self.diagnosis.operators[:1], self.diagnosis.operators[1:most]
        least_ns = LEAST_SHARE * (self.diagnosis.whole_steps or self.diagnosis).gpu_busy_ns
        return [self._row(each) for each in (*first, *(each for each in rest if each.gpu_ns >= least_ns))]

    def _row(self, operator: OperatorTime) -> Row:
        count, roof = self.diagnosis.steps_of_work(), "FLOP/s" if operator.bound == "arithmetic" else "bytes/s"
        return Row(
            name=operator.name,
            inputs=inputs(operator.shapes, operator.dtypes),
            calls=calls(operator.calls / count),
            time=duration(operator.gpu_ns / count),
            share=percent(self.share(operator.gpu_ns)),
            peak="" if operator.peak_share is None else f"{operator.peak_share:.0%} {roof}",
            site=operator.site or operator.module or "",
        )

    def utilisation(self) -> str | None:
        if (used := self.diagnosis.utilisation) is None:
            return None
        flops = scaled(used.flops / self.diagnosis.steps_of_work(), "FLOP")
        return (
            f"Model-FLOPs utilisation: {percent(used.share)}. The model does {flops} {self._each}, "
            f"and the {used.card} peaks at {scaled(used.peak_flops_s, 'FLOP/s')} in {used.arithmetic}."
        )

    def gaps(self) -> dict[int, Group]:
        """Those that are worth a look, by their position in the diagnosis."""
        least_ns = LEAST_SHARE * self.diagnosis.window_ns
        groups = enumerate(self.diagnosis.groups)
        return {at: each for at, each in groups if each.added_ns >= max(least_ns, LEAST_GAP_NS * each.count)}

    def sentences(self) -> list[str]:
        """All but the code and the table."""
        said = [*map(damaged, self.diagnosis.damage), self.opening(), *(each.headline() for each in self.findings())]
        steps = " ".join(f"{each.words} Then {duration(each.after_ns)}." for each in self.plan())
        return [*said, *filter(None, [self.closing(), steps and f"{self.plan_title()}. {steps}", self.utilisation()])]


def calls(count: float) -> str:
    """For each step. Steps may differ, so it is a mean."""
    return number(round(count) if count >= 1 else float(f"{count:.1g}"))


def damaged(damage: str) -> str:
    return f"Damaged trace: {damage}"


def inputs(shapes: list[list[int]], types: list[str]) -> str:
    """Such as `bf16 [64×512] [512×2048]`. A dtype is given where it changes."""
    parts, last = [], None
    for shape, dtype in zip_longest(shapes, types[: len(shapes)]):
        parts += [dtypes([dtype])] if dtype and dtype != last else []
        parts.append(f"[{'×'.join(map(str, shape))}]")
        last = dtype
    return " ".join(parts)


def dtypes(names: list[str]) -> str:
    return ", ".join(dict.fromkeys(_DTYPES.get(name, name) for name in names if name))


def changed(against: Against) -> list[str]:
    """What makes the two traces unlike comes first, and then the change."""
    what = "A step" if against.per == "instance" else "The span of the GPU's work"
    traced = against.old_ns, against.new_ns
    change = f"{what} went from {_from_to(*traced, 'under the profiler')}."
    if any(abs(ns - untraced) > LEAST_SHARE * ns for ns, untraced in zip(traced, against.untraced_ns, strict=False)):
        old_ns, new_ns = against.untraced_ns
        change = (
            f"{what} went from about {_from_to(old_ns, new_ns, 'with no profiler')}. "
            f"The tables split the change as traced, from {duration(traced[0])} to {duration(traced[1])}."
        )
    return [*against.differences, change]


def _from_to(old_ns: float, new_ns: float, how: str) -> str:
    share = (new_ns - old_ns) / max(old_ns, 1)
    by = f"{percent(abs(share))} {'more' if share > 0 else 'less'}" if share else "no change"
    return f"{duration(old_ns)} to {duration(new_ns)} {how}: {by}"
