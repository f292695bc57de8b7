"""Check that the kept study file and sources call for just the measurements in the results, and give their keys."""

from collections.abc import Sequence

from gpuwhy.audit.agreement import Fault
from gpuwhy.evidence import key_settings, keys, older
from gpuwhy.evidence.graph import Graph
from gpuwhy.evidence.manifest import MANIFEST
from gpuwhy.evidence.record import LIVE, Finished
from gpuwhy.evidence.scrub import PLACEHOLDER
from gpuwhy.files import Json
from gpuwhy.stages.picks import Picks
from gpuwhy.stages.settings import Job
from gpuwhy.study.model import Study, Subject, label


class Keys:
    """Each key is worked out from the stated keys of the jobs before it, so one that fails hides no other."""

    def __init__(self, study: Study, graph: Graph, manifest: Json) -> None:
        self._study, self._graph, self._manifest = study, graph, manifest
        sources = [job.record["sources"] for job in graph.jobs.values() if job.is_raw]
        self._checksums = {name: sha256 for each in sources for name, sha256 in each.items()}
        self._own_sources = {entry["folder"]: entry.get("own_sources") for entry in manifest["jobs"]}
        self.faults: list[Fault] = []
        self.unkeyed: list[Finished] = []  # those whose keys could not be worked out
        self.called_for: dict[Finished, Job] = {}
        builds: dict[Finished, list[Subject]] = {}
        for subject in study.subjects:
            builds.setdefault(graph.build(study, subject), []).append(subject)
            self._hold_gate(subject)
            gate = graph.gate(subject)
            for stage, settings in key_settings.of_traces(study, subject, gate.key).items():
                self._hold(stage, graph.about(stage, subject.variant, subject.case), [subject], settings, [gate])
        for case in filter(study.timed_at, study.cases):
            gates = [graph.gate(subject) for subject in study.timed_at(case)]
            timed = [job for job in graph.at("timing") if job.record.get("case") == case]
            settings = key_settings.of_timing(study, (gate.key for gate in gates))
            self._hold("timing", timed, study.timed_at(case), settings, gates)
        for build, subjects in builds.items():
            for subject in subjects:
                self._hold("build", [build], subjects, key_settings.of_build(subject, self._sources(build)), [])
            self._hold_sass(build, subjects)

    def hold_profiles(self, picks: Picks) -> None:
        """Call it last. Then any measurement that nothing has called for is a fault too."""
        for target in (pick.target for pick in picks.targets):
            subject = self._study.subject(target.variant, target.case)
            (capture,) = self._graph.about("capture", target.variant, target.case)
            job = Job.of_launch(subject, capture.key, target)
            stated = self._graph.keyed("profile", job.key)  # its key is all that tells one launch from another
            found = [each for each in self._graph.about("profile", target.variant, target.case) if each is stated]
            self._hold("profile", found, [subject], key_settings.of_profile(capture.key, target.identity), [capture])
            self.called_for |= dict.fromkeys(found, job)
        extra = [job for job in self._graph.jobs.values() if job.is_raw and job not in self.called_for]
        self.faults += [(job.path, "is a measurement that the study does not call for") for job in extra]

    def _hold_gate(self, subject: Subject) -> None:
        study, graph = self._study, self._graph
        pair = subject, key_settings.reference(study, subject)
        gate, builds = graph.gate(subject), [graph.build(study, each) for each in pair]
        recorded, others = (self._sources(graph.gate(each)) for each in pair)

        def settings(own: dict[str, str]) -> object:
            return key_settings.of_gate(study, subject, [own, others], [build.key for build in builds])

        tried = older.own_sources(self._manifest, recorded)
        own = next((each for each in tried if keys.measurement_key("gate", settings(each)) == gate.key), recorded)
        is_hidden = older.hides_own_sources(self._manifest, recorded, key_settings.reference(study, pair[1]) != pair[1])
        needs = [builds[0], *{graph.gate(pair[1])} - {gate}] if subject.steps else builds
        self._hold("gate", [gate], [subject], settings(own), needs, is_certain=not is_hidden)

    def _sources(self, job: Finished) -> dict[str, str]:
        """Of a gate, those of its own variant."""
        own = self._own_sources[job.folder]
        return {name: self._checksums[name] for name in job.record["sources"] if own is None or name in own}

    def _hold_sass(self, build: Finished, subjects: Sequence[Subject]) -> None:
        """It may have been made with no GPU, of the build alone. A recording need not have one at all."""
        listed = self._graph.of(self._study, subjects[0], "sass")
        captures = [job for subject in subjects for job in self._graph.of(self._study, subject, "capture")]
        captures *= any(self._graph.needs(job, "capture") for job in listed)
        is_live = self._manifest["evidence"]["origin"] == LIVE
        if listed or (is_live and self._study.device == "cuda" and subjects[0].build):
            settings = key_settings.of_sass(build.key, [capture.key for capture in captures])
            self._hold("sass", listed, subjects, settings, [build, *captures])

    def _hold(
        self,
        stage: str,
        found: Sequence[Finished],
        subjects: Sequence[Subject],
        settings: object,
        needs: Sequence[Finished],
        *,
        is_certain: bool = True,
    ) -> None:
        if not found:
            variants = ", ".join(dict.fromkeys(subject.variant for subject in subjects))
            about = label(variants, subjects[0].case)
            self.faults.append((MANIFEST, f"lacks the {stage} of {about}, which the study calls for"))
            return
        job, key = found[0], keys.measurement_key(stage, settings)
        self.called_for[job] = Job(stage, subjects[0].label, job.key, subjects=tuple(subjects))
        unread = [need.path for need in needs if need.path not in job.inputs]
        self.faults += [(job.path, f"does not rest on {path}, as it must") for path in unread]
        if key != job.key and (PLACEHOLDER.search(repr([settings, job.record["sources"]])) or not is_certain):
            self.unkeyed += [job] * (job not in self.unkeyed)
        elif key != job.key:
            fault = f"has a key that does not follow from the study file and the sources: their hash is {key}"
            self.faults.append((job.path, fault))
