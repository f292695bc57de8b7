"""Finished jobs, joined by what each one's record says that it read."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from gpuwhy.errors import GpuwhyError
from gpuwhy.evidence.record import RECORD, Finished, Reads
from gpuwhy.files import Json
from gpuwhy.study.model import Study, Subject


class Graph:
    def __init__(self, jobs: Iterable[Finished] = ()) -> None:
        self.jobs: dict[str, Finished] = {}  # by the paths of their records
        self._about: dict[tuple[object, ...], list[Finished]] = defaultdict(list)
        self._keyed: dict[tuple[str, str, int], Finished] = {}
        self._readers: dict[tuple[str, str], list[Finished]] = defaultdict(list)
        for job in jobs:
            self.add(job)

    @classmethod
    def of_manifest(cls, results: Path, manifest: Json) -> Self:
        return cls(Finished.read(results, entry["folder"]) for entry in manifest["jobs"])

    @classmethod
    def beneath(cls, results: Path, jobs: Iterable[Finished]) -> Self:
        """These jobs, and all that they rest on."""
        graph, reads = cls(jobs), Reads(results)
        pending = list(graph.jobs.values())
        for job in pending:
            for path in (path for path in job.needs if path not in graph.jobs):
                reads.checked(path, job.inputs[path], path.split("/")[-4])
                pending.append(need := Finished.read(results, path.removesuffix(f"/{RECORD}")))
                graph.add(need)
        return graph

    def add(self, job: Finished) -> None:
        self.jobs[job.path] = self._keyed[job.stage, job.key, job.record.get("rank", 0)] = job
        self._about[job.stage, job.record.get("variant"), job.record.get("case")].append(job)
        for path in job.needs:
            self._readers[path, job.stage].append(job)

    def at(self, stage: str) -> list[Finished]:
        return [job for job in self.jobs.values() if job.stage == stage]

    def keyed(self, stage: str, key: str, rank: int = 0) -> Finished | None:
        """What is derived from one measurement has that measurement's key. Its tables may have a job for each rank."""
        return self._keyed.get((stage, key, rank))

    def about(self, stage: str, variant: str | None = None, case: str | None = None) -> list[Finished]:
        """A record names a variant or a case only where its job has just one."""
        return self._about.get((stage, variant, case), [])

    def needs(self, job: Finished, stage: str) -> list[Finished]:
        return [self.jobs[path] for path in job.needs if path in self.jobs and self.jobs[path].stage == stage]

    def of(self, study: Study, subject: Subject, stage: str) -> list[Finished]:
        """A stage's jobs whose evidence is about a subject. Subjects may share a build, its listing, and a timing."""
        match stage:
            case "build":
                return [self.build(study, subject)]
            case "sass":
                return self._readers.get((self.build(study, subject).path, stage), [])
            case "timing":
                return self._readers.get((self.gate(subject).path, stage), [])
        return self.about(stage, subject.variant, subject.case)

    def gate(self, subject: Subject) -> Finished:
        if not (found := self.about("gate", subject.variant, subject.case)):
            raise GpuwhyError(f"it has {subject.label}, of which the results have no gate")
        return found[0]

    def build(self, study: Study, subject: Subject) -> Finished:
        """A gate reads its own build, and perhaps its baseline's."""
        read = self.needs(self.gate(subject), "build")
        if len(read) > 1 and subject.baseline:
            read = [job for job in read if job is not self.build(study, study.subject(subject.baseline, subject.case))]
        if len(read) != 1:
            raise GpuwhyError(f"it has {subject.label}, whose gate did not read one build of its own")
        return read[0]
