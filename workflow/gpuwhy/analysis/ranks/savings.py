"""What each cause's fix saves the whole job. A fix on one rank saves only what the other ranks allow."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuwhy.analysis.ranks.job import Job
from gpuwhy.analysis.ranks.rank import Fixed, Found
from gpuwhy.analysis.timeline import causes
from gpuwhy.analysis.timeline.cause import Predicted
from gpuwhy.analysis.timeline.loader_pace import Pace
from gpuwhy.analysis.timeline.result import Finding
from gpuwhy.analysis.timeline.savings import LEAST_RANGED
from gpuwhy.formats.traces.trace import Ints

LEAST_OF_MOST = 0.25  # a rank is named for a fix if that saves it this share of what it saves any rank


def findings(job: Job, pace: Pace) -> list[Finding]:
    """The largest first, however small."""
    predicted = [(name, pace.limit(each, job.time_ns)) for name, each in _of_ranks(job)]
    for name, cause in causes.load().items():
        predicted += [(name, each) for each in cause.of_job(job)] if cause.of_job else []
    # Workers that set one rank's pace set the job's, until they are mended themselves.
    is_paced = any(each.sets_pace for _, each in predicted)
    found = [
        _finding(job, pace, name, each if not is_paced or each.sets_pace or name == "straggler" else each.at_most(0))
        for name, each in predicted
    ]
    return sorted(found, key=lambda each: (-round(each.saving, 2), each.cause != "straggler"))


def _finding(job: Job, pace: Pace, name: str, found: Predicted) -> Finding:
    cause, whole_ns = causes.load()[name], job.time_ns * (1 + pace.beside)
    saving = found.saved_ns / whole_ns
    doubt = cause.error(saving) * (saving >= LEAST_RANGED)
    return Finding(
        cause=name,
        saving=saving,
        saved_ns=found.saved_ns,
        scope=cause.scope,
        summary=found.summary,
        fix=found.fix or cause.fix,
        site=found.site,
        code=found.code,
        options=[replace(each, saving=each.saved_ns / whole_ns) for each in found.options],
        saving_low=saving - doubt if doubt else None,
        saving_high=saving + doubt if doubt else None,
        apply=found.apply,
        ranks=[job.numbers[rank] for rank in found.ranks] or job.numbers,
    )


def _of_ranks(job: Job) -> Iterator[tuple[str, Predicted]]:
    """The causes that one trace shows. Each fix is made on all ranks that have its cause, as a change of code is."""
    seen: dict[str, dict[int, list[Found]]] = defaultdict(lambda: defaultdict(list))
    for rank, each in enumerate(job.ranks):
        for found in each.found:
            seen[found.cause][rank].append(found)
    for cause, by_rank in seen.items():
        has_sites = any(len(each) > 1 for each in by_rank.values())
        by_site: dict[str | None, dict[int, Found]] = defaultdict(dict)
        for rank, every in by_rank.items():
            for found in every:
                by_site[found.predicted.site if has_sites else None].setdefault(rank, found)
        for alike in by_site.values():
            yield cause, _together(job, alike)


def _together(job: Job, alike: dict[int, Found]) -> Predicted:
    """In the words of the rank that gains most."""
    gains = {rank: found.fixes[0].saved_ns for rank, found in alike.items()}
    lead = max(gains, key=gains.__getitem__)
    said = alike[lead].predicted
    saved = []
    for position, name in enumerate(_names(said)):
        fixes = {
            rank: found.fixes[names.index(name) if name in names else 0]
            for rank, found in alike.items()
            if name in (names := _names(found.predicted)) or not position
        }
        saved.append(_saved_ns(job, fixes))
    ranks = tuple(rank for rank, gain in gains.items() if gain >= min(LEAST_OF_MOST * gains[lead], gains[lead]))
    where = f"On rank {job.numbers[lead]}{', for example' * (len(ranks) > 1)}: " * (len(ranks) < len(job.ranks))
    summary = said.summary if job.ranks[lead].on_gpu else said.summary.replace(" No kernel is launched meanwhile.", "")
    options = tuple(replace(each, saved_ns=ns) for each, ns in zip(said.options, saved[1:], strict=True))
    return replace(said, saved_ns=saved[0], summary=where + summary, options=options, ranks=ranks)


def _names(found: Predicted) -> list[str | int]:
    """What tells a fix and its options apart, on any rank. Their words and their order may differ between ranks."""
    return [found.apply or 0, *(each.apply or position for position, each in enumerate(found.options, 1))]


def _saved_ns(job: Job, fixes: dict[int, Fixed]) -> int:
    def changed(name: str) -> list[Ints]:
        changes = {rank: change for rank, fix in fixes.items() if (change := getattr(fix, name))}
        return [own + changes[rank].values() if rank in changes else own for rank, own in enumerate(job.weights.own)]

    if all(fix.saved_ns <= 0 for fix in fixes.values()):
        return 0
    saved_ns = job.saved_ns(own=changed("change"))
    if any(fix.instead_of for fix in fixes.values()):
        saved_ns -= job.saved_ns(own=changed("instead_of"))
    # A cause may know of a limit that no edge holds, such as the pace of a loader's workers.
    pace_ns = job.pace.sum(1)
    least_ns = np.max([pace_ns[rank] - fix.saved_ns * job.steps / job.ranks[rank].steps for rank, fix in fixes.items()])
    return max(min(saved_ns, round(job.time_ns - least_ns)), 0)
