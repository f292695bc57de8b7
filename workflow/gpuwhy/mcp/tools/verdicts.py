"""What one study concluded."""

from dataclasses import asdict

from pydantic import Field

from gpuwhy.claims.outcome import CLAIMS
from gpuwhy.evidence.manifest import MANIFEST
from gpuwhy.mcp import results
from gpuwhy.mcp.results import Results
from gpuwhy.mcp.root import Root
from gpuwhy.mcp.shapes import Arguments, Pager, Reply, ResultsPath, Shape


class Given(Arguments):
    path: ResultsPath


class Gate(Shape):
    variant: str
    case: str
    status: str = Field(description="passed, failed, or none where nothing checked the answer.")
    detail: str | None = None


class Timing(Shape):
    variant: str
    case: str
    boundary: str
    wall_ns: float
    gpu_ns: float | None = None


class Comparison(Shape):
    variant: str
    baseline: str
    case: str
    time: str | None = None
    ratio: float = Field(description="The variant's time over the baseline's.")
    ci_low: float
    ci_high: float
    verdict: str = Field(description="faster, slower, same or inconclusive.")
    notes: list[str] | None = None


class Claim(Shape):
    id: str
    verdict: str = Field(description="supported, refuted or inconclusive.")
    reasons: list[str]
    predicted_saving: float | None = None
    measured_saving: float | None = None
    saving_ci_low: float | None = None
    saving_ci_high: float | None = None
    capacity: float | None = Field(default=None, description="Requests a second, within the claim's objective.")
    declared: str | None = Field(default=None, description="Whether it was written before or after the evidence.")


class Verdicts(Reply):
    results: str
    study: str
    evidence: str
    gates_passed: bool = Field(description="False where any gate failed. That variant then has no figures.")
    gates: list[Gate]
    timings: list[Timing]
    comparisons: list[Comparison]
    claims: list[Claim]
    limits: list[str]


def verdicts(root: Root, given: Given) -> Verdicts:
    """Give what one study concluded: its gates, timings, comparisons with their intervals, claims and limits."""
    with results.opened(root, given.path) as within:
        return of_results(within, Pager(given))


def of_results(within: Results, pager: Pager) -> Verdicts:
    outcome = within.result.outcome
    gates = sorted(outcome.gates, key=lambda gate: gate.status != "failed")
    return Verdicts(
        results=within.root.name(within.result.path),
        study=outcome.study,
        evidence=outcome.evidence.statement,
        gates_passed=not outcome.failed_gates,
        gates=[
            Gate.model_validate(asdict(gate) | {"detail": gate.detail or None}) for gate in pager.cut("gates", gates)
        ],
        timings=[Timing.model_validate(row) for row in pager.cut("timings", outcome.timings)],
        comparisons=[
            Comparison.model_validate(asdict(row) | {"notes": row.notes or None})
            for row in pager.cut("comparisons", outcome.comparisons)
        ],
        claims=[Claim.model_validate(claim) for claim in pager.cut("claims", outcome.all_claims)],
        limits=pager.cut("limits", outcome.limits),
        artifacts=[within.cite(CLAIMS), within.cite(MANIFEST)],
        page=pager.page(),
    )
