"""Each of a loader's workers has a copy of the dataset. These programs would notice that, or only seem to."""

import pytest
from support.step_programs import OPTIMIZER, UPDATE

DATA = """\
import functools, random, types
LEVEL, LIMIT, OPTIONS, SEEN = 1.0, 9, {{"level": 1.0}}, []
class Scale:
    def __init__(self):
        self.size = 1.0
    def __call__(self, sample):
        return sample * self.size * helper()
def helper():
    return LEVEL * OPTIONS["level"]
class Data(Dataset):
    def __init__(self, order):
        self.order, self.transform, self.kept, self.bad, self.handle = order, Scale(), {{}}, [], None
        self.counts = torch.zeros(200).share_memory_()
    def __len__(self):
        return len(self.order)
    {decorator}
    def __getitem__(self, i):
        {fetch}
        return self.transform(x[0]) * self.order[i] / 200
    {method}
order = list(range({length}))
examples = Data(order)
def score(batches):
    return sum(model(each).sum().item() for each in batches)
def train(feed):
    for i, batch in enumerate(feed):
        learn(model, batch); {update}
        {each_step}
model = net()
{optimizer}losses, loader = [], DataLoader({dataset}, batch_size=4, {keywords})
{before}
for epoch in range(99):
    train(loader)
    losses.append(epoch / len(loader)); print(f"{{examples}}", len(examples), LIMIT)
    if epoch == 98:
        {late}
"""
USUAL = dict.fromkeys(("fetch", "method", "each_step", "before", "late"), "pass") | {"decorator": "", "keywords": ""}


def program(**parts):
    return DATA.format(**USUAL | {"dataset": "examples", "length": 200} | parts, update=UPDATE, optimizer=OPTIMIZER)


CHANGES = {
    "an attribute": {"late": "examples.order = order[::-1]"},
    "a transform's attribute": {"late": "loader.dataset.transform.size *= 2"},
    "through a subset": {"dataset": "Subset(examples, range(200))", "late": "examples.transform = Scale()"},
    "a global": {"late": "LEVEL = 2.0"},
    "a global, in a function": {"before": "def harden():\n    global LEVEL\n    LEVEL = 2.0"},
    "a dict's item": {"late": "OPTIONS['level'] = 2.0"},
    "a list, in place": {"late": "random.shuffle(order)"},
    "by a method": {"method": "def grow(self):\n        self.order.extend([1])"},
    "by setattr": {"late": "setattr(examples, 'order', [1])"},
    "what collates": {"keywords": "collate_fn=lambda rows: torch.stack(rows)[:LIMIT]", "late": "LIMIT = 2"},
    "a pass inside a pass": {"each_step": "i == 999 and score(feed)"},
    "the same, by its global": {"each_step": "i == 999 and score(loader)"},
}
CACHES = {
    "kept": {"fetch": "self.kept[i] = self.kept.get(i, 1)"},
    "__getitem__": {"decorator": "@functools.lru_cache(None)"},
}
RECORDS = {
    "bad": {"fetch": "if i > 999:\n            self.bad.append(i)", "late": "print(examples.bad)"},
    "SEEN": {"fetch": "SEEN.append(i)", "late": "print(SEEN)"},
}
HARMLESS = {
    "plain": {},
    "opened on first use": {"fetch": "self.handle = self.handle or 1", "late": "print(examples.handle)"},
    "a few open files": {"fetch": "self.kept[i % 3] = 1", "method": "def close(self):\n        print(self.kept)"},
    "a local list": {"fetch": "bad = []; bad.append(i)", "late": "print(examples.bad)"},
    "shared counts": {"fetch": "self.counts[i] += 1", "late": "print(examples.counts)"},
}
KEEPING = {"apply": ["workers"], "known": {"may_keep_workers": True}}
PROGRAMS = {name: (program(**parts), {}) for name, parts in (CHANGES | CACHES | RECORDS | HARMLESS).items()} | {
    "long epochs": (program(length=20_000), {}),
    "no guard": ("import multiprocessing; multiprocessing.set_start_method('spawn', True)\n" + program(), {}),
    "with workers": (program(), KEEPING),
    "with workers, unknown": (program(), {"apply": ["workers"]}),
    "with workers, changed": (program(**CHANGES["an attribute"]), KEEPING),
    "with workers, recording": (program(**RECORDS["bad"]), {"apply": ["workers"]}),
    "own workers, recording": (program(keywords="num_workers=1", **RECORDS["bad"]), {}),
    "slow to start": (
        program(
            length=4000,
            keywords="num_workers=1",
            before="import os; os.register_at_fork(before=lambda: time.sleep(0.5))",
        ),
        {"mode": "timing"},
    ),
}


@pytest.mark.parametrize("name", [*CHANGES, "long epochs"])
def test_workers_do_not_live_on_where_that_may_change_the_samples_or_gains_nothing(ran, name):
    assert not ran(name).may_keep_workers
    assert "workers" not in ran(name).obstacles


@pytest.mark.parametrize("name", HARMLESS)
def test_they_do_where_nothing_else_changes_the_dataset(ran, name):
    assert ran(name).may_keep_workers
    assert "workers" not in ran(name).obstacles


@pytest.mark.parametrize(("name", "lives_on"), [("", True), (", unknown", False), (", changed", False)])
def test_the_patch_says_so(ran, name, lives_on):
    line = ran(f"with workers{name}").changed[-1]
    assert "num_workers=" in line
    assert ("persistent_workers=True" in line) == lives_on


@pytest.mark.parametrize("name", CACHES)
def test_a_dataset_that_keeps_its_samples_gets_no_workers(ran, name):
    assert ran(name).obstacles["workers"].startswith(f"the dataset keeps its samples in `{name}`")


@pytest.mark.parametrize("name", RECORDS)
def test_nor_does_one_that_records_what_the_program_reads_later(ran, name):
    assert f"adds to `{name}`" in ran(name).obstacles["one_worker"]


def test_such_workers_are_rejected_where_a_study_asks_for_them(ran):
    line = len(ran("with workers, recording").folder.joinpath("project/train.py").read_text().splitlines())
    assert f"It is read at train.py:{line}." in ran("with workers, recording").fault


def test_a_loader_that_has_workers_loses_nothing_by_more(ran):
    assert "workers" not in ran("own workers, recording").obstacles


def test_workers_that_would_run_the_script_again_are_not_tried(ran):
    assert '`if __name__ == "__main__":`' in ran("no guard").obstacles["workers"]


def test_starting_the_workers_counts_even_where_no_epoch_ended_meanwhile(ran):
    assert 0.5e9 / 1000 <= ran("slow to start").epoch_ns < ran("slow to start").step_ns
