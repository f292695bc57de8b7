"""The user's code that may run between two batches of the pass that is under way."""

from __future__ import annotations

import ast
import re
import signal
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from gpuwhy.harness.steps import places, scopes
from gpuwhy.harness.steps.scopes import Scope

# What Lightning and Hugging Face's Trainer call between two batches, and what they call when they validate.
_IN_PASS = re.compile(r"on_\w*(batch|step|backward|zero_grad)\w*|\w+_step|compute_loss|(on_)?log|on_save")
_IN_VALIDATION = re.compile(r"(on_)?(validation|evaluat|prediction)\w*")
_GOING_ON = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP, signal.SIGALRM)  # the others mostly end a program


def code(dataset: Any) -> Iterator[tuple[ast.AST, Scope]]:
    """The running loop, a trainer's hooks, other threads, and the handlers of signals."""
    loops = (
        (loop, frame) for frame in places.frames()[::-1] for loop in places.loops_around(places.site_of(frame))[::-1]
    )
    yield from ((loop, Scope.of_frame(frame, dataset)) for loop, frame in islice(loops, 1))
    timers = ((each.function, each.args) for each in threading.enumerate() if type(each) is threading.Timer)
    for function, values in (*_hooks(), *timers, *((signal.getsignal(each), ()) for each in _GOING_ON)):
        yield from scopes.entered(function, [[each] for each in values], {}, dataset)
    others = (frame for thread, frame in sys._current_frames().items() if thread != threading.get_ident())
    for frame, line in (each for innermost in others for each in traceback.walk_stack(innermost)):
        for function in (each for each in places.bodies(frame.f_code) if not isinstance(each, ast.Lambda)):
            to_come = [each for each in function.body if each.end_lineno >= (line or 0)]
            yield ast.Module(to_come, []), Scope.of_frame(frame, dataset)


def _hooks() -> Iterator[tuple[Any, Sequence[Any]]]:
    """Of each running trainer, with their first arguments. Lightning gives a callback the trainer and the module."""
    for trainer in places.running_objects():
        own = places.attributes(trainer)
        callbacks = places.attributes(own.get("callback_handler", trainer)).get("callbacks")
        if not isinstance(callbacks, list):
            continue
        module = places.attributes(own.get("strategy")).get("_lightning_module")
        by_steps = places.attributes(own.get("args")).get("eval_strategy") == "steps"
        validates_in_pass = by_steps or repr(own.get("val_check_interval", 1.0)) != "1.0"  # 1 is after each batch
        for owner, *values in (
            [trainer],
            [module],
            [own.get("datamodule")],
            *([each, trainer, module] for each in callbacks),
        ):
            for name in dir(type(owner)):
                if validates_in_pass if _IN_VALIDATION.fullmatch(name) else _IN_PASS.fullmatch(name):
                    yield scopes.attribute(owner, name), values
