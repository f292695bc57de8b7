from pathlib import Path

import numpy as np
from gpuwhy.analysis.selection import Captured, select
from gpuwhy.analysis.spans import Spans
from gpuwhy.formats.nsys_sqlite import Launch
from gpuwhy.study.resolve import resolve


def picked(scopes, kernels, **settings):
    """`kernels` holds a synthetic name, grid and duration for each launch."""
    study = resolve({"name": "s", "command": ["x"], "variants": {"a": None, "b": None}, **settings}, Path(), None)
    launches = [
        Launch(i * 1000, i * 1000 + ns, name, name, (grid, 1, 1), (32, 1, 1))
        for i, (name, grid, ns) in enumerate(kernels)
    ]
    whole = Spans(np.array([0]), np.array([10**9]))
    selection = select(
        study, [Captured(s, launches, whole, scope) for s, scope in zip(study.subjects, scopes, strict=True)]
    )
    return [(t.variant, t.name, t.grid[0], t.skip) for t, _ in selection.targets], selection.notes


KERNELS = [("big", 1, 5), ("small", 1, 9), *[("big", 64, 900)] * 3]


def test_the_heaviest_shape_is_profiled_in_every_variant_once_kernels_bound_one():
    assert picked(["host", "kernel"], KERNELS)[0] == [("a", "big", 64, 2), ("b", "big", 64, 2)]
    assert picked(["host", "transfer"], KERNELS)[0] == []


def test_the_study_may_name_the_kernels():
    targets, notes = picked(["kernel"] * 2, KERNELS, profile={"kernels": ["small", "absent"]})
    assert targets == [("a", "small", 1, 0), ("b", "small", 1, 0)]
    assert notes == ['No capture has a kernel called "absent" to profile.']


def test_a_collective_is_never_replayed():
    targets, notes = picked(["kernel"] * 2, [("ncclDevKernel_AllReduce", 1, 900)])
    assert targets == []
    assert "would hang" in notes[0]
