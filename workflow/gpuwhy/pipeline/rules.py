"""What the rules ask of the package: which jobs a study has. The rule files say what each job reads and writes."""

import atexit
import os
import shlex
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from gpuwhy import files, stages
from gpuwhy.errors import BAD_INPUT, NO_VERDICT, GpuwhyError, NoVerdict
from gpuwhy.evidence.record import JOBS, LOCK, RUN
from gpuwhy.messages import say, say_error
from gpuwhy.pipeline import cluster, interrupts, steps, watcher
from gpuwhy.pipeline import config as configs
from gpuwhy.pipeline.config import Config
from gpuwhy.pipeline.invocation import Invocation
from gpuwhy.pipeline.outdated import Outdated, asked_by_option
from gpuwhy.pipeline.plan import Plan
from gpuwhy.scratch import scratch_folder
from gpuwhy.stages import last_good, slots
from gpuwhy.stages.settings import ERROR, WHOLE, Job, Run
from gpuwhy.toolchain import locks

Inputs = Callable[[Any], list[str]]  # from a job's wildcards
# By the workflow and the results folder. Snakemake reads a module again for each `use rule` of it.
_READ: dict[tuple[int, Path], "StudyRules"] = {}


def _command(wildcards: Any, input: Any) -> str:
    """Snakemake imports pandas to record a rule's parameter, unless that is a function of the rule's input."""
    # -P keeps a file in the user's folder from being imported in the place of a library.
    return shlex.join([sys.executable, "-P", "-m", "gpuwhy"])


GPUWHY = _command


@contextmanager
def _ending_on_bad_input() -> Iterator[None]:
    """Snakemake would wrap the error in a traceback, and exit 1."""
    try:
        yield
    except (GpuwhyError, OSError) as error:
        say_error(error)
        raise SystemExit(NO_VERDICT if isinstance(error, NoVerdict) else BAD_INPUT) from None


def read_study(config: Mapping[str, Any], workflow: Any, checkpoints: Any, module: str) -> "StudyRules":
    """`module` is the Snakefile's name in another workflow, or empty."""
    tempfile.tempdir = None  # `running` moved it for Snakemake's start; jobs and programs get the user's own
    os.environ[interrupts.SNAKEMAKE_PID] = str(os.getpid())
    with _ending_on_bad_input():
        given, asked = configs.of_module(config, module) if module else config, Invocation(workflow)
        run = cluster.handed_over(given) if asked.wants_cluster and not asked.is_main else None
        read = Config.of_run(run, given) if run else Config.read(given)
        if (place := (id(workflow), read.results.resolve())) not in _READ:
            _READ[place] = StudyRules(read, asked, checkpoints, module)
        if (study := _READ[place]).module != module:
            raise GpuwhyError(
                f"modules {study.module} and {module} both write to {read.results}; "
                "give one study another `name`, or one module another `results`"
            )
    return study


