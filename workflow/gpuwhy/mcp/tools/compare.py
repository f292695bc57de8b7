"""`gpuwhy compare`."""

from pydantic import Field

from gpuwhy.audit import compare as comparing
from gpuwhy.audit.setups import Differing
from gpuwhy.claims.outcome import CLAIMS
from gpuwhy.evidence.manifest import MANIFEST
from gpuwhy.mcp import results
from gpuwhy.mcp.root import Root
from gpuwhy.mcp.shapes import Arguments, Pager, Reply, ResultsPath, Shape
from gpuwhy.mcp.tools.verdicts import Gate


class Given(Arguments):
    old: ResultsPath
    new: ResultsPath
    threshold: float | None = Field(
        None, ge=0, lt=1, description="The slowdown that is a regression, such as 0.05. Default: old's margin."
    )


class Row(Shape):
    variant: str
    case: str
    time: str
    old_ns: float
    new_ns: float
    ratio: float = Field(description="New over old.")
    ci_low: float
    ci_high: float
    verdict: str = Field(description="faster, slower, same or inconclusive.")
    outcome: str = Field(description="Against the threshold: regressed, passed or undecided.")


class Cause(Shape):
    variant: str
    case: str
    cause: str | None = Field(default=None, description="The part of the critical path that changed most.")
    kernel: str | None = None
    kernel_cause: str | None = None
    limit: str | None = None


class Changes(Shape):
    comparisons: list[Row]
    causes: list[Cause]
    differences: list[Differing] = Field(description="In claims' verdicts, machines, tools, sources and settings.")
    warnings: list[str] = Field(description="Why a difference in time may not be the change's doing.")


class Compared(Changes, Reply):
    passed: bool = Field(description="False on a regression, or a failed gate in new.")
    threshold: float
    failed_gates: list[Gate]


def compare(root: Root, given: Given) -> Compared:
    """Set two results of a study side by side: each variant's new time over its old one, with an interval, the cause of
    the largest changes, and what else differs. The variants of one result are compared in verdicts."""
    pager = Pager(given)
    with results.opened(root, given.old) as old, results.opened(root, given.new) as new:
        compared = comparing.compare(old.result, new.result, given.threshold)
        return Compared(
            passed=compared.passed,
            threshold=compared.threshold,
            failed_gates=[Gate.model_validate(gate) for gate in pager.cut("failed_gates", compared.failed_gates)],
            **dict(changes(compared, pager)),
            artifacts=[side.cite(name) for side in (old, new) for name in (CLAIMS, MANIFEST)],
            page=pager.page(),
        )


def changes(compared: comparing.Compared, pager: Pager, prefix: str = "") -> Changes:
    lists: dict[str, list[object]] = {
        "comparisons": [*sorted(compared.comparisons, key=lambda row: row.outcome != "regressed")],
        "causes": [*compared.causes],
        "differences": [*compared.claims, *compared.differences],
        "warnings": [*compared.warnings],
    }
    return Changes.model_validate({name: pager.cut(prefix + name, items) for name, items in lists.items()})
