"""What the Snakefile asks of the package: paths, inputs and commands. The rule files hold no logic."""

import shlex
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gpuwhy import files
from gpuwhy.claims.check import check_claims
from gpuwhy.errors import BAD_INPUT, NO_VERDICT, GpuwhyError, NoVerdict, suggest
from gpuwhy.evidence import record
from gpuwhy.messages import say, say_error
from gpuwhy.pipeline import (
    clearing,
    cluster,
    embedding,
    interrupts,
    last_good,
    origin,
    resuming,
    stages,
    submitting,
    watching,
)
from gpuwhy.pipeline.conclude import conclusion_path
from gpuwhy.pipeline.plan import DERIVED, Job, Plan
from gpuwhy.pipeline.situation import Situation
from gpuwhy.scratch import scratch_folder
from gpuwhy.study import document
from gpuwhy.study.locate import locate
from gpuwhy.study.resolve import resolve
from gpuwhy.toolchain import locks

_LOCK = ".lock"
_CONFIG_KEYS = ("study", "results", "evidence", "rerun", "variant", "check", "measuring")
# By the workflow and the results folder. Snakemake reads a module again for each `use rule` of it.
_STARTED: dict[tuple[int, Path], "StudyWorkflow"] = {}


def start(config: Mapping[str, Any], workflow: Any, checkpoints: Any) -> "StudyWorkflow":
    """Plan the run."""
    tempfile.tempdir = None  # `running` moved it for Snakemake's start; jobs and programs get the user's own
    with _ending_on_bad_input():
        if embedding.is_module(workflow):
            config = embedding.own_config(config, workflow)
        config = _as_typed(config)
        if given := submitting.handed_over(config, workflow):
            return StudyWorkflow(given, [], config, workflow, checkpoints)
        # The targets are not known until the Snakefile has been read, so the command line stands in for them.
        needs_gpu = not set(sys.argv) & set(map(workflow.modifier.modify_rulename, stages.WITHOUT_GPU))
        dry = workflow.output_settings.dryrun
        plan, whose = plan_study(config, needs_gpu, dry=dry, on_cluster=submitting.is_asked(workflow))
        reruns = _reruns(plan, config.get("rerun"), config.get("variant"))
        if earlier := _STARTED.get(place := (id(workflow), plan.results.resolve())):
            return earlier.again(workflow.modifier.namespace)
    say(f"{plan.study.name}: {whose}")
    started = _STARTED[place] = StudyWorkflow(plan, reruns, config, workflow, checkpoints)
    return started


