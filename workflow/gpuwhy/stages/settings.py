"""What a stage's command is told: the settings of its own job, and those that all jobs of the run share."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from gpuwhy import files, stages
from gpuwhy.collect.target import Target
from gpuwhy.errors import GpuwhyError
from gpuwhy.evidence import key_settings, keys
from gpuwhy.evidence.record import DERIVED, JOBS, LIVE, RUN
from gpuwhy.evidence.scrub import Scrubber
from gpuwhy.evidence.secrets import of_study
from gpuwhy.files import Json
from gpuwhy.study import model
from gpuwhy.study.folders import Folders
from gpuwhy.study.model import Study, Subject
from gpuwhy.study.resolve import resolve
from gpuwhy.units import counted, printable, shortened

ERROR = f"{JOBS}/error.txt"  # left by a job that meets bad input, since Snakemake passes on no exit status
WHOLE = "study"  # the label of a job that is about the whole study
_KERNEL_WIDTH = 40  # in a job's title; a library's kernel may have a name of hundreds of characters
# Snakemake sets these to a job's `threads`. The measured program must get the user's own values.
THREAD_VARIABLES = tuple(
    f"{name}_THREADS" for name in ("OMP_NUM", "GOTO_NUM", "OPENBLAS_NUM", "MKL_NUM", "VECLIB_MAXIMUM", "NUMEXPR_NUM")
)


@dataclass(frozen=True)
class Run:
    """It is fixed when Snakemake starts, so that all jobs agree even if a file is edited during the run."""

    study_path: str
    study_text: str
    study_data: Json
    results: str
    # For each of the study's subjects, in order:
    build_sources: list[list[str]] = field(default_factory=list)
    run_sources: list[list[str]] = field(default_factory=list)
    builds: list[str] = field(default_factory=list)  # the key of its build
    programs: list[Json | None] = field(default_factory=list)  # where this machine measures

    checksums: dict[str, str] = field(default_factory=dict)  # of those sources
    rule_checksums: dict[str, str] = field(default_factory=dict)
    thread_settings: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)  # a hash of each that the user's shell set
    check: dict[str, float] | None = None  # under --check: its threshold, and how long it waits for the GPU
    commits: dict[str, str] = field(default_factory=dict)  # these two are as in Folders
    inner: str = "."
    scratch: str | None = None  # in a dry run, which writes nothing: where work trees go in the place of the results

    machine: Json | None = None  # its fingerprint, where it can measure
    writers: list[str] = field(default_factory=list)  # the jobs that note what the program writes, by name
    set_aside: dict[str, int] = field(default_factory=dict)  # by job's name: the attempts that a rerun replaces
    available: dict[str, str] = field(default_factory=dict)  # where it can't: the attempt that each job takes
    recording: str | None = None
    root: str = LIVE

    @cached_property
    def study(self) -> Study:
        return of_study.relabelled(resolve(self.study_data, Path(self.study_path)))

    def with_changes(self, **changes: Any) -> Self:
        """As `replace`, but it does not read the study again."""
        vars(changed := replace(self, **changes))["study"] = self.study
        return changed

    @property
    def folders(self) -> Folders:
        return Folders(self.study.folder, Path(self.scratch or self.results), self.commits, self.inner)

    @property
    def origin(self) -> str:
        return self.root.partition("/")[0]

    @property
    def on_cluster(self) -> bool:
        return "cluster" in (self.machine or ())

    @cached_property
    def _positions(self) -> dict[tuple[str, str], int]:
        return {(subject.variant, subject.case): i for i, subject in enumerate(self.study.subjects)}

    def position(self, subject: Subject) -> int:
        return self._positions[subject.variant, subject.case]

    def sources(self, stage: str, subjects: Iterable[Subject]) -> list[str]:
        """Those that a job depends on. Any but a build or its listing may run the subject's reference too."""
        if stage in stages.WITHOUT_GPU:
            return sorted({name for subject in subjects for name in self.build_sources[self.position(subject)]})
        return sorted({name for s in self.with_references(subjects) for name in self.run_sources[self.position(s)]})

    def with_references(self, subjects: Iterable[Subject]) -> list[Subject]:
        return [each for subject in subjects for each in (subject, key_settings.reference(self.study, subject))]

    def scrubber(self, **folders: Path) -> Scrubber:
        named = {"study": self.study.folder, "results": Path(self.results), **folders}
        return Scrubber.of(self.study, map(self.folders.source, self.checksums), named)

    def restore_thread_settings(self) -> None:
        for name in THREAD_VARIABLES:
            os.environ.pop(name, None)
        os.environ.update(self.thread_settings)


