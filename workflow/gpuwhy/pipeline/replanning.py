"""Plan a finished study's jobs again from its kept study file and records, and find each in its manifest."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpuwhy import files
from gpuwhy.audit.agreement import Fault
from gpuwhy.errors import GpuwhyError
from gpuwhy.evidence import keys, record
from gpuwhy.evidence import manifest as manifests
from gpuwhy.evidence.manifest import MANIFEST
from gpuwhy.evidence.scrub import Scrubber
from gpuwhy.files import Json
from gpuwhy.pipeline import kept_study
from gpuwhy.pipeline.kept_study import KeptStudy
from gpuwhy.pipeline.plan import DONE, Job, Plan
from gpuwhy.pipeline.situation import Situation, code_keys
from gpuwhy.study.model import Study, Subject, label

MOST_SOURCES_TRIED = 12  # each subset of them is tried


@dataclass(frozen=True, eq=False)
class Stated:
    """A job as the results give it."""

    folder: str
    record: Json
    inputs: dict[str, str]
    own_sources: list[str]

    @property
    def path(self) -> str:
        return f"{self.folder}/{record.RECORD}"

    @property
    def name(self) -> str:
        return "/".join(self.folder.split("/")[-3:-1])

    @property
    def is_raw(self) -> bool:
        return "machine" in self.record


class Records:
    def __init__(self, results: Path, manifest: Json) -> None:
        self.results, self.manifest = results, manifest
        self.jobs: list[Stated] = []
        self._about: dict[tuple[object, ...], list[Stated]] = defaultdict(list)
        for entry in manifest["jobs"]:
            content = files.read_json(results / entry["folder"] / record.RECORD)
            inputs = manifests.inputs_of(content, manifest["evidence"]["root"])
            own = [name for name in content["sources"] if name in entry.get("own_sources", content["sources"])]
            self.jobs.append(Stated(entry["folder"], content, inputs, own))
            self._about[_identity(content)].append(self.jobs[-1])
        self._builds = {job.path: job for job in self.jobs if job.record["stage"] == "build"}

    def about(self, head: Json) -> list[Stated]:
        return self._about[_identity(head)]

    def gate(self, subject: Subject) -> Stated:
        if not (found := self.about({"stage": "gate", "variant": subject.variant, "case": subject.case})):
            raise GpuwhyError(f"it has {subject.label}, of which the results have no gate")
        return found[0]

    def build(self, study: Study, subject: Subject) -> Stated:
        """A gate reads its own build, and perhaps its baseline's."""
        read = [self._builds[path] for path in self.gate(subject).inputs if path in self._builds]
        if len(read) > 1 and subject.baseline:
            read = [job for job in read if job is not self.build(study, study.subject(subject.baseline, subject.case))]
        if len(read) != 1:
            raise GpuwhyError(f"it has {subject.label}, whose gate did not read one build of its own")
        return read[0]


def _identity(head: Json) -> tuple[object, ...]:
    return tuple(head.get(name) for name in ("stage", "variant", "case"))


@dataclass(frozen=True)
class _Past(Situation):
    past_origin: str = record.LIVE

    @property
    def origin(self) -> str:
        return self.past_origin

    @property
    def study(self) -> Study:
        """Its labels are the records', which an older version did not clean."""
        return self.study_as_written


def situation(kept: KeptStudy, records: Records, work: Path, *, own_selection: bool) -> Situation:
    """With no `own_selection`, the launches are those that the results picked, as in a replay."""
    study, evidence = kept.study, records.manifest["evidence"]
    raw = [job for job in records.jobs if job.is_raw]
    return _Past(
        study_path=str(study.path),
        study_text=kept.text,
        study_data=dict(study.written),
        results=str(work),
        build_sources=[list(records.build(study, subject).record["sources"]) for subject in study.subjects],
        run_sources=[records.gate(subject).own_sources for subject in study.subjects],
        checksums={name: sha256 for job in raw for name, sha256 in job.record["sources"].items()},
        code=code_keys(),
        thread_settings={},
        available={job.name: DONE for job in raw},
        recording=None if own_selection else str(records.results),
        root=evidence["root"],
        past_origin=evidence["origin"],
    )


