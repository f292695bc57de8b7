"""Give each DataLoader workers, and pin its batches. The workers must not repeat, drop or spoil samples."""

from __future__ import annotations

import dis
from collections.abc import Callable
from types import FunctionType
from typing import Any, ClassVar

from gpuwhy.harness.fixes.fix import Fix
from gpuwhy.harness.fixes.pageable_copy import NonBlocking, datasets
from gpuwhy.harness.steps import places, samples
from gpuwhy.harness.steps.program import Rejected

_SETS_ON_DATASET = r"(?i)(dataset|_set|\bds|_ds)\.\w+ *[-+*/]?=(?!=)"


class Workers(NonBlocking):
    name, words, cause = "workers", "loader workers and pinning", "data_loading"
    fallback: ClassVar[str | None] = "one_worker"
    replaces, no_effect = ("non_blocking",), Fix.no_effect

    @property
    def count(self) -> int:
        return self.program.most_workers

    def _keywords(self, given: dict[str, Any]) -> dict[str, Any]:
        dataset, pinned = given.get("dataset"), super()._keywords(given)
        if given.get("num_workers", 0) >= self.count or self._is_on_gpu(dataset):
            return pinned
        # Workers that live on keep their first copy of the dataset, and would never hear of a new epoch.
        is_constant = not any(map(_may_change, datasets(dataset))) and not places.mentions(_SETS_ON_DATASET)
        kept = {"persistent_workers": True} if is_constant and not given.get("persistent_workers") else {}
        return {"num_workers": self.count, **pinned, **kept}

    def _of_trainer(self, arguments: Any) -> dict[str, Any]:
        wanted = {"dataloader_num_workers": self.count, "dataloader_persistent_workers": True}
        return (wanted if arguments.dataloader_num_workers < self.count else {}) | super()._of_trainer(arguments)

    def obstacle(self) -> str | None:
        loaders = self.program.loaders
        if any(each.num_workers < self.count and not self._is_on_gpu(each.dataset) for each in loaders):
            return None
        if any(self._is_on_gpu(each.dataset) for each in loaders):
            return "the dataset is on the GPU, which a worker can't use"
        return "the DataLoader has a worker for each spare core" if loaders else "the program reads no DataLoader"

    def took_effect(self) -> bool:
        return self.is_made and self.program.workers == self.count

    def before_reading(self, loader: Any, iterate: Callable[[Any], Any]) -> None:
        is_ours = self.program.is_gate and self.is_made and loader.num_workers == self.count
        if is_ours and (fault := samples.fault(self.torch, loader, iterate)):
            raise Rejected(fault)


class OneWorker(Workers):
    """It reads the dataset just as the program would, but beside the step."""

    name, words, fallback = "one_worker", "one loader worker and pinning", None

    @property
    def count(self) -> int:
        return 1


def _may_change(dataset: Any) -> bool:
    """Whether it has a method by which the program may change it between epochs."""
    members = ((name, value) for kind in type(dataset).__mro__ for name, value in vars(kind).items())
    codes = (value.__code__ for name, value in members if isinstance(value, FunctionType) and name[0] != "_")
    stores = (each for code in codes if places.is_users(code.co_filename) for each in dis.get_instructions(code))
    return hasattr(dataset, "set_epoch") or any(each.opname == "STORE_ATTR" for each in stores)


FIXES = (Workers, OneWorker)
