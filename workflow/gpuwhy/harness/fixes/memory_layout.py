"""Store the convolutions' weights channels-last. Their outputs then follow."""

from __future__ import annotations

import linecache
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from gpuwhy.harness.fixes.fix import Fix
from gpuwhy.harness.steps import places

if TYPE_CHECKING:
    from gpuwhy.harness.steps.model import Model

_SAVES = r"\b(save_file|safetensors\.torch\.save|save_for_hf)\(|\bsave_file as\b"  # as they are, in safetensors
_FLATTENS = r"\b(parameters_to_vector|prune\.\w+structured)\(|\.(weight|grad)(\.data)?\.view\(([^,]*,\s*)?-1\)"
NEAR = 4  # lines, within which the weights may have been made contiguous


class ChannelsLast(Fix):
    name, words, cause = "channels_last", "channels-last images", "memory_layout"
    order, changes_outputs = 10, True

    def lines(self, model: Model) -> list[str]:
        return [f"{{model}}.to(memory_format=torch.{layout})"] if (layout := self._layout(model)) else []

    def obstacle(self) -> str | None:
        found = any(map(self._layout, self.program.models))
        return None if found else "no model has only 2-D or only 3-D convolutions"

    def later_harm(self) -> str | None:
        if (model := places.running_trainer().get("model")) is not None and not hasattr(model, "save_pretrained"):
            return "Trainer can't save channels-last weights, unless the model is one of Hugging Face's"
        saving = places.anywhere(_SAVES) if "safetensors" in sys.modules else []
        for site in (*saving, *places.anywhere(_FLATTENS)):
            if "contiguous" not in "".join(linecache.getlines(site.file)[max(site.line - NEAR, 0) : site.line + NEAR]):
                where = self.program.edits.in_words(site)
                return f"{where} would raise an error for channels-last weights. Make them `.contiguous()` there"
        return None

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
