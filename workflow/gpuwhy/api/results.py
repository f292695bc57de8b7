"""`gpuwhy.load`: a study's results as tables."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from gpuwhy import files
from gpuwhy.api.arguments import PathLike, own_errors, path_of
from gpuwhy.api.tables import page, table
from gpuwhy.audit.checked import checked
from gpuwhy.claims.outcome import CLAIMS, AnyClaim, Outcome
from gpuwhy.files import Json
from gpuwhy.report import wording
from gpuwhy.report.render.blocks import Paragraph
from gpuwhy.units import printable


@dataclass(frozen=True, repr=False)
class Results:
    path: Path  # the folder or the archive
    manifest_sha256: str
    data: Json  # claims.json
    _outcome: Outcome

    @property
    def name(self) -> str:
        return self._outcome.study

    @property
    def evidence(self) -> str:
        """Whose it is: live or recorded, on what, and when."""
        return self._outcome.evidence.statement

    @property
    def report(self) -> Path | None:
        """None for an archive."""
        return self.path / "report.html" if self.path.is_dir() else None

    @property
    def passed(self) -> bool:
        """Whether no gate failed. A variant whose gate failed has no figure in any table."""
        return not self._outcome.failed_gates

    @property
    def limits(self) -> list[str]:
        return list(self._outcome.limits)

    @property
    def gates(self) -> pd.DataFrame:
        return table(map(asdict, self._outcome.gates), "variant case status reference detail")

    @property
    def comparisons(self) -> pd.DataFrame:
        """A ratio is the variant's time over its baseline's, or its cost by the study's metric. Below 1 is better."""
        columns = "variant baseline case verdict ratio ci_low ci_high time time_ns baseline_time_ns processes"
        rows = ((asdict(row.metric) if row.metric else {}) | asdict(row) for row in self._outcome.comparisons)
        return table(rows, f"{columns} value baseline_value unit")

    @property
    def claims(self) -> pd.DataFrame:
        savings = "measured_saving saving_ci_low saving_ci_high predicted_saving least_saving"
        columns = f"id verdict {savings} cause treatment baseline case declared reasons"
        return _claims_table(self._outcome.claims, columns)

    @property
    def capacities(self) -> pd.DataFrame:
        """The capacity claims, in requests a second that met the objective."""
        columns = "id verdict capacity ci_low ci_high at_least objective variant case declared reasons"
        return _claims_table(self._outcome.capacities, columns)

    @property
    def findings(self) -> pd.DataFrame:
        """Of each timeline, and then of each kernel. A kernel's `saving` is of its own time."""
        rows = [
            asdict(diagnosis) | asdict(finding) | {"end_to_end_saving": finding.saving}
            for diagnosis in self._outcome.diagnoses
            for finding in diagnosis.findings
        ]
        rows += [
            asdict(kernel) | asdict(finding) | {"kernel": kernel.name}
            for kernel in self._outcome.kernels
            for finding in kernel.findings
        ]
        return table(rows, "variant case kernel cause saving end_to_end_saving")

    @property
    def timings(self) -> pd.DataFrame:
        """Each time is the median of the processes' medians."""
        rows = (asdict(row) | {"processes": len(row.process_medians_ns)} for row in self._outcome.timings)
        return table(rows, "variant case wall_ns gpu_ns processes repetitions boundary")

    @property
    def processes(self) -> pd.DataFrame:
        """One row a timed process, with its median. Intervals come from these."""
        rows = (
            asdict(row) | {"block": block, "wall_ns": wall_ns}
            for row in self._outcome.timings
            for block, wall_ns in enumerate(row.process_medians_ns, 1)
        )
        return table(rows, "variant case block wall_ns")

    @property
    def metrics(self) -> pd.DataFrame:
        """The figures that the program gives itself."""
        return table(map(asdict, self._outcome.metrics), "variant case name value unit")

    def _failures(self) -> list[str]:
        return [wording.gate_failure(gate) for gate in self._outcome.failed_gates]

    def __repr__(self) -> str:
        verdicts = wording.terminal(self._outcome)
        return "\n".join(map(printable, [*verdicts.splitlines(), *(f"  {each}" for each in self._failures())]))

    def _repr_html_(self) -> str:
        sentences = [self.evidence, *(f"No figure is given where {each}" for each in self._failures())]
        sentences += [f"The report is {self.report}"] * bool(self.report)
        tables = {
            "comparisons": self.comparisons.drop(columns="processes"),
            "claims": self.claims.drop(columns=["least_saving", "baseline", "reasons"]),
            "capacities": self.capacities.drop(columns="reasons"),
            "findings": self.findings,
            "timings": self.timings,
        }
        return page(self.name, [Paragraph(printable(each)) for each in sentences], tables, self.limits)


def _claims_table(claims: Sequence[AnyClaim], columns: str) -> pd.DataFrame:
    return table((asdict(claim) | {"reasons": " ".join(claim.reasons)} for claim in claims), columns)


def load(path: PathLike) -> Results:
    """Open a results folder or an archive. It raises unless every file matches the manifest."""
    given = path_of(path, "path")
    with own_errors(), checked(given) as result:
        kept = result.folder if given.is_file() and given.parent == result.folder else given  # its manifest was named
        return Results(kept.absolute(), result.manifest_sha256, files.read_json(result.folder / CLAIMS), result.outcome)
