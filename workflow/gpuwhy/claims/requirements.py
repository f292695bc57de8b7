"""What a claim must declare before any evidence can support it. Each run reads this, so it loads no analysis."""

from gpuwhy.study.model import Claim

LEAST_PREDICTIONS = 3


def unsupportable(claim: Claim) -> str | None:
    """Why no evidence could support it. That is known before anything is measured."""
    few = f"{LEAST_PREDICTIONS} predictions under `predict` (it has {len(claim.predict)})"
    needs = [few] * (len(claim.predict) < LEAST_PREDICTIONS)
    needs += ["another explanation under `rivals`"] * (not claim.rivals)
    if not needs:
        return None
    return f'claim "{claim.id}" can be refuted, but never supported: it needs {" and ".join(needs)}; see docs/claims.md'
