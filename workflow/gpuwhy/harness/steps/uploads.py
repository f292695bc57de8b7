"""Find the user's own calls that copy a DataLoader's batch to the GPU and wait, and the edits that end the wait.

Only a batch is safe to copy without waiting. Any other pinned tensor may be filled anew while its copy is under way.
"""

from __future__ import annotations

import ast
import itertools
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from importlib.util import decode_source
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

from gpuwhy.harness.steps import places, variables
from gpuwhy.harness.steps.edits import Edits
from gpuwhy.harness.steps.rewriting import Change

KEYWORD, METHODS = "non_blocking", ("to", "cuda")
LEAST_STEPS = 2  # so that all that follows one copy is seen, up to the next
MOST_ITEMS = 64  # of a list or a dict that is searched for a batch's tensor
MOST_DEPTH = 4  # of the lists, mappings and objects that hold a batch's tensors
# Another stream may read a batch before it has arrived, the program may refill memory that it has pinned itself, and an
# object of its own may not take the keyword. The compiler can't trace a watched method called through its class.
_UNSAFE = re.compile(
    rb"\bStream\(|\.pin_memory\(|\b(empty|zeros|ones|full|tensor)\w*\(.*pin_memory"
    rb"|def (to|cuda)\((?![^)]*(non_blocking|\*\*))|\bTensor\.(to|cuda)\("
)
_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<genexpr>")


class _Upload(NamedTuple):
    source: Any
    values: Any  # a copy, from the time of the call
    is_in_loop: bool  # whether the function that fetched the batch made the call
    variables: tuple[str, ...]  # that function's own
    names_device: bool  # with more than a number
    holders: dict[places.Site, set[str]]  # by the user's running lines: the variables there that lead to the source


class _Method:
    """Stands for a method of plain tensors. Subclasses, the class itself and the compiler still get PyTorch's own."""

    def __init__(self, torch: Any, usual: Any, call: Callable[..., Any]) -> None:
        self._torch, self._usual, self._call = torch, usual, call

    def __get__(self, tensor: Any, owner: Any = None) -> Any:
        usual = self._usual.__get__(tensor, owner)
        is_watched = type(tensor) is self._torch.Tensor and not self._torch._guards.TracingContext.try_get()
        return partial(self._call, usual, tensor) if is_watched else usual


