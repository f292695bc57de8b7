"""What surrounds every stage that writes raw evidence: its turn on the device, and a watch on its sources."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from gpuwhy import messages
from gpuwhy.collect import observing, work_trees
from gpuwhy.collect.context import Built, Context, Gated
from gpuwhy.errors import GpuwhyError, NoVerdict
from gpuwhy.evidence import checksums, keys
from gpuwhy.evidence.attempt import Attempt
from gpuwhy.evidence.dependencies import Dependencies
from gpuwhy.evidence.graph import Graph
from gpuwhy.evidence.record import Finished
from gpuwhy.files import Json
from gpuwhy.scratch import scratch_folder
from gpuwhy.stages import WITHOUT_GPU, sources
from gpuwhy.stages.settings import Job, Run
from gpuwhy.stages.task import Task
from gpuwhy.study.model import Subject
from gpuwhy.toolchain import gpu, locks, machine, tenants

CLUSTER_EXAMPLE = "--config 'measuring={slurm_partition: gpu, gres: gpu:h100:1}'"


@dataclass(frozen=True)
class Measuring(Task):
    context: Context

    def built(self, subject: Subject) -> Built:
        return Built(subject, self.keyed("build", self.run.builds[self.run.position(subject)]))

    def gated(self, subject: Subject) -> Gated:
        return Gated(subject, self.built(subject).build, self.read(self.earlier.gate(subject)))


def is_observed(job: Job) -> bool:
    """Whether the files that its processes use are logged. That slows a compiler, and fixes read no other files."""
    if job.stage == "gate":
        return not job.subjects[0].only_applies
    return job.stage == "build" and job.subjects[0].build is not None


def measure(run: Run, job: Job, earlier: Graph, stage: Callable[[Measuring], None]) -> Finished:
    needs_gpu = run.study.device == "cuda" and job.stage not in WITHOUT_GPU
    if run.machine is None or (needs_gpu and not run.machine["gpu"]):
        raise GpuwhyError(f"{run.study.path}: a GPU is needed to run the {job.stage} stage, and none was found")
    run.restore_thread_settings()
    try:
        done = _measure(run, job, earlier, stage, closely=True)
    except observing.Hindered:
        done = _measure(run, job, earlier, stage, closely=False)
    checksums.of(Path(run.results)).save()
    return done


def _measure(run: Run, job: Job, earlier: Graph, stage: Callable[[Measuring], None], *, closely: bool) -> Finished:
    study, results, about = run.study, Path(run.results), _about(run, job, earlier)
    used = run.sources(job.stage, job.subjects)
    running = run.with_references(job.subjects) if job.stage == "gate" else list(job.subjects)
    passed = [earlier.gate(subject) for subject in job.subjects if job.stage not in ("gate", *WITHOUT_GPU)]
    gates = [found for gate in passed if (found := Dependencies.of(results / gate.folder))]
    with (
        # On a cluster, Slurm has given this job the node.
        nullcontext() if job.stage in WITHOUT_GPU or run.on_cluster else _turn(run, running),
        gpu.on(machine.card(job.subjects[0])) if study.device == "cuda" else nullcontext(),
        scratch_folder() as scratch,
        Attempt(results, job.folder(run), about, run.scrubber(scratch=scratch)) as attempt,
    ):
        sources.check_unchanged(run, used, gates)
        if job.stage in ("build", "gate"):
            sources.keep(run, attempt, used)
        task = Measuring(run, study, job, earlier, attempt, Context(study, attempt, scratch, run.folders))
        with sources.noting_written(run, job):
            if is_observed(job):
                with observing.observed(task.context, running, run.variables, job.edition, closely=closely) as written:
                    stage(task)
                sources.note_overwritten(run, written.intersection(used))
            else:
                stage(task)
        if job.stage == "timing":
            observing.note_left(task.context, gates)
        sources.check_unchanged(run, used, gates)
    return attempt.finished()


def _about(run: Run, job: Job, earlier: Graph) -> Json:
    """A cluster's run was planned on another machine, so there each job looks at its own."""
    study, subject = run.study, job.subjects[0]
    here = _allotted_node(run, job, earlier) if run.on_cluster else run.machine or {}
    about = job.about | {"machine": machine.narrowed(here, job.subjects)}
    about["claims"] = sorted(keys.of_claims(study.written).values())
    if job.stage == "gate":
        names = [*run.sources("gate", [subject]), *run.sources("build", [subject])]
        about |= work_trees.about(subject, run.folders, names) | {"program": run.programs[run.position(subject)]}
    if job.stage == "gate" and run.on_cluster:
        program = machine.program(study, subject, run.folders.of(subject))
        about["program"] = asdict(program) if program else None
    return about


def _allotted_node(run: Run, job: Job, earlier: Graph) -> Json:
    """The fingerprint of the node that a job got, if the job can run there."""
    study, here = run.study, machine.describe(run.study, run.study.subjects)
    if study.device != "cuda" or job.stage in WITHOUT_GPU:
        return here
    if here["gpu"] is None:
        raise GpuwhyError(
            f"{study.path}: the {job.stage} stage got a node with no GPU that NVML can see. "
            f"Say where the GPUs are, as in {CLUSTER_EXAMPLE}"
        )
    # Code that was built or tuned for one model, or a trace from it, does not explain a time on another.
    for subject in job.subjects:
        now = machine.narrowed(here, [subject])["gpu"]
        build = earlier.keyed("build", run.builds[run.position(subject)]) if subject.build else None
        for need in filter(None, [*earlier.about("gate", subject.variant, subject.case), build]):
            if now and (then := need.record["machine"]["gpu"]) and then["name"] != now["name"]:
                raise GpuwhyError(
                    f"{study.path}: the {job.stage} stage got {now['name']}, and its {need.stage} ran on "
                    f"{then['name']}. Ask for one model of GPU, as in {CLUSTER_EXAMPLE}"
                )
    machine.check(study, study.subjects, captures=job.stage == "capture")
    return here


@contextmanager
def _turn(run: Run, running: list[Subject]) -> Iterator[None]:
    """Studies on one card take turns. A check waits only so long, and for other programs to leave the GPU too."""
    on_gpu, check = run.study.device == "cuda", run.check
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
