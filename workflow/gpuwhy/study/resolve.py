"""Turn a study file's checked values into a Study."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gpuwhy.errors import suggest
from gpuwhy.study import claimed, metric, model, requests
from gpuwhy.study.sources import is_file
from gpuwhy.study.subjects import resolve as resolve_subjects
from gpuwhy.study.values import Fault, as_typed, fields, whole


def resolve(written: Mapping[str, Any], path: Path, fault: Fault) -> model.Study:
    data = as_typed(written)
    if data["name"] == "recorded":
        raise fault(("name",), "results/recorded holds the recordings; give the study another name")
    _check_timing(data, fault)
    figure = metric.resolve(data.get("metric"), lambda message, *inner: fault(("metric", *inner), message))
    subjects = resolve_subjects(data, figure, fault)
    basis = claimed.basis_of(data, (), figure, fault)
    claims = [
        claimed.claim(claim, ("claims", i), subjects, basis, fault) for i, claim in enumerate(data.get("claims", ()))
    ]
    sweep = _sweep(data.get("timing", {}), subjects, fault)
    capacities = [
        claimed.capacity(c, ("capacity", i), subjects, sweep, fault) for i, c in enumerate(data.get("capacity", ()))
    ]
    ids = [(each["id"], (key, i, "id")) for key in ("claims", "capacity") for i, each in enumerate(data.get(key, ()))]
    for i, (name, place) in enumerate(ids):
        if any(name == other for other, _ in ids[:i]):
            raise fault(place, f'two claims have the id "{name}"; rename one')
    return model.Study(
        name=data["name"],
        path=path,
        question=data.get("question"),
        device=data.get("device", "cuda"),
        margin=data.get("margin", model.DEFAULT_MARGIN),
        timeout_s=data.get("timeout_s", model.DEFAULT_TIMEOUT_S),
        cpus=whole(data.get("cpus")),
        threads=whole(data.get("threads")),
        timing=_timing(data.get("timing", {}), sweep),
        capture=model.Capture(**fields(data.get("capture", {}))),
        profile=model.Profile(**fields(data.get("profile", {}))),
        subjects=subjects,
        claims=tuple(claims),
        written=written,
        rules=_rules(data.get("rules", ()), path.parent, fault),
        operators=_operators(data.get("operators", False), subjects, fault),
        time=basis,
        capacities=tuple(capacities),
        sample=_sample(data, fault),
    )


def _check_timing(data: Mapping[str, Any], fault: Fault) -> None:
    timing, on_cpu = data.get("timing", {}), data.get("device") == "cpu"
    if on_cpu and timing.get("graph"):
        raise fault(("timing", "graph"), "a cpu study has no CUDA graph to replay; remove `graph`")
    if timing.get("cache") == "cold" and on_cpu:
        raise fault(("timing", "cache"), "a cpu study has no GPU cache to empty; remove `cache`")
    if timing.get("cache") == "cold" and timing.get("batch", 1) > 1:
        raise fault(("timing", "cache"), "only the first run of a batch would be cold; remove `batch` or `cache`")


def _timing(given: Mapping[str, Any], sweep: requests.Sweep) -> model.Timing:
    is_fixed = "processes" in given and "precision" not in given
    defaults = {
        "budget_s": None if is_fixed else model.DEFAULT_BUDGET_S,
        "least_processes": None if "processes" in given else model.Timing.processes // 2,
    }
    return model.Timing(**fields({**defaults, **given, "sweep": sweep}))


def _sweep(timing: Mapping[str, Any], subjects: Sequence[model.Subject], fault: Fault) -> requests.Sweep:
    if (given := timing.get("sweep")) is None:
        return requests.Sweep()
    if timing.get("graph"):
        raise fault(("timing", "sweep"), "a graph replays one load, so it can't be swept; remove `graph` or `sweep`")
    for i, name in enumerate(given.get("variants", ())):
        claimed.cases_of(name, ("timing", "sweep", "variants", i), subjects, fault)
    variants = tuple(given["variants"]) if "variants" in given else None
    return requests.Sweep(tuple(sorted(set(given["loads"]))), variants)


def _operators(given: bool | Mapping[str, Any], subjects: Sequence[model.Subject], fault: Fault) -> model.Operators:
    if given is False:
        return model.Operators()
    settings = {} if isinstance(given, bool) else fields(given)
    in_python = {subject.variant: subject.workload is not None for subject in subjects}
    for i, name in enumerate(settings.get("variants", ())):
        if name not in in_python:
            raise fault(("operators", "variants", i), f'variant "{name}" is not defined; {suggest(name, in_python)}')
        if not in_python[name]:
            raise fault(("operators", "variants", i), f'"{name}" is not a Python `workload`, which `operators` needs')
    if not any(in_python.values()):
        raise fault(("operators",), "`operators` needs a Python `workload`, and no variant has one; remove it")
    return model.Operators(**{"variants": tuple(filter(in_python.get, in_python)), **settings})


def _sample(data: Mapping[str, Any], fault: Fault) -> model.Sample:
    if (given := data.get("sample", False)) is False:
        return model.Sample()
    if data.get("device") == "cpu":
        raise fault(("sample",), "a cpu study has no GPU instructions to sample; remove `sample`")
    settings, known = {} if given is True else fields(given), data["variants"]
    for i, name in enumerate(settings.get("variants", ())):
        if name not in known:
            raise fault(("sample", "variants", i), f'variant "{name}" is not defined; {suggest(name, known)}')
    return model.Sample(**{"variants": tuple(known), **settings})


def _rules(names: Sequence[str], folder: Path, fault: Fault) -> tuple[str, ...]:
    rules = tuple(os.path.normpath(name) for name in names)
    for i, name in enumerate(rules):
        if not is_file(folder / name):
            raise fault(("rules", i), f'"{name}" is not a file; paths are relative to the study file')
        if name in rules[:i]:
            raise fault(("rules", i), f'"{name}" is listed twice; remove one')
    return rules
