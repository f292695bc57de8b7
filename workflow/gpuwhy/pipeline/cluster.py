"""A run whose jobs Slurm places: what a measuring job asks for, and what it checks of the node that it gets."""

from collections.abc import Mapping
from typing import Any

from gpuwhy.errors import GpuwhyError
from gpuwhy.evidence import keys
from gpuwhy.evidence.record import Evidence, Reads
from gpuwhy.pipeline.plan import Job, Plan
from gpuwhy.pipeline.situation import Situation
from gpuwhy.pipeline.stages import WITHOUT_GPU
from gpuwhy.toolchain import machine

Resources = dict[str, Any]

_EXAMPLE = "--config 'measuring={slurm_partition: gpu, gres: gpu:h100:1}'"
_OF_A_GPU = ("gres", "gpu", "gpu_model")
# These choose the kind of node, so a change in them measures again. A longer `runtime` does not.
_OF_A_PLACE = (*_OF_A_GPU, "constraint", "slurm_partition", "cluster", "clusters", "slurm_cluster")


def measuring(given: object) -> Resources:
    """The config's `measuring`, checked. Snakemake reads a number inside a --config value as text."""
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(isinstance(value, str | int) for value in given.values()):
        raise GpuwhyError(f"`measuring` must map Snakemake's resources to their values, as in {_EXAMPLE}")
    return {str(name): int(value) if str(value).isdecimal() else value for name, value in given.items()}


def fingerprint(device: str, given: Resources) -> dict[str, Any]:
    """Stands for the machine in the receipts' names: a login node can't see the nodes. Each record has the real one."""
    return {"cluster": keys.picked(given, *_OF_A_PLACE), "gpu": device == "cuda"}


def is_used(situation: Situation) -> bool:
    """Whether this run measures on a cluster's nodes."""
    return "cluster" in (situation.machine or ())


def request(device: str, given: Resources) -> Resources:
    """A node to itself. With no count of CPUs or of memory it gets them all, where a count would confine it."""
    asked: Resources = {"cpus_per_task": -1, "mem_mb": 0}
    if device == "cuda" and not keys.picked(given, *_OF_A_GPU):
        asked["gres"] = "gpu:1"
    if "mem" in given:
        del asked["mem_mb"]
    return asked | given | {"slurm_extra": f"--exclusive {given.get('slurm_extra', '')}".strip()}


def allotted(plan: Plan, job: Job) -> dict[str, Any]:
    """The fingerprint of the node that a job got, if the job can run there."""
    study, here = plan.study, machine.describe(plan.study, plan.study.subjects)
    if study.device == "cuda" and job.stage not in WITHOUT_GPU:
        if here["gpu"] is None:
            raise GpuwhyError(
                f"{study.path}: the {job.stage} stage got a node with no GPU that NVML can see. "
                f"Say where the GPUs are, as in {_EXAMPLE}"
            )
        _check_same_model(plan, job, here)
        machine.check(study, study.subjects, captures=job.stage == "capture")
    return here


def _check_same_model(plan: Plan, job: Job, here: dict[str, Any]) -> None:
    """Code that was built or tuned for one model, or a trace from it, does not explain a time on another."""
    for need in (need for need in job.needs if need.stage != "build" or need.subjects[0].build):
        earlier = Evidence(Reads(plan.results), plan.path(need)).record["machine"]["gpu"]
        now = machine.narrowed(here, need.subjects)["gpu"]
        if earlier and now and earlier["name"] != (name := now["name"]):
            raise GpuwhyError(
                f"{plan.study.path}: the {job.stage} stage got {name}, and its {need.stage} ran on {earlier['name']}. "
                f"Ask for one model of GPU, as in {_EXAMPLE}"
            )