class Replanned(Plan):
    """Each job takes the key and the folder that the results give it, so one key that fails hides no other."""

    def __init__(self, situation: Situation, records: Records, scrubber: Scrubber) -> None:
        self._records, self._scrubber = records, scrubber
        self._settings: Any = None  # of the measuring job that is being added
        self.stated: dict[Job, Stated] = {}
        self.faults: list[Fault] = []
        self.unkeyed: list[Stated] = []  # measurements whose keys could not be worked out
        super().__init__(situation)

    def scrubber(self, **folders: Path) -> Scrubber:
        return self._scrubber

    def _builds(self) -> Iterator[tuple[object, list[str], list[Subject]]]:
        """Builds that differ only in a secret look alike once it is cleaned."""
        for settings, names, subjects in super()._builds():
            groups = defaultdict(list)
            for subject in subjects:
                groups[self._records.build(self.study, subject)].append(subject)
            yield from ((settings, names, group) for group in groups.values())

    def _raw(self, stage: str, label: str, settings: object, *others: Any, **named: Any) -> Job:
        self._settings = settings
        return super()._raw(stage, label, settings, *others, **named)

    def _add(self, job: Job) -> Job:
        if (stated := self._find(job)) is None:
            if job.is_raw:
                self.faults.append(
                    (MANIFEST, f"lacks the {job.stage} of {_of(job.subjects)}, which the study calls for")
                )
            return super()._add(job)
        added = super()._add(replace(job, key=stated.record["key"], name=stated.name, done=DONE))
        if added not in self.stated:
            self.stated[added] = stated
            if job.is_raw:
                self._check(job, stated)
        return added

    def _find(self, job: Job) -> Stated | None:
        if job.stage == "build":
            return self._records.build(self.study, job.subjects[0])
        alike = [each for each in self._records.about(job.about) if each.is_raw == job.is_raw]
        keyed = [each for each in alike if each.record["key"] == job.key]
        if keyed or job.stage == "profile":  # its key is all that tells one launch from another
            return next(iter(keyed), None)
        needed = {self.stated[need].path for need in job.needs if need in self.stated}
        return max(alike, key=lambda each: len(needed & each.inputs.keys()), default=None)

    def _check(self, job: Job, stated: Stated) -> None:
        for need in (self.stated[need] for need in job.needs if need in self.stated):
            if need.path not in stated.inputs:
                self.faults.append((stated.path, f"does not rest on {need.path}, as it must"))
        # A build outlasts an edit to the variants or the cases that it was first made for.
        if job.stage != "build" and _identity(stated.record) != _identity(job.about):
            self.faults.append((stated.path, f"is not of {_of(job.subjects)}, for which it is used"))
        follows = job.key == stated.record["key"] or self._follows_otherwise(job, stated)
        if follows is None:
            self.unkeyed.append(stated)
        elif not follows:
            fault = f"has a key that does not follow from the study file and the sources, which give {job.key}"
            self.faults.append((stated.path, fault))

    def _follows_otherwise(self, job: Job, stated: Stated) -> bool | None:
        """None where there is no telling."""
        subjects = [each for subject in job.subjects for each in (subject, self.baseline(subject))]
        if kept_study.is_cleaned([self._settings, stated.record["sources"]]):
            return None
        if job.stage != "gate" or "analysis" in self._records.manifest or subjects[0] is subjects[1]:
            return False
        # Older manifests don't say which of a gate's sources are its baseline's alone.
        head, written, (both, others), builds = self._settings
        if len(both) > MOST_SOURCES_TRIED:
            return None
        subsets = (dict(items) for size in range(len(both)) for items in itertools.combinations(both.items(), size))
        tried = (keys.measurement_key("gate", (head, written, [own, others], builds)) for own in subsets)
        return stated.record["key"] in tried or (False if self.baseline(subjects[1]) is subjects[1] else None)

    def unplanned(self) -> list[Stated]:
        planned = set(self.stated.values())
        return [job for job in self._records.jobs if job not in planned]


def _of(subjects: Sequence[Subject]) -> str:
    return label(", ".join(dict.fromkeys(subject.variant for subject in subjects)), subjects[0].case)
