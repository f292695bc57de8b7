"""A study's variants at their cases: inherit settings, expand cases, and put parameters in."""

import itertools
import re
import shlex
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gpuwhy.errors import suggest
from gpuwhy.study import launchers, metric, model, server, steps
from gpuwhy.study.model import Argv
from gpuwhy.study.values import Mistake, Where, as_text, as_values, case_label, fields

MOST_SUBJECTS = 10_000
# A variant changes single keys of these, and replaces the rest whole.
_MERGED = ("params", "env", "build", "gate", "server")
_PROGRAMS = ("command", "workload", "server")
_MEASURED = (
    *(*_PROGRAMS, "interpreter", "venv", "revision", "params", "env", "sources", "outputs", "build", "gate"),
    *("steps", "apply"),
)
_SHELL_OPERATOR = re.compile(r"\|\|?|&&?|;|<|[12&]?>(?!=).*")


def resolve(data: Mapping[str, Any], figure: metric.Metric | None) -> tuple[model.Subject, ...]:
    subjects = tuple(subject for name in data["variants"] for subject in _of_variant(data, name, figure))
    _check_baselines(subjects)
    compared = Counter(subject.case for subject in subjects if subject.baseline is not None and subject.timed)
    unchanged = [subject.written for subject in subjects if subject.steps and not subject.baseline]

    def only_applies(subject: model.Subject) -> bool:
        return bool(subject.apply) and all(
            {**each, "apply": list(subject.apply)} == subject.written for each in unchanged
        )

    return tuple(replace(s, comparisons=max(compared[s.case], 1), only_applies=only_applies(s)) for s in subjects)


def _fill(value: Any, params: Mapping[str, Any]) -> Any:
    """Put parameters in the place of `{name}`. Other braces, and a shell's `${name}`, stay."""
    if isinstance(value, str):
        return re.sub(r"(?<!\$)\{([\w-]+)\}", lambda m: as_text(params[m[1]]) if m[1] in params else m[0], value)
    if isinstance(value, list):
        return [_fill(item, params) for item in value]
    if isinstance(value, dict):
        return {key: item if key == "pattern" else _fill(item, params) for key, item in value.items()}
    return value


def _argv(command: str | list[str], where: Where) -> list[str]:
    if isinstance(command, list):
        return command
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise Mistake(where, f"can't split this command into words: {error}") from None
    if not words:
        raise Mistake(where, "the command is empty")
    if operator := next((word for word in command.split() if _SHELL_OPERATOR.fullmatch(word) and word in words), None):
        raise Mistake(where, f'commands run with no shell, so "{operator}" has no effect; write [sh, -c, "..."]')
    return words


def _of_variant(data: Mapping[str, Any], name: str, figure: metric.Metric | None) -> list[model.Subject]:
    own = data["variants"][name] or {}

    def where(key: str, *inner: str) -> Where:
        in_variant = key in own and (not inner or inner[0] in own[key])
        return ("variants", name, key, *inner) if in_variant or key not in data else (key, *inner)

    settings: dict[str, Any] = {key: own.get(key, data.get(key)) for key in _MEASURED if key in own or key in data}
    settings |= {key: data.get(key, {}) | own.get(key, {}) for key in _MERGED if key in settings}
    if any(key in own for key in _PROGRAMS):
        settings = {key: value for key, value in settings.items() if key in own or key not in _PROGRAMS}
    if sum(key in settings for key in _PROGRAMS) != 1:
        needed = "exactly one of `command` and `workload`, or a `server` in their place"
        raise Mistake(("variants", name), f'variant "{name}" needs {needed}')
    steps.check(settings, data, where)
    if "venv" in own and "interpreter" not in own:
        settings.pop("interpreter", None)
    if "command" in settings:
        settings["command"] = _argv(settings["command"], where("command"))
    for key, inner in (("build", "command"), ("gate", "reference"), ("gate", "checker"), *server.commands(settings)):
        if inner in settings.get(key, {}):
            settings[key][inner] = _argv(settings[key][inner], where(key, inner))

    first = next(iter(data["variants"]))
    baseline = own.get("baseline", first)
    if baseline not in data["variants"]:
        raise Mistake(where("baseline"), f'variant "{baseline}" is not defined; {suggest(baseline, data["variants"])}')

    subjects = []
    for case, point in _cases(own.get("cases", data.get("cases")), where("cases")).items():
        params = data.get("params", {}) | point | own.get("params", {})
        written = _fill({key: value for key, value in settings.items() if key != "params"}, params)
        written["params"] = as_values(params, marked="workload" in written)
        written |= {"metric": figure.written} if figure else {}
        file, _, class_name = written.get("workload", "").rpartition(":")
        served = server.resolve(written, data, partial(where, "server"))
        ranks = own.get("ranks", data.get("ranks")) or launchers.ranks(written.get("command", ()))
        subjects.append(
            model.Subject(
                variant=name,
                case=case,
                baseline=None if baseline == name else baseline,
                description=own.get("description"),
                command=served.load if served else tuple(written.get("command", ())),
                workload=(file, class_name) if file else None,
                params=params,
                build=_build(written, where("build")),
                gate=_gate(written, where("gate")),
                boundary=model.Boundary(**own.get("boundary", data.get("boundary", {}))),
                written=written,
                server=served,
                captured=own.get("capture", "steps" not in settings),
                timed=own.get("timed", True),
                metric=figure,
                point=point,
                ranks=int(ranks or 1),
                has_launcher=ranks is not None,
                **fields(written, "interpreter", "env", "sources", "outputs", "revision", "venv", "steps", "apply"),
            )
        )
    return subjects


