"""Whether a claim stood before its evidence was collected. One that came later may have been fitted to it."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpuwhy.claims.facts import Facts
from gpuwhy.claims.measures import MEASURES
from gpuwhy.evidence import keys
from gpuwhy.files import Json

BEFORE, AFTER, UNKNOWN = "before", "after", "unknown"
# A build or a gate yields no figure to fit a claim to. A listing does, but only for a claim that counts instructions.
_MEASURING = ("timing", "capture", "operators", "sample", "profile")


def marked(outcome: Json, written: Mapping[str, Any], subjects: Sequence[Facts]) -> Json:
    """claims.json, with `declared` and `declared_after` on each claim. `written` is the study as its file gives it."""
    digests = keys.of_claims(written)
    records = {item.record_path: item.record for facts in subjects for item in facts.evidence}
    return outcome | {
        kind: [claim | _declared(claim, digests[claim["id"]], records) for claim in outcome[kind]]
        for kind in ("claims", "capacities")
    }


def _declared(claim: Json, digest: str, records: Mapping[str, Json]) -> Json:
    tested = [*claim.get("predictions", ()), *(rival["moves"] for rival in claim.get("rivals", ()))]
    stages = {*_MEASURING, *(MEASURES[each["measure"]].stage for each in tested)}
    stood = {path: records[path].get("claims") for path in claim["evidence"] if records[path]["stage"] in stages}
    earlier = [path for path, digests in stood.items() if digests is not None and digest not in digests]
    status = AFTER if earlier else UNKNOWN if not stood or None in stood.values() else BEFORE
    return {"declared": status, "declared_after": earlier}
