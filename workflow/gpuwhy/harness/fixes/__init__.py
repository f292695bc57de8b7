"""The fixes that can be made inside a running program. Each module is named after its cause, and defines `FIXES`.

They can't be in the cause's own module, since they run under the user's interpreter, which may have no NumPy or Arrow.
"""

from __future__ import annotations

import importlib
import pkgutil
import re
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpuwhy.harness.fixes.fix import Fix
    from gpuwhy.harness.steps.program import Program

_DELAY = re.compile(r"(\w+)=(\d+\.?\d*)ms")


@cache
def load() -> dict[str, type[Fix]]:
    """By name, in the order in which they are made."""
    modules = (importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    found = [fix for module in modules for fix in getattr(module, "FIXES", ())]
    return {fix.name: fix for fix in sorted(found, key=lambda fix: fix.order)}


def parse(word: str) -> tuple[str, float | None]:
    """An item of `apply`: its name, and for a control such as host_delay=2ms, its seconds."""
    return (found[1], float(found[2]) / 1e3) if (found := _DELAY.fullmatch(word)) else (word, None)


def is_control(apply: Sequence[str]) -> bool:
    return any(parse(word)[1] is not None for word in apply)


def added(apply: Sequence[str], before: Sequence[str]) -> list[str]:
    """What a variant's `apply` has that its baseline's lacks."""
    return [word for word in apply if word not in before]


def make(apply: Sequence[str], program: Program) -> list[Fix]:
    """One of each. Those that are not applied only watch."""
    asked = dict(map(parse, apply))
    return [fix(program, name in asked, asked.get(name) or 0.0) for name, fix in load().items()]
