"""The saving predicted for a claim's cause, from its baseline's evidence alone."""

from dataclasses import dataclass

from gpuwhy.analysis.timeline.causes import NAMES as TIMELINE_CAUSES
from gpuwhy.claims.facts import Facts, Json
from gpuwhy.study.model import Claim


@dataclass(frozen=True)
class Predicted:
    saving: float | None = None  # of a repetition
    kernel: str | None = None
    of_kernel: float | None = None


def predicted_saving(claim: Claim, baseline: Facts) -> Predicted:
    """A cause that the evidence does not have saves nothing. One that it can't show has no prediction."""
    if claim.cause is None or baseline.diagnosis is None:
        return Predicted()
    if claim.cause in TIMELINE_CAUSES:
        finding = _finding(baseline.diagnosis, claim.cause)
        return Predicted(finding["saving"] if finding else 0.0)
    named = {name: kernel for name, kernel in baseline.kernels.items() if claim.kernel in (None, name)}
    each = [_of_kernel(name, kernel, claim.cause) for name, kernel in named.items()]
    return max(each, key=lambda predicted: predicted.saving or 0, default=Predicted())


def _finding(diagnosis: Json, cause: str) -> Json | None:
    return next((each for each in (*diagnosis["findings"], *diagnosis["negligible"]) if each["cause"] == cause), None)


def _of_kernel(name: str, kernel: Json, cause: str) -> Predicted:
    if finding := _finding(kernel, cause):
        return Predicted(finding.get("end_to_end_saving"), name, finding["saving"])
    untold = [*(each["cause"] for each in kernel["unranked"]), *(kernel["missing"] or {}).get("parts", ())]
    return Predicted(None, name) if cause in untold else Predicted(0.0, name, 0.0)
