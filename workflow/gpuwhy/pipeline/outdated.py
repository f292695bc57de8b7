"""Bring the files that Snakemake looks at into line with the records, before it decides what to run.

Snakemake goes by files and their times. It can't see that the machine or gpuwhy's code has changed, and a copy upsets
the times. So a job whose attempt no longer stands gets new settings, and loses its outputs.
"""

from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path

from gpuwhy import files, stages
from gpuwhy.errors import GpuwhyError, suggest
from gpuwhy.evidence import checksums, older, record
from gpuwhy.evidence.record import JOBS, RUN
from gpuwhy.pipeline.plan import Plan
from gpuwhy.stages import clearing, reuse, slots
from gpuwhy.stages.conclude import RERUN
from gpuwhy.stages.settings import ERROR, Job

_ORDER = (*stages.STAGES, stages.CONCLUDE)


class Outdated:
    """`forced` names the stages and the slots to do again. With `scratch`, settings go there, and nothing changes."""

    def __init__(self, plan: Plan, forced: Collection[str] = (), scratch: Path | None = None) -> None:
        self.plan, self._forced, self._scratch = plan, forced, scratch
        self.jobs: set[Job] = set()  # those that were found outdated
        self.current: dict[str, Job] = {}  # the others, by their records
        self._seen: set[Job] = set()
        asked = sorted(name for name in forced if name.partition("/")[0] in stages.COLLECTING)
        if asked and plan.run.machine is None and not plan.run.recording:
            stage = asked[0].partition("/")[0]
            raise GpuwhyError(f"{plan.study.path}: a GPU is needed to rerun the {stage} stage, and none was found")
        rerun = _rerun(plan, asked if plan.run.machine else [])
        plan.run = plan.run.with_changes(set_aside=rerun.get("aside", {}))
        if not scratch:
            _open_results(plan, rerun)
        self._look(until="select")
        if self.jobs.isdisjoint(plan.at("select")):
            plan.add_profiles()
        self.look()

    def look(self) -> None:
        """At each of the plan's jobs that is new since the last look."""
        if len(self._seen) < len(self.plan.jobs):
            self._look(until=_ORDER[-1])

    def _look(self, until: str) -> None:
        plan = self.plan
        for stage in _ORDER[: _ORDER.index(until) + 1]:
            for job in (job for job in plan.at(stage) if job not in self._seen):
                self._seen.add(job)
                attempt = slots.finished(plan.results, slot := plan.slot(job))
                # A forced measurement has its attempts set aside, so that the same rerun, asked again, goes on.
                is_forced = (job.stage in self._forced or job.slot in self._forced) and not self.measures(job)
                is_asked = is_forced or not (slot / slots.SETTINGS).exists()
                if attempt and not is_asked and reuse.stands(plan.run, job, attempt, self.current):
                    self.current[attempt.path] = job
                else:
                    self.jobs.add(job)
                    slots.ask(job, self.settings(job).parent)

    def concluded(self) -> list[str]:
        """The targets that have nothing to do."""
        return [job.label for job in self.current.values() if job.stage == stages.CONCLUDE]

    def measures(self, job: Job) -> bool:
        return job.is_raw and self.plan.run.machine is not None

    def settings(self, job: Job) -> Path:
        return slots.of((job in self.jobs and self._scratch) or self.plan.results, job) / slots.SETTINGS


def asked_by_option(plan: Plan, stage: str | None, variant: str | None) -> list[str]:
    """What `gpuwhy run --rerun` forces: a stage, or the slots of one variant's jobs in it."""
    if stage is None:
        return []
    if stage not in stages.STAGES:
        raise GpuwhyError(f'there is no stage "{stage}"; {suggest(stage, stages.STAGES)}')
    if variant is None:
        return [stage, *(_failed_gates(plan) if plan.run.check else ())]
    if variant not in plan.study.variants:
        raise GpuwhyError(
            f'{plan.study.path}: variant "{variant}" is not defined; {suggest(variant, plan.study.variants)}'
        )
    # An outdated selection may pick other launches than the next one will, so its jobs stay out of the caller's plan.
    (picked := Plan(plan.run)).add_profiles()
    return [job.slot for job in picked.at(stage) if not job.subjects or any(s.variant == variant for s in job.subjects)]


def _failed_gates(plan: Plan) -> list[str]:
    """A check tries them again, or one crash would fail every later check."""
    last = {job.slot: record.last_success(job.folder(plan.run)) for job in plan.at("gate")}
    return [slot for slot, at in last.items() if at and files.read_mapping(at / "gate.json").get("status") == "failed"]


def _rerun(plan: Plan, asked: list[str]) -> files.Json:
    """How many attempts of each job are set aside. The same request, made again before it ends, goes on."""
    if not asked:
        return {}
    if (earlier := files.read_mapping(plan.results / RERUN)).get("asked") == asked and not plan.run.check:
        return earlier
    live = plan.results / record.LIVE
    folders = [folder for name in asked for folder in live.glob(name if "/" in name else f"{name}/*")]
    aside = {folder.relative_to(live).as_posix(): record.last_number(folder) for folder in folders}
    return {"asked": asked, "aside": aside}


def _open_results(plan: Plan, rerun: files.Json) -> None:
    results = plan.results
    if not (results / JOBS).exists():
        older.tidy(results)
    clearing.sweep(results)
    checksums.of(results).save()
    (results / ERROR).unlink(missing_ok=True)
    if rerun:
        files.write_json(results / RERUN, rerun)
    else:
        (results / RERUN).unlink(missing_ok=True)
    if files.read_mapping(results / RUN) != (settings := asdict(plan.run)):
        files.write_json(results / RUN, settings)
