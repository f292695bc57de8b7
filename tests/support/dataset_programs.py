"""A training loop over a dataset, with places for a test to add its own lines."""

from support.step_programs import OPTIMIZER, UPDATE

DATA = """\
import functools, operator
from threading import Thread, Timer
SEEN = []
class Lazy:
    __slots__ = ()
    def __getattr__(self, name):
        raise KeyError(name)
class Options(dict):
    values = []
class Memory:
    def push(self, item): ...
def note(i):
    SEEN.append(i)
class Data(Dataset):
    def __init__(self):
        self.index = [[[at] * 20 for at in range(20)] for _ in range(20)]
        self.odd, self.total, self.memory = (Lazy(), Options(a=1)), torch.zeros(()), Memory()
        self.kept, self.slots, self.bad, self.step = {{}}, [None] * 2000, [], 0
        self.handle, self.counts = None, torch.zeros(2000).share_memory_()
    def __len__(self):
        return 2000
    {decorator}
    def __getitem__(self, i):
        {fetch}
        return x[0] * i / 2000
    {method}
examples, model, losses = Data(), net(), []
{optimizer}loader = DataLoader(Subset(examples, range(1000)), batch_size=4, {keywords})
{before}
for epoch in range(99):
    for i, batch in enumerate(loader):
        learn(model, batch); {update}; losses.append(i)
        {each_step}
    {late}
"""
USUAL = dict.fromkeys(("fetch", "method", "each_step", "before", "late"), "pass") | {"decorator": "", "keywords": ""}


def program(**parts):
    return DATA.format(**USUAL | parts, update=UPDATE, optimizer=OPTIMIZER)
