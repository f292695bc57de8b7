"""Store the convolutions' weights channels-last. Their outputs then follow."""

from __future__ import annotations

import linecache
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from gpuwhy.harness.fixes.fix import Fix
from gpuwhy.harness.steps import places

if TYPE_CHECKING:
    from gpuwhy.harness.steps.model import Model

# The first three write safetensors as they are, and the others take a flat view.
_NEEDS_PLAIN = (
    r"\b(save_file|safetensors\.torch\.save|save_for_hf|parameters_to_vector|(weight|grad)(\.data)?\.view)\(|"
    r"\bsave_file as\b"
)
NEAR = 4  # lines, within which the weights may have been made contiguous


class ChannelsLast(Fix):
    name, words, cause = "channels_last", "channels-last images", "memory_layout"
    order, changes_outputs = 10, True

    def lines(self, model: Model) -> list[str]:
        layout = not _needs_plain_layout() and self._layout(model)
        return [f"{{model}}.to(memory_format=torch.{layout})"] if layout else []

    def obstacle(self) -> str | None:
        if not any(map(self._layout, self.program.models)):
            return "no model has only 2-D or only 3-D convolutions"
        if site := _needs_plain_layout():
            return (
                f"{self.program.edits.in_words(site)} would raise an error for channels-last weights. Call "
                "`.contiguous()` on each of them there"
            )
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


def _needs_plain_layout() -> places.Site | None:
    """Such a line often saves the trained model, so no trial reaches it."""
    sites = places.mentions(_NEEDS_PLAIN, places.own_files())
    near = ((site, linecache.getlines(site.file)[max(site.line - NEAR, 0) : site.line + NEAR]) for site in sites)
    return next((site for site, lines in near if "contiguous" not in "".join(lines)), None)


FIXES = (ChannelsLast,)
