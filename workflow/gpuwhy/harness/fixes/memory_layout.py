"""Store the convolutions' weights channels-last. Their outputs then follow."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from gpuwhy.harness.fixes.fix import Fix

if TYPE_CHECKING:
    from gpuwhy.harness.steps.model import Model


class ChannelsLast(Fix):
    name, words, cause = "channels_last", "channels-last images", "memory_layout"
    order, changes_outputs = 10, True

    def lines(self, model: Model) -> list[str]:
        return [f"{{model}}.to(memory_format=torch.{layout})"] if (layout := self._layout(model)) else []

    def obstacle(self) -> str | None:
        found = any(map(self._layout, self.program.models))
        return None if found else "no model has only 2-D or only 3-D convolutions"

    def _layout(self, model: Model) -> str | None:
        ranks = {weight.ndim for weight in model.module.parameters()} & {4, 5}
        return {4: "channels_last", 5: "channels_last_3d"}[ranks.pop()] if len(ranks) == 1 else None

    @contextmanager
    def undone(self) -> Iterator[None]:
        with self.torch.inference_mode(False):
            for model in self.program.models:
                model.module.to(memory_format=self.torch.contiguous_format)
        yield


FIXES = (ChannelsLast,)