@dataclass(frozen=True, eq=False)
class Job:
    stage: str
    label: str
    key: str
    # Of what decides its outputs, beside its key and its inputs: the machine for a measurement, or else gpuwhy's code.
    fingerprint: str = ""
    subjects: tuple[Subject, ...] = ()
    target: Target | None = None
    edition: str = ""  # see pipeline/editions.py
    rank: int = 0  # of a `tables` job, where its subject has several

    @classmethod
    def load(cls, path: Path, stage: str) -> tuple[Run, Self]:
        """From a job's settings file."""
        if (given := files.read_mapping(path)).get("job", {}).get("stage") != stage:
            raise GpuwhyError(f"{path}: not the settings of a {stage} job; `snakemake -p` shows each job's command")
        run = Run(**files.read_json(path.absolute().parents[3] / RUN))
        subjects = tuple(run.study.subject(*each) for each in given["job"]["subjects"])
        target = given["job"]["target"] and Target.from_json(given["job"]["target"])
        return run, cls(**given["job"] | {"subjects": subjects, "target": target})

    def to_json(self) -> Json:
        return asdict(replace(self, subjects=())) | {"subjects": [(s.variant, s.case) for s in self.subjects]}

    @classmethod
    def of_launch(cls, subject: Subject, capture_key: str, target: Target, fingerprint: str = "") -> Self:
        key = keys.measurement_key("profile", key_settings.of_profile(capture_key, target.identity))
        return cls("profile", f"{keys.slug(subject.label)[:24]}-{target.name}", key, fingerprint, (subject,), target)

    @cached_property
    def name(self) -> str:
        """The folder of its attempts, under `live`, `derived` or a recording's."""
        return f"{self.stage}/{keys.slug(self.label)}{f'-rank-{self.rank}' * bool(self.rank)}-{self.key}"

    @property
    def slot(self) -> str:
        """Its folder under `jobs`. That of the whole study has no key, since it stands for files at fixed paths."""
        return self.name if self.subjects else f"{self.stage}/{self.label}"

    @property
    def is_raw(self) -> bool:
        return self.stage in stages.COLLECTING

    @property
    def derived(self) -> list[Self]:
        """The jobs that follow from this measurement, in order. Their fingerprints are still its own."""
        subject = self.subjects[0]
        following = stages.DERIVED_FROM.get(self.stage, ()) if self.stage != "gate" or subject.traces_steps else ()
        ranks = {"tables": subject.ranks} if self.stage != "operators" else {}
        return [replace(self, stage=stage, rank=rank) for stage in following for rank in range(ranks.get(stage, 1))]

    def folder(self, run: Run) -> Path:
        return Path(run.results, run.root if self.is_raw else DERIVED, self.name)

    @property
    def about(self) -> Json:
        """The head of its record. That names a variant or a case only where the job has just one."""
        named = {"variant": {s.variant for s in self.subjects}, "case": {s.case for s in self.subjects}}
        named |= {"kernel": {self.target.name}} if self.target else {}
        single = {name: min(values) for name, values in named.items() if len(values) == 1}
        rank = {"rank": self.rank} if self.rank else {}
        return {"stage": self.stage, "key": self.key, "fingerprint": self.fingerprint, **single, **rank}

    @property
    def title(self) -> str:
        """What it is about: a subject, a case's variants, a launch, or nothing where it is the whole study."""
        named = _in_words(self.stage, self.subjects) if self.subjects else ""
        named += f", rank {self.rank}" * (self.stage == "tables" and self.subjects[0].ranks > 1)
        return printable(f"{named}: {shortened(self.target.name, _KERNEL_WIDTH)}" if self.target else named)


def _in_words(stage: str, subjects: Sequence[Subject]) -> str:
    if len(subjects) == 1:
        return subjects[0].label
    if stage == "timing":
        return model.label(f"{len(subjects)} variants", subjects[0].case)
    return f"{subjects[0].label} and {counted(len(subjects) - 1, 'other')}"