class StudyRules:
    def __init__(self, config: Config, asked: Invocation, checkpoints: Any, module: str) -> None:
        self.results, self.jobs, self.module = config.results, config.results / JOBS, module
        self._config, self._asked, self._checkpoints = config, asked, checkpoints
        self._cluster = None
        if asked.wants_cluster:
            self._cluster = cluster.Cluster(config.study, config.results, config.nodes, asked.add_resource)
        self._held = ExitStack()  # the results' lock, or a dry run's scratch
        atexit.register(self._held.close)

    def refuse_prefix(self, outputs: Sequence[str]) -> None:
        """`outputs` are those of one of the rules, as Snakemake has them."""
        if not all(Path(path).is_relative_to(self.results) for path in outputs):
            with _ending_on_bad_input():
                raise GpuwhyError(f"module {self.module} can't take a prefix; set `results` in its config instead")

    # What the rules name.

    def settings(self, stage: str) -> Callable[[Any], str]:
        """The job's own settings."""

        def path(wildcards: Any) -> str:
            job = self._job(stage, wildcards)
            return str(self._outdated.settings(job) if self._outdated else self._plan.slot(job) / slots.SETTINGS)

        return path

    def of(self, stage: str, name: str, *, with_reference: bool = False) -> Inputs:
        """A file of each of a stage's jobs that is about this job's variants, at its case."""

        def paths(wildcards: Any) -> list[str]:
            subjects = self._measurement(wildcards).subjects
            about = self._plan.run.with_references(subjects) if with_reference else subjects
            return self._paths(self._plan.of(stage, about), name)

        return paths

    def earlier_gates(self, wildcards: Any) -> list[str]:
        """With `steps`: the unchanged program's gate, for its losses, and the baseline's, for what it has compiled."""
        subject, study = self._measurement(wildcards).subjects[0], self._plan.study
        baseline = subject.steps and subject.baseline
        others = [study.root(subject), study.subject(baseline, subject.case)] if baseline else []
        return self._paths(self._plan.of("gate", others), "gate.json")

    def untraced(self, wildcards: Any) -> list[str]:
        """The timing that corrects a diagnosis. A gate that traces steps has timed them too."""
        is_gate = self._measurement(wildcards).stage == "gate"
        return [] if is_gate else self.of("timing", "block-00001.json")(wildcards)

    def every(self, stage: str, name: str) -> Inputs:
        """A file of each of a stage's jobs."""
        return lambda _: self._paths(self._all(stage), name)

    def trace(self, **names: str) -> Inputs:
        """The trace of the measurement that has this job's name. `names` gives each stage's file."""
        return lambda wildcards: self._paths([job := self._measurement(wildcards)], names[job.stage])

    def other_ranks(self, names: Sequence[str]) -> Inputs:
        """The tables of this job's measurement, from its second rank on."""

        def paths(wildcards: Any) -> list[str]:
            others = [job for job in self._measurement(wildcards).derived if job.rank]
            return [path for name in names for path in self._paths(others, name)]

        return paths

    def jit_captures(self, name: str) -> Inputs:
        """With no GPU, a build is listed alone."""
        captures = self.of("capture", name)
        return lambda wildcards: captures(wildcards) if self._job("sass", wildcards) in self._plan.with_jit else []

    def concluded(self, wildcards: Any) -> list[str]:
        return self._paths(self._all(wildcards.job), slots.RECEIPT)

    def target(self, stage: str | None = None) -> Inputs:
        """A stage's conclusion. Under `-R` alone there is none: a failed study would end before its report."""

        def paths(_: Any) -> list[str]:
            if stage and self._asked.is_only_forced(self.jobs, stage):
                return []
            return self._paths([self._conclusion(stage or stages.STAGES[-1])], slots.RECEIPT)

        return paths

    def node(self, stage: str) -> cluster.Resources:
        """What a measuring rule asks of a cluster. On one machine, `machine` is enough."""
        return self._cluster.resources(stage, self._measurement) if self._cluster else {}

    # Finding jobs.

    def _paths(self, jobs: list[Job], name: str) -> list[str]:
        return [f"{self.jobs}/{job.slot}/{name}" for job in jobs]

    def _all(self, stage: str) -> list[Job]:
        if stage in stages.AFTER_SELECTION and self._plan.at("select"):
            if self._asked.is_main:  # a node's Snakemake knows only its own job's rule
                self._checkpoints.select_launches.get()  # raises until the checkpoint has run
            self._plan.add_profiles()
            self._look()
        return self._plan.at(stage)

    def _conclusion(self, stage: str) -> Job:
        job = self._plan.conclusion(stage)
        self._look()
        return job

    def _look(self) -> None:
        if self._outdated:
            self._outdated.look()

    def _job(self, stage: str, wildcards: Any) -> Job:
        name = getattr(wildcards, "job", WHOLE)
        job = self._conclusion(name) if stage == stages.CONCLUDE else self._plan.jobs.get(f"{stage}/{name}")
        if job is None:
            with _ending_on_bad_input():
                raise GpuwhyError(f"{self.jobs / stage / name}: the study has no such job")
        return job

    def _measurement(self, wildcards: Any) -> Job:
        """The one that has this job's name. Its key tells it from those of other stages."""
        tables = self._plan.jobs.get(f"tables/{wildcards.job}")
        name = replace(tables, rank=0).name.partition("/")[2] if tables else wildcards.job
        found = (self._plan.jobs.get(f"{stage}/{name}") for stage in stages.COLLECTING)
        return next(filter(None, found), None) or self._job("capture", wildcards)

    # The run itself. It is planned when Snakemake first asks for a job's inputs, as only then are its options known.

    @cached_property
    def _plan(self) -> Plan:
        if self._outdated:
            return self._outdated.plan
        (plan := Plan(Run(**files.read_json(self.results / RUN)))).add_profiles()
        return plan

    @cached_property
    def _outdated(self) -> Outdated | None:
        """None on a cluster's node, which takes the run's own plan: a source may have been edited since."""
        asked, config = self._asked, self._config
        if not asked.is_main:
            return None
        with _ending_on_bad_input():
            scratch = None if asked.runs_jobs else self._held.enter_context(scratch_folder())
            targets = asked.targets(self.jobs) or [stages.STAGES[-1]]
            needs_gpu = (asked.runs_jobs or asked.is_dry_run) and not set(targets) <= set(stages.WITHOUT_GPU)
            plan, whose = config.plan(needs_gpu=needs_gpu, scratch=scratch, on_cluster=asked.wants_cluster)
            forced = {*asked_by_option(plan, config.rerun, config.variant), *asked.forced(self.jobs)}
            if asked.runs_jobs:
                self._take_results()
            outdated = Outdated(plan, forced, scratch)
            for line in steps.opening(outdated, whose) if asked.runs_jobs or asked.is_dry_run else ():
                say(line)
        if self.module:
            asked.share_machine()
        elif asked.runs_jobs or asked.is_dry_run:  # how a module's progress is shown is the other workflow's business
            watcher.watch(outdated, targets, dry=asked.is_dry_run, wants_log=asked.wants_log)
        return outdated

    def _take_results(self) -> None:
        self._asked.check_executor()
        waiting = f"waiting: another run is writing to {self.results}"
        most_s = self._config.check["wait_s"] if self._config.check else None
        with interrupts.ended_by_ctrl_c():
            if not self._held.enter_context(locks.turn(self.results / LOCK, lambda: say(waiting), most_s)):
                raise NoVerdict(f"another run was still writing to {self.results} after {most_s:g} s")
        if self._cluster:
            cluster.hand_over(self._config.given, self.results)
            self._cluster.begin()

    # The Snakefile's hooks.

    def on_start(self) -> None:
        if self._asked.is_local:
            interrupts.stop_jobs_on_signals(self._say_last_good)
        else:
            interrupts.cancel_jobs_on_signals()

    def on_success(self) -> None:
        self._held.close()

    def on_error(self) -> None:
        """Snakemake exits 1 whenever a job fails, and 1 means that a gate did."""
        self._say_last_good()
        error = self.results / ERROR
        if error in error.parent.glob("*.txt"):  # a listing gets past a network file system's memory of its absence
            if not self._asked.is_local:  # the job said it only to its own log
                say_error(GpuwhyError(error.read_text(encoding="utf-8")))
            raise SystemExit(BAD_INPUT)
        if self._cluster and self._cluster.failure:
            say_error(GpuwhyError(self._cluster.failure))
            raise SystemExit(BAD_INPUT)

    def _say_last_good(self) -> None:
        if where := last_good.whereabouts(self.results):
            say(where)
