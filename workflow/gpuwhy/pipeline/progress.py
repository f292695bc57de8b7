"""How far a run has come, and how long the rest may take. It reads no clock, so each call is told the time."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from gpuwhy.messages import ALL_DONE
from gpuwhy.units import shortened

LEAST_SHOWN_S = 3  # a lower bound under this says nothing
UNSEEN_JOB_S = 1.0  # the most that is assumed of a stage that has not run, since a slow one says nothing of it
MOST_NAMED = 2  # of the jobs that run at once
LABEL_WIDTH = 40
# What each stage does. Its own name means nothing yet to someone who has only run `gpuwhy try`.
DOING = {
    "build": "building",
    "gate": "checking",
    "capture": "tracing",
    "operators": "tracing the operators of",
    "sample": "sampling",
    "tables": "reading the trace of",
    "stats": "summarising",
    "diagnose": "diagnosing",
    "attribute": "finding the operators of",
    "stalls": "reading the samples of",
    "select": "choosing kernels to profile",
    "profile": "profiling",
    "sass": "disassembling",
    "explain": "explaining",
    "claims": "comparing the results",
    "report": "writing the report",
    "manifest": "writing the checksums",
}


@dataclass(frozen=True)
class Step:
    """A job, as its user sees it."""

    key: str
    stage: str
    label: str
    measures: bool
    earlier_s: float | None = None  # what it took in an earlier run
    blocks: int = 0  # of a timing job
    budget_s: float | None = None  # with one, it may go on past its blocks
    least_blocks: int | None = None  # these may do, where its blocks would outlast the budget

    @property
    def title(self) -> str:
        return f"{DOING.get(self.stage, self.stage)} {shortened(self.label, LABEL_WIDTH)}".rstrip()


@dataclass
class _Running:
    step: Step
    since: float
    blocks: int = 0
    first_seen: tuple[int, float] | None = None  # a count of blocks, and when
    block_s: float | None = None
    block_since: float = 0

    @property
    def blocks_due(self) -> int:
        step = self.step
        is_slow = step.budget_s and self.block_s and step.blocks * self.block_s > step.budget_s
        return step.least_blocks if is_slow and step.least_blocks and self.blocks < step.least_blocks else step.blocks

    def left_s(self, now: float) -> float | None:
        """By the pace of its blocks."""
        if self.block_s is None or self.blocks >= self.blocks_due:
            return None
        return (self.blocks_due - self.blocks) * self.block_s - min(now - self.block_since, self.block_s)

    def words(self, now: float) -> str:
        step, parts = self.step, [self.step.title]
        if 0 < self.blocks < step.blocks:
            parts.append(f"block {self.blocks + 1} of {self.blocks_due}{'+' * bool(step.budget_s)}")
        elif self.blocks and step.budget_s:
            parts.append(f"block {self.blocks + 1}, within a budget of {span(step.budget_s)}")
        if now - self.since >= LEAST_SHOWN_S:
            parts.append(f"{span(now - self.since)} so far")
        return ", ".join(parts)


@dataclass
class Progress:
    began: float
    done: int = 0
    has_more: bool = False
    _waiting: dict[str, Step] = field(default_factory=dict)
    _running: dict[str, _Running] = field(default_factory=dict)
    _took_s: dict[tuple[str, bool], list[float]] = field(default_factory=lambda: defaultdict(list))
    _most_at_once: Counter[bool] = field(default_factory=Counter)

    def expect(self, steps: Iterable[Step], *, more: bool) -> None:
        """Add jobs that are to be done. With `more`, others may follow that are not known yet."""
        self._waiting |= {step.key: step for step in steps if step.key not in self._running}
        self.has_more = more

    def waiting(self, key: str) -> Step | None:
        return self._waiting.get(key)

    def has_done(self, stage: str) -> bool:
        return any(done == stage for done, _ in self._took_s)

    def end(self) -> None:
        """Whatever was still expected had nothing to do."""
        self._waiting, self.has_more = {}, False

    def start(self, step: Step, now: float) -> None:
        self._waiting.pop(step.key, None)
        self._running[step.key] = _Running(step, now)
        alike = sum(each.step.measures == step.measures for each in self._running.values())
        self._most_at_once[step.measures] = max(self._most_at_once[step.measures], alike)

    def count_blocks(self, key: str, blocks: int, now: float) -> None:
        running = self._running[key]
        if blocks <= running.blocks:
            return
        running.blocks, running.block_since = blocks, now
        if running.first_seen:
            running.block_s = (now - running.first_seen[1]) / (blocks - running.first_seen[0])
        else:
            running.first_seen = blocks, now
            # Several at once may be a resumed job's, which took no time.
            running.block_s = now - running.since if blocks == 1 else None

    def finish(self, key: str, now: float) -> None:
        running = self._running.pop(key)
        self._took_s[running.step.stage, running.step.measures].append(now - running.since)
        self.done += 1

    def fail(self, key: str) -> None:
        self._waiting[key] = self._running.pop(key).step

    @property
    def is_over(self) -> bool:
        return not (self._waiting or self._running)

    def line(self, now: float) -> str:
        count = f"[{self.done}/{self.done + len(self._running) + len(self._waiting)}{'+' * self.has_more}]"
        if self.is_over:
            return f"{count} {ALL_DONE} {span(now - self.began)}"
        newest = [each.words(now) for each in reversed(self._running.values())]
        others = [f"and {len(newest) - MOST_NAMED:,} more"] * (len(newest) > MOST_NAMED)
        left = self.left(now)
        return f"{count} {'; '.join([*newest[:MOST_NAMED], *others, *([f'{left} left'] if left else [])])}"

    def left(self, now: float) -> str | None:
        """Only "at least" while there is a measurement of whose length nothing is known, and None if that is all."""
        means = {kind: fmean(took) for kind, took in self._took_s.items()}
        quickest = min([*means.values(), UNSEEN_JOB_S]) if means else 0.0
        derived = [mean for (_, measures), mean in means.items() if not measures]
        sums_s, whole = {True: 0.0, False: 0.0}, not self.has_more

        def expected_s(step: Step) -> float | None:
            if step.earlier_s is not None:
                return step.earlier_s
            if (step.stage, step.measures) in means or step.measures:
                return means.get((step.stage, step.measures))
            return fmean(derived) if derived else quickest or None

        for step in self._waiting.values():
            expected = expected_s(step)
            whole &= expected is not None and not step.budget_s
            sums_s[step.measures] += quickest if expected is None else expected
        for each in self._running.values():
            if (left := each.left_s(now)) is None and (expected := expected_s(each.step)) is not None:
                left = expected - (now - each.since)
            overdue = left is None or left < -LEAST_SHOWN_S
            whole &= not (overdue or each.step.budget_s)
            sums_s[each.step.measures] += max(left or 0, 0)
        left_s = sum(total / (self._most_at_once[measures] or 1) for measures, total in sums_s.items())
        if whole and left_s >= 1:
            return f"about {span(_rounded(left_s))}"
        return f"at least {span(_rounded(left_s))}" if left_s >= LEAST_SHOWN_S else None


def _rounded(seconds: float) -> float:
    """An estimate claims no more digits than it has."""
    grain = 1 if seconds < 15 else 5 if seconds < 90 else 60 if seconds < 3600 else 300
    return round(seconds / grain) * grain


def span(seconds: float) -> str:
    whole = round(seconds)
    parts: Sequence[tuple[int, str]] = ((whole // 3600, "h"), (whole // 60 % 60, "min"), (whole % 60, "s"))
    shown = ((whole, "s"),) if whole < 90 else parts[1:] if whole < 3600 else parts[:2]
    return " ".join(f"{count} {unit}" for count, unit in shown if count) or "0 s"
