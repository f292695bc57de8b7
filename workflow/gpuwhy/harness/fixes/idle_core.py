"""Run the backward pass on the thread that calls it."""

from __future__ import annotations

from gpuwhy.harness.fixes.fix import NO_GPU, Setting
from gpuwhy.harness.steps.core_pace import is_main_thread


class OneThread(Setting):
    name, words, cause = "one_thread", "backward() on the loop's thread", "idle_core"
    rides_along = True
    no_effect = "the loop is not in the main thread, or the program turns autograd's threads on again"
    line = "torch.autograd.set_multithreading_enabled(False)  # backward() runs on the thread that calls it"

    def took_effect(self) -> bool:
        return is_main_thread() and not self.torch.autograd.is_multithreading_enabled()

    def obstacle(self) -> str | None:
        return None if self.program.on_gpu else NO_GPU


FIXES = (OneThread,)
