"""Say where one subject's warps wait, and why."""

import msgspec

from gpuwhy.analysis.samples import folder
from gpuwhy.claims.facts import STALLS
from gpuwhy.collect.sample import STATUS
from gpuwhy.stages.task import Task


def run(task: Task) -> None:
    sampled = task.source("sample")
    status = sampled.json(STATUS)
    if not (status["fault"] or status["limit"]):
        content = msgspec.to_builtins(folder.read(sampled.whole()).stalls())
        task.attempt.write_json(STALLS, content | {name: status[name] for name in ("repetitions", "warmed")})
