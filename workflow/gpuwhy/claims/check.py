"""Check a study's claims against the registry of measures, before anything is measured."""

from gpuwhy.analysis.timeline.causes import NAMES as CAUSES
from gpuwhy.claims.measures import MEASURES
from gpuwhy.errors import suggest
from gpuwhy.study.model import Study
from gpuwhy.study.resolve import Fault


def check_claims(study: Study, fault: Fault) -> None:
    for position, claim in enumerate(study.claims):
        if claim.cause is not None and claim.cause not in CAUSES:
            raise fault(
                ("claims", position, "cause"), f'there is no cause "{claim.cause}"; {suggest(claim.cause, CAUSES)}'
            )
        for prediction in claim.predictions:
            where, name = prediction.where, prediction.measure
            if (measure := MEASURES.get(name)) is None:
                raise fault((*where, "measure"), f'there is no measure "{name}"; {suggest(name, MEASURES)}')
            if measure.name == "required" and prediction.name is None:
                raise fault(where, f"the measure {name} needs a `name`")
            if measure.name == "none" and prediction.name is not None:
                raise fault((*where, "name"), f"the measure {name} takes no `name`; remove it")
