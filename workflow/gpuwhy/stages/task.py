"""What a stage's `run` function is given."""

from dataclasses import dataclass
from pathlib import Path

from gpuwhy.evidence.attempt import Attempt
from gpuwhy.evidence.graph import Graph
from gpuwhy.evidence.record import Evidence, Finished
from gpuwhy.stages.settings import Job, Run
from gpuwhy.study.model import Study, Subject


@dataclass(frozen=True)
class Task:
    run: Run
    study: Study
    job: Job
    earlier: Graph  # the jobs that wrote its rule's inputs, and those that they rest on
    attempt: Attempt  # where it writes

    @property
    def results(self) -> Path:
        return self.attempt.results

    @property
    def subject(self) -> Subject:
        return self.job.subjects[0]

    def read(self, job: Finished) -> Evidence:
        return Evidence(self.attempt.reads, job)

    def evidence(self, subject: Subject, *stages: str) -> list[Evidence]:
        return [self.read(job) for stage in stages for job in self.earlier.of(self.study, subject, stage)]

    def keyed(self, stage: str, key: str, rank: int = 0) -> Evidence:
        job = self.earlier.keyed(stage, key, rank)
        assert job is not None, f"the {self.job.stage} stage was given no {stage} job with the key {key}"
        return self.read(job)

    def source(self, stage: str) -> Evidence:
        """The measurement that this job derives from, or another job that does."""
        return self.keyed(stage, self.job.key)
