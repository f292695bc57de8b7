"""Sum up a study of an unchanged program: each fix that was tried, the totals, and what is left."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from gpuwhy.analysis.ranks.result import JobDiagnosis
from gpuwhy.analysis.timeline import causes
from gpuwhy.analysis.timeline.result import Diagnosis, Finding, Option
from gpuwhy.claims import savings, timings
from gpuwhy.claims.facts import Facts
from gpuwhy.claims.trial_outcome import NO_TIME, NO_VARIANT, Gain, Left, Total, Trial, Tried
from gpuwhy.formats.steps_json import Found
from gpuwhy.harness import fixes, protocol
from gpuwhy.study.model import Study
from gpuwhy.units import duration

LEAST_LEFT = 0.05  # a smaller saving is not worth the user's own work
UNSEEN = "The traced steps do not show what this costs."
NEW_EPOCH = (
    "The epochs are short, and each one's first step takes long. The loop then waits for the DataLoader's first "
    "batches, and runs whatever you do between two epochs."
)
LONGER_EPOCHS = (
    "Add `persistent_workers=True`, if you never change the dataset between epochs and never read the loader inside "
    "its own loop. Or go through the data several times in each epoch, as "
    "`RandomSampler(dataset, num_samples=10 * len(dataset))` does."
)
OWN_PACE = 1.1  # ranks whose steps differ by this factor do not wait for each other


def of(study: Study, subjects: Sequence[Facts]) -> Trial | None:
    """None unless the first variant's steps were found. With several cases, it is of the first."""
    root = subjects[0]
    if root.failed or not ((found := root.found).step and found.step_ns and found.has_pytorch):
        return None
    variants = {each.subject.variant: each for each in subjects if each.subject.case == root.subject.case}
    fixed = [each for each in variants.values() if each.subject.apply and not fixes.is_control(each.subject.apply)]
    chosen = [variants[name] for name in study.recommended if name in variants]
    has_budget = "recommended" in study.written  # as `gpuwhy try` writes it
    chosen = chosen if has_budget else [each for each in fixed if each.subject.timed]
    # A gain that chose a variant may have been that one process's luck.
    gains = [(each, _gain(each, root, study.margin)) for each in chosen]
    chosen = [each for each, gain in gains if gain and gain.saving >= study.margin]
    kept = [set(each.subject.apply) for each in chosen]
    step_ns = timed.wall_ns if (timed := timings.timed(root)) else found.step_ns
    busy = busy_share(root.diagnosis)
    is_held = all(each.found.same_steps == found.same_steps for each in variants.values() if not each.failed)
    remaining = list(left(chosen[0] if chosen else root, variants))
    has_untried = any(each.reason == NO_TIME for each in remaining) or not all(
        lowers_precision([name]) for names in kept for name in names
    )
    return Trial(
        step=found.step,
        step_ns=step_ns,
        peak_bytes=found.peak_bytes,
        gpu_busy_share=busy and min(busy * found.step_ns / step_ns, 1),
        trains=bool(found.losses),
        is_traced=root.diagnosis is not None,
        tried=[_tried(each, variants[each.subject.baseline or ""], root, kept, study.margin) for each in fixed],
        totals=[_total(each, root, study.margin) for each in chosen],
        left=[
            replace(each, reason=NO_VARIANT) if each.reason == NO_TIME and not has_budget else each
            for each in remaining
        ],
        ranks=len(found.ranks) or 1,
        late=late(root),
        tried_same_precision=not has_untried or not all(lowers_precision(each.subject.apply) for each in fixed),
        aside_ns=max(each.found.aside_ns for each in variants.values()),
        rare_ns=found.rare_ns,
        cycle=found.cycle,
        first_step_ns=found.step_ns,
        waited_s=found.waited_s,
        loop=found.loop[-1] if found.loop else None,
        same_steps=found.same_steps if is_held else [],
        has_budget=has_budget,
    )


