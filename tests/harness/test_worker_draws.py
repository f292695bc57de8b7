"""Loader workers must not repeat what a collate_fn or a worker_init_fn draws or counts. All run on the CPU."""

import pytest
from support.step_programs import WORKERS, indexed, reading, stream

PLAIN, NOISY = (
    indexed("x[0] * i / 200"),
    "import random\n" + indexed("x[0] * i / 200 + random.random() + torch.rand(1)"),
)
COLLATOR = """\
import types
class Whole(torch.Tensor):
    flatten = None
class Collator:
    draws, step = torch.Generator().manual_seed(0), 0
    def __call__(self, rows):
        {}
        rows = torch.stack(rows)
        return {}
"""
OWN = "rows + torch.rand(rows.shape, generator=self.draws) + torch.rand(1)"
# As Hugging Face's does, where it is given a seed.
SEEDING = "if (info := get_worker_info()) and not self.step: self.step = self.draws.manual_seed(info.{})"
UNUSUAL = {
    "sparse": "torch.sparse_coo_tensor([[0], [0]], [1.0], (10**7, 10**7))",
    "nested": "torch.nested.nested_tensor([x[0], x[0, :2]], layout=torch.jagged)",
    "a subclass": "x.as_subclass(Whole)",
}
BY_SEED = "DataLoader(Data(), 4, generator=torch.Generator(), worker_init_fn=lambda k: random.seed({}))"


def collated(first, result, data=PLAIN):
    return reading(data + COLLATOR.format(first, result), "DataLoader(Data(), 4, collate_fn=Collator())")


HARMED = {
    "own generator": (collated("pass", OWN), "repeat each other's random draws"),
    "seeded by its number": (collated(SEEDING.format("id"), OWN), "same samples in each epoch, since its `collate_fn`"),
    "of a stream": (collated("pass", OWN, stream("range(k, 200, n)")), "same samples in each epoch"),
    "a curriculum": (collated("self.step += 1", "rows * (self.step < 9999)"), "would count `step` by itself"),
    "beside PyTorch's": (
        reading(indexed("x[0] * i / 200 + torch.rand(8, generator=self.draws) + torch.rand(1)")),
        "a copy of the generator in Data",
    ),
    "one seed for all": (
        reading(NOISY, BY_SEED.format("0")).replace("for epoch in range(99)", "if True"),
        "always gives them the same seeds",
    ),
    "fixed seeds": (reading(NOISY, BY_SEED.format("k")), "always gives them the same seeds"),
    "only here": (collated("assert not get_worker_info(), 'no CUDA'", "rows"), "make a batch: AssertionError: no CUDA"),
}
SOUND = {
    "PyTorch's generator": collated("pass", "rows + torch.rand(1)"),
    "seeded in each epoch": collated(SEEDING.format("seed"), OWN),
    "seeded as its worker is": collated(SEEDING.replace("info.{}", "torch.initial_seed()"), OWN),
    "it changes its rows": collated("rows[0] = rows[0] + 1", "rows"),
    "it counts for a log": collated("self.step += 1; self.step % 9999 or print(self.step)", "rows"),
    "an object": collated("pass", "types.SimpleNamespace(rows=rows)").replace("model, batch", "model, batch.rows"),
    **{
        name: collated("pass", f"rows, {more}").replace("model, batch", "model, batch[0]")
        for name, more in UNUSUAL.items()
    },
    "new seeds": reading(NOISY, BY_SEED.format("torch.initial_seed()")),
    "unused seeds": reading("import random\n" + PLAIN, BY_SEED.format("k")),
}
PROGRAMS = {name: (text, WORKERS) for name, text in (SOUND | {name: each[0] for name, each in HARMED.items()}).items()}


@pytest.mark.parametrize("name", HARMED)
def test_workers_are_rejected(ran, name):
    assert HARMED[name][1] in ran(name).fault


@pytest.mark.parametrize("name", SOUND)
def test_workers_pass(ran, name):
    assert ran(name).fault is None and ran(name).workers >= 2
