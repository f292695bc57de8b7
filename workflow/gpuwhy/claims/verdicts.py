"""A claim's verdict, by the rules of evidence."""

from collections.abc import Iterator, Mapping

from gpuwhy.claims import predictions, requests, start_up, timings
from gpuwhy.claims.facts import Facts, Missing
from gpuwhy.claims.outcome import WALL_TIME, Challenge, Comparison, SavingClaim, Tested, Verdict, printed
from gpuwhy.claims.requirements import LEAST_PREDICTIONS
from gpuwhy.claims.savings import Predicted, of_timed_step, predicted_saving
from gpuwhy.harness import fixes
from gpuwhy.study.model import Claim, Rival
from gpuwhy.study.requests import Time
from gpuwhy.units import counted, percent


def judge(claim: Claim, variants: Mapping[str, Facts], margin: float) -> SavingClaim:
    """`variants` holds the facts of each variant at the claim's case."""
    baseline, treatment = variants[claim.baseline], variants[claim.treatment]
    involved = [baseline, treatment, *(variants[rival.control] for rival in claim.rivals)]
    comparison = timings.compare(treatment, baseline, margin, claim.time, for_claim=True)
    tested = [predictions.evaluate(prediction, baseline, treatment, margin) for prediction in claim.predict]
    against = variants[claim.controls_against]
    rivals = [_challenge(rival, claim, against, variants[rival.control], margin) for rival in claim.rivals]
    verdict, reasons = _decide(claim, involved, comparison, tested, rivals)
    predicted = predicted_saving(baseline, claim.cause, claim.kernel, claim.time)
    if added := fixes.added(treatment.subject.apply, baseline.subject.apply):
        predicted = Predicted(of_timed_step(baseline, added))  # a cause may have several fixes
    return SavingClaim(
        id=claim.id,
        verdict=verdict,
        reasons=reasons,
        mechanism=claim.mechanism,
        cause=claim.cause,
        treatment=claim.treatment,
        baseline=claim.baseline,
        case=claim.case,
        regression=claim.regression,
        time=claim.time.words if claim.time else WALL_TIME,
        baseline_time_ns=comparison.baseline_time_ns if comparison else None,
        treatment_time_ns=comparison.time_ns if comparison else None,
        notes=comparison.notes if comparison else [],
        least_saving=claim.least_saving,
        predicted_saving=predicted.saving,
        kernel=predicted.kernel,
        predicted_kernel_saving=predicted.of_kernel,
        measured_saving=1 - comparison.ratio if comparison else None,
        saving_ci_low=1 - comparison.ci_high if comparison else None,
        saving_ci_high=1 - comparison.ci_low if comparison else None,
        predictions=tested,
        rivals=rivals,
        evidence=sorted({evidence.record_path for facts in involved for evidence in facts.evidence}),
        more_processes=_more_processes(claim, baseline, comparison),
        metric=comparison.metric if comparison else None,
    )


def _challenge(rival: Rival, claim: Claim, baseline: Facts, control: Facts, margin: float) -> Challenge:
    moves = predictions.evaluate(rival.moves, baseline, control, margin)
    comparison = timings.compare(control, baseline, margin, claim.time, for_claim=True)
    # A control may add to the rival's mechanism or take from it, so an effect in either direction counts.
    effect = max(1 - comparison.ci_low, 1 - 1 / comparison.ci_high) if comparison else None
    rejected = moves.outcome == "holds" and effect is not None and effect < claim.least_saving
    ratio = comparison.ratio if comparison else None
    return Challenge(rival.id, rival.mechanism, rival.control, moves, ratio, effect, rejected)


