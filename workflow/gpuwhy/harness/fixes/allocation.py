"""Let PyTorch keep the memory that it has."""

from __future__ import annotations

from typing import Any

from gpuwhy.harness.fixes.fix import Removal


class NoEmptyCache(Removal):
    name, words, cause, function = "no_empty_cache", "no empty_cache()", "allocation", "empty_cache"
    suspicion = "Your code calls `empty_cache()` again and again. Take that out of the loop."

    def owner(self) -> Any:
        return self.torch.cuda

    def is_suspected(self) -> bool:
        return self.program.on_gpu and self.took_effect()


FIXES = (NoEmptyCache,)
