"""Look at each softmax that the user's own code calls, and work out the edits that would fuse its attention."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

from gpuwhy.harness.attention import chain
from gpuwhy.harness.attention.calls import Reader
from gpuwhy.harness.attention.fused_call import Writer
from gpuwhy.harness.steps import places
from gpuwhy.harness.steps.edits import Edits
from gpuwhy.harness.steps.rewriting import Change


class Watch:
    def __init__(self, edits: Edits) -> None:
        self._edits = edits
        self._seen: dict[places.Site, set[tuple[Change, ...]]] = {}
        self.reason: str | None = None  # why some attention must stay as it is

    @property
    def changes(self) -> list[Change]:
        """Every layer that runs a line must call for the same."""
        return [change for seen in self._seen.values() if len(seen) == 1 for change in next(iter(seen))]

    @contextmanager
    def watching(self, torch: Any, model: Any) -> Iterator[None]:
        """During one call. Where that generates a whole text, the first few tokens show enough."""
        softmaxes = (torch.softmax, torch.Tensor.softmax, torch.nn.functional.softmax)
        looks, most = Counter[places.Site](), 2 * len(list(model.modules()))

        def look(scores: Any) -> None:
            for frame in places.frames()[-1:]:
                site = places.site_of(frame)
                looks[site] += 1
                if looks[site] <= most:
                    self._seen.setdefault(site, set()).add(self._changes_in(torch, frame, scores))

        class Mode(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
            def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
                if not torch.compiler.is_compiling() and function in softmaxes and args:
                    look(args[0])
                return function(*args, **kwargs or {})

        if not any(b"softmax" in text.lower() for text in places.own_sources()):
            yield
            return
        with Mode():
            yield

    def _changes_in(self, torch: Any, frame: FrameType, scores: Any) -> tuple[Change, ...]:
        site = places.site_of(frame)
        if not (file := self._edits.name_inside(site)):
            return ()
        # The program's objects may answer in any way. It must go on, and its attention then stays as it is.
        with suppress(Exception):
            if not (found := chain.find(site.line, reader := Reader(torch, frame, places.tree_of(site.file)))):
                return ()
            if found.read_at:
                self.reason = f"{file}:{found.read_at} uses the attention's scores or weights, and SDPA never has them"
            elif any(b"create_graph" in text for text in places.own_sources()):
                self.reason = "the program takes a gradient of a gradient (create_graph), which SDPA does not have"
            else:
                call = Writer(found, reader, tuple(scores.shape)).text()
                return *(Change.of(file, each, "") for each in found.removed), Change.of(file, found.last, call)
        return ()