def late(facts: Facts) -> list[str]:
    """The ranks that are late step after step. Lateness that moves about is only a finding."""
    if isinstance(diagnosis := facts.diagnosis, JobDiagnosis):
        found = (each for each in diagnosis.late if each.persistent)
        return [f"Rank {each.rank} is {duration(each.late_ns)} late, step after step. {each.summary}" for each in found]
    ranks = sorted(facts.found.ranks, key=lambda each: each.step_ns)
    if not ranks or ranks[-1].step_ns < OWN_PACE * ranks[0].step_ns:
        return []
    return [f"Rank {ranks[-1].rank} is the slowest. Rank {ranks[0].rank} takes only {duration(ranks[0].step_ns)}."]


def lowers_precision(apply: Sequence[str]) -> bool:
    return any(fixes.load()[fixes.parse(word)[0]].lowers_precision for word in apply)


def busy_share(diagnosis: Diagnosis | None) -> float | None:
    """Of a step with no profiler."""
    if not (diagnosis and diagnosis.step and diagnosis.window_ns):
        return None
    busy_ns = (diagnosis.whole_steps or diagnosis).gpu_busy_ns / diagnosis.steps_of_work()
    if isinstance(diagnosis, JobDiagnosis):  # a kernel that waits for another rank does no work
        if not busy_ns:
            return None
        busy_ns -= fmean(each.waiting_ns or 0 for each in diagnosis.ranks)
        busy_ns = max(busy_ns, fmean(each.compute_ns for each in diagnosis.ranks))
    # Where the GPU's work would not fit in a timed step, the traced batches were larger. So they need their own step.
    step_ns, fit = max(diagnosis.step.untraced_ns, 1.0), diagnosis.tracing_correction
    if busy_ns > step_ns and fit:
        step_ns *= max(fit.window_ns / max(fit.untraced_ns, 1), 1)
    return min(busy_ns / step_ns, 1)


def compile_ns(found: Found, unchanged: Found) -> int:
    """With an empty cache."""
    return max(found.first_warm_up_ns - unchanged.warm_up_ns, 0) * (found.compilations > unchanged.compilations)


def _words(names: Sequence[str]) -> list[str]:
    return [fixes.load()[name].words for name in names if name in fixes.load()]


def _gain(new: Facts, old: Facts, margin: float) -> Gain | None:
    if compared := timings.compare(new, old, margin, for_claim=True):
        interval = 1 - compared.ratio, 1 - compared.ci_high, 1 - compared.ci_low
        blocks = zip(*(timed.costs for each in (new, old) if (timed := timings.timed(each))), strict=True)
        in_each = [1 - ours / theirs for ours, theirs in blocks]
        return Gain(compared.baseline_time_ns, compared.time_ns, *interval, compared.processes, in_each)
    old_ns, new_ns = old.found.step_ns, new.found.step_ns
    return Gain(old_ns, new_ns, 1 - new_ns / old_ns, None, None, 1) if old_ns and new_ns and not new.failed else None


def _tried(facts: Facts, baseline: Facts, root: Facts, kept: list[set[str]], margin: float) -> Tried:
    added = fixes.added(facts.subject.apply, baseline.subject.apply)
    return Tried(
        variant=facts.subject.variant,
        fixes=added,
        words=" + ".join(_words(added)),
        on_top_of=_words(baseline.subject.apply),
        predicted_saving=savings.of_timed_step(baseline, added),
        gain=_gain(facts, baseline, margin),
        fault=facts.gate.detail,
        is_kept=not facts.failed and any(names.issuperset(facts.subject.apply) for names in kept),
        differences=facts.found.differences,
        compile_ns=compile_ns(facts.found, root.found),
        peak_bytes=facts.found.peak_bytes,
    )


def _total(facts: Facts, root: Facts, margin: float) -> Total:
    found, apply, (gate,) = facts.found, facts.subject.apply, facts.of_stage("gate")
    gain = _gain(facts, root, margin)
    assert gain is not None
    patch = gate.relative(protocol.PATCH) if protocol.PATCH in gate.names else None
    return Total(
        variant=facts.subject.variant,
        fixes=list(apply),
        words=" + ".join(_words(apply)),
        lowers_precision=lowers_precision(apply),
        gain=gain,
        compile_ns=compile_ns(found, root.found),
        peak_bytes=found.peak_bytes,
        changes=found.changes,
        patch=patch if patch and patch.startswith("live/") else None,  # it may hold secrets, so a recording has none
        by_hand=found.by_hand,
        ran_as_patched=any(each.patched for each in facts.processes),
    )


