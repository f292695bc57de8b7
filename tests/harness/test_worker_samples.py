"""Loader workers must give the samples that one process would. The programs run on the CPU."""

from textwrap import indent

import pytest
from support.step_programs import WORKERS, indexed, reading, stream

RECORDS = "import os\nopen('records', 'wb').write(bytes(range(200)) * 999)\nfile = open('records', 'rb')\n"
SEEKING = "(file.seek(i * 999), torch.full((8,), file.read(1)[0] / 200))[1]"
SERVER = """\
import socket, threading
link, server = socket.socketpair()
threading.Thread(target=lambda: [server.send(server.recv(1)) for _ in range(9999)], daemon=True).start()
"""
# Stand-ins for a stream of Hugging Face's, which splits itself among the workers.
HUB = """\
import sys, types
sys.modules["datasets.iterable_dataset"] = types.ModuleType("datasets.iterable_dataset")
class SkipExamplesIterable: ...
class Stream(IterableDataset):
    def __init__(self, steps=()):
        self._ex_iterable = steps
    def state_dict(self): ...
    def skip(self, count):
        return self
    def __iter__(self):
        k, n = (info.id, info.num_workers) if (info := get_worker_info()) else (0, 1)
        return (torch.full((8,), i / 200) for i in range(k, 200, n))
class Packed(IterableDataset):
    def __init__(self):
        self.rows = Stream()
    def __iter__(self):
        return iter(self.rows.skip(10))
whole, cut = Stream(), Stream([SkipExamplesIterable()])
"""
UNSHARDED = stream("range(200)").replace("Data(", "Later(") + indexed("x[0] * i / 200")
IN_TRAINER = """\
class Trainer:
    def train(self):
        self.accelerator, self.eval_dataset = None, {"held out": Later()}
        exec(LOOP)
"""
# Each stream is too long to read to its end. Of `n` workers, this one is `k`. A > stands for a level of indent.
SPLIT = "k, n = (info.id, info.num_workers) if (info := get_worker_info()) else (0, 1)\n"
COUNTED = {
    "in a range": "for _ in range(10**7):\n>yield torch.randn(8)",
    "handed on": "return (torch.randn(8) for _ in range(10**7))",
    "by a break": "for i in itertools.count():\n>if 10**7 <= i: break\n>yield torch.randn(8)",
    "by its library": "while True:\n>yield torch.randn(8)",
    "split, and then capped": f"{SPLIT}given = 0\nfor i in range(k, 10**8, n):\n>yield x[0] * i / 9\n>given += 1\n"
    ">if 10**7 <= given: return",
    "split, and then sliced": f"{SPLIT}return itertools.islice((x[0] * i / 9 for i in range(k, 10**8, n)), 10**7)",
    "each image": "for image in [x] * 99:\n>for _ in range(10**5):\n>>yield torch.randn(8)",
}
UNCOUNTED = {
    "shared out": f"{SPLIT}each = 10**7 // n\nfor _ in range(each):\n>yield torch.randn(8)",
    "picked by its index": f"{SPLIT}for i in range(10**7):\n>if i % n == k: yield x[0] * i / 9",
    "in chunks": "while True:\n>for i in range(9):\n>>if 3 < i: break\n>>yield torch.randn(8)",
    "for some epochs": f"{SPLIT}for epoch in range(9):\n>for i in range(k, 10**7, n):\n>>yield x[0] * i / 9",
}
SHARDS = (
    f"{SPLIT}shards = list(range(8))\n{{}}\n{{}}\nfor s in shards:\n>for i in range(10**6):\n>>yield x[0] * s + i / 9"
)
SHUFFLING, TAKING = "random.shuffle(shards)", "shards = shards[k::n]"
UNCOUNTED["split, and then shuffled"] = SHARDS.format(TAKING, SHUFFLING)
LONG = COUNTED | UNCOUNTED | {"shuffled, and then split": SHARDS.format(SHUFFLING, TAKING)}


def long_stream(name):
    kept = "    def __init__(self):\n        self.pipeline, self.nsamples = [], 10**7\n" * (name == "by its library")
    body = indent(LONG[name].replace(">", "    "), " " * 8)
    return f"import random\nclass Data(IterableDataset):\n{kept}    def __iter__(self):\n{body}\n"


