"""A finished job, as later jobs see it: its record, and its files, checked as they are read."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from gpuwhy import files
from gpuwhy.errors import GpuwhyError
from gpuwhy.files import Json

SCHEMA_VERSION = 1
RECORD = "job.json"
LIVE, DERIVED = "live", "derived"
JOBS = "jobs"  # in the results too: the files that the rules name
RUN = f"{JOBS}/run.json"
LOCK = ".lock"  # held by the run that writes to the results


@dataclass(frozen=True, eq=False)
class Finished:
    """One attempt at a job, with its record. Every path is relative to the results folder."""

    folder: str  # ROOT/STAGE/LABEL-KEY/attempt-N
    record: Json
    sha256: str  # of the record

    @classmethod
    def read(cls, results: Path, folder: str) -> Self:
        content = (results / folder / RECORD).read_bytes()
        return cls(folder, json.loads(content), hashlib.sha256(content).hexdigest())

    @property
    def path(self) -> str:
        return f"{self.folder}/{RECORD}"

    @property
    def name(self) -> str:
        return "/".join(self.folder.split("/")[-3:-1])

    @property
    def root(self) -> str:
        return self.folder.rsplit("/", 3)[0]

    @property
    def stage(self) -> str:
        return str(self.record["stage"])

    @property
    def key(self) -> str:
        return str(self.record["key"])

    @property
    def is_raw(self) -> bool:
        return "machine" in self.record

    @cached_property
    def inputs(self) -> dict[str, str]:
        """The checksum of each file that it read."""
        return inputs_of(self.record, self.root if self.is_raw else LIVE)

    @property
    def needs(self) -> list[str]:
        """The records of the jobs that it read."""
        return [path for path in self.inputs if path.endswith(f"/{RECORD}") and "/sources/" not in path]

    def relative(self, name: str) -> str:
        """The path of an output."""
        return name if self.record["outputs"][name].get("published") else f"{self.folder}/{name}"


def inputs_of(content: Json, root: str) -> dict[str, str]:
    """A record names its inputs as they were when it was measured, and a recording is unpacked elsewhere."""
    return {
        root + path.removeprefix(LIVE) if path.startswith(f"{LIVE}/") else path: sha256
        for path, sha256 in content["inputs"].items()
    }


@dataclass
class Reads:
    """The files that a job has read: its edges in the provenance graph."""

    results: Path
    sha256: dict[str, str] = field(default_factory=dict)

    def checked(self, relative: str, expected: str, stage: str) -> Path:
        path = self.results / relative
        if self.sha256.get(relative) != expected:
            if not path.is_file() or files.sha256(path) != expected:
                fault = "has changed since it was written" if path.is_file() else "is missing"
                raise GpuwhyError(
                    f"{path} {fault}; restore it, or make it again with `gpuwhy run STUDY --rerun {stage}`"
                )
            self.sha256[relative] = expected
        return path


class Evidence:
    """A finished job, opened by a reader. Each file that it gives is checked, and noted in `reads`."""

    def __init__(self, reads: Reads, job: Finished) -> None:
        self._reads, self.job = reads, job
        self.stage, self.folder, self.record, self.record_path = job.stage, job.folder, job.record, job.path
        reads.checked(job.path, job.sha256, job.stage)

    @property
    def names(self) -> list[str]:
        return list(self.record["outputs"])

    def relative(self, name: str) -> str:
        return self.job.relative(name)

    def path(self, name: str) -> Path:
        return self._reads.checked(self.relative(name), self.record["outputs"][name]["sha256"], self.stage)

    def whole(self) -> Path:
        """Its folder, once every file in it is checked."""
        for name in self.names:
            self.path(name)
        return self._reads.results / self.folder

    def checked_source(self, relative: str, sha256: str) -> Path:
        return self._reads.checked(relative, sha256, self.stage)

    def holds(self, relative: str) -> bool:
        """Whether a file of the results is there. A recording leaves some out."""
        return (self._reads.results / relative).is_file()

    def json(self, name: str) -> Any:
        return files.read_json(self.path(name))


def attempts(job_folder: Path) -> list[Path]:
    """From the first to the last."""
    numbered = [path for path in job_folder.glob("attempt-*") if path.name.removeprefix("attempt-").isdecimal()]
    return sorted(numbered, key=number)


def number(attempt: Path | str) -> int:
    return int(str(attempt).rpartition("-")[2])


def last_number(job_folder: Path) -> int:
    return max(map(number, attempts(job_folder)), default=0)


def successes(job_folder: Path) -> Iterator[Path]:
    """The attempts that finished, from the last to the first."""
    return (attempt for attempt in reversed(attempts(job_folder)) if read(attempt).get("status") == "done")


def last_success(job_folder: Path) -> Path | None:
    return next(successes(job_folder), None)


def read(attempt: Path) -> Json:
    """An attempt's record, unchecked. One that was killed has none, and gives an empty one."""
    return files.read_mapping(attempt / RECORD)
