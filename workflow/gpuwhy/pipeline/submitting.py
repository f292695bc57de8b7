"""Hand a study's jobs to Snakemake's Slurm executor, which reads the Snakefile again on each job's node."""

import json
import logging
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from gpuwhy import files
from gpuwhy.errors import GpuwhyError
from gpuwhy.evidence import keys
from gpuwhy.messages import say
from gpuwhy.pipeline import cluster, lanes
from gpuwhy.pipeline.plan import Job, Plan
from gpuwhy.pipeline.situation import Situation

_HANDED_OVER = Path(".snakemake", "gpuwhy")
_REMEDY = (
    "A partition, account, `runtime` or `mem_mb` goes in `--config measuring=...` for the jobs that measure, "
    "and in `--default-resources` for the others."
)


def is_asked(workflow: Any) -> bool:
    """Whether profiles/slurm is in force. The executor itself is not known until the Snakefile has been read."""
    return bool(workflow.resource_scopes.get("machine") == "local")


def check_executor(workflow: Any) -> None:
    """Under the wrong one, nothing would keep measurements apart, or each node would plan a study of its own."""
    if workflow.executor_plugin is None or workflow.touch or is_asked(workflow) != workflow.local_exec:
        return
    if workflow.local_exec:
        raise GpuwhyError("the slurm profile needs the slurm executor; to measure on this machine, leave out both")
    raise GpuwhyError("on a cluster, add `--workflow-profile slurm`; your site's own profile can stay as `--profile`")


def hand_over(config: Mapping[str, Any], situation: Situation) -> None:
    files.write_text(_note(config), str(situation.path))


def share_config(config: Mapping[str, Any], workflow: Any) -> None:
    """Snakemake gives its jobs the paths of its config files. That of `gpuwhy run` is in this machine's own /tmp."""
    files.write_text(path := _note(config).with_suffix(".json").absolute(), json.dumps(config, default=str))
    workflow.config_settings.configfiles = [path]


def handed_over(config: Mapping[str, Any], workflow: Any) -> Plan | None:
    """On a node, the run's own plan: a source may have been edited since it was made."""
    if workflow.is_main_process or not is_asked(workflow):
        return None
    try:
        return Plan(Situation.load(Path(_note(config).read_text(encoding="utf-8"))))
    except FileNotFoundError:  # the job is another workflow's, whose targets need nothing of this module
        return None


def _note(config: Mapping[str, Any]) -> Path:
    return _HANDED_OVER / keys.digest(str(config["study"]), str(config["results"]))


class Failures(logging.Handler):
    """Keeps why Slurm refused or ended a job, which is otherwise far up in Snakemake's log."""

    first: str | None = None

    def listen(self) -> None:
        logging.getLogger("snakemake.logging").addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        said = str(getattr(record, "rule_msg", ""))
        if not self.first and str(getattr(record, "event", "")) == "job_error" and said.startswith("SLURM"):
            reason = re.split(r"sbatch call:|Reasons?:|For further error", said)[0].strip()
            logs = "".join(f"\nIts log is {path}" for path in getattr(record, "log", ()))
            self.first = f"{vars(record)['rule_name']}: {reason}{logs}\n{_REMEDY}"


class Requests:
    """What each measuring rule asks of the cluster."""

    def __init__(self, plan: Plan, given: cluster.Resources, workflow: Any) -> None:
        self._study, self._node = plan.study, cluster.request(plan.study.device, given)
        self._lanes = lanes.assign(plan.study)
        self._names = [f"lane_{keys.digest(str(plan.results))}_{number}" for number in range(self._lanes.count)]
        for name in self._names:
            workflow.register_resource(name, 1)
        if self._lanes.shared_files and workflow.is_main_process:
            say(
                f"cases that write {self._lanes.shared_files[0]} take turns; "
                "with a case's parameter in its name, they can run at once"
            )

    def of(self, stage: str, job_of: Callable[[Any], Job]) -> cluster.Resources:
        """`job_of` gives the job of a rule's wildcards."""
        if stage == "build":
            # A build is for the node that it runs on. A command may write anywhere in the study's folder.
            builds = [subject.build for subject in self._study.subjects if subject.build]
            alone = dict.fromkeys(self._names, 1) if any(build.command for build in builds) else {}
            return self._node | alone if builds else {}

        def takes(lane: int, wildcards: Any) -> int | None:
            return 1 if self._lanes.of_case[job_of(wildcards).subjects[0].case] == lane else None

        return self._node | {name: partial(takes, lane) for lane, name in enumerate(self._names)}
