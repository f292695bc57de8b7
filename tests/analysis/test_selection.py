from pathlib import Path

import numpy as np
from gpuwhy.analysis.selection import Captured, select
from gpuwhy.analysis.spans import Spans
from gpuwhy.formats.traces.launches import Launch
from gpuwhy.study.resolve import resolve


def picked(scopes, kernels, **settings):
    """`kernels` holds a synthetic name, grid and duration for each launch."""
    study = resolve({"name": "s", "command": ["x"], "variants": {"a": None, "b": None}, **settings}, Path())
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


def test_a_kernel_that_grew_is_profiled_only_where_it_grew_and_in_the_baseline():
    times = {"base": (900, 50, 1), "noisy": (990, 55, 9), "slow": (900, 400, 1), "quick": (500, 50, 1)}
    data = {"name": "s", "command": ["x"], "variants": dict.fromkeys(times), "profile": {"pick": "grown"}}
    study, whole = resolve(data, Path()), Spans(np.array([0]), np.array([10**9]))
    captures = [
        Captured(
            subject,
            [Launch(0, ns, name, name, (1, 1, 1), (32, 1, 1)) for name, ns in zip("abc", each, strict=True)],
            whole,
            "kernel",
        )
        for subject, each in zip(study.subjects, times.values(), strict=True)
    ]
    targets = select(study, captures).targets
    assert [(target.variant, target.name) for target, _ in targets] == [("slow", "b"), ("base", "b")]
    assert "grew from 50 ns in base to 400 ns in slow" in targets[0][1]