def to_blame(added: Sequence[str], fault: str | None, passed: Collection[str]) -> str | None:
    """Of several fixes that were added at once: one that was idle, or the only one that can have caused the fault."""
    known = fixes.load()
    idle = [name for name in added if f"{name} {protocol.NO_EFFECT}" in (fault or "")]
    able = [name for name in added if not (name in known and known[name].rides_along)]
    if protocol.OTHER_NUMBERS in (fault or ""):
        able = [name for name in able if name not in known or known[name].changes_outputs]
    added = idle or able or added
    suspects = added if len(added) == 1 else [name for name in added if name not in passed]
    return suspects[0] if len(suspects) == 1 and suspects[0] in known else None


def _rejected(variants: Mapping[str, Facts]) -> dict[str, str]:
    """Each fix that is to blame for a failure and passed nowhere, and why."""
    passed = {name for each in variants.values() if not each.failed for name in each.subject.apply}
    reasons = {}
    for each in variants.values():
        if each.failed and (before := variants.get(each.subject.baseline or "")):
            name = to_blame(fixes.added(each.subject.apply, before.subject.apply), each.gate.detail, passed)
            if name and name not in passed:
                reasons[name] = (each.gate.detail or "").rstrip(".")
    return reasons


def left(best: Facts, variants: Mapping[str, Facts]) -> Iterator[Left]:
    """A fix that was tried has its own row. If it was rejected, the user may yet remove what stood in its way."""
    known, rejected = fixes.load(), _rejected(variants)
    passed = (name for each in variants.values() if not each.failed for name in each.subject.apply if name in known)
    tried = {*passed, *rejected}  # of several that failed together, any may yet work
    replaced = {name for each in tried for name in known[each].replaces}
    # What gpuwhy could not edit beside the model is still there for the user to change.
    tried |= {name for name in replaced if known[name].changes_outputs or name not in best.found.obstacles}
    tried |= {name for name, fix in known.items() if fix.fallback in tried}
    tried -= {name for name in rejected if not known[name].lowers_precision}
    obstacles = rejected | best.found.obstacles
    for each in (*best.diagnosis.findings, *best.diagnosis.negligible) if best.diagnosis else ():
        ways: list[Finding | Option] = [each, *(way for way in each.options if way.apply in known)]
        # Of a cause's fixes, one that gpuwhy could have made is less work than one that the user must write.
        ways = [way for way in ways if way.saving >= LEAST_LEFT and way.apply not in tried]
        if way := max(ways, key=lambda way: way.apply not in (None, *obstacles), default=None):
            reason = way.apply and obstacles.get(way.apply, NO_TIME)
            label = causes.load()[each.cause].label
            site = _site(each, best, variants)
            yield Left(
                each.cause, label, way.saving, site, each.summary, way.fix, way.code, reason, best.found.has_lines
            )
    if (share := best.found.epoch_ns / (best.found.step_ns or 1)) >= LEAST_LEFT:
        yield Left(
            "data_loading", causes.load()["data_loading"].label, share, None, NEW_EPOCH, LONGER_EPOCHS, None, None
        )
    for fix in (known[name] for name in best.found.suspected if name in known and name not in tried):
        if fix.cause and savings.of_timed_step(best, [fix.name]) is None:
            label, reason = causes.load()[fix.cause].label, obstacles.get(fix.name, NO_TIME)
            yield Left(fix.cause, label, None, None, UNSEEN, fix.suspicion, None, reason)


def _site(finding: Finding, best: Facts, variants: Mapping[str, Facts]) -> str | None:
    """A compiled kernel has only the line that calls the model. The unchanged program's trace has its own."""
    diagnosis = next(iter(variants.values())).diagnosis
    is_hidden = diagnosis and best.found.compilations and finding.scope == "kernel"
    before = (*diagnosis.findings, *diagnosis.negligible) if diagnosis and is_hidden else ()
    alike = (each.site for each in before if (each.cause, each.apply) == (finding.cause, finding.apply))
    return next(alike, finding.site)
