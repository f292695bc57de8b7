"""The whole of `gpuwhy verify`: check the checksums and edges, then derive the results again, and compare.

The stages are the very ones that a study runs. They work in a temporary folder, and none runs code of the study's.
"""

import errno
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from gpuwhy import files
from gpuwhy.audit import measured, statements, values
from gpuwhy.audit.agreement import Fault
from gpuwhy.audit.values import Difference
from gpuwhy.audit.verify import Verified, opened, problems
from gpuwhy.claims.facts import EXPLANATION
from gpuwhy.claims.outcome import CLAIMS
from gpuwhy.errors import DISK_FULL, GpuwhyError
from gpuwhy.evidence import manifest as manifests
from gpuwhy.evidence import record
from gpuwhy.evidence.attempt import Attempt
from gpuwhy.evidence.manifest import MANIFEST
from gpuwhy.evidence.scrub import Scrubber
from gpuwhy.files import Json
from gpuwhy.pipeline import kept_study, replanning, stamp, underived
from gpuwhy.pipeline.job import deriver
from gpuwhy.pipeline.kept_study import KeptStudy
from gpuwhy.pipeline.plan import Job
from gpuwhy.pipeline.replanning import Records, Replanned, Stated
from gpuwhy.pipeline.situation import code_keys
from gpuwhy.scratch import scratch_folder
from gpuwhy.study.resolve import resolve
from gpuwhy.study.values import TYPED
from gpuwhy.units import counted

_OF_THIS_MACHINE = (*DISK_FULL, errno.ENOMEM, errno.EMFILE)  # no fault of the results


def verify(path: Path, *, expect: str | None = None, strict: bool = False) -> Verified:
    """`expect` is a manifest's published SHA-256. With `strict`, another analysis version excuses no difference."""
    with opened(path) as (verified, folder):
        if (manifest := verified.manifest) is None:
            return verified
        if expect and expect not in (verified.manifest_sha256, verified.archived_from):
            fault = f"is not the expected one: its SHA-256 is {verified.manifest_sha256}, not {expect}"
            verified = replace(verified, problems=[*problems(manifest, [(MANIFEST, fault)]), *verified.problems])
        if verified.problems:
            return replace(verified, notes=["Nothing was derived again, since the files are not the ones vouched for."])
        with scratch_folder() as scratch:
            again = _Again(folder.absolute(), manifest, scratch)
            again.derive()
    faults = [*again.faults, *_as_faults(each for each in again.differences if strict or not again.excuses(each))]
    return replace(
        verified,
        problems=problems(manifest, faults),
        derived=again.compared,
        same_analysis=again.same,
        differences=again.differences,
        notes=again.notes,
    )


def _as_faults(differences: Iterable[Difference]) -> Iterator[Fault]:
    """One for each verdict, and one for the rest of each file."""
    others = defaultdict(list)
    for difference in differences:
        if difference.verdict:
            yield difference.path, f"does not follow from the evidence: {difference.words}"
        else:
            others[difference.path].append(difference)
    for path, (first, *rest) in others.items():
        more = f" (and {counted(len(rest), 'more difference')})" * bool(rest)
        yield path, f"does not follow from the evidence: {first.words}{more}"


class _Stopped(Exception):
    """The faults so far leave nothing to go on with."""


