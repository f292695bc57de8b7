"""Time all the variants of one case, with no profiler, until their comparisons are settled."""

from gpuwhy.claims.facts import so_far
from gpuwhy.claims.stopping import is_settled
from gpuwhy.collect.timing import first_look, timing
from gpuwhy.files import Json
from gpuwhy.stages.measuring import Measuring


def run(task: Measuring) -> None:
    study, check = task.study, task.run.check
    subjects = [task.gated(subject) for subject in task.job.subjects]

    def has_enough(processes: list[Json]) -> bool:
        look = first_look(study.timing, processes)
        facts = {s.subject.variant: so_far(s.subject, s.gate.json("gate.json"), processes, look) for s in subjects}
        return is_settled(study, facts, check["threshold"] if check else None)

    timing(task.context, subjects, has_enough, task.run.set_aside.get(task.job.name, 0))
