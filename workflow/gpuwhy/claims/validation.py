"""Check a study's claims against the registry of measures, before anything is measured."""

from pathlib import Path

from gpuwhy.analysis.kernel.rules import NAMES as KERNEL_CAUSES
from gpuwhy.analysis.requests import QUEUEING
from gpuwhy.analysis.timeline.causes import NAMES as TIMELINE_CAUSES
from gpuwhy.claims.measures import MEASURES, Measure
from gpuwhy.errors import GpuwhyError, suggest
from gpuwhy.study.model import Prediction, Study
from gpuwhy.study.values import Mistake


def check_claims(study: Study) -> None:
    causes = [QUEUEING, *TIMELINE_CAUSES, *KERNEL_CAUSES]
    for position, name in enumerate(study.rules):
        if (cause := Path(name).stem) in causes:
            raise Mistake(("rules", position), f'there is already a cause "{cause}"; rename the file')
        causes.append(cause)
    for position, claim in enumerate(study.claims):
        if claim.cause is not None and claim.cause not in causes:
            raise Mistake(
                ("claims", position, "cause"), f'there is no cause "{claim.cause}"; {suggest(claim.cause, causes)}'
            )
        if claim.kernel is not None and claim.cause in (None, QUEUEING, *TIMELINE_CAUSES):
            raise Mistake(
                ("claims", position, "kernel"), "`kernel` has no effect without a kernel's `cause`; remove it"
            )
        for prediction in claim.predictions:
            where, name = prediction.where, prediction.measure
            if (measure := MEASURES.get(name)) is None:
                raise Mistake((*where, "measure"), f'there is no measure "{name}"; {suggest(name, MEASURES)}')
            if measure.name == "required" and prediction.name is None:
                raise Mistake(where, f"the measure {name} needs a `name`")
            if measure.name == "none" and prediction.name is not None:
                raise Mistake((*where, "name"), f"the measure {name} takes no `name`; remove it")
            if measure.choices and (given := prediction.name) and given not in measure.choices:
                raise Mistake((*where, "name"), f'{name} has no "{given}"; {suggest(given, measure.choices)}')
            if measure.stage == "sample" and not study.sample.variants:
                raise Mistake((*where, "measure"), f"{name} needs PC samples; add `sample: true` to the study")
            _check_metric(prediction, measure)


def _check_metric(prediction: Prediction, measure: Measure) -> None:
    where, name = (*prediction.where, "metric"), prediction.measure
    if prediction.metric is None:
        if measure.metric == "ncu":
            raise Mistake(prediction.where, f"the measure {name} needs a `metric`, such as dram__bytes_read.sum")
        if name == "sample.share":
            raise Mistake(prediction.where, f"the measure {name} needs a stall reason as its `metric`, such as barrier")
    elif measure.metric == "stall":
        from gpuwhy.analysis.kernel.stalls import MEANINGS

        if prediction.metric not in MEANINGS:
            raise Mistake(
                where, f'there is no stall reason "{prediction.metric}"; {suggest(prediction.metric, MEANINGS)}'
            )
    elif measure.metric == "none":
        raise Mistake(where, f"the measure {name} takes no `metric`; remove it")
    elif measure.metric == "opcode":
        from gpuwhy.analysis.instructions.counting import matcher

        try:
            matcher(prediction.metric)
        except GpuwhyError as error:
            raise Mistake(where, str(error)) from None
