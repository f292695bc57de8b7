"""A measurement's sources: keep them, see that none changes meanwhile, and tell them from what the program writes."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from gpuwhy import files
from gpuwhy.collect import observing
from gpuwhy.errors import GpuwhyError
from gpuwhy.evidence import checksums
from gpuwhy.evidence.attempt import Attempt, source_path
from gpuwhy.evidence.dependencies import Dependencies, Present
from gpuwhy.evidence.record import LIVE
from gpuwhy.stages.settings import Job, Run
from gpuwhy.study import sources
from gpuwhy.toolchain import locks

WRITTEN = ".written.json"  # files that a command names, and that the program was seen to create
OVERWRITTEN = ".overwritten.json"  # sources that the program turned out to write, with the checksums that keys hold


def present(run: Run) -> Present:
    return Present(run.study.folder, Path(run.results), (Path(run.results, run.root, name) for name in run.writers))


def keep(run: Run, attempt: Attempt, names: Iterable[str]) -> None:
    def place(name: str) -> Path:
        """Once the program has overwritten a source, the copy in the results is the one that keys hold."""
        kept = Path(run.results, source_path(LIVE, name, run.checksums[name]))
        return kept if kept.is_file() and _differs(run, name) else run.folders.source(name)

    attempt.keep_sources(LIVE, place, [(name, run.checksums[name]) for name in names])


def check_unchanged(run: Run, names: list[str], gates: list[Dependencies]) -> None:
    """Evidence is filed under its sources' checksums, and rests on its gates, so it must be of those very bytes."""
    now, held = present(run), files.read_mapping(Path(run.results, OVERWRITTEN))
    edited = [run.folders.source(name) for name in names if name not in held and _differs(run, name)]
    if edited := edited or [run.study.folder / name for gate in gates for name in now.edited(gate)]:
        raise GpuwhyError(
            f"{edited[0]} changed while the study ran. If you edited it, run the study again. "
            "If the program writes it, list it under `outputs:` in the study file."
        )


def _differs(run: Run, name: str) -> bool:
    path = run.folders.source(name)
    return not path.is_file() or checksums.of(Path(run.results)).sha256(path) != run.checksums[name]


def note_overwritten(run: Run, written: set[str]) -> None:
    """As with `--out model.pt`, where the user has run the program before. From now on its checksum stays."""
    if names := [name for name in written if not observing.is_code(name) and _differs(run, name)]:
        with _alone(run):
            path = Path(run.results, OVERWRITTEN)
            files.write_json(path, {name: run.checksums[name] for name in names} | files.read_mapping(path))


@contextmanager
def noting_written(run: Run, job: Job) -> Iterator[None]:
    """A file that a command names is a source, unless the command made it, and goes on writing it when it is timed."""
    before = _named_files(run, job)
    yield
    after, path = _named_files(run, job), Path(run.results, WRITTEN)
    with _alone(run):
        written = noted = set(files.read_json(path) if path.exists() else ())
        if job.stage == "gate":
            written = noted | {name for name in before if before[name] is None and after[name] is not None}
        elif job.stage == "timing":
            written = noted - {name for name in before if before[name] == after[name]}
        if written != noted:
            files.write_json(path, sorted(written))


def _alone(run: Run) -> AbstractContextManager[bool]:
    """On a cluster, jobs end at the same time."""
    return locks.turn(Path(run.results, WRITTEN).with_suffix(".lock"), lambda: None)


def _named_files(run: Run, job: Job) -> dict[str, int | None]:
    """When each file that the job's commands name was last written, or None where there is no such file."""
    paths = {
        os.path.normpath(word): run.folders.of(subject) / word
        for subject in reversed(run.with_references(job.subjects))
        for command in subject.commands
        for word in sources.candidates(command)
        if word
    }
    return {name: path.stat().st_mtime_ns if sources.is_file(path) else None for name, path in paths.items()}
