"""Collect garbage less."""

from __future__ import annotations

import gc
from typing import TYPE_CHECKING, Any

from gpuwhy.harness.fixes.fix import NO_MODEL, Fix, Removal

if TYPE_CHECKING:
    from gpuwhy.harness.steps.model import Model

_FREEZE = "gc.freeze()"


class NoCollect(Removal):
    name, words, cause, function = "no_gc_collect", "no gc.collect()", "garbage_collection", "collect"
    suspicion = "Your code calls `gc.collect()` again and again. Take that out of the loop."

    def owner(self) -> Any:
        return gc


class Freeze(Fix):
    name, words, cause = "gc_freeze", "gc.freeze()", "garbage_collection"

    def lines(self, model: Model) -> list[str]:
        return [_FREEZE]

    def obstacle(self) -> str | None:
        if self.program.edits.is_for_each_model(_FREEZE):  # a frozen one is never freed, once its forward() is wrapped
            return "the loop may make new models, and `gc.freeze()` would keep each old one in memory"
        return None if self.program.models else NO_MODEL

    def took_effect(self) -> bool:
        return self.is_made and not self.obstacle()


FIXES = (NoCollect, Freeze)
