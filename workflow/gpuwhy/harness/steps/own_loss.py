"""Whether a model returns all of its loss. If so, its other outputs need no float32 while it trains."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any


class OwnLoss:
    """It marks the nodes of autograd's graph, since to keep one would keep all of the graph's tensors."""

    def __init__(self) -> None:
        self._is_returned = self._is_added_to = False

    @property
    def is_whole(self) -> bool:
        return self._is_returned and not self._is_added_to

    def note_outputs(self, outputs: list[Any]) -> None:
        """A loss is a scalar that comes from the largest output. A penalty on the side does not."""
        trained = sorted((each for each in outputs if each.grad_fn), key=lambda each: each.numel())
        scalars = [each.grad_fn for each in trained if each.ndim == 0]
        if any(node is trained[-1].grad_fn for node in self._nodes_from(scalars)):
            self._is_returned = True
            for each in trained:
                each.grad_fn.metadata[id(self)] = each.grad_fn in scalars

    def note_backward(self, loss: Any) -> None:
        """As in distillation, the program may work out a further loss from the other outputs."""
        if self.is_whole:
            self._is_added_to = any(node.metadata.get(id(self)) is False for node in self._nodes_from([loss.grad_fn]))

    def _nodes_from(self, starts: Iterable[Any]) -> Iterator[Any]:
        """Back to the outputs that are marked."""
        waiting, seen = list(starts), set()
        while waiting:
            if (node := waiting.pop()) and node not in seen:
                seen.add(node)
                yield node
                waiting += [] if id(self) in node.metadata else [each for each, _ in node.next_functions]
