"""Derive a manifest's results again from its raw evidence, and compare.

The stages are the very ones that a study runs. They work in a temporary folder, and none runs code of the study's.
"""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpuwhy import files
from gpuwhy.audit import kept_study, measured_fields, statements, unchecked, values
from gpuwhy.audit.agreement import Fault
from gpuwhy.audit.keys import Keys
from gpuwhy.audit.values import Difference
from gpuwhy.claims.facts import EXPLANATION
from gpuwhy.claims.outcome import CLAIMS
from gpuwhy.errors import DISK_FULL, GpuwhyError
from gpuwhy.evidence import manifest as manifests
from gpuwhy.evidence import older
from gpuwhy.evidence.attempt import Attempt
from gpuwhy.evidence.graph import Graph
from gpuwhy.evidence.manifest import MANIFEST
from gpuwhy.evidence.record import LIVE, Finished, Reads
from gpuwhy.files import Json
from gpuwhy.stages import execute, versions
from gpuwhy.stages.picks import Picks
from gpuwhy.stages.settings import WHOLE, Job, Run
from gpuwhy.stages.task import Task
from gpuwhy.study.document import without_example
from gpuwhy.study.model import Study
from gpuwhy.study.resolve import resolve

_OF_THIS_MACHINE = (*DISK_FULL, errno.ENOMEM, errno.EMFILE)  # no fault of the results


class _Stopped(Exception):
    """The faults so far leave nothing to go on with."""


