"""How Snakemake was asked to run. It documents no way for a Snakefile to know, so all such looks are kept here.

`snakemake -R timing` has to measure again, a dry run must write nothing, and a cluster's node must not plan anew.
"""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from gpuwhy import stages
from gpuwhy.errors import GpuwhyError


class Invocation:
    """Only `is_main` and `wants_cluster` are known while the Snakefile is still being read."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self.is_main: bool = workflow.is_main_process  # on a cluster, each job's node reads the Snakefile again
        self.wants_cluster: bool = workflow.resource_scopes.get("machine") == "local"  # as profiles/slurm sets it
        self.add_resource: Callable[[str, int], None] = workflow.register_resource

    @property
    def is_dry_run(self) -> bool:
        return bool(self._workflow.dryrun)

    @property
    def runs_jobs(self) -> bool:
        """It does not under `--dry-run`, `--rulegraph`, `--report` and the like."""
        return self._workflow.executor_plugin is not None and not self.is_dry_run

    @property
    def wants_log(self) -> bool:
        settings = self._workflow.output_settings
        return bool(settings.printshellcmds or settings.verbose)

    @property
    def is_local(self) -> bool:
        return bool(self._workflow.local_exec)

    def check_executor(self) -> None:
        """Under the wrong one, nothing would keep measurements apart, or each node would plan a study of its own."""
        if self._workflow.touch or self.wants_cluster != self.is_local:
            return
        if self.is_local:
            raise GpuwhyError("the slurm profile needs the slurm executor; to measure on this machine, leave out both")
        raise GpuwhyError("on a cluster, add `--workflow-profile slurm`; your site's profile can stay as `--profile`")

    def _stages(self, jobs: Path, names: Collection[str]) -> list[str]:
        """Those whose target or rule has one of these names. In a module, rules are renamed, but their paths stay."""
        rules = [rule for rule in self._workflow.rules if rule.name in names]
        folders = {rule.params.get("jobs") for rule in rules} | {
            Path(log).parent.parent for r in rules for log in r.log
        }
        return [stage for stage in stages.STAGES if jobs / stage in folders]

    def targets(self, jobs: Path) -> list[str]:
        return self._stages(jobs, self._workflow.dag_settings.targets)

    def forced(self, jobs: Path) -> list[str]:
        """Stages, and slots. `-R timing` means the jobs that do the timing, and not just the target."""
        settings = self._workflow.dag_settings
        names = {*settings.forcerun, *(settings.targets if settings.forcetargets else ())}
        folders = [Path(name).absolute().parent for name in names]
        slots = [f"{each.parent.name}/{each.name}" for each in folders if each.parent.parent == jobs.absolute()]
        return [*(stages.STAGES if settings.forceall else self._stages(jobs, names)), *slots]

    def is_only_forced(self, jobs: Path, stage: str) -> bool:
        """`-R` makes a rule a target too."""
        return stage in self._stages(jobs, self._workflow.dag_settings.forcerun) and stage not in self.targets(jobs)

    def share_machine(self) -> None:
        """The jobs of a workflow that has the study as a module must not overlap a measurement either."""
        for rule in self._workflow.rules:
            if "machine" not in rule.resources:
                rule.resources["machine"] = 1
