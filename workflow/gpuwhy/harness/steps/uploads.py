"""Find the user's own lines that copy a DataLoader's batch to the GPU and wait, and the edits that end the wait.

Only a batch is safe to copy without waiting. Any other pinned tensor may be filled anew while its copy is under way.
"""

from __future__ import annotations

import ast
import codecs
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from gpuwhy.harness.steps import places, variables
from gpuwhy.harness.steps.edits import Edits
from gpuwhy.harness.steps.rewriting import Change

METHODS = ("to", "cuda")
MOST_DEPTH = 4  # of the lists, mappings and objects that hold a batch's tensors


class _Call(NamedTuple):
    source: Any
    version: int  # of the source, which rises with each change in place
    is_upload: bool  # of a batch, with a wait
    is_in_loop: bool  # whether the function that fetched the batch made the call
    names_device: bool  # with more than a number


class Uploads:
    def __init__(self, edits: Edits) -> None:
        self._edits = edits
        self.changes: list[Change] = []  # those that this process has found
        self.wanted: list[Change] = []  # those that a fix makes in it
        self._batches: dict[int, tuple[Any, Any]] = {}  # by address: a tensor, and the code that fetched it
        self._calls: dict[places.Site, dict[object, list[_Call]]] = {}  # by line, and then by instruction

    @contextmanager
    def watching(self, torch: Any) -> Iterator[None]:
        """During a whole step."""
        reader = torch.utils.data.dataloader._BaseDataLoaderIter
        usual = reader.__next__

        def fetch(own: Any) -> Any:
            batch, code = usual(own), next((frame.f_code for frame in places.frames()[-1:]), None)
            self._batches |= {address: (each, code) for each in _tensors(torch, batch) if (address := _address(each))}
            return batch

        reader.__next__ = fetch
        own_methods = {name: vars(torch.Tensor).get(name) for name in METHODS}
        for name in METHODS:
            setattr(torch.Tensor, name, self._noting(torch, getattr(torch.Tensor, name)))
        yield
        reader.__next__ = usual
        for name, method in own_methods.items():
            setattr(torch.Tensor, name, method) if method else delattr(torch.Tensor, name)
        # Another stream might read the batch before it has arrived.
        if not any(b"Stream(" in text for text in places.own_sources()):
            self.changes = [each for site, calls in self._calls.items() for each in self._changes_at(site, calls)]
        self._batches, self._calls = {}, {}

    def _noting(self, torch: Any, usual: Callable[..., Any]) -> Callable[..., Any]:
        def method(source: Any, *args: Any, **kwargs: Any) -> Any:
            result = usual(source, *args, **kwargs)
            if not torch.compiler.is_compiling() and places.is_called_by_user():
                self._note(sys._getframe(1), source, result, [*args, *kwargs.values()])
            return result

        return method

    def _note(self, frame: FrameType, source: Any, result: Any, arguments: list[Any]) -> None:
        batch = self._batches.get(_address(source))
        is_upload = bool(batch) and not result.is_cpu and not any(isinstance(each, bool) for each in arguments)
        call = _Call(
            source if is_upload else None,
            _version(source),
            is_upload,
            batch is not None and batch[1] is frame.f_code,
            any(str(each).startswith(result.device.type) for each in arguments if not hasattr(each, "shape")),
        )
        self._calls.setdefault(places.site_of(frame), {}).setdefault((frame.f_code, frame.f_lasti), []).append(call)

    def _changes_at(self, site: places.Site, seen: Mapping[object, list[_Call]]) -> list[Change]:
        """Each such call on the line must have been seen, since it can't be told which was which."""
        calls = [call for each in seen.values() for call in each]
        file = self._edits.name_inside(site)
        if not file or not all(call.is_upload and call.version == _version(call.source) for call in calls):
            return []
        text = Path(site.file).read_bytes()
        tree, line = ast.parse(text), text.removeprefix(codecs.BOM_UTF8).splitlines()[site.line - 1]
        nodes = [node for node in _copies(tree) if variables.holds(node, site.line)]
        if len(nodes) != len(seen) or not all(map(_takes_keyword, nodes)):
            return []
        around = [each for each in variables.around(tree, site.line) if isinstance(each, variables.FUNCTIONS)]
        arguments = {each.arg for function in around for each in ast.walk(function) if isinstance(each, ast.arg)}
        values = {node: _value(node, arguments - {"self"}, calls) for node in nodes}
        return [Change.of(file, node, _with_keyword(line, node, value)) for node, value in values.items() if value]


def _with_keyword(line: bytes, node: Any, value: str) -> str:
    start = line[node.col_offset : node.end_col_offset - 1].decode(errors="replace").rstrip(", ")
    return f"{start}{', ' * (start[-1] != '(')}non_blocking={value})"


def _value(node: Any, arguments: set[str], calls: list[_Call]) -> str | None:
    """A helper that is given its device may also be used to copy back, and the host must wait for such a copy."""
    given = [*node.args, *(each.value for each in node.keywords)]
    names = {name.id for each in given[:1] for name in ast.walk(each) if isinstance(name, ast.Name)}
    if node.func.attr == "cuda" or not names & arguments or all(call.is_in_loop for call in calls):
        return "True"
    is_plain = len(given) == 1 and isinstance(given[0], (ast.Name, ast.Attribute))
    if is_plain and all(call.names_device for call in calls):
        return f'"cpu" not in str({ast.unparse(given[0])})'
    return None


def _copies(tree: ast.AST) -> list[Any]:
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    return [node for node in calls if isinstance(node.func, ast.Attribute) and node.func.attr in METHODS]


def _takes_keyword(node: Any) -> bool:
    is_open = any(isinstance(each, ast.Starred) for each in node.args) or any(not each.arg for each in node.keywords)
    return node.lineno == node.end_lineno and not is_open and len(_copies(node)) == 1


def _tensors(torch: Any, held: Any, depth: int = MOST_DEPTH) -> Iterator[Any]:
    if torch.is_tensor(held):
        yield held
    elif depth:
        parts = (
            held if isinstance(held, (list, tuple)) else (held if isinstance(held, Mapping) else _own(held)).values()
        )
        yield from (each for part in parts for each in _tensors(torch, part, depth - 1))


def _own(held: Any) -> Mapping[str, Any]:
    return getattr(held, "__dict__", {})


def _address(tensor: Any) -> int:
    """Of its memory, which its views share. 0 unless it is a plain tensor on the CPU."""
    is_plain = type(tensor).__name__ == "Tensor" and tensor.is_cpu and str(tensor.layout) == "torch.strided"
    return tensor.untyped_storage().data_ptr() if is_plain and not tensor.is_nested else 0


def _version(tensor: Any) -> int:
    return 0 if tensor.is_inference() else tensor._version
