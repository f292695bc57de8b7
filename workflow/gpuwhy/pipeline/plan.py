"""A study's jobs, their keys, and what each needs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuwhy import files
from gpuwhy.collect.target import Target
from gpuwhy.evidence import keys
from gpuwhy.evidence.scrub import Scrubber
from gpuwhy.evidence.secrets.names import SECRET
from gpuwhy.pipeline.situation import Situation
from gpuwhy.study.model import Subject

DERIVED = "derived"
SELECTION = "selection.json"
DONE = "done.json"
OF_A_CHECK = "done-check-"  # a check stops timing by its own rule, so its timing never stands in for the study's
_OF_EVERY_RUN = ("warmups", "batch", "graph", "cache")  # the timing settings that traced processes obey too


@dataclass(frozen=True, eq=False)
class Job:
    stage: str
    key: str
    root: str  # live, recorded/<digest> or derived
    name: str  # the job's folder under that root
    done: str  # its receipt's file name, which holds the machine's fingerprint where the job measures here
    needs: tuple["Job", ...]
    subjects: tuple[Subject, ...]
    sources: tuple[str, ...] = ()
    target: Target | None = None

    @property
    def receipt(self) -> str:
        """Relative to the results folder, as everything in a key must be."""
        return f"{self.root}/{self.name}/{self.done}"

    @property
    def is_raw(self) -> bool:
        return self.root != DERIVED

    @property
    def about(self) -> dict[str, Any]:
        """The head of the job's record. It names a variant or a case only where the job has just one."""
        named = {"variant": {s.variant for s in self.subjects}, "case": {s.case for s in self.subjects}}
        named |= {"kernel": {self.target.name}} if self.target else {}
        return {"stage": self.stage, "key": self.key} | {
            k: min(values) for k, values in named.items() if len(values) == 1
        }


def _name(stage: str, label: str, key: str) -> str:
    return f"{stage}/{keys.slug(label)}-{key}"


