"""Decide where a run's raw evidence comes from: this machine, an earlier run's results, or a recording."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from gpuwhy import bundled, files
from gpuwhy.audit import crate
from gpuwhy.errors import GpuwhyError, NoVerdict
from gpuwhy.evidence import record
from gpuwhy.evidence.recording import Recording
from gpuwhy.pipeline import cluster, editions
from gpuwhy.pipeline.plan import Plan
from gpuwhy.stages.settings import Run
from gpuwhy.toolchain import machine

CHOICES = ("auto", "live", "recorded")
_DIGEST_DIGITS = 8


def choose(base: Run, wanted: str, needs_gpu: bool, nodes: cluster.Resources | None = None) -> tuple[Plan, str]:
    """The plan, and a sentence that says whose evidence it uses. On a cluster, `nodes` says where to measure."""
    plan, whose = _choose(base, wanted, needs_gpu, nodes)
    plan, why = editions.brought_up_to_date(plan)
    return plan, f"{whose}, again because {why}" if why else whose


def _choose(base: Run, wanted: str, needs_gpu: bool, nodes: cluster.Resources | None) -> tuple[Plan, str]:
    study, results = base.study, Path(base.results)
    _refuse_unpacked(results)
    if nodes is not None and wanted != "recorded":
        return _planned(base, cluster.fingerprint(study.device, nodes)), "measuring live on the cluster's nodes"

    here = machine.describe(study, study.subjects)
    if wanted != "recorded" and (here["gpu"] or study.device == "cpu"):
        return _measure(base, here), f"measuring live on {here['gpu']['name'] if here['gpu'] else here['cpu']}"

    if base.check:
        raise NoVerdict(f"{study.path}: a check must measure, and no GPU was found; `gpuwhy doctor` says why")

    if wanted != "recorded":
        plan = Plan(base.with_changes(available=_measured(results)))
        if not _lacking(plan):
            return plan, "there is no GPU here, so this uses the evidence that was measured earlier"

    why_not = "`evidence: live` rules out a recording"
    if wanted != "live":
        why_not = "there is no recording of it"
        for folder in (bundled.RECORDINGS, results.parent / "recorded"):
            if (path := folder / f"{study.name}.tar.xz").is_file():
                recording = Recording(path)
                root = f"recorded/{files.sha256(path)[:_DIGEST_DIGITS]}"
                plan = Plan(base.with_changes(available=recording.attempts(), recording=str(path), root=root))
                if not (lacking := _lacking(plan)):
                    evidence = recording.manifest["evidence"]
                    return (
                        plan,
                        f"replaying evidence recorded on {' and '.join(evidence['devices'])}, {evidence['date']}",
                    )
                why_not = f"its recording is of other sources or settings (first at the {lacking[0]} stage)"

    if wanted == "recorded":
        raise GpuwhyError(f"{study.path}: can't use `evidence: recorded`: {why_not}")
    if not needs_gpu:
        return _measure(base, here), "there is no GPU here, but building and disassembling need none"
    report = results / "report.html"
    earlier = f"\n{report} is of other sources or settings." if report.exists() else ""
    raise GpuwhyError(
        f"{study.path}: a GPU is needed to measure this study: {machine.why_no_gpu(study)}, and {why_not}.\n"
        "Run it on a machine with an NVIDIA GPU (`gpuwhy doctor` checks one), or set `device: cpu` if it uses none."
        + earlier
    )


def _refuse_unpacked(results: Path) -> None:
    """It lacks the withheld files, so a run would measure it all again, and write over it."""
    if (results / crate.METADATA).exists():
        recording = results.parent / "recorded" / f"{results.name}.tar.xz"
        raise GpuwhyError(
            f"{results}: is an unpacked archive; move it away. To derive its results again, put the archive at "
            f"{recording}, and run with `--config evidence=recorded`."
        )


def _measured(results: Path) -> dict[str, str]:
    """Each job's last finished attempt. File times are no guide, since a copy changes them."""
    last = {folder: record.last_success(folder) for folder in (results / record.LIVE).glob("*/*")}
    return {f"{folder.parent.name}/{folder.name}": attempt.name for folder, attempt in last.items() if attempt}


def _measure(base: Run, here: dict[str, Any]) -> Plan:
    if here["gpu"]:
        machine.check(base.study, base.study.subjects)
    return _planned(base, here)


def _planned(base: Run, fingerprint: dict[str, Any]) -> Plan:
    study, programs = base.study, []
    found: dict[str, machine.Program | None] = {}  # The cases of a sweep mostly run one program, in one way.
    for each in study.subjects:
        way = repr((machine.executable(study, each), each.venv, each.env, each.server, each.build, each.revision))
        if way not in found:
            found[way] = machine.program(study, each, base.folders.of(each))
        programs.append(asdict(program) if (program := found[way]) else None)
    return Plan(base.with_changes(machine=fingerprint, programs=programs))


def _lacking(plan: Plan) -> list[str]:
    """The stages of the measuring jobs that the available evidence does not cover."""
    return [job.stage for job in plan.jobs.values() if job.is_raw and job.name not in plan.run.available]
