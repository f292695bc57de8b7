"""Known delays, which are no fixes. If a step does not feel one, the part that it is added to is not what limits it."""

from __future__ import annotations

import multiprocessing
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from gpuwhy.harness import protocol
from gpuwhy.harness.fixes.fix import NO_GPU, Fix

if TYPE_CHECKING:
    from gpuwhy.harness.steps.model import Model

_TRIAL_CYCLES = 20_000_000
_HOOKED = 4  # layers


class HostDelay(Fix):
    name, words, cause = "host_delay", "a delay on the host", None
    acts_each_step = True

    def after_step(self) -> None:
        """Here the host has launched all of the step, so the GPU has the most to go on with."""
        self.is_made, end = True, time.perf_counter() + self.seconds
        with self.torch.profiler.record_function(protocol.DELAY_RANGE):
            while time.perf_counter() < end:
                pass


class GpuDelay(Fix):
    """It is launched as a step enters a model's first layer, so that it has most of the step's launches to hide behind.

    Any sooner, the host might wait for it at once: a model often waits for the GPU while it builds its masks.
    """

    name: ClassVar[str] = "gpu_delay"
    words: ClassVar[str] = "a delay on the GPU"
    cause, acts_each_step, no_effect = None, True, NO_GPU
    _is_due, _cycles = False, 0

    def lines(self, model: Model) -> list[str]:
        hook = self.torch._disable_dynamo(lambda *_: self.launch())
        for part in self._layers(model) or [model.called]:
            part.register_forward_pre_hook(hook)
        return []

    def _layers(self, model: Model) -> list[Any]:
        """The first few, since one may go unused. None where a hook would change what is compiled or fused."""
        torch, nn = self.torch, self.torch.nn
        is_compiled = model.is_compiled or any(fix.compiles for fix in self.program.applied)
        if is_compiled or model.has(torch.jit.ScriptModule, nn.TransformerEncoderLayer):
            return []
        kinds = nn.Linear, nn.modules.conv._ConvNd, nn.RNNBase
        return [part for part in model.module.modules() if isinstance(part, kinds)][:_HOOKED]

    def after_step(self) -> None:
        self._is_due = self.program.on_gpu

    def launch(self) -> None:
        if self._is_due:
            with self.torch.cuda.device(self.program.device):
                self._is_due, self.is_made, self._cycles = False, True, self._cycles or self._calibrated()
                self.torch.cuda._sleep(self._cycles)

    def _calibrated(self) -> int:
        cuda = self.torch.cuda
        start, end = (cuda.Event(enable_timing=True) for _ in range(2))
        cuda._sleep(_TRIAL_CYCLES)  # loads the kernel, and raises the clocks
        start.record()
        cuda._sleep(_TRIAL_CYCLES)
        end.record()
        end.synchronize()
        return round(_TRIAL_CYCLES * self.seconds * 1e3 / float(start.elapsed_time(end)))


class GpuDelayInFetch(GpuDelay):
    name, words = "gpu_delay_in_fetch", "a delay on the GPU, while a batch is fetched"
    no_effect = "the program uses no GPU, or no DataLoader"

    def lines(self, model: Model) -> list[str]:
        return []

    def prepare(self) -> None:
        reader = self.torch.utils.data.dataloader._BaseDataLoaderIter
        usual = reader.__next__

        def fetch(own: Any) -> Any:
            self.launch()
            return usual(own)

        reader.__next__ = fetch


class LoaderDelay(Fix):
    name, words, cause = "loader_delay", "a delay in the making of each batch", None
    no_effect = "the program reads no DataLoader"
    _count: Any = None

    def before_reading(self, loader: Any, iterate: Callable[[Any], Any]) -> None:
        self._count = self._count or multiprocessing.get_context("spawn").Value("q", 0, lock=False)
        loader.collate_fn = partial(_delayed, self.seconds, self._count, loader.collate_fn)

    def took_effect(self) -> bool:
        return bool(self._count and self._count.value)

    def counters(self) -> dict[str, float]:
        """No trace shows what the workers do."""
        return {protocol.DELAYED_BATCHES: self._count.value if self._count else 0} if self.program.workers else {}


def _delayed(seconds: float, count: Any, collate: Any, samples: Any) -> Any:
    time.sleep(seconds)
    count.value += 1
    return collate(samples)


FIXES = (HostDelay, GpuDelay, GpuDelayInFetch, LoaderDelay)
