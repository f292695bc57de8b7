"""Run a job that writes raw evidence on this machine."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from gpuwhy import files, messages
from gpuwhy.collect import observing
from gpuwhy.collect.context import Built, Context, Gated
from gpuwhy.errors import GpuwhyError, NoVerdict
from gpuwhy.evidence import checksums, keys, record
from gpuwhy.evidence.attempt import Attempt, source_path
from gpuwhy.evidence.dependencies import Dependencies
from gpuwhy.pipeline import cluster, editions, resuming, revisions
from gpuwhy.pipeline.plan import Job, Plan
from gpuwhy.pipeline.situation import OVERWRITTEN, WRITTEN
from gpuwhy.pipeline.stages import WITHOUT_GPU
from gpuwhy.scratch import scratch_folder
from gpuwhy.study import sources
from gpuwhy.study.model import Subject
from gpuwhy.toolchain import gpu, locks, machine, tenants


def collect(plan: Plan, job: Job) -> None:
    try:
        _collect(plan, job, closely=True)
    except observing.Hindered:
        _collect(plan, job, closely=False)
    checksums.of(plan.results).save()


def _collect(plan: Plan, job: Job, *, closely: bool) -> None:
    situation, study = plan.situation, plan.study
    needs_gpu = study.device == "cuda" and job.stage not in WITHOUT_GPU
    if situation.machine is None or (needs_gpu and not situation.machine["gpu"]):
        raise GpuwhyError(f"{study.path}: a GPU is needed to run the {job.stage} stage, and none was found")
    situation.restore_thread_settings()
    claims = sorted(keys.of_claims(study.written).values())
    about = {**job.about, **_fingerprints(plan, job), "claims": claims, "receipt": job.done}
    if job.stage == "gate":
        about |= revisions.about(job.subjects[0], situation.folders, [*job.sources, *job.needs[0].sources])
    used = sorted({name for subject in job.subjects for name in plan.job(_keeper(job), subject).sources})
    ran_before = [need for need in plan.with_needs(job.needs) if need.stage == "gate" and job.stage != "sass"]
    gates = [found for need in ran_before if (found := _dependencies(plan, need))]

    with (
        # On a cluster, Slurm has given this job the node.
        nullcontext() if job.stage in WITHOUT_GPU or cluster.is_used(situation) else _turn(plan, job),
        gpu.on(machine.card(job.subjects[0])) if study.device == "cuda" else nullcontext(),
        scratch_folder() as scratch,
        Attempt(plan.results, plan.path(job), about, plan.scrubber(scratch=scratch)) as attempt,
    ):
        _check_unchanged(plan, used, gates)
        attempt.keep_sources(
            record.LIVE, partial(_source, plan), [(name, situation.checksums[name]) for name in job.sources]
        )
        before = _named_files(plan, job)
        context = Context(study, attempt, scratch, situation.folders)
        if editions.is_observed(job):
            subjects = [*job.subjects, *(map(plan.baseline, job.subjects) if job.stage == "gate" else ())]
            edition = situation.editions.get(job.name, "")
            with observing.observed(context, subjects, situation.variables, edition, closely=closely) as written:
                _run_stage(plan, job, context)
            _note_overwritten(plan, written.intersection(used))
        else:
            _run_stage(plan, job, context)
        if job.stage == "timing":
            observing.note_left(context, gates)
        _note_written(plan, job, before, _named_files(plan, job))
        _check_unchanged(plan, used, gates)


def _fingerprints(plan: Plan, job: Job) -> dict[str, Any]:
    """A cluster's run was planned on another machine, so there each job looks for itself."""
    situation, study, on_cluster = plan.situation, plan.study, cluster.is_used(plan.situation)
    here = cluster.allotted(plan, job) if on_cluster else situation.machine
    found: dict[str, Any] = {"machine": machine.narrowed(here or {}, job.subjects)}
    if job.stage == "gate" and on_cluster:
        program = machine.program(study, job.subjects[0], situation.folders.of(job.subjects[0]))
        found["program"] = asdict(program) if program else None
    elif job.stage == "gate":
        found["program"] = situation.programs[study.subjects.index(job.subjects[0])]
    return found


@contextmanager
def _turn(plan: Plan, job: Job) -> Iterator[None]:
    """Studies on one card take turns. A check waits only so long, and for other programs to leave the GPU too."""
    on_gpu, check = plan.study.device == "cuda", plan.situation.check
    running = [*job.subjects, *(map(plan.baseline, job.subjects) if job.stage == "gate" else ())]
    cards = {card.uuid: card for subject in running if on_gpu for card in machine.cards(subject)}
    device, deadline = "GPU" if cards else "CPU", time.monotonic() + check["wait_s"] if check else None

    def left_s() -> float | None:
        return deadline and deadline - time.monotonic()

    with ExitStack() as held:
        for name in sorted(cards) or ["cpu"]:  # all studies take their locks in one order
            waiting = partial(messages.say, f"waiting: another study is measuring on this {device}")
            taken = held.enter_context(locks.turn(locks.of_device(name), waiting, left_s()))
            with gpu.on(cards.get(name)):
                if taken and check and cards and tenants.count():
                    messages.say(f"waiting up to {check['wait_s']:g} s for other processes to leave the GPU")
                    taken = tenants.wait_for_none(left_s() or 0)
            if check and not taken:
                raise NoVerdict(
                    f"the {device} was still in use after {check['wait_s']:g} s; try again, or raise --wait"
                )
        yield


