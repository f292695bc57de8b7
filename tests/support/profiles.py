"""Real launches, from the kernel studies' recordings on an H100."""

import json
from dataclasses import replace
from functools import cache

from gpuwhy import bundled
from gpuwhy.evidence import tarball
from gpuwhy.formats.ncu import ncu_rep


@cache
def recorded(study):
    """By the label of its job, such as `runs-run-8`, each profiled launch."""
    found = {}
    for name, content in tarball.members(bundled.RECORDINGS / f"{study}.tar.xz"):
        if "/profile/" in name and name.endswith("/kernels.json"):
            label = name.split("/")[-3].rpartition("-")[0]
            (found[label],) = ncu_rep.launches(json.loads(content.read())["kernels"])
    return found


def launch(study, variant):
    (found,) = (each for label, each in recorded(study).items() if label.startswith(variant))
    return found


def changed(launch, values):
    """A synthetic launch: a real one with some metrics replaced, or removed by None."""
    return replace(launch, metrics={k: v for k, v in {**launch.metrics, **values}.items() if v is not None})