class Deriving:
    def __init__(self, results: Path, manifest: Json, scratch: Path) -> None:
        self._results, self._manifest, self._scratch, self._work = results, manifest, scratch, scratch / "results"
        then, now = manifest.get("analysis", {}), versions.of_analysis()
        self.same, self._same_figures = (then.get(name) == now[name] for name in ("version", "matplotlib"))
        # A replay, or another version, may have picked other launches than this one would.
        self._takes_picks = not (self.same and manifest["evidence"]["origin"] == LIVE)
        self._lacks_quoted_source = unchecked.lacks_quoted_source(results, manifest)
        self._matched: set[Finished] = set()  # the stated jobs that were derived again
        self.compared = 0
        self.faults: list[Fault] = []
        self.differences: list[Difference] = []
        self.notes: list[str] = []

    def excuses(self, difference: Difference) -> bool:
        """Whether honest results could have this difference."""
        redrawn = difference.drawing and not self._same_figures
        unquoted = difference.path in statements.PAGES and self._lacks_quoted_source
        return not difference.verdict and (not self.same or redrawn or unquoted)

    def derive(self) -> None:
        try:
            self._derive()
        except _Stopped:
            self.notes = ["The rest was not derived again."]
        # What a reader acts on goes first.
        self.differences.sort(key=lambda each: (not each.verdict, each.path != CLAIMS, each.drawing))

    def _derive(self) -> None:
        manifest = self._manifest
        with self._blaming(manifests.study_file(manifest) or MANIFEST, "can't be the study of these results"):
            self._stated = Graph.of_manifest(self._results, manifest)
            self._kept = kept_study.read(self._results, manifest, self._scratch / "study")
            self._scrubber = kept_study.Cleaned(self._kept, values.text(self._results / "report.html"))
            self._study, keys = self._as_measured(self._kept.study)
        self._stop_at(keys.faults)
        self._start_from_raw_evidence()

        self._follow(keys.called_for.values())
        if self._study.device == "cuda":
            self._run(Job("select", WHOLE, ""))
        with self._blaming(MANIFEST, "has launches that can't be those of its captures"):
            keys.hold_profiles(Picks.of(Reads(self._work), self._again.at("select")))
        self._stop_at(keys.faults)
        self._follow(job for job in keys.called_for.values() if job.stage == "profile")
        for stage in ("claims", "report"):
            self._run(Job(stage, WHOLE, ""))
        unmatched = [job for job in self._stated.jobs.values() if not job.is_raw and job not in self._matched]
        self.differences += [Difference(job.path, "", "a job", "none") for job in unmatched]
        self._hold_conclusions()
        self.notes += unchecked.notes(
            self._results,
            manifest,
            self._stated,
            rules=self._kept.rules,
            unkeyed=keys.unkeyed,
            took_selection=self._takes_picks and self._study.device == "cuda",
            redrawn=self.same and not self._same_figures,
            unquoted=self._lacks_quoted_source,
        )

    def _as_measured(self, study: Study) -> tuple[Study, Keys]:
        """The study as the gpuwhy that measured it read it."""
        if not self.same and (written := older.respelled(study.written)):
            with suppress(GpuwhyError):
                if not (keys := Keys(study, self._stated, self._manifest)).faults:
                    return study, keys
            self.notes.append(older.RESPELLED)
            study = resolve(written, study.path)
        return study, Keys(study, self._stated, self._manifest)

    def _start_from_raw_evidence(self) -> None:
        self._again = Graph(raw := [job for job in self._stated.jobs.values() if job.is_raw])
        folders = {job.folder for job in raw}
        present = (artifact for artifact in self._manifest["artifacts"] if not artifact["withheld"])
        self._link(
            a["path"] for a in present if a["job"] in folders or a.get("unused") or a["stage"] == manifests.SOURCE
        )
        self._settings = Run(
            study_path=str(self._study.path),
            study_text=self._kept.text,
            study_data=dict(self._study.written),
            results=str(self._work),
            available={job.name: job.folder for job in raw},
            recording=str(self._results) if self._takes_picks else None,
            root=self._manifest["evidence"]["root"],
        )

    def _follow(self, measurements: Iterable[Job]) -> None:
        for job in measurements:
            for each in job.derived:
                self._run(each, self._stated.keyed(job.stage, job.key))

    def _run(self, job: Job, measurement: Finished | None = None) -> None:
        alike = self._stated.about(job.stage, job.about.get("variant"), job.about.get("case"))
        unmatched = [each for each in alike if not each.is_raw and each not in self._matched]
        unmatched = [each for each in unmatched if each.record.get("rank", 0) == job.rank]
        stated = max(unmatched, key=lambda each: bool(measurement and measurement.path in each.inputs), default=None)
        with self._blaming(stated.path if stated else MANIFEST, f"has a {job.stage} stage that can't be run again"):
            with Attempt(self._work, job.folder(self._settings), job.about, self._scrubber) as attempt:
                if stated:  # later files name this one's folder
                    (self._work / stated.folder).parent.mkdir(parents=True, exist_ok=True)
                    attempt.folder = attempt.folder.rename(self._work / stated.folder)
                    for command in stated.record["commands"]:
                        attempt.ran(command)
                execute.function_of(job.stage)(Task(self._settings, self._study, job, self._again, attempt))
            self._again.add(self._compared(attempt.finished(), stated))

    def _compared(self, fresh: Finished, stated: Finished | None) -> Finished:
        """The job that later stages are to read."""
        if stated is None:
            self.differences.append(Difference(MANIFEST, "", values.ABSENT, f"the job {fresh.name}"))
            return fresh
        self._matched.add(stated)
        self.differences += (found := list(self._differences(stated, fresh)))
        if found or not self.same:
            return fresh
        # A report may show the checksums and the dates of the results' own files.
        self._link([stated.path, *map(stated.relative, stated.record["outputs"])])
        return stated

    def _differences(self, stated: Finished, fresh: Finished) -> Iterator[Difference]:
        old, new = ([job.relative(name) for name in job.record["outputs"]] for job in (stated, fresh))
        for path in dict.fromkeys([*new, *old]):
            if path in old and path in new:
                self.compared += 1
                yield from self._of_file(path)
            else:
                yield Difference(path, "", *_on_one_side("a file", path in old))
        for path in sorted(stated.inputs.keys() ^ fresh.inputs.keys()) if self.same else ():
            if not manifests.is_source(self._manifest, path):
                yield Difference(stated.path, "inputs", *_on_one_side(path, path in stated.inputs))

    def _of_file(self, path: str) -> list[Difference]:
        pair, rules = (self._results / path, self._work / path), self._kept.rules
        if rules and path.endswith(f"/{EXPLANATION}"):
            explained = (manifests.strict_json(each.read_bytes()) for each in pair)
            return values.of_values(path, *(unchecked.without_rules(each, rules) for each in explained))
        return values.of_files(path, *pair)

    def _hold_conclusions(self) -> None:
        """What no version excuses. It goes by the files, whatever the manifest says of the jobs that wrote them."""
        with self._blaming(CLAIMS, "can't be checked"):
            stated, derived = (files.read_json(top / CLAIMS) for top in (self._results, self._work))
            self.differences += (wrong := measured_fields.differences(stated, derived))
            if not wrong:
                self.faults += statements.check(self._results, self._work, self._manifest, self._study.written)

    def _stop_at(self, faults: list[Fault]) -> None:
        self.faults += dict.fromkeys(faults)
        if faults:
            raise _Stopped

    @contextmanager
    def _blaming(self, path: str, fault: str) -> Iterator[None]:
        """The stages trust their inputs, and a stranger's files can break them in any way."""
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError) and error.errno in _OF_THIS_MACHINE:
                raise
            cause = without_example(error) if isinstance(error, GpuwhyError) else f"{type(error).__name__}: {error}"
            for folder in (self._work, self._scratch / "study", self._results):
                cause = cause.replace(f"{folder}/", "")
            self._stop_at([(path, f"{fault}: {cause.partition('; restore it')[0][:300]}")])

    def _link(self, paths: Iterable[str]) -> None:
        """A stage writes a file by putting a new one in its place, so nothing is written through a link."""
        for path in paths:
            (self._work / path).parent.mkdir(parents=True, exist_ok=True)
            (self._work / path).unlink(missing_ok=True)
            (self._work / path).symlink_to(self._results / path)


def _on_one_side(what: str, is_stated: bool) -> tuple[str, str]:
    return (what, values.ABSENT) if is_stated else (values.ABSENT, what)
