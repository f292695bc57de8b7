"""The causes that any CUDA program can have, in PyTorch's words. The traces are synthetic."""

import pytest
from support.synthetic import US
from support.training_loop import MS, Loop, only


def waiting(*waits):
    """Each wait is a function and an operator. It follows a long kernel, and slow dispatch follows it."""

    def step(p, _):
        for layer in range(4):
            p.launch(2 * MS)
            for function, operator, layers in waits:
                if layer in layers:
                    with p.frame(function):
                        p.read(operator)
            for _ in range(30):
                p.launch(2 * US, inside=25 * US)
        p.launch(20 * MS if len(waits) > 2 else MS)

    return Loop(step)


ITEM, MASK = ("train.py(5): log", "aten::item"), ("model.py(8): route", "aten::index")


def syncs(diagnosis):
    return [finding for finding in diagnosis.findings if finding.cause == "blocking_sync"]


def test_each_site_has_the_saving_of_its_own_removal(tmp_path):
    item, mask = (*ITEM, [0]), (*MASK, [1, 2, 3])
    slow = waiting(item, mask)
    first, second = syncs(slow.diagnosed(tmp_path))
    assert (first.site, second.site) == ("model.py:8 (route)", "train.py:5 (log)")
    assert "indexing with a mask" in first.summary
    assert "`.item()`" in second.summary
    assert first.saving == pytest.approx(slow.saving(waiting(item)), abs=0.05)
    assert second.saving == pytest.approx(slow.saving(waiting(mask)), abs=0.05)


def test_sites_that_only_pay_together_are_one_finding(tmp_path):
    slow = waiting((*ITEM, range(4)), (*MASK, range(4)))
    (found,) = syncs(slow.diagnosed(tmp_path))
    assert all(words in found.summary for words in ("`.item()`", "mask", "together"))
    assert found.saving == pytest.approx(slow.saving(waiting()), abs=0.07)
    assert found.options[0].saving < 0.03


def test_one_item_that_costs_nothing_is_not_blamed(tmp_path):
    def step(p, _):
        p.layers()
        p.read()

    assert Loop(step).diagnosed(tmp_path).findings == []


def emptying(empties):
    def step(p, _):
        for _ in range(5):
            if empties:
                with p.op("aten::empty"):
                    p.api("cudaMalloc", 2 * MS)
            p.launch(MS)
        p.read()
        with p.frame("train.py(12): tidy"), p.frame("torch/cuda/memory.py(216): empty_cache"):
            for _ in range(5 * empties):
                p.free_memory(MS)

    return Loop(step)


@pytest.mark.parametrize(("stacks", "site"), [(True, "train.py:12 (tidy)"), (False, None)])
def test_dropping_empty_cache_also_drops_the_allocations_after_it(tmp_path, stacks, site):
    found = only(emptying(True).diagnosed(tmp_path, stacks), "allocation")
    assert ("empty_cache" in found.summary, found.site) == (True, site)
    assert found.saving == pytest.approx(emptying(True).saving(emptying(False)), abs=0.02)


def uploading(pinned):
    def step(p, _):
        with p.frame("train.py(4): feed"):
            p.to_gpu([64, 3, 512, 512], pinned)
            p.to_gpu([64], pinned)
        p.layers()
        p.read()

    return Loop(step)


def test_a_pageable_copy_names_its_tensor(tmp_path):
    found = only(uploading(False).diagnosed(tmp_path), "pageable_copy")
    assert found.summary.startswith("A float32 tensor of shape [64, 3, 512, 512] is copied to the GPU")
    assert (found.site, "non_blocking=True" in found.code) == ("train.py:4 (feed)", True)
    assert found.saving > 0.25
