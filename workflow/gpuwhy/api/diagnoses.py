"""`gpuwhy.diagnose`, of a trace or a kernel profile that the user already has."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

import msgspec
import pandas as pd

from gpuwhy.analysis import trace_files
from gpuwhy.analysis.kernel import diagnosis, own_rules
from gpuwhy.analysis.kernel.of_file import launches_of
from gpuwhy.analysis.ranks.result import JobDiagnosis
from gpuwhy.analysis.timeline.result import Diagnosis
from gpuwhy.api.arguments import PathLike, own_errors, path_of
from gpuwhy.api.tables import page, table
from gpuwhy.errors import GpuwhyError
from gpuwhy.files import Json
from gpuwhy.formats.ncu import any_profile
from gpuwhy.report.kernel import kernel_text
from gpuwhy.report.ranks import job_section
from gpuwhy.report.timeline import answer_section, diagnosis_text
from gpuwhy.report.timeline.answer import Answer
from gpuwhy.units import parse_duration


@dataclass(frozen=True, repr=False)
class _OfTraces:
    path: Path
    _found: Diagnosis

    @property
    def data(self) -> Json:
        """As `gpuwhy diagnose --json` prints it."""
        return self._found.to_json()

    @property
    def next_scope(self) -> str:
        """Where to look next: host, kernel, transfer or none."""
        return self._found.next_scope

    @property
    def findings(self) -> pd.DataFrame:
        """The largest predicted saving first. `before_ns` and `after_ns` are of one step."""
        said = Answer(self._found)
        rows = (vars(said.advice(each).fix) | vars(each) for each in self._found.findings)
        return table(rows, "cause saving site before_ns after_ns saving_low saving_high saved_ns summary fix code")

    @property
    def options(self) -> pd.DataFrame:
        """The further fixes of some findings, each to be made in place of the first."""
        rows = (
            vars(finding) | vars(fix) | vars(option)
            for finding in self._found.findings
            for option, fix in zip(finding.options, Answer(self._found).advice(finding).options, strict=True)
        )
        return table(rows, "cause saving site before_ns after_ns fix code")

    @property
    def limits(self) -> list[str]:
        against = self._found.against
        return [*against.differences, *self._found.limits, *against.limits] if against else self._found.limits

    def __repr__(self) -> str:
        return diagnosis_text.terminal(self.path.name, self._found)


@dataclass(frozen=True, repr=False)
class RanksDiagnosis(_OfTraces):
    """`path` is the folder, or the first file."""

    kind: ClassVar[Literal["ranks"]] = "ranks"
    _found: JobDiagnosis

    @property
    def stragglers(self) -> list[int]:
        """The ranks that are late step after step."""
        return self._found.stragglers

    @property
    def late(self) -> pd.DataFrame:
        """Each rank that is late in any step, and why."""
        return table(map(vars, self._found.late), "rank persistent steps late_ns reason summary")

    @property
    def ranks(self) -> pd.DataFrame:
        """The times are of one step, under the profiler."""
        times = "step_ns compute_ns communication_ns exposed_ns waiting_ns clock_offset_ns clock_error_ns"
        return table(map(vars, self._found.ranks), f"rank {times} file")

    @property
    def collectives(self) -> pd.DataFrame:
        """One row for each group, kind and size."""
        columns = "group members kind bytes count transfer_ns waiting_ns bus_bytes_s complete"
        return table(map(vars, self._found.collectives), columns)

    def _repr_html_(self) -> str:
        return page(self.path.name, job_section.for_a_notebook(self._found), {}, [])


@dataclass(frozen=True, repr=False)
class TraceDiagnosis(_OfTraces):
    kind: ClassVar[Literal["timeline"]] = "timeline"

    @property
    def operators(self) -> pd.DataFrame:
        """The most GPU time first. Each figure is a total over the whole steps; `share` is of a step's time."""
        rows = (vars(each) | {"share": Answer(self._found).share(each.gpu_ns)} for each in self._found.operators)
        return table(rows, "name shapes dtypes calls gpu_ns share peak_share bound flops bytes site module kernel")

    @property
    def plan(self) -> pd.DataFrame:
        """Fixes to make in turn. Each `saving` and `after_ns` is with the fixes before it."""
        steps = zip(Answer(self._found).plan(), self._found.plan, strict=True)
        return table((vars(fix) | vars(each) for fix, each in steps), "cause saving site before_ns after_ns fix code")

    @property
    def utilisation(self) -> float | None:
        """The model's FLOPs over what the card could do in that time. None with no shapes, or on an unknown card."""
        return self._found.utilisation.share if self._found.utilisation else None

    @property
    def critical_path(self) -> pd.DataFrame:
        """What the window's time went on. The parts add up to it."""
        parts = sorted(self._found.critical_path.items(), key=lambda part: -part[1])
        rows = ({"part": part, "duration_ns": ns, "share": ns / self._found.window_ns} for part, ns in parts if ns)
        return table(rows, "part duration_ns share")

    @property
    def groups(self) -> pd.DataFrame:
        """The gaps that add most to the critical path."""
        return table(
            map(vars, Answer(self._found).gaps().values()),
            "cause producer consumer dependency range operator count added_ns",
        )

    @property
    def one_offs(self) -> pd.DataFrame:
        return table(map(vars, self._found.one_offs), "name count duration_ns")

    @property
    def changes(self) -> pd.DataFrame:
        """With `against`: the change in time, split four ways: by cause, range, operator and kernel."""
        split = self._found.against.ranked() if self._found.against else {}
        rows = (
            {"by": name.removeprefix("by_"), **vars(change)} for name, changes in split.items() for change in changes
        )
        return table(rows, "by name old_ns new_ns change_ns")

    def _repr_html_(self) -> str:
        found = self._found
        content = [*answer_section.change(found.against)] if found.against else []
        content += [*answer_section.findings(found), *answer_section.operators(found)]
        return page(self.path.name, content, {}, diagnosis_text.other_limits(found))


