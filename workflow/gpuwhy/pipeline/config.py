"""Snakemake's config, checked, with the study that it names."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from gpuwhy.claims.validation import check_claims
from gpuwhy.errors import GpuwhyError, suggest
from gpuwhy.pipeline import cluster, origin
from gpuwhy.pipeline.plan import Plan
from gpuwhy.pipeline.survey import survey
from gpuwhy.stages.settings import Run
from gpuwhy.study import document
from gpuwhy.study.model import Study

_DEFAULTS = {"study": None, "results": "results", "evidence": "auto", "measuring": None}
_KEYS = (*_DEFAULTS, "rerun", "variant", "check")  # these three come from `gpuwhy run`


def of_module(config: Mapping[str, Any], module: str) -> dict[str, Any]:
    """The rest of a module's config is the other workflow's, even a key such as `variant`."""
    if not config.get("study"):
        raise GpuwhyError(f'module {module} names no study; give it `config: {{"study": "study.yaml"}}`')
    return {key: config.get(key, default) for key, default in _DEFAULTS.items()}


@dataclass(frozen=True)
class Config:
    given: Mapping[str, Any]
    study: Study
    study_text: str
    results: Path  # the study's own folder
    evidence: str
    nodes: cluster.Resources  # what a measuring job asks of a cluster
    rerun: str | None = None
    variant: str | None = None
    check: dict[str, float] | None = None

    @classmethod
    def of_run(cls, run: Run, config: Mapping[str, Any]) -> Self:
        """On a cluster's node, the study is the one that the run began with."""
        nodes = cluster.measuring(config.get("measuring"))
        return cls(config, run.study, run.study_text, Path(run.results), config["evidence"], nodes)

    @classmethod
    def read(cls, config: Mapping[str, Any]) -> Self:
        if unknown := next((key for key in config if key not in _KEYS), None):
            raise GpuwhyError(f'unknown config key "{unknown}"; {suggest(unknown, _KEYS)}')
        # Snakemake reads `--config results=3.10` as the number 3.1, and how it was typed is lost.
        if key := next((key for key in _KEYS if isinstance(config.get(key), float | bool)), None):
            raise GpuwhyError(f"the config's `{key}` reads as {config[key]}; to make it text, write {key}=\"'TEXT'\"")
        if (evidence := str(config["evidence"])) not in origin.CHOICES:
            raise GpuwhyError(f'`evidence` can\'t be "{evidence}"; {suggest(evidence, origin.CHOICES)}')
        if set("{}") & set(results := str(config["results"])):
            raise GpuwhyError(f"{results}: Snakemake reads braces in a path as wildcards; choose another folder")
        read = document.read(document.locate(str(config["study"])))
        with read.giving_lines():
            check_claims(study := read.study())
        variant = None if config.get("variant") is None else str(config["variant"])
        nodes, folder = cluster.measuring(config.get("measuring")), Path(results) / study.name
        return cls(config, study, read.text, folder, evidence, nodes, config.get("rerun"), variant, config.get("check"))

    def plan(
        self, *, needs_gpu: bool = True, scratch: Path | None = None, on_cluster: bool = False
    ) -> tuple[Plan, str]:
        """With a sentence that says whose evidence it uses. With `scratch`, nothing is written to the results."""
        run = survey(self.study, self.study_text, self.results, scratch).with_changes(check=self.check)
        return origin.choose(run, self.evidence, needs_gpu, self.nodes if on_cluster else None)
