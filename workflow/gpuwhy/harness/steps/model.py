"""A module that the program itself calls, with what it takes to call it again."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from gpuwhy.harness.steps import loops, module_calls
from gpuwhy.harness.steps.model_state import State
from gpuwhy.harness.steps.tensors import copied, holders_in, tensors_in

_ABSENT = object()
_SPREADING = ("torch.distributed.", "torch.nn.parallel.distributed", "deepspeed.")
MOST_NOTED = 200  # calls
LEAST_VARYING = 3  # shapes, where most calls have a new one: validation and training may each have their own
MOST_FIXED = 5  # shapes, however seldom one is new: those two may each end on a smaller batch as well


class Model:
    def __init__(self, torch: Any, called: Any, method: str) -> None:
        self._torch, self.called, self.method = torch, called, method  # forward or generate
        is_wrapper = isinstance(called, (torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel))
        self.module = called.module if is_wrapper else called  # the one that fixes change
        self.is_replicated = isinstance(called, torch.nn.DataParallel) and len(called.device_ids) > 1
        self.name = type(getattr(self.module, "_orig_mod", self.module)).__name__
        self.device = next(iter(called.parameters())).device  # a model's own may give a list
        is_inside = self.device.type in ("cuda", "cpu") and torch.is_autocast_enabled(self.device.type)
        self.in_autocast = is_inside or hasattr(self.module.forward, "__script_unsupported")  # autocast's decorator
        self.is_compiled = _is_compiled(self.module)
        self.is_script = isinstance(self.module, torch.jit.ScriptModule)
        self.is_random = False  # whether a call draws random numbers
        self.needs_training_mode = False  # for the check; only its layers, such as dropout, are then put in eval mode
        self.holders: set[str] = set()  # the classes in which it returns tensors, other than PyTorch's containers
        self.unchanged: Any = None
        self.trains = False
        self.state: State | None = None  # where it has a copy
        self.sizes: list[int] = []  # the values in each call's inputs, in the latest loop
        self._is_followed = False
        self._arguments: Any = None
        self._loop: loops.Loop | None = None
        self._shapes: list[tuple[Any, ...]] = []  # of each call's inputs
        self._changed: list[tuple[dict[str, Any], str, Any]] = []  # by the fixes: where, what, and its old value

    @property
    def runs_in_float32(self) -> bool:
        return not self.in_autocast and next(iter(self.module.parameters())).dtype == self._torch.float32

    @property
    def has_varying_shapes(self) -> bool:
        count = len(set(self._shapes))
        return count > MOST_FIXED or (count >= LEAST_VARYING and 2 * count > len(self._shapes))

    def has(self, *kinds: type) -> bool:
        return any(isinstance(part, kinds) for part in self.module.modules())

    def observed(self, usual: Any, args: Any, kwargs: Any) -> Any:
        with self.noting_draws():
            output = usual(self.called, *args, **kwargs)
        self.holders.update(type(each).__name__ for each in holders_in(self._torch, output))
        return output

    @contextmanager
    def noting_draws(self) -> Iterator[None]:
        """In any call, since the first may validate, with dropout off."""
        before = self._random_state()
        yield
        self.is_random |= before != self._random_state()

    def _random_state(self) -> bytes:
        torch, on_gpu = self._torch, self.device.type == "cuda"
        if on_gpu and torch.cuda.is_current_stream_capturing():
            return b""
        return bytes((torch.cuda.get_rng_state(self.device) if on_gpu else torch.get_rng_state()).tolist())

    def keep(self, args: Any, kwargs: Any, has_trained: bool = True) -> bool:
        """The first call in the latest loop, as an earlier one may warm up on zeros. One that trains is preferred.

        Returns whether that is this one.
        """
        torch, kind, loop = self._torch, self.device.type, loops.running()
        is_later = loop != self._loop and not (self.trains and has_trained and not torch.is_grad_enabled())
        if is_kept := is_later or (torch.is_grad_enabled() and not self.trains):
            self._loop, self.sizes = loop, []
            self.trains, self._in_inference = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
            self._autocast = torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind)
            self._modes = [part.training for part in self.module.modules()]
            self._arguments = copied(torch, (args, kwargs))
        self._note_shapes(args, kwargs)
        return is_kept

    def follow_shapes(self) -> None:
        """Beyond the few calls in which the steps are found. Batches that are grouped by length change later."""

        def call(usual: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not self._torch.compiler.is_compiling():
                self._note_shapes(args, kwargs)
            return usual(*args, **kwargs)

        if not self._is_followed:
            module_calls.wrap(self.called, lambda usual: partial(call, usual))
        self._is_followed = True

    def _note_shapes(self, args: Any, kwargs: Any) -> None:
        if len(self.sizes) < MOST_NOTED:
            inputs = [each for each in tensors_in(self._torch, (args, kwargs)) if not each.is_nested]
            self._shapes.append(tuple(each.shape for each in inputs))
            self.sizes.append(sum(each.numel() for each in inputs))

    def keep_unchanged(self, is_rank: bool) -> None:
        """A copy from before the fixes. It shares the tensors, so it takes no memory and has the latest weights.

        A model that holds a process group can't be copied, as with FSDP, and a copy of TorchScript would share nothing.
        A copy's hooks may still write into the model itself. There the fixes are taken out again instead.
        """
        eager = getattr(self.module, "_orig_mod", self.module)
        held = (each for part in eager.modules() for each in (part, *vars(part).values()))
        kinds = (kind for each in held for kind in type(each).__mro__)
        spreading = (kind.__module__.startswith(_SPREADING) or kind.__name__ == "ProcessGroup" for kind in kinds)
        if self.is_script or _has_tied_hook(eager) or (is_rank and any(spreading)):
            self.unchanged = self.module
            return
        own = (value for part in eager.modules() for value in vars(part).values() if self._torch.is_tensor(value))
        shared = {id(tensor): tensor for tensor in (*eager.parameters(), *eager.buffers(), *own)}
        self.unchanged = copy.deepcopy(eager, shared)

    @contextmanager
    def being_fixed(self) -> Iterator[None]:
        """Where there is no copy, it notes the attributes that the fixes set."""
        parts = self.module.modules() if self.unchanged is self.module else ()
        owners = (each for part in parts for each in (part, vars(part).get("config")) if hasattr(each, "__dict__"))
        before = [(vars(each), dict(vars(each))) for each in owners]
        yield
        for now, old in before:
            self._changed += [(now, key, old.get(key, _ABSENT)) for key in now if now[key] is not old.get(key, _ABSENT)]
        if self.unchanged is not None and self.unchanged is not self.module:
            self.state = State(self._torch, getattr(self.module, "_orig_mod", self.module))

    def take_out_fixes(self) -> None:
        for attributes, name, old in self._changed:
            attributes.pop(name, None)
            attributes.update({} if old is _ABSENT else {name: old})

    @contextmanager
    def running_unchanged(self) -> Iterator[None]:
        """Whoever calls the module meanwhile runs its copy from before the fixes."""
        fixed, self.module.forward = self.module.forward, self.unchanged.forward
        yield
        self.module.forward = fixed

    @contextmanager
    def as_kept(self) -> Iterator[tuple[Any, Any]]:
        """The kept call's arguments, in the modes in which it was made."""
        torch, (enabled, dtype) = self._torch, self._autocast
        for part, mode in zip(self.module.modules(), self._modes):
            part.training = mode
        eager = getattr(self.module, "_orig_mod", self.module)
        for ours, theirs in zip(eager.modules(), getattr(self.unchanged, "_orig_mod", self.unchanged).modules()):
            theirs.training = ours.training
        if self.state:
            self.state.give(self.unchanged)
        with inference_mode(torch, self._in_inference), torch.set_grad_enabled(self.trains):  # noqa: SIM117
            with torch.autocast(self.device.type, dtype=dtype, enabled=enabled):
                yield copied(torch, self._arguments)


