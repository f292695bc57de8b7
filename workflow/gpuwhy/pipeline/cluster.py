"""A run whose jobs Slurm places: what a measuring job asks for, and why Slurm refused or ended one."""

import logging
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from snakemake_logger_plugin_gpuwhy import listeners

from gpuwhy import files
from gpuwhy.errors import GpuwhyError
from gpuwhy.evidence import keys
from gpuwhy.evidence.record import RUN
from gpuwhy.messages import say
from gpuwhy.pipeline import lanes
from gpuwhy.stages.measuring import CLUSTER_EXAMPLE
from gpuwhy.stages.settings import Job, Run
from gpuwhy.study.model import Study

Resources = dict[str, Any]

_OF_A_GPU = ("gres", "gpu", "gpu_model")
# These choose the kind of node, so a change in them measures again. A longer `runtime` does not.
_OF_A_PLACE = (*_OF_A_GPU, "constraint", "slurm_partition", "cluster", "clusters", "slurm_cluster")
_REMEDY = (
    "A partition, account, `runtime` or `mem_mb` goes in `--config measuring=...` for the jobs that measure, "
    "and in `--default-resources` for the others."
)


def measuring(given: object) -> Resources:
    """The config's `measuring`, checked. Snakemake reads a number inside a --config value as text."""
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(isinstance(value, str | int) for value in given.values()):
        raise GpuwhyError(f"`measuring` must map Snakemake's resources to their values, as in {CLUSTER_EXAMPLE}")
    return {str(name): int(value) if str(value).isdecimal() else value for name, value in given.items()}


def fingerprint(device: str, given: Resources) -> dict[str, Any]:
    """Stands for the machine, since a login node can't see the nodes. Each record has the real one."""
    return {"cluster": keys.picked(given, *_OF_A_PLACE), "gpu": device == "cuda"}


def request(device: str, given: Resources) -> Resources:
    """A node to itself. With no count of CPUs or of memory it gets them all, where a count would confine it."""
    asked: Resources = {"cpus_per_task": -1, "mem_mb": 0}
    if device == "cuda" and not keys.picked(given, *_OF_A_GPU):
        asked["gres"] = "gpu:1"
    if "mem" in given:
        del asked["mem_mb"]
    return asked | given | {"slurm_extra": f"--exclusive {given.get('slurm_extra', '')}".strip()}


def _note(config: Mapping[str, Any]) -> Path:
    return Path(".snakemake", "gpuwhy", keys.digest(str(config["study"]), str(config["results"])))


def hand_over(config: Mapping[str, Any], results: Path) -> None:
    """Each job's node reads the Snakefile again. By then the study file may have been edited."""
    files.write_text(_note(config), str(results / RUN))


def handed_over(config: Mapping[str, Any]) -> Run | None:
    """None where the job is another workflow's, whose targets need nothing of this module."""
    note = _note(config)
    return Run(**files.read_json(Path(note.read_text(encoding="utf-8")))) if note.exists() else None


class Cluster(logging.Handler):
    """`failure` keeps why Slurm refused or ended a job, which is otherwise far up in Snakemake's log."""

    def __init__(self, study: Study, results: Path, given: Resources, register: Callable[[str, int], None]) -> None:
        super().__init__()
        self.failure: str | None = None
        self._study, self._node, self._lanes = study, request(study.device, given), lanes.assign(study)
        self._names = [f"lane_{keys.digest(str(results))}_{number}" for number in range(self._lanes.count)]
        for name in self._names:
            register(name, 1)

    def begin(self) -> None:
        listeners.append(self)
        if shared := self._lanes.shared_files:
            say(f"cases that write {shared[0]} take turns; with a case's parameter in its name, they can run at once")

    def resources(self, stage: str, job_of: Callable[[Any], Job]) -> Resources:
        """`job_of` gives the job of a rule's wildcards."""
        if stage == "build":
            # A build is for the node that it runs on. A command may write anywhere in the study's folder.
            builds = [subject.build for subject in self._study.subjects if subject.build]
            alone = dict.fromkeys(self._names, 1) if any(build.command for build in builds) else {}
            return self._node | alone if builds else {}

        def takes(lane: int, wildcards: Any) -> int | None:
            return 1 if self._lanes.of_case[job_of(wildcards).subjects[0].case] == lane else None

        return self._node | {name: partial(takes, lane) for lane, name in enumerate(self._names)}

    def emit(self, record: logging.LogRecord) -> None:
        said = str(getattr(record, "rule_msg", ""))
        if not self.failure and str(getattr(record, "event", "")) == "job_error" and said.startswith("SLURM"):
            reason = re.split(r"sbatch call:|Reasons?:|For further error", said)[0].strip()
            logs = "".join(f"\nIts log is {path}" for path in getattr(record, "log", ()))
            self.failure = f"{vars(record)['rule_name']}: {reason}{logs}\n{_REMEDY}"
