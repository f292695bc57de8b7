"""Turn a study file's checked values into a Study."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gpuwhy.study import claim_settings, metric, model, requests, steps
from gpuwhy.study.sources import is_file
from gpuwhy.study.subjects import resolve as resolve_subjects
from gpuwhy.study.values import Mistake, Where, as_typed, fields


def resolve(written: Mapping[str, Any], path: Path) -> model.Study:
    """Raises Mistake."""
    data = as_typed(written)
    if data["name"] == "recorded":
        raise Mistake(("name",), "results/recorded holds the recordings; give the study another name")
    _check_timing(data)
    figure = metric.resolve(data.get("metric"))
    subjects = resolve_subjects(data, figure)
    basis = claim_settings.basis_of(data, (), figure)
    claims = [
        claim_settings.claim(claim, ("claims", i), subjects, basis) for i, claim in enumerate(data.get("claims", ()))
    ]
    sweep = _sweep(data.get("timing", {}), subjects)
    capacities = [
        claim_settings.capacity(c, ("capacity", i), subjects, sweep) for i, c in enumerate(data.get("capacity", ()))
    ]
    ids = [(each["id"], (key, i, "id")) for key in ("claims", "capacity") for i, each in enumerate(data.get(key, ()))]
    for i, (name, place) in enumerate(ids):
        if any(name == other for other, _ in ids[:i]):
            raise Mistake(place, f'two claims have the id "{name}"; rename one')
    folder = Path(os.path.normpath(path.parent / data["folder"])) if "folder" in data else path.parent
    return model.Study(
        **fields(data, "name", "question", "device", "margin", "timeout_s", "cpus", "threads"),
        path=path,
        folder=folder,
        recommended=steps.recommended(data.get("recommended", ()), subjects),
        timing=_timing(data.get("timing", {}), sweep),
        capture=model.Capture(**fields(data.get("capture", {}))),
        profile=model.Profile(**fields(data.get("profile", {}))),
        subjects=subjects,
        claims=tuple(claims),
        written=written,
        rules=_rules(data.get("rules", ()), folder),
        operators=_operators(data.get("operators", False), subjects),
        time=basis,
        capacities=tuple(capacities),
        sample=_sample(data, subjects),
    )


def _check_timing(data: Mapping[str, Any]) -> None:
    timing, on_cpu = data.get("timing", {}), data.get("device") == "cpu"
    if on_cpu and timing.get("graph"):
        raise Mistake(("timing", "graph"), "a cpu study has no CUDA graph to replay; remove `graph`")
    if timing.get("cache") == "cold" and on_cpu:
        raise Mistake(("timing", "cache"), "a cpu study has no GPU cache to empty; remove `cache`")
    if timing.get("cache") == "cold" and timing.get("batch", 1) > 1:
        raise Mistake(("timing", "cache"), "only the first run of a batch would be cold; remove `batch` or `cache`")


def _timing(given: Mapping[str, Any], sweep: requests.Sweep) -> model.Timing:
    is_fixed = "processes" in given and "precision" not in given
    defaults = {
        "budget_s": None if is_fixed else model.DEFAULT_BUDGET_S,
        "least_processes": None if "processes" in given else model.Timing.processes // 2,
    }
    return model.Timing(**fields({**defaults, **given, "sweep": sweep}))


def _sweep(timing: Mapping[str, Any], subjects: Sequence[model.Subject]) -> requests.Sweep:
    if (given := timing.get("sweep")) is None:
        return requests.Sweep()
    if timing.get("graph"):
        raise Mistake(("timing", "sweep"), "a graph replays one load, so it can't be swept; remove `graph` or `sweep`")
    return requests.Sweep(tuple(sorted(set(given["loads"]))), _variants(given, ("timing", "sweep"), subjects) or None)


def _variants(settings: Mapping[str, Any], where: Where, subjects: Sequence[model.Subject]) -> tuple[str, ...]:
    """Those that a stage's settings name. Each must be defined."""
    for i, name in enumerate(names := tuple(settings.get("variants", ()))):
        claim_settings.cases_of(name, (*where, "variants", i), subjects)
    return names


def _operators(given: bool | Mapping[str, Any], subjects: Sequence[model.Subject]) -> model.Operators:
    if given is False:
        return model.Operators()
    settings = {} if isinstance(given, bool) else fields(given)
    in_python = tuple(dict.fromkeys(subject.variant for subject in subjects if subject.workload))
    for i, name in enumerate(_variants(settings, ("operators",), subjects)):
        if name not in in_python:
            raise Mistake(("operators", "variants", i), f'"{name}" is not a Python `workload`, which `operators` needs')
    if not in_python:
        raise Mistake(("operators",), "`operators` needs a Python `workload`, and no variant has one; remove it")
    return model.Operators(**{"variants": in_python, **settings})


def _sample(data: Mapping[str, Any], subjects: Sequence[model.Subject]) -> model.Sample:
    if (given := data.get("sample", False)) is False:
        return model.Sample()
    if data.get("device") == "cpu":
        raise Mistake(("sample",), "a cpu study has no GPU instructions to sample; remove `sample`")
    settings = {} if given is True else fields(given)
    settings["variants"] = _variants(settings, ("sample",), subjects) or tuple(data["variants"])
    return model.Sample(**settings)


def _rules(names: Sequence[str], folder: Path) -> tuple[str, ...]:
    rules = tuple(os.path.normpath(name) for name in names)
    for i, name in enumerate(rules):
        if not is_file(folder / name):
            raise Mistake(("rules", i), f'"{name}" is not a file; paths are relative to the study file')
        if name in rules[:i]:
            raise Mistake(("rules", i), f'"{name}" is listed twice; remove one')
    return rules