@contextmanager
def inference_mode(torch: Any, is_on: bool) -> Iterator[None]:
    """PyTorch's own also switches autograd's threads on, and one that is new to cuBLAS can't record a CUDA graph."""
    has_threads = torch.autograd.is_multithreading_enabled()
    with torch.inference_mode(is_on), torch.autograd.set_multithreading_enabled(has_threads):
        yield


def _has_tied_hook(module: Any) -> bool:
    """One that names a part of the module, or a list or a dict of a part's. A function is never copied."""
    parts = list(module.modules())
    kept = (value for part in parts for value in vars(part).values() if isinstance(value, (list, dict)))
    own = set(map(id, (*parts, *kept)))
    hooks = (hook for part in parts for hook in (*part._forward_hooks.values(), *part._forward_pre_hooks.values()))
    for hook in filter(inspect.isfunction, hooks):
        names = inspect.getclosurevars(hook)
        if own.intersection(map(id, (*names.nonlocals.values(), *names.globals.values(), *(hook.__defaults__ or ())))):
            return True
    return False


def _is_compiled(module: Any) -> bool:
    parts = list(module.modules())
    calls = module.forward, *(part._compiled_call_impl for part in parts)  # gpuwhy's own wrappers stand there too
    is_wrapped = any(hasattr(part, "_orig_mod") for part in parts)
    return is_wrapped or any(hasattr(call, "_torchdynamo_orig_callable") for call in calls)
