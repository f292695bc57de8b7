"""Pin each DataLoader's batches, and copy them to the GPU without waiting for its earlier work."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from gpuwhy.harness.fixes.fix import NO_GPU, Keywords
from gpuwhy.harness.steps import places, rewriting
from gpuwhy.harness.steps.rewriting import Change
from gpuwhy.harness.steps.uploads import KEYWORD

if TYPE_CHECKING:
    from gpuwhy.harness.steps.program import Program

MOST_LOOKED_AT = 16  # of a list that a dataset holds
_NAMES_GPU = re.compile(r"(?i)cuda|device")


class NonBlocking(Keywords):
    name: ClassVar[str] = "non_blocking"
    words: ClassVar[str] = "pinned batches, copied without waiting"
    cause: ClassVar[str | None] = "pageable_copy"
    no_effect = "the batches are pinned already, and gpuwhy found no copy of one that it can safely change"

    def __init__(self, program: Program, is_applied: bool, seconds: float) -> None:
        super().__init__(program, is_applied, seconds)
        self._made: list[Change] = []
        if is_applied and not program.uploads.wanted:
            program.uploads.wanted = Change.all_of(program.known.uploads)
            for file in dict.fromkeys(each.file for each in program.uploads.wanted):
                rewriting.on_load(program.edits.real_path(file), partial(self._rewrite, file))

    def _rewrite(self, file: str, tree: ast.Module) -> None:
        for change in (each for each in self.program.uploads.wanted if each.file == file):
            if isinstance(call := change.node_in(tree), ast.Call):
                new: Any = ast.parse(change.text, mode="eval").body
                for node in ast.walk(keyword := new.keywords[-1]):
                    ast.copy_location(node, call)
                call.keywords.append(keyword)
                self._made.append(change)

    def prepare(self) -> None:
        self.passing(self.torch.utils.data.DataLoader, self._keywords)
        self.passing_to_trainer(self._of_trainer)

    def _keywords(self, given: dict[str, Any]) -> dict[str, Any]:
        dataset = given.get("dataset")
        methods = (getattr(each, name, None) for each in datasets_in(dataset) for name in ("__getitem__", "__iter__"))
        may_move = any(map(_names_gpu, (given.get("collate_fn"), *methods)))  # a validation loader is never tried
        can_pin = self.torch.cuda.is_available() and not (may_move or self._is_on_gpu(dataset))
        return {"pin_memory": True} if can_pin and not given.get("pin_memory") else {}

    def _of_trainer(self, arguments: Any) -> dict[str, Any]:
        has_switch = hasattr(getattr(sys.modules["transformers.training_args"], "AcceleratorConfig", None), KEYWORD)
        wanted: dict[str, Any] = {} if arguments.dataloader_pin_memory else {"dataloader_pin_memory": True}
        if has_switch and arguments.accelerator_config is None:
            wanted["accelerator_config"] = {KEYWORD: True}
        return wanted if self.torch.cuda.is_available() else {}

    def _is_on_gpu(self, dataset: Any) -> bool:
        """Its batches can't be pinned, and a forked worker can't use CUDA."""
        own = (value for each in datasets_in(dataset) for value in places.attributes(each).values())
        held = (each for value in own for each in (value[:MOST_LOOKED_AT] if type(value) in (list, tuple) else [value]))
        return any(self.torch.is_tensor(each) and each.is_cuda for each in held)

    def obstacle(self) -> str | None:
        program = self.program
        if not program.on_gpu:
            return NO_GPU
        if not (loaders := [each for each in program.loaders if not self._is_on_gpu(each.dataset)]):
            return "the program reads no DataLoader whose batches are on the CPU"
        has_copies = program.uploads.changes or program.known.uploads or "transformers.trainer" in sys.modules
        return None if has_copies or not all(each.pin_memory for each in loaders) else self.no_effect

    def took_effect(self) -> bool:
        return self.is_made or bool(self._made)

    def note_edits(self) -> None:
        super().note_edits()
        for change in dict.fromkeys(self._made):
            self.program.edits.make(change)


def datasets_in(dataset: Any) -> Iterator[Any]:
    """It, and those that it wraps."""
    yield dataset
    own = places.attributes(dataset)
    for inner in (own.get("dataset"), *(own["datasets"] if isinstance(own.get("datasets"), list) else ())):
        yield from datasets_in(inner) if inner is not None else ()


def _names_gpu(function: Any) -> bool:
    """Whether a function of the user's may move what it gives to the GPU."""
    code = getattr(function, "__code__", None)
    if not code or not places.is_users(code.co_filename):
        return False
    return any(_NAMES_GPU.search(each) for each in (*code.co_names, *code.co_freevars, *map(repr, code.co_consts)))


FIXES = (NonBlocking,)
