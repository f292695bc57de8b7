"""Stop Hugging Face's Trainer from reading each loss back, which it does only to keep a NaN out of its logs."""

from __future__ import annotations

import sys

from gpuwhy.harness.fixes.fix import Keywords


class NoNanFilter(Keywords):
    name, words, cause = "no_nan_filter", "no NaN filter in Trainer's logs", "blocking_sync"
    no_effect = "the filter is off already"

    def prepare(self) -> None:
        self.passing_to_trainer(lambda own: {"logging_nan_inf_filter": False} if own.logging_nan_inf_filter else {})

    def obstacle(self) -> str | None:
        return None if "transformers.trainer" in sys.modules else "the program does not use Hugging Face's Trainer"


FIXES = (NoNanFilter,)