PROGRAMS = {
    **{name: (reading(long_stream(name)), WORKERS) for name in LONG},
    "a brief loader": (
        "model = net()\nfor _ in range(99):\n    for batch in DataLoader(x, 4):\n        model(batch)\n",
        {"apply": ["workers"], "known": {"most_workers": 2, "fetch_s": 1e-4}},
    ),
    "sharded": (reading(stream("range(k, 200, n)")), WORKERS),
    "unsharded": (reading(stream("range(200)")), WORKERS),
    "endless, augmented": (reading(stream("itertools.count()", "i / 200 + torch.rand(8)")), WORKERS),
    "endless draws": (reading(stream("itertools.count()", "torch.randn(8)")), WORKERS),
    "remainder": (reading(stream("range(k * (101 // n), (k + 1) * (101 // n))")), WORKERS),
    "own generator": (reading(indexed("torch.randn(8, generator=self.draws)")), WORKERS),
    "own noise": (reading(indexed("i / 200 + torch.randn(8, generator=self.draws)")), WORKERS),
    "noise": (reading(indexed("i / 200 + torch.randn(8)"), "DataLoader(Data(), batch_size=None)"), WORKERS),
    "constant": (reading(indexed("torch.ones(8)"), "DataLoader(Data(), 4, False, None, None, 0)"), WORKERS),
    "shared file": (RECORDS + reading(indexed(SEEKING)), WORKERS),
    "shared file, one worker": (RECORDS + reading(indexed(SEEKING)), {"apply": ["one_worker"]}),
    "shared stream": (RECORDS + reading(stream("iter(lambda: file.read(1)[0], None)")), WORKERS),
    "shared connection": (SERVER + reading(indexed("x[0] * link.send(bytes([i])) * link.recv(1)[0] / 200")), WORKERS),
    "idle connection": (SERVER + reading(indexed("x[0] * i / 200")), WORKERS),
    "placed reads": (RECORDS + reading(indexed("x[0] + os.pread(file.fileno(), 1, i)[0] / 200")), WORKERS),
    "logged reads": ("log = open('log', 'w+')\n" + reading(indexed("print(i, file=log, flush=True) or x[0]")), WORKERS),
    "whole stream": (reading(HUB, "DataLoader(whole, 4)"), WORKERS),
    "cut stream": (reading(HUB, "DataLoader(cut, 4)"), WORKERS),
    "cut stream, one worker": (reading(HUB, "DataLoader(cut, 4)"), {"apply": ["one_worker"]}),
    "cut as it is read": (reading(HUB, "DataLoader(Packed(), 4)"), WORKERS),
    "cut for validation": (reading(HUB + "later = DataLoader(cut, 4)\n", "DataLoader(whole, 4)"), WORKERS),
    "saved position": (reading(HUB, "DataLoader(whole, 4)") + "whole.state_dict()\n", {"apply": ["one_worker"]}),
    "saved in another file": (
        "open('saving.py', 'w').write('save = lambda dataset: dataset.' 'state_dict()'); import saving\n"
        + reading(HUB, "DataLoader(whole, 4)"),
        {"apply": ["one_worker"]},
    ),
    "unsharded validation": (reading(UNSHARDED + "later = DataLoader(Later(), 4)\n"), WORKERS),
    "sharded validation": (
        reading(UNSHARDED.replace("range(200)", "range(k, 200, n)") + "later = DataLoader(Later(), 4)\n"),
        WORKERS,
    ),
    "unsharded evaluation": (f"{UNSHARDED}{IN_TRAINER}LOOP = {reading('')!r}\nTrainer().train()\n", WORKERS),
    "unsharded, one worker": (reading(stream("range(200)")), {"apply": ["one_worker"]}),
}


@pytest.mark.parametrize(
    "name",
    [
        *("sharded", "endless draws", "constant", "noise", "placed reads", "logged reads", "idle connection"),
        *("whole stream", "sharded validation", *UNCOUNTED),
    ],
)
def test_workers_pass_where_they_give_what_one_process_would(ran, name):
    assert ran(name).fault is None
    assert ran(name).workers >= 2


@pytest.mark.parametrize(
    ("name", "harm"),
    [
        *((name, "repeat samples") for name in ("unsharded", "endless, augmented", "own generator")),
        *((name, "repeat samples") for name in ("unsharded validation", "unsharded evaluation")),
        *((name, "give other samples") for name in ("cut stream", "cut as it is read", "cut for validation")),
        ("own noise", "repeat each other's random draws"),
        ("remainder", "drop"),
        ("shuffled, and then split", "repeat some samples and drop others"),
        *((name, "make each epoch several times as long") for name in COUNTED),
        *((name, "read wrong samples") for name in ("shared file", "shared file, one worker", "shared stream")),
        ("shared connection", "read wrong samples, since a connection"),
    ],
)
def test_workers_that_would_repeat_drop_or_spoil_samples_are_rejected(ran, name, harm):
    assert ran(name).fault.startswith(f"workers would {harm}")


@pytest.mark.parametrize("name", ["unsharded, one worker", "cut stream, one worker"])
def test_one_worker_passes_where_two_would_give_other_samples(ran, name):
    assert (ran(name).fault, ran(name).workers) == (None, 1)


def test_no_worker_is_added_where_the_streams_position_is_saved(ran):
    assert ran("saved position").fault.startswith("train.py:35 would save the start of the stream")
    assert ran("saved in another file").fault.startswith("saving.py:1 would save the start of the stream")


def test_workers_that_no_loader_is_worth_are_refused_with_that_reason(ran):
    assert "takes less time than the workers would to start" in ran("a brief loader").fault
