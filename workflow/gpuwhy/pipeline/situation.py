"""Everything that decides a run's jobs, fixed once when the run starts."""

import os
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from gpuwhy import files
from gpuwhy.errors import GpuwhyError
from gpuwhy.evidence import checksums, keys, record
from gpuwhy.evidence.secrets import of_study
from gpuwhy.pipeline import revisions
from gpuwhy.study import sources
from gpuwhy.study.folders import Folders
from gpuwhy.study.model import Study
from gpuwhy.study.resolve import resolve
from gpuwhy.toolchain import inherited

# Snakemake sets these to a job's `threads`. The measured program must get the user's own values.
THREAD_VARIABLES = tuple(
    f"{name}_THREADS" for name in ("OMP_NUM", "GOTO_NUM", "OPENBLAS_NUM", "MKL_NUM", "VECLIB_MAXIMUM", "NUMEXPR_NUM")
)
WRITTEN = ".written.json"  # files that a command names, and that the program was seen to create
OVERWRITTEN = ".overwritten.json"  # sources that the program turned out to write, with the checksums that keys hold
_NAMING_SOURCES = ("command", "workload", "server", "sources", "build", "gate", "revision")
_STAGE_LAYERS = {
    "analysis": ("study", "statistics", "formats", "analysis", "claims", "pipeline"),
    "report": ("report",),
    "audit": ("audit",),
}


def code_keys() -> dict[str, str]:
    """Checksums of the package's own code, by the stages that a change in it redoes."""
    return {name: keys.code_key(*layers) for name, layers in _STAGE_LAYERS.items()}


@dataclass(frozen=True)
class Situation:
    """Saved as JSON for the jobs, so that they agree with Snakemake even if a file is edited during the run."""

    study_path: str
    study_text: str
    study_data: dict[str, Any]
    results: str
    build_sources: list[list[str]]  # these two, and `programs`, follow the order of the study's subjects
    run_sources: list[list[str]]
    checksums: dict[str, str]
    code: dict[str, str]
    thread_settings: dict[str, str]
    rule_checksums: dict[str, str] = field(default_factory=dict)  # for derived keys only
    check: dict[str, float] | None = None  # under --check: its threshold, and how long it waits for the GPU
    commits: dict[str, str] = field(default_factory=dict)  # these two are as in Folders
    inner: str = "."
    scratch: str | None = None  # in a dry run, which writes nothing: where work trees go in the place of the results
    # Where this machine measures:
    machine: dict[str, Any] | None = None
    programs: list[dict[str, Any] | None] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)  # a hash of each that the user's shell set
    editions: dict[str, str] = field(default_factory=dict)  # by job's name; see editions.py
    # Where it doesn't: the receipt (live) or the attempt (recorded) that each job's folder has.
    available: dict[str, str] = field(default_factory=dict)
    recording: str | None = None
    root: str = record.LIVE

    @classmethod
    def of(cls, study: Study, text: str, results: Path, scratch: str | None = None) -> Self:
        written = set(files.read_json(results / WRITTEN)) if (results / WRITTEN).exists() else set()
        folders = revisions.prepare(study, Path(scratch or results))
        # Subjects that differ in parameters alone have the same sources, and a sweep has many.
        found: dict[str, tuple[list[str], list[str]]] = {}
        of_subjects = []
        for subject in study.subjects:
            key = keys.digest(keys.picked(subject.written, *_NAMING_SOURCES))
            if key not in found:
                build, run = revisions.sources_of(study, subject, folders)
                left_out = {folders.name(subject, name) for name in written}
                found[key] = build, [name for name in run if name not in left_out]
            of_subjects.append(found[key])
        names = sorted({name for build, run in found.values() for name in (*build, *run)})
        held, sha256 = files.read_mapping(results / OVERWRITTEN), checksums.of(results).sha256
        return cls(
            study_path=str(study.path),
            study_text=text,
            study_data=dict(study.written),
            results=str(results),
            build_sources=[build for build, _ in of_subjects],
            run_sources=[run for _, run in of_subjects],
            checksums={name: held.get(name) or sha256(folders.source(name)) for name in names},
            variables=inherited.variables(),
            commits=dict(folders.commits),
            inner=folders.inner,
            scratch=scratch,
            code=code_keys(),
            thread_settings={name: os.environ[name] for name in THREAD_VARIABLES if name in os.environ},
            rule_checksums={name: files.sha256(study.folder / name) for name in sources.of_rules(study)},
        )

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**files.read_json(path))

    @cached_property
    def study(self) -> Study:
        return of_study.relabelled(self.study_as_written)

    @cached_property
    def study_as_written(self) -> Study:
        return resolve(self.study_data, Path(self.study_path), lambda _, message: GpuwhyError(message))

    @property
    def folders(self) -> Folders:
        return Folders(Path(self.study_path).parent, Path(self.scratch or self.results), self.commits, self.inner)

    @property
    def origin(self) -> str:
        return "recorded" if self.recording else "live"

    @cached_property
    def path(self) -> Path:
        return Path(self.results) / ".situations" / f"{keys.digest(asdict(self))}.json"

    @property
    def error_flag(self) -> Path:
        """A job that meets bad input leaves this file, for the Snakefile to see."""
        return self.path.with_suffix(".error")

    def save(self) -> None:
        files.write_json(self.path, asdict(self))
        checksums.of(Path(self.results)).save()

    def restore_thread_settings(self) -> None:
        for name in THREAD_VARIABLES:
            os.environ.pop(name, None)
        os.environ.update(self.thread_settings)
