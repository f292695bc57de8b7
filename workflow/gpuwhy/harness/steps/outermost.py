"""Watch the calls of modules that the program itself makes, and not those that one module makes of another."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from gpuwhy.harness.steps import places
from gpuwhy.harness.steps.program import Program

MOST_PROBES = 2  # calls of one module; after those it is a model wherever it runs


class Outermost:
    """That costs every module's call a little, so it is stopped while steps are timed."""

    def __init__(self, program: Program, after_call: Callable[[Any], None]) -> None:
        self._program, self._modules = program, program.torch.nn.Module
        self._usual = self._modules.__call__
        self._watched = self._watching(after_call)
        self._is_wanted = self._may_be_in_call = False
        self._generating = 0  # the calls of generate() that are under way
        self._probes: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    @property
    def is_outside_models(self) -> bool:
        """Only for as long as their calls are watched."""
        return self._modules.__call__ is self._watched

    def start(self) -> None:
        """That may be in the midst of a model's call, whose layers are no models."""
        self._is_wanted = self._may_be_in_call = True
        self._modules.__call__ = self._watched

    def stop(self) -> None:
        if self._is_wanted:
            self._is_wanted, self._modules.__call__ = False, self._usual

    @contextmanager
    def unwatched(self) -> Iterator[None]:
        """Inside an outermost call nothing is watched, so a compiler that traces it meets only PyTorch's own code."""
        if self._is_wanted:
            self._modules.__call__ = self._usual
        try:
            yield
        finally:
            if self._is_wanted:
                self._modules.__call__ = self._watched

    def generating(self, usual: Any, is_wanted: Callable[[], bool], trains: bool) -> Any:
        """generate() is called seldom, so it can be watched even while other calls are not.

        Where the program `trains`, a model that is to be trained gets its fixes only at that.
        """

        @wraps(usual)
        def generate(model: Any, *args: Any, **kwargs: Any) -> Any:
            is_outermost = (self.is_outside_models or is_wanted()) and not self._is_in_call()
            self._generating += 1
            try:
                if not is_outermost:
                    return usual(model, *args, **kwargs)
                if not (trains and any(weight.requires_grad for weight in model.parameters())):
                    return self._enter(model, "generate", usual, args, kwargs)
                with self.unwatched():
                    return usual(model, *args, **kwargs)
            finally:
                self._generating -= 1

        return generate

    def _watching(self, after_call: Callable[[Any], None]) -> Any:
        watch, program, torch, usual = self, self._program, self._program.torch, self._usual

        def watched(self: Any, *args: Any, **kwargs: Any) -> Any:  # the profiler takes this `self` for the module
            # Under vmap or torch.func.grad, neither its arguments nor its weights are its own.
            if (
                torch.compiler.is_compiling()
                or torch._C._are_functorch_transforms_active()
                or not program.is_model(self)
                or watch._is_in_earlier_call()
            ):
                return usual(self, *args, **kwargs)
            if watch._is_preparation(self):
                with watch.unwatched():
                    return usual(self, *args, **kwargs)
            result = watch._enter(self, "forward", usual, args, kwargs)
            after_call(self)
            return result

        return watched

    def _enter(self, module: Any, method: str, call: Any, args: Any, kwargs: Any) -> Any:
        with self.unwatched():
            return self._program.call(module, method, call, args, kwargs)

    def _is_preparation(self, module: Any) -> bool:
        """Reading a weight under weight_norm is a call. So is a probe for the size of an unfinished model's output."""
        torch, probes = self._program.torch, self._probes.get(module, 0)
        if isinstance(module, torch.nn.utils.parametrize.ParametrizationList):
            return True
        if probes == MOST_PROBES or any(module is model.called for model in self._program.models):
            return False
        # It counts the GPUs, since after is_available() the program's forks could not use CUDA.
        may_move = not any(weight.is_cuda for weight in module.parameters()) and torch.cuda.device_count()
        is_probe = bool(may_move) or places.is_in_constructor()
        self._probes[module] = probes + is_probe
        return is_probe

    def _is_in_earlier_call(self) -> bool:
        self._may_be_in_call = self._may_be_in_call and self._is_in_call()
        return self._may_be_in_call

    def _is_in_call(self) -> bool:
        return bool(self._generating) or any(map(self._program.is_model, places.running(self._usual)))