def _is_settled(plan: Plan, subjects: list[Gated], processes: list[dict[str, Any]]) -> bool:
    from gpuwhy.claims.facts import so_far
    from gpuwhy.claims.stopping import is_settled
    from gpuwhy.collect.timing import first_look

    study, check = plan.study, plan.situation.check
    look = first_look(study.timing, processes)
    variants = {
        each.subject.variant: so_far(each.subject, each.gate.json("gate.json"), processes, look) for each in subjects
    }
    return is_settled(study, variants, check["threshold"] if check else None)


def _keeper(job: Job) -> str:
    """The stage whose job lists the sources that this one depends on."""
    return "build" if job.stage in ("build", "sass") else "gate"


def _run_stage(plan: Plan, job: Job, context: Context) -> None:
    def built(subject: Subject) -> Built:
        return Built(subject, context.attempt.evidence(plan.path(plan.job("build", subject))))

    def gated(subject: Subject) -> Gated:
        return Gated(subject, built(subject).build, context.attempt.evidence(plan.path(plan.job("gate", subject))))

    from gpuwhy.collect import build, capture, cubins, gate, operators, profile, sample, sass, timing

    subject = job.subjects[0]
    match job.stage:
        case "build":
            build.build(context, subject)
        case "gate":
            gate.gate(context, built(subject), built(plan.baseline(subject)))
        case "timing":
            subjects = [gated(each) for each in job.subjects]
            timing.timing(context, subjects, partial(_is_settled, plan, subjects), resuming.set_aside(plan, job))
        case "capture":
            capture.capture(context, gated(subject))
        case "operators":
            operators.operators(context, gated(subject), plan.job("gate", subject).sources)
        case "sample":
            sample.sample(context, gated(subject))
        case "profile" if job.target:
            export = context.attempt.evidence(plan.path(job.needs[0])).path(capture.EXPORT)
            profile.profile(context, gated(subject), job.target, export)
        case "sass":
            captures = [
                cubins.Captured.of(gated(need.subjects[0]), context.attempt.evidence(plan.path(need)))
                for need in job.needs
                if need.stage == "capture"
            ]
            sass.sass(context, built(subject).build, captures)


def _dependencies(plan: Plan, job: Job) -> Dependencies | None:
    return Dependencies.of(plan.path(job).parent / (record.named_by(plan.path(job)) or ""))


def _check_unchanged(plan: Plan, names: list[str], gates: list[Dependencies]) -> None:
    """Evidence is filed under its sources' checksums, and rests on its gates, so it must be of those very bytes."""
    now, held = editions.present(plan), files.read_mapping(plan.results / OVERWRITTEN)
    edited = [plan.situation.folders.source(name) for name in names if name not in held and _differs(plan, name)]
    if edited := edited or [plan.study.folder / name for gate in gates for name in now.edited(gate)]:
        raise GpuwhyError(
            f"{edited[0]} changed while the study ran. If you edited it, run the study again. "
            "If the program writes it, list it under `outputs:` in the study file."
        )


def _differs(plan: Plan, name: str) -> bool:
    path = plan.situation.folders.source(name)
    return not path.is_file() or checksums.of(plan.results).sha256(path) != plan.situation.checksums[name]


def _source(plan: Plan, name: str) -> Path:
    """Once the program has overwritten a source, the copy in the results is the one that keys hold."""
    kept = plan.results / source_path(record.LIVE, name, plan.situation.checksums[name])
    return kept if kept.is_file() and _differs(plan, name) else plan.situation.folders.source(name)


def _note_overwritten(plan: Plan, written: set[str]) -> None:
    """As with `--out model.pt`, where the user has run the program before. From now on its checksum stays."""
    if names := [name for name in written if not observing.is_code(name) and _differs(plan, name)]:
        with locks.turn((plan.results / WRITTEN).with_suffix(".lock"), lambda: None):
            held = {name: plan.situation.checksums[name] for name in names}
            files.write_json(plan.results / OVERWRITTEN, held | files.read_mapping(plan.results / OVERWRITTEN))


def _named_files(plan: Plan, job: Job) -> dict[str, int | None]:
    """When each file that the job's commands name was last written, or None where there is no such file."""
    subjects = [each for s in job.subjects for each in (s, plan.baseline(s))]
    paths = {
        os.path.normpath(word): plan.situation.folders.of(subject) / word
        for subject in reversed(subjects)
        for command in subject.commands
        for word in sources.candidates(command)
        if word
    }
    return {name: path.stat().st_mtime_ns if sources.is_file(path) else None for name, path in paths.items()}


def _note_written(plan: Plan, job: Job, before: dict[str, int | None], after: dict[str, int | None]) -> None:
    """A file that a command names is a source, unless the command made it, and goes on writing it when it is timed."""
    path = plan.results / WRITTEN
    with locks.turn(path.with_suffix(".lock"), lambda: None):  # on a cluster, jobs end at the same time
        noted = set(files.read_json(path) if path.exists() else ())
        written = noted
        if job.stage == "gate":
            written = noted | {name for name in before if before[name] is None and after[name] is not None}
        elif job.stage == "timing":
            written = noted - {name for name in before if before[name] == after[name]}
        if written != noted:
            files.write_json(path, sorted(written))
