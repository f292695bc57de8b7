"""Store the convolutions' weights channels-last. Their outputs then follow."""

from __future__ import annotations

import ast
import linecache
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from gpuwhy.harness.fixes.fix import Fix
from gpuwhy.harness.steps import places

if TYPE_CHECKING:
    from gpuwhy.harness.steps.model import Model

_SAVES = r"\b(save_file|safetensors\.torch\.save|save_for_hf)\(|\bsave_file as\b"  # as they are, in safetensors
_FLAT_VIEW = r"\.view\(([^,]*,\s*)?-1\)"
_FLATTENS = rf"\b(parameters_to_vector|prune\.\w+structured)\(|\.(weight|grad)(\.data)?{_FLAT_VIEW}"
_EACH_WEIGHT = r"\bfor .* in .*(parameters|state_dict)\("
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
        for site in (*saving, *places.anywhere(_FLATTENS), *_flat_views_of_each_weight()):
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


def _flat_views_of_each_weight() -> Iterator[places.Site]:
    loops = ((site.file, loop) for site in places.anywhere(_EACH_WEIGHT) for loop in places.around(site)[-1:])
    for file, call in ((file, node) for file, loop in loops for node in ast.walk(loop) if isinstance(node, ast.Call)):
        if re.search(f"{_FLAT_VIEW}$", ast.unparse(call)):
            yield places.Site(file, call.lineno)


FIXES = (ChannelsLast,)
