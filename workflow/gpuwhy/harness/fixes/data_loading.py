"""Give each DataLoader workers, and pin its batches. The workers must not repeat, drop or spoil samples."""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable
from typing import Any, ClassVar

from gpuwhy.harness.fixes.fix import Fix
from gpuwhy.harness.fixes.pageable_copy import NonBlocking
from gpuwhy.harness.steps import dataset_state, places, samples
from gpuwhy.harness.steps.fetching import Fetching
from gpuwhy.harness.steps.program import Rejected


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
        may_keep = self.program.known.may_keep_workers and not given.get("persistent_workers")
        may_keep = may_keep and not dataset_state.may_change(Fetching(dataset, given.get("collate_fn")))
        kept = {"persistent_workers": True} if may_keep else {}
        return {"num_workers": self.count, **pinned, **kept}

    def _of_trainer(self, arguments: Any) -> dict[str, Any]:
        kept = {"dataloader_persistent_workers": True} if self.program.known.may_keep_workers else {}
        wanted = {"dataloader_num_workers": self.count, **kept}
        return (wanted if arguments.dataloader_num_workers < self.count else {}) | super()._of_trainer(arguments)

    def obstacle(self) -> str | None:
        loaders = self.program.loaders
        if changed := [each for each in loaders if each.num_workers < self.count and not self._is_on_gpu(each.dataset)]:
            return next(filter(None, (self._harm(each) for each in changed if not each.num_workers)), None)
        if any(self._is_on_gpu(each.dataset) for each in loaders):
            return "the dataset is on the GPU, which a worker can't use"
        return "the DataLoader has a worker for each spare core" if loaders else "the program reads no DataLoader"

    def _harm(self, loader: Any) -> str | None:
        """What workers would do to a program that has none."""
        program, fetching = self.program, Fetching(loader.dataset, loader.collate_fn)
        method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
        if method != "fork" and not (loader.multiprocessing_context or places.mentions("__main__")):
            return 'each worker would run the whole script again. Put its work under `if __name__ == "__main__":`'
        if lost := dataset_state.lost_record(fetching):
            return (
                f"workers would lose what fetching a sample adds to `{lost[0]}`, since each has its own copy of that. "
                f"It is read at {program.edits.in_words(lost[1])}. Return it with the sample instead"
            )
        if program.optimizers and (cache := dataset_state.filled_cache(fetching)):
            return (
                f"the dataset keeps its samples in `{cache}`, so later epochs are quicker than the one that was timed. "
                "Workers would each have to fill a copy of that. Fill it before you make the DataLoader"
            )
        return None

    def took_effect(self) -> bool:
        return self.is_made and self.program.workers == self.count

    def before_reading(self, loader: Any, iterate: Callable[[Any], Any]) -> None:
        if not (self.program.is_gate and self.is_made and loader.num_workers == self.count):
            return
        harm = None if self.program.known.workers else self._harm(loader)
        if fault := harm or samples.fault(self.torch, loader, iterate):
            raise Rejected(fault)


class OneWorker(Workers):
    """It reads the dataset just as the program would, but beside the step."""

    name, words, fallback = "one_worker", "one loader worker and pinning", None

    @property
    def count(self) -> int:
        return 1


FIXES = (Workers, OneWorker)
