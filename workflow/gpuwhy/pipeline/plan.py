"""A study's jobs and their keys. What each job reads is said by the rules, and not here."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gpuwhy import stages
from gpuwhy.evidence import key_settings, keys
from gpuwhy.evidence.record import Reads
from gpuwhy.stages import slots, versions
from gpuwhy.stages.picks import Picks
from gpuwhy.stages.settings import WHOLE, Job, Run
from gpuwhy.study.model import Subject

OF_A_CHECK = "check-"  # a check stops timing by its own rule, so its timing never stands in for the study's


class Plan:
    def __init__(self, run: Run, editions: Mapping[str, str] | None = None) -> None:
        self.run, self.study, self.results = run, run.study, Path(run.results)
        self.jobs: dict[str, Job] = {}  # by slot
        self.with_jit: set[Job] = set()  # the sass jobs that also list the kernels which their captures launched
        self._editions = editions or {}
        self._of: dict[tuple[str, str, str], list[Job]] = defaultdict(list)
        self._plan_builds()
        # A job stands only if those that it read were found to stand before it.
        for subject in sorted(self.study.subjects, key=self._gates_before):
            self._plan_gate(subject)
        for case in filter(self.study.timed_at, self.study.cases):
            gates = self.of("gate", subjects := self.study.timed_at(case))
            self._measurement("timing", case, key_settings.of_timing(self.study, (g.key for g in gates)), subjects)
        for subject in self.study.subjects:
            for stage, settings in key_settings.of_traces(self.study, subject, self.one("gate", subject).key).items():
                self._measurement(stage, subject.label, settings, [subject])
        if self.study.device == "cuda":
            for build in self.at("build"):
                self._plan_sass(build)
            self._plan_selection()
        self._everything = run.study_text, run.rule_checksums, list(self.jobs)
        for stage in stages.PUBLISHED:
            self._of_the_study(stage, WHOLE, self._everything)
        builds = [self.one("build", subject).key for subject in self.study.subjects]
        writers = [job.name for job in self.jobs.values() if job.stage in ("build", "gate", "timing")]
        self.run = run.with_changes(builds=builds, writers=writers)

    def at(self, stage: str) -> list[Job]:
        return [job for job in self.jobs.values() if job.stage == stage]

    def of(self, stage: str, subjects: Iterable[Subject]) -> list[Job]:
        """A stage's jobs whose evidence is about these subjects."""
        return list(dict.fromkeys(job for s in subjects for job in self._of.get((stage, s.variant, s.case), ())))

    def one(self, stage: str, subject: Subject) -> Job:
        return self.of(stage, [subject])[0]

    def slot(self, job: Job) -> Path:
        return slots.of(self.results, job)

    def add_profiles(self) -> None:
        """The jobs that follow from the select stage, once it has run."""
        selected = (slots.finished(self.results, self.slot(job)) for job in self.at("select"))
        for pick in Picks.of(Reads(self.results), filter(None, selected)).targets:
            subject = self.study.subject(pick.target.variant, pick.target.case)
            capture = self.one("capture", subject)
            self._add_measurement(Job.of_launch(subject, capture.key, pick.target, self._machine("profile")))

    def conclusion(self, stage: str) -> Job:
        return self._of_the_study(stages.CONCLUDE, stage, (stage, self._everything))

    def _add(self, job: Job) -> Job:
        if job.slot not in self.jobs:
            self.jobs[job.slot] = job
            for subject in job.subjects:
                self._of[job.stage, subject.variant, subject.case].append(job)
        return self.jobs[job.slot]

    def _machine(self, stage: str, *more: object) -> str:
        """A measurement's fingerprint. It is empty where nothing can be measured."""
        start = OF_A_CHECK if self.run.check and stage == "timing" else ""
        return start + keys.digest(self.run.machine, *more) if self.run.machine else ""

    def _measurement(
        self, stage: str, label: str, settings: object, subjects: Sequence[Subject], programs: object = None
    ) -> Job:
        job = Job(stage, label, keys.measurement_key(stage, settings), subjects=tuple(subjects))
        edition = self._editions.get(job.name, "")
        return self._add_measurement(replace(job, fingerprint=self._machine(stage, programs, edition), edition=edition))

    def _add_measurement(self, job: Job) -> Job:
        added = self._add(job)
        for each in job.derived:
            own = {"explain": (self.study.rules, self.run.rule_checksums), "attribute": job.subjects[0].captured}
            own["tables"] = job.subjects[0].ranks
            own["diagnose"] = self.study.combinations(job.subjects[0]) if each.stage == "diagnose" else None
            self._add(replace(each, fingerprint=keys.digest(versions.of_stage(each.stage), own.get(each.stage))))
        return added

    def _of_the_study(self, stage: str, label: str, settings: object) -> Job:
        fingerprint = keys.digest(stage, versions.of_stage(stage), settings)
        return self._add(Job(stage, label, fingerprint, fingerprint))

    def _checksums(self, sources: list[list[str]], subject: Subject) -> dict[str, str]:
        return {name: self.run.checksums[name] for name in sources[self.run.position(subject)]}

    def _plan_builds(self) -> None:
        shared: dict[str, tuple[object, list[Subject]]] = {}
        for subject in self.study.subjects:
            settings = key_settings.of_build(subject, self._checksums(self.run.build_sources, subject))
            shared.setdefault(keys.digest(settings), (settings, []))[1].append(subject)
        for settings, subjects in shared.values():
            build = subjects[0].build
            label = Path((build.cuda or build.outputs)[0]).stem if build else subjects[0].variant
            self._measurement("build", label, settings, subjects)

    def _gates_before(self, subject: Subject) -> int:
        """With `steps`, a gate reads its baseline's, and so follows the whole chain of them."""
        if not (subject.steps and subject.baseline):
            return 0
        return 1 + self._gates_before(self.study.subject(subject.baseline, subject.case))

    def _plan_gate(self, subject: Subject) -> None:
        run, pair = self.run, self.run.with_references([subject])
        sources = [self._checksums(run.run_sources, each) for each in pair]
        settings = key_settings.of_gate(self.study, subject, sources, [self.one("build", each).key for each in pair])
        programs = [run.programs[run.position(each)] for each in pair] if run.machine else None
        self._measurement("gate", subject.label, settings, [subject], programs)

    def _plan_sass(self, build: Job) -> None:
        """One job lists a build with the JIT kernels that its subjects launched, or the build alone with no GPU."""
        run, captures = self.run, [job.key for job in self.of("capture", build.subjects) if not job.subjects[0].steps]
        with_jit, alone = key_settings.of_sass(build.key, captures), key_settings.of_sass(build.key, [])

        def is_available(settings: object) -> bool:
            return Job("sass", build.label, keys.measurement_key("sass", settings)).name in run.available

        if captures and (run.machine["gpu"] if run.machine else is_available(with_jit)):
            self.with_jit.add(self._measurement("sass", build.label, with_jit, build.subjects))
        elif build.subjects[0].build and (is_available(alone) or not run.recording):
            self._measurement("sass", build.label, alone, build.subjects)

    def _plan_selection(self) -> None:
        study = self.study
        named = [(c.id, c.case, c.baseline, p.measure, p.name) for c in study.claims for p in c.predictions]
        kernels = [(c.id, c.case, c.baseline, c.kernel, c.cause) for c in study.claims]
        baselines = [subject.baseline for subject in study.subjects]
        captures = [job.name for job in self.at("capture")]
        settings = study.written.get("profile"), named, kernels, baselines, captures, self.run.available
        self._of_the_study("select", WHOLE, settings)
