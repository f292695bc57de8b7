"""What a program's backward passes show: its losses and their lines, and what a CUDA graph must not write over."""

from __future__ import annotations

from functools import partial, wraps
from types import FrameType
from typing import TYPE_CHECKING, Any

from gpuwhy.harness.steps import places

if TYPE_CHECKING:
    from gpuwhy.harness.steps.launching import Launching
    from gpuwhy.harness.steps.model import Model

MOST_LOSSES = 2000
LOOKED_AT = 12  # passes: a critic may take five turns, of two each, before its generator's first


class Backward:
    def __init__(self, models: list[Model], launching: Launching) -> None:
        self._models, self._launching = models, launching
        self.is_watched = True
        self.losses: list[Any] = []
        self.accumulates = False  # whether a pass adds to gradients that are there
        # The number of a model whose own pass comes only after another model's, as a GAN's generator's does.
        self.last_model: int | None = None
        self._passed_over: list[Model] = []
        self.passes = 0
        self.forward_site: places.Site | None = None  # the line from which the first pass's loss was worked out
        self.is_direct = False  # whether that line itself calls the model
        self._callers: list[tuple[FrameType, places.Site]] = []
        self.models_take_turns = False  # whether passes that begin on one line go through different models
        self._called: dict[int, places.Site | None] = {}  # by id: the models since the last pass, and from where
        self._usually_called: dict[places.Site | None, set[int]] = {}

    def note_forward(self, module: Any) -> None:
        """At a call of a model."""
        if self._torch.is_grad_enabled() and self.passes < LOOKED_AT:
            self._called.setdefault(id(module), places.site())
            if not (self.passes or self._callers):
                self._callers = [(frame, places.site_of(frame)) for frame in places.callers()]

    def attach(self, torch: Any) -> None:
        self._torch, usual = torch, torch.autograd.backward
        before, after = (torch._disable_dynamo(partial(each)) for each in (self._before, self._after))

        @wraps(usual)
        def backward(tensors: Any, *args: Any, **kwargs: Any) -> Any:
            if self._launching.is_timed:
                return self._launching.timed(usual, tensors, *args, **kwargs)
            if not self.is_watched:
                return usual(tensors, *args, **kwargs)
            before(tensors)
            usual(tensors, *args, **kwargs)
            after()

        torch.autograd.backward = backward

    def _before(self, loss: Any) -> None:
        torch = self._torch
        if self._callers:  # in the function that starts this pass, or else in the one that a trainer has called
            running = places.frames()
            self.forward_site = next((site for frame, site in self._callers if frame in running), self._callers[-1][1])
            self.is_direct, self._callers = self.forward_site == self._callers[0][1], []
        if self._called:
            called, first, self._called = set(self._called), next(iter(self._called.values())), {}
            self.models_take_turns |= self._usually_called.setdefault(first, called) != called
        if self.passes < LOOKED_AT:
            self.accumulates |= any(map(_has_gradient, self._models))
        is_loss = torch.is_tensor(loss) and loss.numel() == 1 and len(self.losses) < MOST_LOSSES
        if is_loss and not (loss.is_cuda and torch.cuda.is_current_stream_capturing()):
            self.losses.append(loss.detach().clone())  # a CUDA graph writes over its outputs

    def _after(self) -> None:
        self.passes += 1
        if self.passes <= LOOKED_AT and self.last_model is None:
            self.last_model = next(
                (self._models.index(each) for each in self._passed_over if _has_gradient(each)), None
            )
            self._passed_over = [each for each in self._models if each.trains and not _has_gradient(each)]


def _has_gradient(model: Model) -> bool:
    return any(weight.grad is not None for weight in model.module.parameters())
