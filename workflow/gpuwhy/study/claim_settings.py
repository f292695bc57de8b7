"""A study's claims, with the variants and cases that they name."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpuwhy.errors import suggest
from gpuwhy.study import model, requests
from gpuwhy.study.values import PADDED, Mistake, Where, as_values, case_label

_CONTROL = (
    "a control is a variant other than the claim's baseline and treatment. "
    "It tests another explanation (a rival), by changing only what that one blames"
)


def _prediction(given: Mapping[str, Any], where: Where) -> model.Prediction:
    prediction = model.Prediction(**given, where=where)
    stray = "by" if prediction.change == "same" else "within"
    if stray in given:
        raise Mistake((*where, stray), f"`{stray}` has no effect with `change: {prediction.change}`; remove it")
    if prediction.change == "down" and (prediction.by or 0) > 1:
        raise Mistake((*where, "by"), "nothing goes down by more than 1 (all of it); write 50% as 0.5")
    return prediction


def cases_of(variant: str, place: Where, subjects: Sequence[model.Subject]) -> dict[str, model.Subject]:
    if found := {subject.case: subject for subject in subjects if subject.variant == variant}:
        return found
    names = dict.fromkeys(subject.variant for subject in subjects)
    raise Mistake(place, f'variant "{variant}" is not defined; {suggest(variant, names)}')


def _subject_of(given: Mapping[str, Any], key: str, where: Where, subjects: Sequence[model.Subject]) -> model.Subject:
    """The variant that a claim names under `key`, at the claim's case."""
    cases = cases_of(given[key], (*where, key), subjects)
    if "case" not in given and len(cases) > 1:
        raise Mistake(where, f"the {key} runs at several cases, so the claim needs `case`: {'; '.join(cases)}")
    case = case_label(given["case"]) if "case" in given else next(iter(cases))
    alike = [name for name, subject in cases.items() if _amounts(subject.point) == _amounts(given.get("case", {}))]
    if case not in cases and len(alike) == 1:  # 0.001 for 0.0010
        (case,) = alike
    if case not in cases:
        raise Mistake((*where, "case"), f"the {key} does not run at case {case}; {suggest(case, cases)}")
    return cases[case]


def _amounts(point: Mapping[str, Any]) -> dict[str, Any]:
    values = as_values(dict(point))
    return {name: float(value) if PADDED.fullmatch(str(value)) else value for name, value in values.items()}


def claim(
    given: Mapping[str, Any], where: Where, subjects: tuple[model.Subject, ...], basis: model.Basis
) -> model.Claim:
    if (regression := "regression" in given) == ("treatment" in given):
        raise Mistake(
            where, "a claim needs one of `treatment` (a variant with the fix) and `regression` (a slower one)"
        )
    key = "regression" if regression else "treatment"
    named = _subject_of(given, key, where, subjects)
    if named.baseline is None:
        wanted = "became slower" if regression else "has the fix"
        raise Mistake((*where, key), f'"{named.variant}" is a baseline; name the variant that {wanted}')
    case = named.case
    baseline, treatment = (named.variant, named.baseline) if regression else (named.baseline, named.variant)

    predict = [_prediction(p, (*where, "predict", i)) for i, p in enumerate(given.get("predict", ()))]
    measured = [(prediction.measure, prediction.name, prediction.metric) for prediction in predict]
    for i, prediction in enumerate(predict):
        if measured[i] in measured[:i]:
            raise Mistake(prediction.where, "this measure is predicted twice, and would count twice; remove one")
    rivals = []
    for i, rival in enumerate(given.get("rivals", ())):
        place: Where = (*where, "rivals", i)
        if case not in cases_of(rival["control"], (*place, "control"), subjects):
            raise Mistake((*place, "control"), f'the control "{rival["control"]}" does not run at case {case}')
        if rival["control"] in (baseline, treatment):
            raise Mistake((*place, "control"), _CONTROL)
        moves = _prediction(rival["moves"], (*place, "moves"))
        if moves.change == "same":
            raise Mistake(moves.where, "a control must change what the other explanation blames; use `up` or `down`")
        rivals.append(model.Rival(rival["id"], rival["control"], moves, rival.get("mechanism")))
    return model.Claim(
        id=given["id"],
        mechanism=given["mechanism"],
        treatment=treatment,
        baseline=baseline,
        case=case,
        least_saving=given["least_saving"],
        cause=given.get("cause"),
        predict=tuple(predict),
        rivals=tuple(rivals),
        kernel=given.get("kernel"),
        time=basis_of(given, where, basis),
        regression=regression,
    )


def capacity(
    given: Mapping[str, Any], where: Where, subjects: Sequence[model.Subject], sweep: requests.Sweep
) -> requests.Capacity:
    subject = _subject_of(given, "variant", where, subjects)
    if not sweep.loads_of(subject.variant):
        remedy = "add it to `timing.sweep.variants`" if sweep.loads else "set `timing: {sweep: {loads: [...]}}`"
        raise Mistake((*where, "variant"), f'a capacity needs the load of "{subject.variant}" to be swept; {remedy}')
    if not (objective := requests.Objective.of(given["objective"])).limits_ns:
        raise Mistake((*where, "objective"), "an objective needs a limit, such as `ttft_ms` or `latency_ms`")
    return requests.Capacity(given["id"], subject.variant, subject.case, objective, given["at_least"])


def basis_of(settings: Mapping[str, Any], where: Where, inherited: model.Basis) -> model.Basis:
    if "time" not in settings:
        return inherited
    if (time := requests.time(settings["time"])) is None and "name" in settings["time"]:
        raise Mistake((*where, "time", "name"), "`name` has no effect with the wall time; remove it")
    return time
