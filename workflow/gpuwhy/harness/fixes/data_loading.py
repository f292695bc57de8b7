"""Give each DataLoader workers, and pin its batches. The workers must not repeat, drop or spoil samples."""

from __future__ import annotations

import ast
import inspect
import multiprocessing
import sys
from collections.abc import Callable
from typing import Any, ClassVar

from gpuwhy.harness.fixes.fix import Fix
from gpuwhy.harness.fixes.pageable_copy import NonBlocking, datasets_in
from gpuwhy.harness.steps import dataset_changes, dataset_state, places, readings, samples, stream_ends
from gpuwhy.harness.steps.fetching import Fetching
from gpuwhy.harness.steps.naming import is_in_choice
from gpuwhy.harness.steps.program import WORKER_START_S, Rejected
from gpuwhy.harness.steps.repetitions import batches_of
from gpuwhy.harness.steps.variables import last_name


class Workers(NonBlocking):
    """They never live on between epochs. No short run shows that a program leaves its dataset alone meanwhile."""

    name, words, cause = "workers", "loader workers and pinning", "data_loading"
    fallback: ClassVar[str | None] = "one_worker"
    replaces, no_effect, harmless = ("non_blocking",), Fix.no_effect, ("num_workers",)
    _has_brief = False  # a loader
    _site: places.Site | None = None  # a line that makes a loader, and one for any dataset if there is such a one
    _takes_any = False  # whatever dataset its function is given

    @property
    def count(self) -> int:
        return self.program.most_workers

    def prepare(self) -> None:
        super().prepare()
        self._kinds: set[type] = set()  # of the datasets that have been given their first workers

    def _keywords(self, given: dict[str, Any]) -> dict[str, Any]:
        dataset, pinned, had = given.get("dataset"), super()._keywords(given), given.get("num_workers", 0)
        if had >= self.count or self._is_on_gpu(dataset):
            return pinned
        if self.program.is_gate and not had and type(dataset) not in self._kinds:  # a trial never reads some loaders
            self._kinds.add(type(dataset))
            if reason := self._lost(Fetching(dataset, given.get("collate_fn"))):
                self.program.reject(reason)
        for frame in places.frames()[-1:] * self.program.is_gate:
            takes_any = any(frame.f_locals.get(name) is dataset for name in inspect.getargs(frame.f_code).args)
            if takes_any or not self._site:
                self._site, self._takes_any = places.site_of(frame), takes_any
        keys = next((given[name] for name in ("batch_sampler", "sampler") if given.get(name) is not None), dataset)
        pass_s = self.program.known.fetch_s * batches_of(keys) / (given.get("batch_size") or 1)
        is_brief = 0 < pass_s < self.count * WORKER_START_S  # as a small validation set's is
        self._has_brief |= is_brief
        return pinned if is_brief else {"num_workers": self.count, **pinned}

    def _of_trainer(self, arguments: Any) -> dict[str, Any]:
        wanted = {"dataloader_num_workers": self.count}
        return (wanted if arguments.dataloader_num_workers < self.count else {}) | super()._of_trainer(arguments)

    def obstacle(self) -> str | None:
        loaders = self.program.loaders
        if changed := [each for each in loaders if each.num_workers < self.count and not self._is_on_gpu(each.dataset)]:
            if self._has_brief and not self.program.workers:
                return "a pass over its data takes less time than the workers would to start"
            latest = {type(each.dataset): each for each in changed if not each.num_workers}
            return next(filter(None, map(self._harm, latest.values())), None)
        if any(self._is_on_gpu(each.dataset) for each in loaders):
            return "the dataset is on the GPU, which a worker can't use"
        if loaders:
            return "more workers would lack a core, or take too long to start"
        return "the program reads no DataLoader"

    def _harm(self, loader: Any) -> str | None:
        """What workers would do to a program that has none."""
        program, fetching = self.program, Fetching(loader.dataset, loader.collate_fn)
        method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
        if method != "fork" and not (loader.multiprocessing_context or places.mentions("__main__")):
            return 'each worker would run the whole script again. Put its work under `if __name__ == "__main__":`'
        site, name = dataset_changes.first(fetching), program.loading.changed or program.known.changed_in_pass
        if site or name:
            what = f"what {program.edits.in_words(site)} changes" if site else f"that `{name}` changes"
            return (
                f"workers would not see {what} during an epoch, since each has its own copy of the dataset. "
                "Keep that in a tensor with `share_memory_()`"
            )
        if not readings.is_stream(self.torch, loader) and (counter := dataset_state.own_counter(fetching)):
            return (
                f"each worker would count `{counter}` by itself, and begin again in each epoch. "
                "Keep that in a tensor with `share_memory_()`"
            )
        return self._lost(fetching) or self._cached(loader, fetching)

    def _lost(self, fetching: Fetching) -> str | None:
        if site := dataset_state.saved_position(fetching):
            return (
                f"{self.program.edits.in_words(site)} would save the start of the stream as its position, since only "
                "the workers' copies of it move on. Use torchdata's StatefulDataLoader"
            )
        if not (lost := dataset_state.lost_record(fetching)):
            return None
        return (
            f"workers would lose what fetching a sample adds to `{lost[0]}`, since each has its own copy of that. "
            f"It is read at {self.program.edits.in_words(lost[1])}. Return it with the sample instead"
        )

    def _cached(self, loader: Any, fetching: Fetching) -> str | None:
        program, fetched = self.program, self.program.loading.fetched[id(loader.dataset)]
        if not (program.reads_again and fetched) or readings.is_stream(self.torch, loader):
            return None
        if not (cache := dataset_state.filled_cache(fetching, fetched, batches_of(loader.dataset) or sys.maxsize)):
            return None
        return (
            f"the dataset keeps its samples in `{cache}`, so later epochs are quicker than the one that was timed. "
            "Workers would fill their own copies of that again in each epoch. Fill it before you make the DataLoader"
        )

    def took_effect(self) -> bool:
        return self.is_made and self.program.workers == self.count

    def before_reading(self, loader: Any, iterate: Callable[[Any], Any]) -> None:
        if not (self.program.is_gate and self.is_made and loader.num_workers == self.count):
            return
        is_new = not self.program.known.workers
        harm, restarts = is_new and self._harm(loader), is_new and self.program.reads_again
        if fault := harm or samples.fault(self.torch, loader, iterate, restarts):
            raise Rejected(fault)

    def fault(self) -> str | None:
        """Of the loaders that a few steps do not reach, such as one for validation."""
        loader_class = self.torch.utils.data.DataLoader
        given = places.running_trainer().get("eval_dataset")  # it makes their loaders only when it comes to them
        datasets = given.values() if isinstance(given, dict) else [given] * (given is not None)
        evaluated = [loader_class(each, num_workers=self.count) for each in datasets]
        read = set(map(self._kind, self.program.loaders))
        for kind, loader in {self._kind(each): each for each in (*self.made, *evaluated)}.items():
            try:
                if kind not in read:
                    self.before_reading(loader, loader_class.__iter__.__wrapped__)
            except Rejected as reason:
                return str(reason)
        return self._of_other_datasets() if self._site else None

    def _of_other_datasets(self) -> str | None:
        """A loader's line may be given a dataset of another class: with other options, or in a later call."""
        data, where = self.torch.utils.data, self.program.edits.in_words(self._site)
        seen = {kind for loader in self.made for each in datasets_in(loader.dataset) for kind in type(each).__mro__}
        for kind in (each for each in _subclasses(data.Dataset) if each not in seen and places.is_own_class(each)):
            if not (self._takes_any or _is_alternative(kind, self._site)):
                continue
            later = f"the DataLoader at {where} is {'later ' * self._takes_any}given a {kind.__name__}"
            if lost := self._lost(Fetching(kind, None)):
                return f"if {later}, {lost}"
            if self.count > 1 and issubclass(kind, data.IterableDataset) and not places.anywhere(r"get_worker_info\("):
                return (
                    f"workers would repeat samples, if {later}. "
                    "Use `get_worker_info()` in that class to give each worker its own part"
                )
        return None

    def _kind(self, loader: Any) -> tuple[object, ...]:
        """Workers are taken to do the same to all loaders of one kind."""
        is_cut = readings.is_stream(self.torch, loader) and stream_ends.is_cut(loader)
        return (*map(type, datasets_in(loader.dataset)), loader.num_workers, is_cut)


class OneWorker(Workers):
    """It reads the dataset just as the program would, but beside the step."""

    name, words, fallback = "one_worker", "one loader worker and pinning", None

    @property
    def count(self) -> int:
        return 1


def _is_alternative(kind: type, own: places.Site | None) -> bool:
    """Whether the source picks the class on some condition or from a table, other than for a loader of its own."""
    for site in places.anywhere(rf"(?<!class )\b{kind.__name__}\b"):
        around = places.around(site)
        nodes = [node for statement in around[-1:] for node in ast.walk(statement)]
        is_picked = is_in_choice(around) or any(isinstance(node, (ast.Dict, ast.Return)) for node in nodes)
        if is_picked and (site == own or "DataLoader" not in map(last_name, nodes)):
            return True
    return False


def _subclasses(kind: Any) -> list[type]:
    return [each for direct in kind.__subclasses__() for each in (direct, *_subclasses(direct))]


FIXES = (Workers, OneWorker)
