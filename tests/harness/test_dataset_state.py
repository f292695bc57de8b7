"""Each of a loader's workers has a copy of the dataset. These programs would notice that, or only seem to."""

import pytest
from support.dataset_programs import program
from support.step_programs import reading


def stream(start, numbers, end="pass"):
    made = "class Data(IterableDataset):\n    at, draws = 0, torch.Generator().manual_seed(0)\n"
    loop = f"        for i in {numbers}:\n            yield x[0] * i / 999 + torch.rand(8)\n"
    return f"{made}    def __iter__(self):\n        {start}\n{loop}        {end}\n"


CACHES = {
    "kept": {"fetch": "self.kept[i] = self.kept.get(i, 1)"},
    "slots": {"fetch": "self.slots[i] = 1"},
    "__getitem__": {"decorator": "@functools.lru_cache(None)"},
}
RECORDS = {
    "bad": {"fetch": "if i > 9999:\n            self.bad.append(i)", "late": "print(examples.bad)"},
    "SEEN": {"fetch": "note(i)", "late": "print(SEEN)"},
    "total": {"fetch": "self.total += 1", "method": "def summary(self):\n        return self.total"},
}
HARMLESS = {
    "plain": {},
    "opened on first use": {"fetch": "self.handle = self.handle or 1", "late": "print(examples.handle)"},
    "some open files": {"fetch": "self.kept[i % 30] = 1", "method": "def close(self):\n        print(self.kept)"},
    "a small cache": {"decorator": "@functools.lru_cache(32)"},
    "a local list": {"fetch": "bad = []; bad.append(i)", "late": "print(examples.bad)"},
    "shared counts": {"fetch": "self.counts[i] += 1", "each_step": "examples.counts[0] = 1"},
    "names of methods": {"fetch": "self.step += operator.add(1, 1); self.total += 1", "late": "print(operator)"},
    "has workers": {"keywords": "num_workers=1", **RECORDS["bad"]},
}
OWN_DRAWS = "torch.randint(999, (400,), generator=self.draws)"
GOING_ON = {
    "a place": stream("pass", "(setattr(self, 'at', self.at + 1) or self.at for _ in range(400))"),
    "a count of passes": stream("pass", "range(self.at, self.at + 40)", "self.at += 1"),
    "a generator": stream("pass", OWN_DRAWS),
    "a generator, by index": "class Data(Dataset):\n    draws = torch.Generator()\n    __len__ = lambda _: 400\n"
    "    def __getitem__(self, i):\n        return torch.rand(8, generator=self.draws)\n",
}
ONE, SLOW_FORK = {"apply": ["one_worker"]}, "import os; os.register_at_fork(before=lambda: time.sleep(0.5))"
MANY_CORES = "import os; os.sched_getaffinity = lambda _: range(64)\n"
SPLITS = "[DataLoader(each, 4) for each in (range(8), Data())][1]"
UNREAD = "validation = DataLoader(range(9999), collate_fn=note)\ndef report():\n    return SEEN"
PROGRAMS = {
    **{name: (program(**parts), {}) for name, parts in (CACHES | RECORDS | HARMLESS).items()},
    **{name: (reading(dataset), ONE) for name, dataset in GOING_ON.items()},
    "a generator, in one pass": (reading(GOING_ON["a generator"]).replace("for epoch in range(99)", "if 1"), ONE),
    "shuffled anew": (reading(stream("self.at = 0", "torch.randperm(400)")), ONE),
    "no guard": ("import multiprocessing; multiprocessing.set_start_method('spawn', True)\n" + program(), {}),
    "with workers": (program(late="examples.step = epoch"), {"apply": ["workers"]}),
    "with workers, recording": (program(**RECORDS["bad"]), {"apply": ["workers"]}),
    "many cores": (MANY_CORES + program(fetch="time.sleep(0.002)"), {}),
    "many cores, brief": (
        program(before="DataLoader(Subset(examples, range(8)), batch_size=4)"),
        {"apply": ["workers"], "known": {"most_workers": 3, "fetch_s": 0.01}},
    ),
    "one line, brief": (
        "torch.cuda.is_available = lambda: True\n"  # so that both are to be pinned
        + reading(GOING_ON["a generator, by index"].replace(", generator=self.draws", ""), SPLITS),
        {"apply": ["workers"], "known": {"most_workers": 3, "fetch_s": 0.01}},
    ),
    "never read": (program(before=UNREAD), {"apply": ["workers"]}),
    "slow to validate": (
        program(before=SLOW_FORK, each_step="i or list(DataLoader(range(2), num_workers=1))"),
        {"mode": "timing"},
    ),
    "slow to start": (program(keywords="num_workers=1", before=SLOW_FORK), {"mode": "timing"}),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_workers_are_tried_where_nothing_would_be_lost(ran, name):
    assert ran(name).step_ns and "workers" not in ran(name).obstacles


def test_they_start_anew_in_each_epoch(ran):
    assert ran("with workers").fault is None
    assert "num_workers=" in (line := ran("with workers").changed[-1]) and "persistent" not in line


@pytest.mark.parametrize("name", CACHES)
def test_a_dataset_that_keeps_its_samples_gets_no_workers(ran, name):
    assert ran(name).obstacles["workers"].startswith(f"the dataset keeps its samples in `{name}`")


@pytest.mark.parametrize("name", RECORDS)
def test_nor_does_one_that_records_what_the_program_reads_later(ran, name):
    assert f"adds to `{name}`" in ran(name).obstacles["one_worker"]


def test_such_workers_are_rejected_where_a_study_asks_for_them(ran):
    lines = ran("with workers, recording").folder.joinpath("project/train.py").read_text().splitlines()
    assert f"It is read at train.py:{len(lines)}." in ran("with workers, recording").fault


@pytest.mark.parametrize("name", GOING_ON)
def test_even_one_worker_is_rejected_where_each_epoch_would_repeat_the_first(ran, name):
    assert ran(name).fault.startswith("workers would give the same samples in each epoch")


@pytest.mark.parametrize("name", ["a generator, in one pass", "shuffled anew"])
def test_it_passes_where_none_would(ran, name):
    assert (ran(name).fault, ran(name).workers) == (None, 1)


def test_workers_that_would_run_the_script_again_are_not_tried(ran):
    assert '`if __name__ == "__main__":`' in ran("no guard").obstacles["workers"]


def test_starting_the_workers_counts_even_where_no_epoch_ended_meanwhile(ran):
    assert 0.5e9 / 250 <= ran("slow to start").epoch_ns < ran("slow to start").step_ns
    assert ran("slow to validate").epoch_ns == 0


def test_short_epochs_get_fewer_workers_than_there_are_cores(ran):
    """250 batches take 2 s or a little more. With 50 ms to start each worker, 6 or 7 are then quickest."""
    assert ran("many cores").most_workers == round((250 * ran("many cores").fetch_s / 0.05) ** 0.5) >= 6
    assert ran("many cores").most_workers < 16


def test_a_loader_that_is_through_before_its_workers_would_start_gets_none(ran):
    (added,) = (line for line in ran("many cores, brief").changed if line[0] == "+")
    assert "range(1000)" in added and "num_workers=3" in added


def test_a_line_that_makes_it_and_the_training_loader_gets_them(ran):
    assert "DataLoader(each, 4, pin_memory=True, num_workers=3)" in ran("one line, brief").changed[-1]


def test_a_loader_that_the_trial_never_reads_is_checked_too(ran):
    assert "adds to `SEEN`" in ran("never read").fault