def _as_typed(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """Snakemake reads `--config results=3.10` as the number 3.1."""
    typed = dict(word.partition("=")[::2] for word in sys.argv)
    numbers = [key for key in ("study", "results", "variant") if isinstance(config.get(key), int | float)]
    if lost := next((key for key in numbers if key not in typed and type(config[key]) is not int), None):
        raise GpuwhyError(f"the config's `{lost}` reads as {config[lost]}, and not as text; put it in quotes")
    return {**config, **{key: typed.get(key, str(config[key])) for key in numbers}}


@contextmanager
def _ending_on_bad_input() -> Iterator[None]:
    """Snakemake would wrap the error in a traceback, and exit 1."""
    try:
        yield
    except (GpuwhyError, OSError) as error:
        say_error(error)
        raise SystemExit(NO_VERDICT if isinstance(error, NoVerdict) else BAD_INPUT) from None


def plan_study(
    config: Mapping[str, Any], needs_gpu: bool = True, *, dry: bool = False, on_cluster: bool = False
) -> tuple[Plan, str]:
    if unknown := next((key for key in config if key not in _CONFIG_KEYS), None):
        raise GpuwhyError(f'unknown config key "{unknown}"; {suggest(unknown, _CONFIG_KEYS)}')
    if (wanted := str(config["evidence"])) not in origin.CHOICES:
        raise GpuwhyError(f'`evidence` can\'t be "{wanted}"; {suggest(wanted, origin.CHOICES)}')
    if set("{}") & set(results := str(config["results"])):
        raise GpuwhyError(f"{results}: Snakemake reads braces in a path as wildcards; choose another results folder")
    read = document.read(locate(str(config["study"])))
    study = resolve(read.data, read.path, read.error)
    check_claims(study, read.error)
    nodes = cluster.measuring(config.get("measuring"))
    with scratch_folder() if dry else nullcontext() as scratch:
        situation = replace(
            Situation.of(study, read.text, Path(results) / study.name, str(scratch) if scratch else None),
            check=config.get("check"),
        )
        return origin.choose(situation, wanted, needs_gpu, nodes if on_cluster else None)


def _reruns(plan: Plan, stage: str | None, variant: str | None) -> list[str]:
    """What `gpuwhy run --rerun` forces: a stage, or the receipts of one variant's jobs in it."""
    if stage is None:
        return []
    if stage not in stages.STAGES:
        raise GpuwhyError(f'there is no stage "{stage}"; {suggest(stage, stages.STAGES)}')
    if plan.situation.machine is None and not plan.situation.recording and stage in stages.COLLECTING:
        raise GpuwhyError(f"{plan.study.path}: a GPU is needed to rerun the {stage} stage, and none was found")
    if variant is None:
        return [stage, *_failed_gates(plan) * bool(plan.situation.check)]
    if variant not in plan.study.variants:
        raise GpuwhyError(
            f'{plan.study.path}: variant "{variant}" is not defined; {suggest(variant, plan.study.variants)}'
        )
    plan.add_profiles()
    jobs = [job for job in plan.at(stage) if not job.subjects or any(s.variant == variant for s in job.subjects)]
    return [str(plan.path(job)) for job in jobs]


def _failed_gates(plan: Plan) -> list[str]:
    """A check tries them again, or one crash would fail every later check."""
    receipts = [plan.path(job) for job in plan.at("gate")]
    verdicts = {path: path.parent / attempt / "gate.json" for path in receipts if (attempt := record.named_by(path))}
    return [
        str(path) for path, file in verdicts.items() if file.exists() and files.read_json(file)["status"] == "failed"
    ]


class StudyWorkflow:
    def __init__(
        self, plan: Plan, reruns: list[str], config: Mapping[str, Any], workflow: Any, checkpoints: Any
    ) -> None:
        self._plan, self._reruns, self._workflow, self._checkpoints = plan, reruns, workflow, checkpoints
        self._begun, self._held, self._config = False, ExitStack(), config
        # In a module, the rules may have been given other names.
        self._module, self._named = workflow.modifier.namespace, workflow.modifier.modify_rulename
        self._requests, self._failures = None, submitting.Failures()
        if cluster.is_used(plan.situation):
            self._requests = submitting.Requests(plan, cluster.measuring(config.get("measuring")), workflow)
        self.results = plan.results.as_posix()

    def command(self, wildcards: Any, output: Any) -> str:
        """Since it takes `output`, Snakemake reruns nothing when it changes, as it does with any edit to the study."""
        # -P keeps a file in the user's folder from being imported in the place of a library.
        job = shlex.join([sys.executable, "-P", "-m", "gpuwhy.pipeline.job", str(self._plan.situation.path)])
        return f"exec {job} $PPID {shlex.quote(output.receipt)}"  # a job stops when the Snakemake that started it dies

    def again(self, module: str) -> "StudyWorkflow":
        if module != self._module:
            raise GpuwhyError(
                f"modules {self._module} and {module} both write to {self.results}; "
                "give one study another `name`, or one module another `results`"
            )
        return self

    def node(self, stage: str) -> cluster.Resources:
        """What a measuring rule asks of a cluster. On one machine, `machine` is enough."""
        return self._requests.of(stage, partial(self._job, stage)) if self._requests else {}

    def raw(self, stage: str) -> str:
        return f"{self.results}/{self._plan.situation.root}/{stage}/{{job}}/{{done}}.json"

    def derived(self, stage: str) -> str:
        return f"{self.results}/{DERIVED}/{stage}/{{job}}/{{done}}.json"

    def only(self, stage: str) -> str:
        """The receipt of a stage that has one job."""
        return next(iter(self._paths(self._plan.at(stage))), f"{self.results}/{DERIVED}/{stage}/unused")

    def published(self, stage: str) -> list[str]:
        return [f"{self.results}/{name}" for name in stages.PUBLISHED[stage]]

    def conclusion(self, stage: str) -> str:
        return conclusion_path(self._plan, stage).as_posix()

    def target(self, stage: str | None = None) -> Callable[[Any], list[str]]:
        """The input function of a stage's target, or of the default one."""

        def inputs(_: Any) -> list[str]:
            self._begin()
            settings = self._workflow.dag_settings
            # -R makes a rule a target too. Concluding there would end a failed study before its report is written.
            rule = stage and self._named(stage)
            only_forced = rule in settings.forcerun and rule not in settings.targets
            # Snakemake looks no further than a file that exists, so what a target rests on is named here too.
            named = stage or stages.STAGES[-1]
            return [] if only_forced else [self.conclusion(named), *self._finished(named)]

        return inputs

    def _begin(self) -> None:
        """What must wait until Snakemake builds its graph, since only then are its options known."""
        if self._begun or not self._workflow.is_main_process:
            return
        self._begun, dag = True, self._workflow.dag
        if self._module:
            embedding.share_machine(self._workflow)
        else:  # how a module's progress is shown is the other workflow's business
            watching.watch(self._plan, self._workflow)
        # `-R timing` means the rule that does the timing, and not just the target that waits for it.
        forced = {rule.name for rule in dag.forcerules}
        for name in [*self._reruns, *(stage for stage in stages.STAGES if self._named(stage) in forced)]:
            if name in stages.RULES:
                dag.forcerules.add(self._workflow.get_rule(self._named(stages.RULES[name])))
            else:
                dag.forcefiles.add(name)
        if not self._workflow.dryrun:
            with _ending_on_bad_input():
                self._take_results(dag)
        dag.forcefiles.update(self._paths(resuming.stale(self._plan)))
        dag.forcefiles.update(self._paths(resuming.superseded(self._plan)))
        is_forced = dag.forcefiles or dag.forcerules or self._workflow.dag_settings.forceall
        will_replace = is_forced or not self._plan.path(self._plan.manifest).exists()
        if self._module and will_replace and not self._workflow.dryrun:  # Snakemake runs no `onstart` of a module
            last_good.keep(self._plan.results)

    def _take_results(self, dag: Any) -> None:
        plan, waiting = self._plan, f"waiting: another run is writing to {self._plan.results}"
        most_s = plan.situation.check["wait_s"] if plan.situation.check else None
        submitting.check_executor(self._workflow)
        with interrupts.ended_by_ctrl_c():
            if not self._held.enter_context(locks.turn(plan.results / _LOCK, lambda: say(waiting), most_s)):
                raise NoVerdict(f"another run was still writing to {plan.results} after {most_s:g} s")
        clearing.sweep(plan.results)
        plan.situation.save()
        if not self._workflow.local_exec:
            submitting.hand_over(self._config, plan.situation)
            if not self._module:
                submitting.share_config(self._config, self._workflow)
        plan.situation.error_flag.unlink(missing_ok=True)
        rules, everything = {rule.name for rule in dag.forcerules}, self._workflow.dag_settings.forceall
        forced = [stage for stage, rule in stages.RULES.items() if everything or self._named(rule) in rules]
        resuming.ask_again(plan, forced, [path for path in dag.forcefiles if path.startswith(f"{self.results}/")])

    def on_start(self) -> None:
        last_good.keep(self._plan.results)
        if self._workflow.local_exec:
            interrupts.stop_jobs_on_signals(self._say_last_good)
        else:
            interrupts.cancel_jobs_on_signals()
            self._failures.listen()

    def on_success(self) -> None:
        last_good.settle(self._plan.results)

    def _say_last_good(self) -> None:
        if where := last_good.settle(self._plan.results):
            say(where)

    def needs(self, stage: str) -> Callable[[Any], list[str]]:
        """The input function of a stage's rule."""

        def inputs(wildcards: Any) -> list[str]:
            self._begin()
            plan = self._plan
            if stage in stages.PUBLISHED and self._workflow.is_main_process and not self._workflow.dryrun:
                with _ending_on_bad_input():
                    clearing.make_way(plan.results, stage)  # Snakemake deletes a job's outputs before it starts
            if not wildcards:
                jobs = [need for job in plan.at(stage) for need in job.needs]
                return self._paths([*jobs, *self._profiles()] if stage == "claims" else jobs)
            return self._paths(self._job(stage, wildcards).needs)

        return inputs

    def _job(self, stage: str, wildcards: Any) -> Job:
        plan, ending = self._plan, f"{stage}/{wildcards.job}/{wildcards.done}.json"
        receipt = f"{plan.situation.root if stage in stages.COLLECTING else DERIVED}/{ending}"
        if receipt not in plan.jobs:
            plan.add_profiles()
        return plan.jobs[receipt]

    def concluded(self, wildcards: Any) -> list[str]:
        return self._finished(wildcards.stage)

    def on_error(self) -> None:
        """Snakemake exits 1 whenever a job fails, and 1 means that a gate did."""
        self._say_last_good()
        flag = self._plan.situation.error_flag
        if flag in flag.parent.glob("*.error"):  # a listing gets past a network file system's memory of its absence
            if not self._workflow.local_exec:  # the job said it only to its own log
                say_error(GpuwhyError(flag.read_text(encoding="utf-8")))
            raise SystemExit(BAD_INPUT)
        if self._failures.first:
            say_error(GpuwhyError(self._failures.first))
            raise SystemExit(BAD_INPUT)

    def _finished(self, stage: str) -> list[str]:
        """The receipts of a stage and of all that it needs, and the top-level files that those jobs publish."""
        later = self._profiles() if stage in (*stages.AFTER_SELECTION, *stages.PUBLISHED) else []
        jobs = self._plan.with_needs([*self._plan.at(stage), *(later if stage in stages.PUBLISHED else ())])
        published = [path for job in jobs if job.stage in stages.PUBLISHED for path in self.published(job.stage)]
        return [*self._paths(jobs), *published]

    def _profiles(self) -> list[Job]:
        if self._plan.select is None:
            return []
        if self._workflow.is_main_process:  # a node's Snakemake knows only its own job's rule
            getattr(self._checkpoints, stages.RULES["select"]).get()  # raises until the checkpoint has run
        return self._plan.add_profiles()

    def _paths(self, jobs: Iterable[Job]) -> list[str]:
        return [self._plan.path(job).as_posix() for job in jobs]