def _decide(
    claim: Claim,
    involved: list[Facts],
    comparison: Comparison | None,
    tested: list[Tested],
    rivals: list[Challenge],
) -> tuple[Verdict, list[str]]:
    failed = [
        f"The gate of {facts.subject.variant} failed: its answer is not known to be right. Fix that first."
        for facts in involved
        if facts.failed
    ]
    if comparison is None:
        return "inconclusive", failed or list(_untimed(claim, involved[:2]))
    if few := next(filter(None, (requests.too_few(f, claim.time) for f in involved[:2])), None):
        return "inconclusive", [*failed, f"There are too few requests: {few}. Serve more."]
    low, high, least = 1 - comparison.ci_high, 1 - comparison.ci_low, percent(claim.least_saving)
    saves = "Undoing the regression saves" if claim.regression else "The change saves"
    whole = ("its " if claim.regression else "the baseline's ") + (claim.time.words if claim.time else "time")

    against = [f"The prediction for {t.words} is contradicted." for t in tested if t.outcome == "contradicted"]
    if high < claim.least_saving:
        short = f"{saves} at most {percent(high)} of {whole}; the claim needs {least}."
        if claim.time is None and not against and start_up.dominates(involved[0]):
            return "inconclusive", [*failed, short, f"But start-up is most of that time. {start_up.REMEDY}"]
        whole_process = claim.time is None and start_up.may_dominate(involved[0])
        against.insert(0, short + " That is of the whole process, start-up included." * whole_process)
    if against:
        return "refuted", against

    held = sum(t.outcome == "holds" for t in tested)
    ungated = [facts.subject.variant for facts in involved if facts.gate.status == "none"]
    lacking = failed + [
        f"{variant} has no gate, so nothing checks its answer. Give it a `gate`." for variant in ungated
    ]
    if _failed_share(involved[1]) > _failed_share(involved[0]):
        lacking.append(f"More requests fail in {claim.treatment}, and a failed request has no time. Fix that first.")
    if low <= claim.least_saving:
        needed = timings.still_needed(comparison.processes, _more_processes(claim, involved[0], comparison))
        lacking.append(f"The saving's interval includes {least}. {needed}")
    if held < LEAST_PREDICTIONS:
        lacking += _too_few_hold(held, tested)
    if not rivals:
        lacking.append(
            "No other explanation was tested. Add one under `rivals`, with a `control` variant that shows it."
        )
    elif not any(rival.rejected for rival in rivals):
        lacking += [_why_standing(rival, least) for rival in rivals]
    if lacking:
        return "inconclusive", lacking
    return "supported", [
        f"{saves} at least {percent(low)} of {whole}; the claim needs {least}.",
        f"{held} of {counted(len(tested), 'prediction')} hold, and none is contradicted.",
        *(f'The other explanation, "{rival.id}", is {printed(rival.outcome)}.' for rival in rivals),
    ]


def _too_few_hold(held: int, tested: list[Tested]) -> Iterator[str]:
    add = " Add more under `predict`." * (len(tested) < LEAST_PREDICTIONS)
    yield f"Of the {LEAST_PREDICTIONS} predictions that must hold, {held} did.{add}"
    for each in tested:
        if each.limit:
            yield f"The prediction for {each.words} was not tested: {each.limit}{'.' * (each.limit[-1] not in '.?')}"
    if unsure := sum(each.outcome == "undecided" and not each.limit for each in tested):
        yield (
            f"The evidence leaves {counted(unsure, 'prediction')} undecided. Predict counts or bytes, which vary "
            "less than times, or measure more."
        )


def _more_processes(claim: Claim, baseline: Facts, comparison: Comparison | None) -> int | None:
    limit = 1 - claim.least_saving
    if comparison is None or not comparison.ci_low <= limit <= comparison.ci_high:
        return None
    return baseline.design.alone.more_to_exclude(comparison.interval, comparison.processes, limit)


def _untimed(claim: Claim, pair: list[Facts]) -> Iterator[str]:
    if not isinstance(claim.time, Time):
        return
    for facts in pair:
        try:
            requests.process_times_ns(facts, claim.time)
        except Missing as missing:
            yield f"The claim's time is missing: {missing}."


def _failed_share(facts: Facts) -> float:
    served = requests.served(facts)
    return 1 - served.completed / served.offered if served else 0.0


def _why_standing(rival: Challenge, least: str) -> str:
    if rival.moves.outcome != "holds" or rival.largest_effect is None:
        return (
            f'The other explanation, "{rival.id}", is not ruled out: its control variant was not seen to move '
            f"{rival.moves.words}. Change that variant so that it does."
        )
    return (
        f'The other explanation, "{rival.id}", is not ruled out: its control variant may change the time by '
        f"{percent(rival.largest_effect)}, which is not below {least}. Time more processes, or accept that it matters."
    )