def _cases(cases: Any, where: Where) -> dict[str, dict[str, Any]]:
    points = cases or [{}]
    if isinstance(cases, dict):
        product = itertools.islice(itertools.product(*cases.values()), MOST_SUBJECTS + 1)
        points = [dict(zip(cases, values, strict=True)) for values in product]
    if len(points) > MOST_SUBJECTS:
        raise Mistake(where, f"these cases make over {MOST_SUBJECTS:,} points; list the ones that you need")
    labelled = {case_label(point): point for point in points}
    if len(labelled) < len(points):
        raise Mistake(where, "a case is listed twice; remove one")
    return labelled


def _build(written: Mapping[str, Any], where: Where) -> model.Build | None:
    if "build" not in written:
        return None
    build = model.Build(**fields(written["build"]))
    if bool(build.cuda) == bool(build.command):
        raise Mistake(where, "a build needs exactly one of `cuda` (sources to compile) and `command`")
    allowed = ("command", "outputs") if build.command else ("cuda", "executable", "compiler", "arch", "flags")
    if stray := next((key for key in written["build"] if key not in allowed), None):
        raise Mistake((*where, stray), f"`{stray}` has no effect in a build with `{allowed[0]}`; remove it")
    if build.command and not build.outputs:
        raise Mistake(where, "list the files that the build command makes under `outputs`, so that they are kept")
    if build.executable and build.compiler == "nvrtc":
        raise Mistake(where, "NVRTC makes cubins only; use `compiler: nvcc` for an executable")
    names = [Path(name).name for name in build.outputs] + [Path(n).stem for n in build.cuda if not build.executable]
    if len(set(names)) < len(names):
        raise Mistake(where, "two of the build's outputs would have the same file name; rename one")
    return build


def _gate(written: Mapping[str, Any], where: Where) -> model.Gate | None:
    if "gate" not in written:
        return model.Gate("steps") if "steps" in written else None
    given = written["gate"]
    implied = next(
        (key for key in ("checker", "file") if key in given), "result" if "workload" in written else "stdout"
    )
    compare = given.get("compare", implied)
    numbers = ("rtol", "atol", "mismatch_share")
    allowed: Argv = {
        "result": numbers,
        "stdout": (*numbers, "pattern", "reference", "expected"),
        "file": (*numbers, "pattern", "reference", "expected", "file", "dtype"),
        "checker": ("checker", "file"),
        "harness": (),
    }[compare]
    if stray := next((key for key in given if key not in (*allowed, "compare")), None):
        raise Mistake((*where, stray), f"`{stray}` has no effect with `compare: {compare}`; remove it")
    if compare in ("file", "checker") and compare not in given:
        raise Mistake(where, f"`compare: {compare}` needs the key `{compare}`")
    if (compare == "result") != ("workload" in written):
        raise Mistake(where, "`compare: result` is the only gate of a Python `workload`, and no gate of a `command`")
    if "reference" in given and "expected" in given:
        raise Mistake(where, "give one of `reference` (a command) and `expected` (a file), not both")
    if "expected" in given and Path(given["expected"]) == Path(given.get("file", "")):
        raise Mistake(where, "`expected` and `file` are the same file, so this gate could never fail")
    try:
        re.compile(given.get("pattern", ""))
    except re.error as error:
        raise Mistake((*where, "pattern"), f"the pattern is not a regular expression: {error}") from None
    return model.Gate(**fields(given) | {"compare": compare})


def _check_baselines(subjects: tuple[model.Subject, ...]) -> None:
    by_name = {subject.variant: subject for subject in subjects}
    for subject in subjects:
        if subject.apply and not subject.baseline:
            needed = "a fix is checked against the unchanged program; put a variant with no `apply` first"
            raise Mistake(("variants", subject.variant, "apply"), needed)
        if subject.baseline and bool(subject.steps) != bool(by_name[subject.baseline].steps):
            raise Mistake(("variants", subject.variant), "give `steps` to both this variant and its baseline")
    baselines = {(subject.variant, subject.case): subject.baseline for subject in subjects}
    for (variant, case), baseline in baselines.items():
        where, chain = ("variants", variant, "baseline"), [variant]
        while baseline is not None:
            if baseline in chain:
                raise Mistake(where, f"the baselines form a loop: {' → '.join([*chain, baseline])}")
            if (baseline, case) not in baselines:
                raise Mistake(
                    ("variants", chain[-1], "cases"),
                    f'"{chain[-1]}" runs at case {case}, but its baseline "{baseline}" does not; '
                    f"add the case there, or let it stand alone with `baseline: {chain[-1]}`",
                )
            chain.append(baseline)
            baseline = baselines[baseline, case]