class _Again:
    def __init__(self, results: Path, manifest: Json, scratch: Path) -> None:
        self._results, self._manifest, self._scratch, self._work = results, manifest, scratch, scratch / "results"
        then, now = manifest.get("analysis", {}), stamp.analysis(code_keys())
        self.same, self._same_figures = (then.get(name) == now[name] for name in ("version", "matplotlib"))
        self._rules: list[str] = []
        self._lacks_quoted_source = underived.lacks_quoted_source(results, manifest)
        self.compared = 0
        self.faults: list[Fault] = []
        self.differences: list[Difference] = []
        self.notes: list[str] = []

    def excuses(self, difference: Difference) -> bool:
        """Whether honest results could have this difference."""
        redrawn = difference.drawing and not self._same_figures
        unquoted = difference.path in ("report.html", "report.md") and self._lacks_quoted_source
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
        own_selection = self.same and manifest["evidence"]["origin"] == "live"
        with self._blaming(manifests.study_file(manifest) or MANIFEST, "can't be the study of these results"):
            records = Records(self._results, manifest)
            kept = kept_study.read(self._results, manifest, self._scratch / "study")
            scrubber = kept_study.Cleaned(kept, values.text(self._results / "report.html"))
            plan = self._plan(kept, records, scrubber, own_selection)
            situation = plan.situation
        self._rules = kept.rules
        self._stop_at(plan.faults)
        raw = {job.folder for job in records.jobs if job.is_raw}
        present = (artifact for artifact in manifest["artifacts"] if not artifact["withheld"])
        self._link(a["path"] for a in present if a["job"] in raw or a.get("unused") or a["stage"] == manifests.SOURCE)
        last = (plan.claims, plan.report, plan.manifest)
        self._run(plan, [job for job in plan.jobs.values() if job not in last])

        # Selecting plans profiles that may never have been made, so what follows has a plan of its own.
        plan = Replanned(situation, records, scrubber)
        profiles = plan.add_profiles()
        unplanned = plan.unplanned()
        extra = [(job.path, "is a measurement that the study does not call for") for job in unplanned if job.is_raw]
        self._stop_at([*plan.faults, *extra])
        self.differences += [Difference(job.path, "", "a job", "none") for job in unplanned]
        self._run(plan, [*profiles, plan.claims, plan.report])

        self._hold_conclusions(plan)

        self.notes += list(
            underived.notes(
                manifest,
                records,
                rules=kept.rules,
                unkeyed=plan.unkeyed,
                took_selection=plan.select is not None and not own_selection,
                redrawn=self.same and not self._same_figures,
                unquoted=self._lacks_quoted_source,
            )
        )

    def _plan(self, kept: KeptStudy, records: Records, scrubber: Scrubber, own_selection: bool) -> Replanned:
        def planned(kept: KeptStudy) -> Replanned:
            situation = replanning.situation(kept, records, self._work, own_selection=own_selection)
            return Replanned(situation, records, scrubber)

        if self.same or TYPED not in kept.study.written:
            return planned(kept)
        with suppress(GpuwhyError):
            if not (plan := planned(kept)).faults:
                return plan
        data = {name: value for name, value in kept.study.written.items() if name != TYPED}
        self.notes.append("An earlier gpuwhy measured this, and respelled its parameters: 3.10 as 3.1, 1e-3 as 0.001.")
        return planned(replace(kept, study=resolve(data, kept.study.path, lambda _, message: GpuwhyError(message))))

    def _hold_conclusions(self, plan: Replanned) -> None:
        """What no version excuses. It goes by the files, whatever the manifest says of the jobs that wrote them."""
        with self._blaming(CLAIMS, "can't be checked"):
            stated, derived = (files.read_json(top / CLAIMS) for top in (self._results, self._work))
            self.differences += (wrong := measured.differences(stated, derived))
            if not wrong:
                self.faults += statements.check(self._results, self._work, self._manifest, plan.study.written)

    def _stop_at(self, faults: list[Fault]) -> None:
        self.faults += faults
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
            cause = str(error) if isinstance(error, GpuwhyError) else f"{type(error).__name__}: {error}"
            for folder in (self._work, self._scratch / "study", self._results):
                cause = cause.replace(f"{folder}/", "")
            self._stop_at([(path, f"{fault}: {cause.partition('; restore it')[0][:300]}")])

    def _link(self, paths: Iterable[str]) -> None:
        """A stage writes a file by putting a new one in its place, so nothing is written through a link."""
        for path in paths:
            (self._work / path).parent.mkdir(parents=True, exist_ok=True)
            (self._work / path).unlink(missing_ok=True)
            (self._work / path).symlink_to(self._results / path)

    def _run(self, plan: Replanned, jobs: Iterable[Job]) -> None:
        for job in jobs:
            stated = plan.stated.get(job)
            if not job.is_raw:
                with self._blaming(
                    stated.path if stated else MANIFEST, f"has a {job.stage} stage that can't be run again"
                ):
                    self._derive_job(plan, job, stated)
            elif stated:
                record.write_receipt(plan.path(job), job.stage, self._work / stated.folder)

    def _derive_job(self, plan: Replanned, job: Job, stated: Stated | None) -> None:
        with Attempt(self._work, plan.path(job), job.about, plan.scrubber()) as attempt:
            if stated:  # later files name this one's folder
                attempt.folder = attempt.folder.rename(self._work / stated.folder)
                for command in stated.record["commands"]:
                    attempt.ran(command)
            deriver(job.stage)(plan, job, attempt)
        if stated is None:
            self.differences.append(Difference(MANIFEST, "", values.ABSENT, f"the job {job.name}"))
            return
        found = list(self._compare(stated, files.read_json(attempt.folder / record.RECORD)))
        self.differences += found
        if self.same and not found:
            # Later stages now read the results' own files, whose checksums and dates a report may show.
            self._link([stated.path, *manifests.outputs_of(stated.folder, stated.record)])
            record.write_receipt(plan.path(job), job.stage, attempt.folder)

    def _compare(self, stated: Stated, fresh: Json) -> Iterator[Difference]:
        old, new = manifests.outputs_of(stated.folder, stated.record), manifests.outputs_of(stated.folder, fresh)
        for path in dict.fromkeys([*new, *old]):
            if path not in old or path not in new:
                yield Difference(path, "", *_on_one_side("a file", path in old))
                continue
            self.compared += 1
            yield from self._compare_file(path)
        if self.same:
            read = [set(stated.inputs), set(manifests.inputs_of(fresh, self._manifest["evidence"]["root"]))]
            for path in sorted(path for path in read[0] ^ read[1] if not manifests.is_source(self._manifest, path)):
                yield Difference(stated.path, "inputs", *_on_one_side(path, path in read[0]))

    def _compare_file(self, path: str) -> list[Difference]:
        pair = self._results / path, self._work / path
        if self._rules and path.endswith(f"/{EXPLANATION}"):
            explained = (manifests.strict_json(each.read_bytes()) for each in pair)
            return values.of_values(path, *(underived.without_rules(each, self._rules) for each in explained))
        return values.of_files(path, *pair)


def _on_one_side(what: str, is_stated: bool) -> tuple[str, str]:
    return (what, values.ABSENT) if is_stated else (values.ABSENT, what)
