"""Whether a claim stood before its evidence was collected. One that came later may have been fitted to it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from gpuwhy.claims.measures import MEASURES
from gpuwhy.claims.outcome import CapacityClaim, Declared, SavingClaim
from gpuwhy.files import Json
from gpuwhy.study.model import Prediction

# A build or a gate yields no figure to fit a claim to. A listing does, but only for a claim that counts instructions.
_MEASURING = ("timing", "capture", "operators", "sample", "profile")
Claim = TypeVar("Claim", SavingClaim, CapacityClaim)


def dated(claim: Claim, digest: str, records: Mapping[str, Json], predictions: Sequence[Prediction] = ()) -> Claim:
    """`digest` is of the claim as the study file gives it. A job's record lists those of the claims that stood."""
    stages = {*_MEASURING, *(MEASURES[prediction.measure].stage for prediction in predictions)}
    stood = {path: records[path].get("claims") for path in claim.evidence if records[path]["stage"] in stages}
    earlier = [path for path, digests in stood.items() if digests is not None and digest not in digests]
    status: Declared = "after" if earlier else "unknown" if not stood or None in stood.values() else "before"
    return replace(claim, declared=status, declared_after=earlier)
