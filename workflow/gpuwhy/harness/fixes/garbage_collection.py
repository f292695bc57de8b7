"""Collect garbage less."""

from __future__ import annotations

import gc
from typing import TYPE_CHECKING, Any

from gpuwhy.harness.fixes.fix import NO_MODEL, Fix, Removal

if TYPE_CHECKING:
    from gpuwhy.harness.steps.model import Model


class NoCollect(Removal):
    name, words, cause, function = "no_gc_collect", "no gc.collect()", "garbage_collection", "collect"
    suspicion = "Your code calls `gc.collect()` again and again. Take that out of the loop."

    def owner(self) -> Any:
        return gc


class Freeze(Fix):
    name, words, cause = "gc_freeze", "gc.freeze()", "garbage_collection"

    def lines(self, model: Model) -> list[str]:
        if not self.is_made:
            gc.collect()
            gc.freeze()
        self.is_made = True
        return []

    def obstacle(self) -> str | None:
        return None if self.program.models else NO_MODEL

    def note_edits(self) -> None:
        """Nothing that is frozen can be freed, such as an earlier fold's model, or this one after the loop."""
        self.program.edits.around_loop(["gc.collect()", "gc.freeze()"], ["gc.unfreeze()"])


FIXES = (NoCollect, Freeze)