class Uploads:
    def __init__(self, edits: Edits) -> None:
        self._edits = edits
        self._torch: Any = None
        self.changes: list[Change] = []  # those that this process has found
        self.wanted: list[Change] = []  # those that a fix makes in it
        self._batches: dict[int, tuple[Any, CodeType | None, Any]] = {}  # by address: a tensor, its fetcher, its batch
        self._calls: dict[Change, list[_Upload | None]] = {}  # by place. None is any other copy.

    @contextmanager
    def watching(self, torch: Any) -> Iterator[None]:
        """During whole steps. Before 3.11, Python does not say which call of a line is running."""
        self._torch, reader = torch, torch.utils.data.dataloader._BaseDataLoaderIter
        if not hasattr(CodeType, "co_positions") or any(map(_UNSAFE.search, places.own_sources())):
            yield
            return
        usual, own = reader.__next__, {name: vars(torch.Tensor).get(name) for name in METHODS}
        reader.__next__ = lambda batches: self._fetched(usual(batches))
        for name in METHODS:
            setattr(torch.Tensor, name, _Method(torch, getattr(torch.Tensor, name), self._copy))
        yield
        reader.__next__ = usual
        for name, method in own.items():
            setattr(torch.Tensor, name, method) if method else delattr(torch.Tensor, name)
        self.changes = [change for place, calls in self._calls.items() if (change := self._change(place, calls))]
        self._batches, self._calls = {}, {}

    def _fetched(self, batch: Any) -> Any:
        code, parts = next((frame.f_code for frame in places.frames()[-1:]), None), list(_parts(self._torch, batch))
        if all(self._torch.is_tensor(each) for each in parts if hasattr(each, "to")):
            self._batches |= {
                address: (each, code, batch) for each in parts if (address := _address(self._torch, each))
            }
        return batch

    def _copy(self, usual: Any, source: Any, /, *args: Any, **kwargs: Any) -> Any:
        result, torch = usual(*args, **kwargs), self._torch
        if not (frame := _asking(sys._getframe(1))):
            return result
        code: Any = frame.f_code
        first, last, start, end = next(itertools.islice(code.co_positions(), frame.f_lasti // 2, None))
        upload, waits = None, not kwargs.get(KEYWORD) and not any(isinstance(each, bool) for each in args)
        if (batch := self._batches.get(_address(torch, source))) and waits and not result.is_cpu:
            outer: Any = frame.f_back if code.co_name in _COMPREHENSIONS else frame
            upload = _Upload(
                source,
                source.detach().clone(),
                outer.f_code is batch[1],
                (*code.co_varnames, *code.co_cellvars, *code.co_freevars),
                isinstance(kwargs.get("device", args and args[0]), (str, torch.device)),
                {places.site_of(each): _holders(torch, each, source, batch[2]) for each in places.frames()},
            )
        if file := self._edits.name_inside(places.site_of(frame)):
            self._calls.setdefault(Change(file, (first, start, last, end), KEYWORD), []).append(upload)
        return result

    def _change(self, place: Change, calls: list[_Upload | None]) -> Change | None:
        uploads = [each for each in calls if each and _is_unchanged(each) and not _may_change_unseen(each)]
        if len(uploads) < max(len(calls), LEAST_STEPS) or place.span[0] != place.span[2]:
            return None
        text = decode_source(Path(file := self._edits.real_path(place.file)).read_bytes())
        node: Any = place.node_in(tree := places.tree_of(file))
        in_texts = (part for each in ast.walk(tree) if isinstance(each, ast.JoinedStr) for part in ast.walk(each))
        if not _takes_keyword(node) or node in in_texts or not (value := _value(node, uploads)):
            return None
        start = (ast.get_source_segment(text, node) or "")[:-1].rstrip(", ")
        return place._replace(text=f"{start}{', ' * (start[-1] != '(')}{KEYWORD}={value})")


def _asking(frame: FrameType) -> FrameType | None:
    """The user's frame that makes a copy: itself, or through a library's `to` that hands the keyword on."""
    inner: Any = frame.f_back if frame.f_code.co_name in _COMPREHENSIONS else frame
    hands_on = inner.f_code.co_name == "to" and KEYWORD in inner.f_code.co_varnames
    found: FrameType = inner.f_back if hands_on and not places.is_users(inner.f_code.co_filename) else frame
    return found if places.is_users(found.f_code.co_filename) else None


def _value(node: Any, uploads: list[_Upload]) -> str | None:
    """A helper may also be used to copy results back, and the host must wait for such a copy."""
    device = next((each.value for each in node.keywords if each.arg == "device"), node.args and node.args[0])
    is_global = isinstance(device, ast.Name) and device.id not in uploads[0].variables
    if node.func.attr == "cuda" or is_global or isinstance(device, ast.Constant) or all(u.is_in_loop for u in uploads):
        return "True"
    if isinstance(device, (ast.Name, ast.Attribute)) and all(each.names_device for each in uploads):
        return f'"cuda" in str({ast.unparse(device)})'
    return None


def _takes_keyword(node: Any) -> bool:
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in METHODS):
        return False
    is_open = any(isinstance(each, ast.Starred) for each in node.args)
    return not is_open and all(each.arg not in (None, KEYWORD) for each in node.keywords)


def _is_unchanged(upload: _Upload) -> bool:
    """A NaN differs from itself."""
    now, then = upload.source, upload.values
    return bool(now.shape == then.shape and ((now == then) | ((now != now) & (then != then))).all())


def _may_change_unseen(upload: _Upload) -> bool:
    """A few steps do not show what is done to it only now and then, as for a log."""
    own = {name.decode() for text in places.own_sources() for name in re.findall(rb"def (\w+)", text)}
    running = [(at, names) for at, names in upload.holders.items() if names]
    return any(names & variables.read_sometimes(places.tree_of(at.file), at.line, own) for at, names in running)


def _holders(torch: Any, frame: FrameType, source: Any, batch: Any) -> set[str]:
    def holds(value: Any) -> bool:
        is_small = type(value) in (list, tuple, dict) and len(value) <= MOST_ITEMS
        parts = _parts(torch, value, 2) if is_small else [value]
        return any(each is batch or _address(torch, each) == address for each in (value, *parts))

    address = _address(torch, source)
    return {name for name, value in list(frame.f_locals.items()) if holds(value)}


def _parts(torch: Any, held: Any, depth: int = MOST_DEPTH) -> Iterator[Any]:
    """Tensors, and whatever holds them that is no list or mapping."""
    if isinstance(held, (list, tuple, Mapping)):
        inner = held.values() if isinstance(held, Mapping) else held
    else:
        yield held
        inner = () if torch.is_tensor(held) else places.attributes(held).values()
    yield from (each for part in (inner if depth else ()) for each in _parts(torch, part, depth - 1))


def _address(torch: Any, held: Any) -> int:
    """Of a plain CPU tensor's memory, which its views share. Otherwise 0."""
    with suppress(RuntimeError):  # a sparse one has none, nor has one inside vmap
        if type(held) is torch.Tensor and held.is_cpu and not held.is_nested:
            return int(held.untyped_storage().data_ptr())
    return 0