@dataclass(frozen=True, repr=False)
class ProfileDiagnosis:
    kind: ClassVar[Literal["kernels"]] = "kernels"
    path: Path
    _found: diagnosis.Diagnoses

    @property
    def data(self) -> Json:
        """As `gpuwhy diagnose --json` prints it."""
        return dict(msgspec.to_builtins(self._found))

    @property
    def kernels(self) -> pd.DataFrame:
        """One row a launch, in order."""
        rows = ({"launch": position, **vars(kernel)} for position, kernel in enumerate(self._found.kernels))
        return table(rows, "launch name duration_ns limited_by near_roof verdict")

    @property
    def findings(self) -> pd.DataFrame:
        """Launch by launch, the largest predicted saving first. A saving is of that launch's time."""
        rows = (
            {"launch": position, "kernel": kernel["name"], **next(iter(finding["where"]), {}), **finding}
            for position, kernel in enumerate(self.data["kernels"])
            for finding in kernel["findings"]
        )
        return table(rows, "launch kernel cause saving file line summary fix").astype({"line": "Int64"})

    @property
    def limits(self) -> list[str]:
        return list(dict.fromkeys(limit for kernel in self._found.kernels for limit in kernel.limits))

    def __repr__(self) -> str:
        return kernel_text.terminal(self.path.name, self._found.kernels)

    def _repr_html_(self) -> str:
        return page(self.path.name, [], {"kernels": self.kernels, "findings": self.findings}, self.limits)


def diagnose(
    path: PathLike | Sequence[PathLike],
    *,
    range: str | None = None,
    against: PathLike | None = None,
    step_time: str | None = None,
    kernel: str | None = None,
    rules: Sequence[PathLike] = (),
) -> TraceDiagnosis | RanksDiagnosis | ProfileDiagnosis:
    """Name the causes in a trace or a kernel profile, and predict each fix's saving.

    For a job of several ranks, `path` is their traces' folder, or a list of the files.

    `range` (an NVTX range), `against` (an older trace) and `step_time` (one step's time with no profiler, such as
    "12.5ms") are for a trace. `kernel` (a name) and `rules` (files of your own kernel rules) are for a profile.
    """
    paths = [path_of(each, "path") for each in (path if isinstance(path, list | tuple) and path else [path])]
    file = paths[0]
    rule_files = [path_of(each, "rules") for each in ([rules] if isinstance(rules, str | os.PathLike) else rules)]
    with own_errors(file):
        if not paths[1:] and any_profile.is_profile(file):
            if range is not None or against is not None:
                raise GpuwhyError(f"{file}: `range` and `against` are for a trace, and this is a kernel profile")
            if step_time is not None:
                raise GpuwhyError(f"{file}: `step_time` is for a trace, and this is a kernel profile")
            own, launches = own_rules.load(rule_files), launches_of(file, kernel).values()
            return ProfileDiagnosis(file, diagnosis.diagnose_all(launches, own))
        older = None if against is None else path_of(against, "against")
        step_ns = None if step_time is None else parse_duration(step_time)
        examined = trace_files.examine(paths, range, f"{trace_files.KINDS}; or {any_profile.KINDS}", older, step_ns)
        if kernel is not None or rule_files:
            raise GpuwhyError(f"{file}: `kernel` and `rules` are for a kernel profile, and this is a trace")
        found = examined.diagnosis
        return RanksDiagnosis(file, found) if isinstance(found, JobDiagnosis) else TraceDiagnosis(file, found)
