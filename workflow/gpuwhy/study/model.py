"""A study as typed objects. `docs/study.md` says what each setting means."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from gpuwhy.study.metric import Metric
from gpuwhy.study.requests import Capacity, Sweep, Time
from gpuwhy.study.server import Server
from gpuwhy.study.values import DEFAULT_CASE as DEFAULT_CASE
from gpuwhy.study.values import Where

Argv = tuple[str, ...]
Basis = Time | Metric | None  # what two variants are compared by; None for a repetition's wall time
Change = Literal["up", "down", "same"]

DEFAULT_MARGIN = 0.02
DEFAULT_BUDGET_S = 60.0


@dataclass(frozen=True)
class Build:
    cuda: tuple[str, ...] = ()
    executable: str | None = None
    compiler: str = "auto"
    arch: str | None = None
    flags: tuple[str, ...] = ()
    command: Argv = ()
    outputs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Gate:
    compare: str
    file: str | None = None
    pattern: str | None = None
    dtype: str | None = None
    rtol: float | None = None
    atol: float | None = None
    mismatch_share: float = 0.0
    reference: Argv = ()
    expected: str | None = None
    checker: Argv = ()


@dataclass(frozen=True)
class Boundary:
    name: str = "default"
    includes: str | None = None
    excludes: str | None = None


@dataclass(frozen=True)
class Timing:
    processes: int = 8
    warmups: int = 3
    repetitions: int = 10
    seed: int = 0
    batch: int = 1  # runs in one repetition
    graph: bool = False
    sweep: Sweep = field(default_factory=Sweep)
    budget_s: float | None = None  # go on past `processes` for up to this long; None for just that many
    precision: float | None = None  # the reach of an interval that is narrow enough; None for one that decides
    cache: Literal["warm", "cold"] = "warm"
    least_processes: int | None = None  # these may do, where `processes` would outlast the budget


@dataclass(frozen=True)
class Capture:
    repetitions: int = 5
    trace: tuple[str, ...] = ()
    range: str | None = None
    graphs: str = "node"
    options: tuple[str, ...] = ()


@dataclass(frozen=True)
class Profile:
    kernels: tuple[str, ...] | None = None
    most: int = 3
    pick: Literal["heaviest", "grown"] = "heaviest"


@dataclass(frozen=True)
class Operators:
    variants: tuple[str, ...] = ()
    repetitions: int = 1


@dataclass(frozen=True)
class Sample:
    variants: tuple[str, ...] = ()
    repetitions: int = 20
    period: int = 16  # an SM is sampled every 2**period cycles


@dataclass(frozen=True, kw_only=True)
class Subject:
    """One variant at one case: the thing that is run."""

    variant: str
    case: str
    baseline: str | None
    description: str | None
    command: Argv  # of a server, its load
    workload: tuple[str, str] | None  # file and class
    interpreter: str | None = None
    params: Mapping[str, Any]
    env: Mapping[str, str] = field(default_factory=dict)
    sources: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    build: Build | None
    gate: Gate | None
    boundary: Boundary
    written: Mapping[str, Any]  # the settings that a measurement depends on, with no default filled in
    server: Server | None = None
    captured: bool = True
    comparisons: int = 1  # how many its case makes, which share one chance of a false alarm
    metric: Metric | None = None
    point: Mapping[str, Any] = field(default_factory=dict)  # its case's parameters
    revision: str | None = None
    venv: str | None = None
    steps: str | None = None  # auto, or the function that is called once in each
    apply: tuple[str, ...] = ()
    timed: bool = True
    only_applies: bool = False  # whether its fixes are all that it changes
    ranks: int = 1  # as far as the study file tells; it decides only how many jobs make the tables
    has_launcher: bool = False  # whether it may start ranks, on any of the cards

    @property
    def label(self) -> str:
        return label(self.variant, self.case)

    @property
    def traces_steps(self) -> bool:
        """Whether its timeline is the PyTorch profiler's, which its gate's process records."""
        return self.steps is not None and not self.captured

    @property
    def commands(self) -> list[Argv]:
        """Its program's, or all of its server's."""
        return self.server.commands if self.server else [self.command]

    @property
    def all_commands(self) -> list[Argv]:
        """With its gate's and its build's. Some may be empty."""
        of_gate = [self.gate.reference, self.gate.checker] if self.gate else []
        return [*self.commands, *of_gate, *([self.build.command] if self.build else [])]


@dataclass(frozen=True)
class Prediction:
    measure: str
    change: Change
    name: str | None = None
    by: float | None = None
    within: float | None = None
    metric: str | None = None  # a raw ncu metric's name, or an opcode pattern
    where: Where = field(default=(), compare=False)


@dataclass(frozen=True)
class Rival:
    id: str
    control: str
    moves: Prediction
    mechanism: str | None = None


@dataclass(frozen=True)
class Claim:
    id: str
    mechanism: str
    treatment: str
    baseline: str
    case: str
    least_saving: float
    cause: str | None
    predict: tuple[Prediction, ...]
    rivals: tuple[Rival, ...]
    kernel: str | None = None  # the kernel that `cause` is about
    time: Basis = None  # what the saving is of
    regression: bool = False  # the claim's baseline is a slower variant of its treatment

    @property
    def predictions(self) -> tuple[Prediction, ...]:
        """The claim's own predictions, and what its rivals' controls must move."""
        return (*self.predict, *(rival.moves for rival in self.rivals))

    @property
    def controls_against(self) -> str:
        """The variant from which each control differs by one thing."""
        return self.treatment if self.regression else self.baseline


@dataclass(frozen=True, kw_only=True)
class Study:
    name: str
    path: Path
    question: str | None = None
    device: str = "cuda"
    margin: float = DEFAULT_MARGIN
    timeout_s: float = 600.0
    cpus: int | None = None
    threads: int | None = None
    timing: Timing
    capture: Capture
    profile: Profile
    subjects: tuple[Subject, ...]
    claims: tuple[Claim, ...]
    written: Mapping[str, Any]
    rules: tuple[str, ...] = ()  # Python files, relative to the study file
    operators: Operators = Operators()
    time: Basis = None
    capacities: tuple[Capacity, ...] = ()
    sample: Sample = Sample()
    folder: Path  # where its commands run, and what its paths are relative to
    recommended: tuple[str, ...] = ()

    @cached_property
    def outputs(self) -> frozenset[str]:
        """The files that its builds and programs say they write."""
        names = [name for subject in self.subjects for name in subject.outputs]
        for build in filter(None, (subject.build for subject in self.subjects)):
            names += [*build.outputs, build.executable or ""]
        names += [subject.gate.file for subject in self.subjects if subject.gate and subject.gate.file]
        return frozenset(map(os.path.normpath, names))

    @property
    def cases(self) -> list[str]:
        return list(dict.fromkeys(subject.case for subject in self.subjects))

    @property
    def variants(self) -> list[str]:
        return list(dict.fromkeys(subject.variant for subject in self.subjects))

    def at(self, case: str) -> list[Subject]:
        return list(self._by_case.get(case, ()))

    def timed_at(self, case: str) -> list[Subject]:
        return [subject for subject in self.at(case) if subject.timed]

    def compared_with(self, subject: Subject) -> Subject | None:
        """The nearest of its baselines that is timed."""
        baseline = self.subject(subject.baseline, subject.case) if subject.baseline else None
        return baseline if baseline is None or baseline.timed else self.compared_with(baseline)

    def combinations(self, baseline: Subject) -> list[list[str]]:
        """What each variant adds to this baseline's `apply`, where that is several fixes."""
        later = (each for each in self.at(baseline.case) if each.apply and each.baseline == baseline.variant)
        added = ([word for word in each.apply if word not in baseline.apply] for each in later)
        return sorted(words for words in added if len(words) > 1)

    @cached_property
    def _by_case(self) -> dict[str, list[Subject]]:
        found: dict[str, list[Subject]] = {}
        for subject in self.subjects:
            found.setdefault(subject.case, []).append(subject)
        return found

    def subject(self, variant: str, case: str) -> Subject:
        return next(subject for subject in self.at(case) if subject.variant == variant)

    def root(self, subject: Subject) -> Subject:
        """The end of a subject's chain of baselines. Subjects with one root are compared with each other."""
        return subject if subject.baseline is None else self.root(self.subject(subject.baseline, subject.case))


def label(variant: str, case: str) -> str:
    return variant if case == DEFAULT_CASE else f"{variant} ({case})"
