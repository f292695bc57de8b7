"""Look at each softmax that the user's own code calls, and work out the edits that would fuse its attention."""

from __future__ import annotations

import ast
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from gpuwhy.harness.attention import chain, fused_call
from gpuwhy.harness.attention.calls import Reader
from gpuwhy.harness.steps import places
from gpuwhy.harness.steps.edits import Edits
from gpuwhy.harness.steps.rewriting import Change

MOST_LOOKS = 48  # at one line; every layer that runs it must call for the same edits


class Watch:
    def __init__(self, edits: Edits) -> None:
        self._in_words = edits.in_words
        self._looks: Counter[places.Site] = Counter()
        self._seen: dict[places.Site, set[tuple[Change, ...]]] = {}
        self.reason: str | None = None  # why some attention must stay as it is

    @property
    def changes(self) -> list[Change]:
        return [change for seen in self._seen.values() if len(seen) == 1 for change in next(iter(seen))]

    @contextmanager
    def watching(self, torch: Any) -> Iterator[None]:
        look, softmaxes = self._look, (torch.softmax, torch.Tensor.softmax, torch.nn.functional.softmax)

        class Mode(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
            def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
                if not torch.compiler.is_compiling() and function in softmaxes and args and not args[0].is_nested:
                    look(torch, places.frames()[-1:], tuple(args[0].shape))
                return function(*args, **kwargs or {})

        if not any(b"softmax" in text.lower() for text in _own_sources()):
            yield
            return
        with Mode():
            yield

    def _look(self, torch: Any, frames: list[FrameType], shape: tuple[int, ...]) -> None:
        for frame in frames:
            self._looks[site := places.site_of(frame)] += 1
            if self._looks[site] <= MOST_LOOKS:
                self._seen.setdefault(site, set()).add(self._changes_at(site, Reader(torch, frame), shape))

    def _changes_at(self, site: places.Site, reader: Reader, shape: tuple[int, ...]) -> tuple[Change, ...]:
        file = self._in_words(site).rpartition(":")[0]
        # The way to a file outside the folder may hold the user's name.
        if file.startswith("../") or not (found := chain.find(_tree(site.file), site.line, reader)):
            return ()
        if found.read_at:
            self.reason = f"{file}:{found.read_at} uses the attention's scores or weights, and SDPA never has them"
        elif any(b"create_graph" in text for text in _own_sources()):
            self.reason = "the program takes a gradient of a gradient (create_graph), which SDPA does not have"
        elif call := fused_call.write(found, reader, shape):
            return *(Change.of(file, each, "") for each in found.removed), Change.of(file, found.last, call)
        return ()


@cache
def _tree(file: str) -> ast.Module:
    return ast.parse(Path(file).read_bytes())


@cache
def _own_sources() -> list[bytes]:
    files = {str(getattr(module, "__dict__", {}).get("__file__")) for module in list(sys.modules.values())}
    files |= {frame.f_code.co_filename for frame in places.frames()}
    return [Path(file).read_bytes() for file in files if file.endswith(".py") and places.is_users(file)]
