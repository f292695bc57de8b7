"""Compare the variants, and give each claim its verdict."""

import hashlib

from gpuwhy import files
from gpuwhy.claims.facts import Facts, gather
from gpuwhy.claims.judging import judge_study
from gpuwhy.claims.outcome import CLAIMS
from gpuwhy.evidence.attempt import source_path
from gpuwhy.evidence.record import DERIVED
from gpuwhy.stages import STAGES, publishing
from gpuwhy.stages.picks import Picks
from gpuwhy.stages.settings import Job
from gpuwhy.stages.task import Task

_OF_A_SERVER = (
    "A server's trace can't tell waiting for a request from `host_work`; trust that finding only under a load "
    "that keeps requests queued."
)


def run(task: Task) -> None:
    _keep_study_file(task)
    picks = Picks.of(task.attempt.reads, task.earlier.at("select"))
    subjects = facts(task, picks)
    notes = [*picks.notes, *[_OF_A_SERVER] * any(each.subject.server and each.diagnosis for each in subjects)]
    content = judge_study(task.study, subjects, task.run.origin, notes).to_json()
    publishing.publish(task, {CLAIMS: files.to_json(content)})


def _keep_study_file(task: Task) -> None:
    text = task.attempt.scrubber.study_file(task.run.study_text, task.run.study_data).encode()
    kept = source_path(DERIVED, task.study.path.name, sha256 := hashlib.sha256(text).hexdigest())
    files.write_bytes(task.results / kept, text)
    task.attempt.reads.checked(kept, sha256, "claims")


def facts(task: Task, picks: Picks) -> list[Facts]:
    """All the evidence of each subject. Its profiles are in the order in which they were picked."""
    ranks = {}
    for rank, target in enumerate(pick.target for pick in picks.targets):
        (capture,) = task.earlier.about("capture", target.variant, target.case)
        ranks[Job.of_launch(task.study.subject(target.variant, target.case), capture.key, target).key] = rank
    gathered = []
    for subject in task.study.subjects:
        evidence = task.evidence(subject, *STAGES)
        evidence.sort(key=lambda each: (STAGES.index(each.stage), ranks.get(each.job.key, 0), each.folder))
        gathered.append(gather(subject, evidence))
    return gathered