class Plan:
    def __init__(self, situation: Situation) -> None:
        self.situation, self.study, self.results = situation, situation.study, Path(situation.results)
        self.jobs: dict[str, Job] = {}
        self._rules = self.study.rules, situation.rule_checksums
        self._of: dict[tuple[str, str], list[Job]] = {(s.variant, s.case): [] for s in self.study.subjects}
        self._plan_builds_and_gates()
        for case in self.study.cases:
            subjects = self.study.at(case)
            gates = [self.job("gate", subject) for subject in subjects]
            settings = sorted(gate.key for gate in gates), self.study.written.get("timing")
            self._raw("timing", case, settings, gates, subjects)
        if self.study.device == "cuda":
            self._plan_captures()
        self._plan_operators()
        self._plan_samples()
        self.select = self._plan_selection()

        analysed = list(self.jobs.values())
        self.claims = self._derived("claims", "study", (situation.study_text, self._rules), analysed)
        self.report = self._derived("report", "study", None, [self.claims], code="report")
        self.manifest = self._derived("manifest", "study", None, [self.report], code="audit")

    def path(self, job: Job) -> Path:
        return self.results / job.receipt

    def scrubber(self, **folders: Path) -> Scrubber:
        sources = map(self.situation.folders.source, self.situation.checksums)
        return Scrubber.of(self.study, sources, {"study": self.study.folder, "results": self.results, **folders})

    def of(self, subject: Subject) -> list[Job]:
        """The jobs whose evidence is about a subject."""
        return self._of[subject.variant, subject.case]

    def job(self, stage: str, subject: Subject) -> Job:
        return next(job for job in self.of(subject) if job.stage == stage)

    def at(self, stage: str) -> list[Job]:
        return [job for job in self.jobs.values() if job.stage == stage]

    def with_needs(self, jobs: Iterable[Job]) -> list[Job]:
        """Some jobs, and all that they need."""
        reached, pending = set(), list(jobs)
        while pending:
            if (job := pending.pop()) not in reached:
                reached.add(job)
                pending += job.needs
        return [job for job in self.jobs.values() if job in reached]

    def baseline(self, subject: Subject) -> Subject:
        """The subject whose output may be this one's reference: its baseline, unless its gate has its own."""
        gate = subject.gate
        own = gate is None or gate.reference or gate.expected or gate.compare in ("checker", "harness")
        return subject if own or subject.baseline is None else self.study.subject(subject.baseline, subject.case)

    def selection(self) -> dict[str, Any]:
        """What the selection stage picked, where it has run."""
        if self.select is None or not (receipt := self.path(self.select)).exists():
            return {"targets": [], "notes": []}
        picked: dict[str, Any] = files.read_json(receipt.parent / files.read_json(receipt)["attempt"] / SELECTION)
        return picked

    def add_profiles(self) -> list[Job]:
        """Plan the jobs that follow from the selection: each launch's profile, and its explanation."""
        profiles = [self.profile(Target.from_json(entry["target"])) for entry in self.selection()["targets"]]
        return [*profiles, *map(self._explanation, profiles)]

    def _explanation(self, profile: Job) -> Job:
        (subject,) = profile.subjects
        needs = [profile, *(job for job in self.of(subject) if job.stage in ("timing", "sass"))]
        label = profile.name.removeprefix("profile/").removesuffix(f"-{profile.key}")
        return self._derived("explain", label, self._rules, needs, subject, target=profile.target)

    def profile(self, target: Target) -> Job:
        """Keyed on the launch, not on the selection: picking one more kernel must not profile the others again."""
        subject = self.study.subject(target.variant, target.case)
        capture = self.job("capture", subject)
        label = f"{keys.slug(subject.label)[:24]}-{target.name}"
        return self._raw("profile", label, (capture.key, target.identity), [capture], [subject], target=target)

    def _add(self, job: Job) -> Job:
        if job.receipt not in self.jobs:
            self.jobs[job.receipt] = job
            for subject in job.subjects:
                self.of(subject).append(job)
        return self.jobs[job.receipt]

    def _raw(
        self,
        stage: str,
        label: str,
        settings: object,
        needs: Sequence[Job],
        subjects: Iterable[Subject],
        *,
        programs: object = None,
        sources: Sequence[str] = (),
        target: Target | None = None,
    ) -> Job:
        situation = self.situation
        key = keys.measurement_key(stage, settings)
        name = _name(stage, label, key)
        done = DONE
        if situation.machine:
            start = OF_A_CHECK if situation.check and stage == "timing" else "done-"
            edition = [situation.editions[name]] if name in situation.editions else []
            done = (
                f"{start}{keys.digest(situation.machine, programs, sorted(job.done for job in needs), *edition)}.json"
            )
        elif not situation.recording:
            done = situation.available.get(name, DONE)
        needs = tuple(dict.fromkeys(needs))
        return self._add(Job(stage, key, situation.root, name, done, needs, tuple(subjects), tuple(sources), target))

    def _derived(
        self,
        stage: str,
        label: str,
        settings: object,
        needs: Sequence[Job],
        *subjects: Subject,
        code: str = "analysis",
        target: Target | None = None,
    ) -> Job:
        analysis = self.situation.code["analysis"], self.situation.code[code]
        key = keys.digest(stage, settings, [job.receipt for job in needs], analysis)
        return self._add(Job(stage, key, DERIVED, _name(stage, label, key), DONE, tuple(needs), subjects, (), target))

    def _hashed(self, names: Sequence[str]) -> dict[str, str]:
        return {name: self.situation.checksums[name] for name in names}

    def _plan_builds_and_gates(self) -> None:
        study, situation = self.study, self.situation
        position = {(subject.variant, subject.case): i for i, subject in enumerate(study.subjects)}
        for settings, names, subjects in self._builds():
            build = subjects[0].build
            label = Path((build.cuda or build.outputs)[0]).stem if build else subjects[0].variant
            self._raw("build", label, settings, [], subjects, sources=names)

        for subject in study.subjects:
            pair = [subject, self.baseline(subject)]
            indices = [position[each.variant, each.case] for each in pair]
            builds = [self.job("build", each) for each in pair]
            settings = (
                (subject.variant, subject.case, keys.picked(study.written, "device", "cpus", "threads", "timeout_s")),
                [each.written for each in pair],
                [self._hashed(situation.run_sources[i]) for i in indices],
                [build.key for build in builds],
            )
            programs = [situation.programs[i] for i in indices] if situation.machine else None
            names = sorted({name for i in indices for name in situation.run_sources[i]})
            self._raw("gate", subject.label, settings, builds, [subject], programs=programs, sources=names)

    def _builds(self) -> Iterator[tuple[object, list[str], list[Subject]]]:
        """Subjects that build the same way share one build, and so one binary."""
        shared: dict[str, tuple[object, list[str], list[Subject]]] = {}
        for subject, names in zip(self.study.subjects, self.situation.build_sources, strict=True):
            settings: object = subject.variant
            if subject.build:
                used = ("build", "env", "venv") if subject.build.command else ("build",)
                settings = keys.picked(subject.written, *used), self._hashed(names)
            shared.setdefault(keys.digest(settings), (settings, names, []))[2].append(subject)
        for settings, names, subjects in shared.values():
            # An older record of this build may name its case with the secret still in it, and must not be taken.
            is_cleaned = all(SECRET in subject.case for subject in subjects)
            yield (settings, SECRET) if is_cleaned else settings, names, subjects

    def _plan_captures(self) -> None:
        written = self.study.written
        for subject in (subject for subject in self.study.subjects if subject.captured):
            gate = self.job("gate", subject)
            settings = (
                gate.key,
                written.get("capture"),
                keys.picked(written.get("timing", {}), *_OF_EVERY_RUN),
            )
            capture = self._raw("capture", subject.label, settings, [gate], [subject])
            stats = self._derived("stats", subject.label, None, [capture], subject)
            self._derived("diagnose", subject.label, None, [stats, self.job("timing", subject)], subject)
        for build in self.at("build"):
            self._plan_sass(build)

    def _plan_sass(self, build: Job) -> None:
        """One job lists a build with the JIT kernels that its subjects launched, or the build alone with no GPU."""
        situation = self.situation
        label = build.name.removeprefix("build/").removesuffix(f"-{build.key}")
        captures = [self.job("capture", subject) for subject in build.subjects if subject.captured]
        with_jit = build.key, sorted(capture.key for capture in captures)

        def is_available(settings: object) -> bool:
            return _name("sass", label, keys.measurement_key("sass", settings)) in situation.available

        if captures and (situation.machine["gpu"] if situation.machine else is_available(with_jit)):
            self._raw("sass", label, with_jit, [build, *captures], build.subjects)
        elif build.subjects[0].build and (is_available(build.key) or not situation.recording):
            self._raw("sass", label, build.key, [build], build.subjects)

    def _plan_operators(self) -> None:
        study = self.study
        given = study.written.get("operators")
        own = keys.picked(given, "repetitions") if isinstance(given, dict) else {}
        timing = keys.picked(study.written.get("timing", {}), *_OF_EVERY_RUN)
        for subject in (subject for subject in study.subjects if subject.variant in study.operators.variants):
            gate = self.job("gate", subject)
            traced = self._raw("operators", subject.label, (gate.key, own, timing), [gate], [subject])
            needs = [traced, *(job for job in self.of(subject) if job.stage in ("timing", "diagnose"))]
            self._derived("attribute", subject.label, None, needs, subject)

    def _plan_samples(self) -> None:
        study, given = self.study, self.study.written.get("sample")
        own = keys.picked(given, "repetitions", "period") if isinstance(given, dict) else {}
        others = keys.picked(study.written.get("timing", {}), *_OF_EVERY_RUN)
        others |= keys.picked(study.written.get("capture", {}), "range")
        for subject in (subject for subject in study.subjects if subject.variant in study.sample.variants):
            gate = self.job("gate", subject)
            sampled = self._raw("sample", subject.label, (gate.key, own, others), [gate], [subject])
            self._derived("stalls", subject.label, None, [sampled], subject)

    def _plan_selection(self) -> Job | None:
        if self.study.device != "cuda":
            return None
        named = [(c.id, c.case, c.baseline, p.measure, p.name) for c in self.study.claims for p in c.predictions]
        kernels = [(c.id, c.case, c.baseline, c.kernel, c.cause) for c in self.study.claims]
        baselines = [subject.baseline for subject in self.study.subjects]
        settings = self.study.written.get("profile"), named, kernels, baselines, self.situation.available
        return self._derived("select", "study", settings, self.at("diagnose"))
