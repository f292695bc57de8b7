"""The keys that run an unchanged program for a few of its steps: `steps`, `apply` and `recommended`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gpuwhy.errors import suggest
from gpuwhy.harness import fixes
from gpuwhy.study.model import Subject
from gpuwhy.study.values import Mistake, Where

_REPLACED = {
    "workload": "it is for a `command`",
    "server": "it is for a `command`",
    "gate": "the program is stopped before it has an answer, and its numbers are checked from inside",
    "outputs": "the files that the program writes are thrown away",
}


def check(settings: Mapping[str, Any], data: Mapping[str, Any], where: Callable[[str], Where]) -> None:
    """`settings` are one variant's."""
    if "steps" not in settings:
        if "apply" in settings:
            raise Mistake(where("apply"), "a fix is made inside a program whose steps are timed; add `steps: auto`")
        return
    if key := next((key for key in _REPLACED if key in settings), None):
        raise Mistake(where(key), f"`{key}` can't be used with `steps`: {_REPLACED[key]}")
    if key := next((key for key in ("metric", "sample", "time") if data.get(key)), None):
        raise Mistake((key,), f"`{key}` can't be used with `steps`, which times and traces the steps itself; remove it")
    known = fixes.load()
    for position, word in enumerate(settings.get("apply", ())):
        (name, seconds), place = fixes.parse(word), (*where("apply"), position)
        if name not in known:
            raise Mistake(place, f'there is no fix "{name}"; {suggest(name, known)}')
        if (seconds is None) != bool(known[name].cause):
            raise Mistake(place, f"write {name}" + ("" if known[name].cause else " with its length, as in =2.5ms"))


def recommended(names: Sequence[str], subjects: Sequence[Subject]) -> tuple[str, ...]:
    fixed = [subject.variant for subject in subjects if subject.apply]
    for position, name in enumerate(names):
        if name not in fixed:
            raise Mistake(("recommended", position), f'"{name}" is no variant that has `apply`')
    return tuple(names)
