"""The gate of a variant that has `steps`. Starting the program is most of the cost, so this one process does it all.

It times the steps, which only screens the variant; traces a few; and checks the numbers.
"""

import math
import re
import shutil
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from statistics import fmean, pstdev

from gpuwhy.collect import jit, ranks
from gpuwhy.collect.clean_kineto import clean_kineto
from gpuwhy.collect.context import Built, Context, Gated
from gpuwhy.collect.environment import environment
from gpuwhy.collect.launch import launch
from gpuwhy.collect.operators import TRACE, is_users_file
from gpuwhy.evidence.scrub import Scrubber
from gpuwhy.formats.steps_json import Found
from gpuwhy.harness import fixes, protocol
from gpuwhy.harness.steps import pasting
from gpuwhy.harness.steps.usage import MOST_OBSERVING
from gpuwhy.study.model import Subject, Timing
from gpuwhy.toolchain import keeper

REPETITIONS = 5
_OUTSIDE = re.compile(r'^((?:---|\+\+\+) "?(?:\.\./)+)(.*)', re.MULTILINE)
# A fix may change the random draws, so the loss may be this much higher over the later steps: whichever is the most.
OF_LOSS, OF_SPREAD, OF_FIRST_LOSS = 0.1, 2.0, 0.001
LEAST_LOSSES = 6
EARLIER_RANK_NS = 1000 * 10**9  # no rank's trace begins so long before the first rank's


def gate(context: Context, built: Built, unchanged: Gated | None = None, baseline: Gated | None = None) -> None:
    """`unchanged` has no fixes, and `baseline` is what this variant adds its own to. The first variant has neither."""
    attempt, subject = context.attempt, built.subject
    checked = _checked(subject, baseline)
    before = replace(unchanged.found if unchanged else Found(), is_checked=bool(checked))
    before = before if subject.only_applies else replace(before, loop=None)  # another command may have other lines
    with jit.working_copy(context, built, baseline) as cache:
        env = environment(context, subject) | (cache.variables if cache else {})
        start = partial(launch, context, built, "gate", warmups=Timing.warmups, repetitions=REPETITIONS, env=env)
        run = start(known=before)
        if run.found and not run.fault and (run.found.observer_share or 0) > MOST_OBSERVING:
            with keeper.observing(None):
                run = start(known=before)
        cached = cache.keep(context, built) if cache else {}
    assert run.found is not None
    found, fault = run.found, run.fault
    if cache and baseline and baseline.found.compilations and found.compilations:
        found = replace(found, spared_ns=max(baseline.found.first_warm_up_ns - found.warm_up_ns, 0))
    if subject.apply and not fault:
        rise, fault = _worst_rise(found, before)
        found = replace(found, differences=checked | found.differences | ({} if rise is None else {"loss": rise}))
    if (patch := run.folder / protocol.PATCH).exists() and patch.stat().st_size:
        shutil.copyfile(patch, attempt.private(protocol.PATCH))
        changes = (run.folder / protocol.CHANGES).read_text("utf-8", "replace")
        found = replace(found, changes=cleaned_changes(changes, attempt.scrubber))
        to_paste = run.folder / protocol.TO_PASTE
        is_whole = to_paste.stat().st_size and not (found.by_hand or fixes.is_control(subject.apply))
        if is_whole and pasting.fits(to_paste, context.folder(subject)):
            shutil.copyfile(to_paste, attempt.private(protocol.TO_PASTE))
    if not fault:
        _keep_traces(context, subject, run.folder, found)
    if any(attempt.scrubber.secrets.text(code) != code for *_, code in (*found.own_attention, *found.uploads)):
        found = replace(found, own_attention=[], uploads=[])  # later processes run that code, so it can't be cleaned
    by_hand = list(map(attempt.scrubber.text, found.by_hand))
    obstacles = {name: attempt.scrubber.text(reason) for name, reason in found.obstacles.items()}  # they name files
    attempt.write_json(
        "gate.json",
        {
            "status": "failed" if fault else "passed" if found.has_pytorch else "none",
            "detail": fault and attempt.scrubber.text(fault),
            "reference": "unchanged",
            "harness": run.report is not None,
            "steps": asdict(replace(found, fault=None, by_hand=by_hand, obstacles=obstacles)),
            **cached,
        },
    )


def _checked(subject: Subject, baseline: Gated | None) -> dict[str, float]:
    """What the baseline's check found, if no further fix changes a model. A second could take as long as compiling."""
    if not baseline or baseline.failed or not (subject.only_applies and baseline.subject.only_applies):
        return {}
    known, others = fixes.load(), set(subject.apply) ^ set(baseline.subject.apply)
    if any(known[fixes.parse(word)[0]].changes_outputs for word in others):
        return {}
    return {what: moved for what, moved in baseline.found.differences.items() if what != "loss"}


def cleaned_changes(changes: str, scrubber: Scrubber) -> str:
    """The way to a file outside the folder may lead through the user's home. The code keeps all but its secrets."""
    return _OUTSIDE.sub(lambda found: found[1] + scrubber.text(found[2]), scrubber.secrets.text(changes))


def _keep_traces(context: Context, subject: Subject, run: Path, found: Found) -> None:
    """The ranks share a clock, so their traces get one origin."""
    attempt, is_users, origins = context.attempt, partial(is_users_file, context, subject, ()), list[int]()

    def origin(first_ns: int) -> int:
        origins.append(first_ns - EARLIER_RANK_NS * bool(found.ranks))
        return origins[0]

    traces = {ranks.trace_name(each.rank): ranks.folder_of(run, each.rank) for each in found.ranks}
    for name, folder in (traces or {TRACE: run}).items():
        if (raw := folder / protocol.OPERATORS).exists():
            (attempt.folder / name).parent.mkdir(exist_ok=True)
            lines = next(folder.glob(protocol.LINES), None)
            clean_kineto(raw, attempt.folder / name, attempt.scrubber.symbol, is_users, True, origin, lines)


def _worst_rise(new: Found, old: Found) -> tuple[float | None, str | None]:
    """Each rank has its own batches, so its loss is held to that of the same rank."""
    before = {each.rank: each.losses for each in old.ranks}
    pairs = {f" (rank {each.rank})": (each.losses, before.get(each.rank, [])) for each in new.ranks}
    pairs = pairs or {"": (new.losses, old.losses)}
    found = {where: loss_rise(*(list(map(float, each)) for each in pair)) for where, pair in pairs.items()}
    faults = (fault + where for where, (_, fault) in found.items() if fault)
    return max((rise for rise, _ in found.values() if rise is not None), default=None), next(faults, None)


def loss_rise(new: list[float], old: list[float]) -> tuple[float | None, str | None]:
    """Over the later half of the steps that both took: by what share the loss is higher, and if that is too much."""
    if (count := min(len(new), len(old))) < LEAST_LOSSES or not all(map(math.isfinite, old)):
        return None, None
    if not all(map(math.isfinite, new)):
        return None, "the loss is no longer a finite number"
    ours, theirs = fmean(new[count // 2 : count]), fmean(late := old[count // 2 : count])
    rise = (ours - theirs) / abs(theirs) if theirs else None
    if ours - theirs <= max(OF_LOSS * abs(theirs), OF_SPREAD * pstdev(late), OF_FIRST_LOSS * abs(old[0])):
        return rise, None
    return rise, f"over backward passes {count // 2 + 1} to {count}, the loss is {ours:.4g}, and was {theirs:.4g}"
