"""Judge a study: from the facts of its subjects to the whole of claims.json."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from msgspec import UNSET

from gpuwhy.analysis.kernel.diagnosis import Diagnosed
from gpuwhy.analysis.ranks.result import JobDiagnosis
from gpuwhy.analysis.timeline.result import Diagnosis
from gpuwhy.claims import capacity, declared, flags, limits, regressions, requests, timings, trial, verdicts
from gpuwhy.claims.facts import Facts
from gpuwhy.claims.outcome import Comparison, Kernel, KernelSaving, Outcome, Provenance, Saving, SavingClaim, Timeline
from gpuwhy.evidence import keys
from gpuwhy.statistics.intervals import CONFIDENCE
from gpuwhy.study.model import Basis, Study


def judge_study(study: Study, subjects: Sequence[Facts], origin: str, notes: Sequence[str]) -> Outcome:
    """`origin` is live or recorded. `notes` are further limits."""
    at: dict[str, dict[str, Facts]] = defaultdict(dict)
    for facts in subjects:
        at[facts.subject.case][facts.subject.variant] = facts
    pairs = [(f, at[old.case][old.variant]) for f in subjects if (old := study.compared_with(f.subject))]
    comparisons = [found for pair in pairs if (found := timings.compare(*pair, study.margin, study.time))]
    own_flags = [flag for facts in subjects for flag in flags.of_subject(facts, study.time)]

    digests = keys.of_claims(study.written)
    records = {item.record_path: item.record for facts in subjects for item in facts.evidence}
    claims, capacities = [], []
    for claim in study.claims:
        judged = verdicts.judge(claim, at[claim.case], study.margin)
        judged = replace(judged, limits=_limits([at[claim.case][name] for name in judged.variants], claim.time))
        claims.append(declared.dated(judged, digests[claim.id], records, claim.predictions))
    for claimed in study.capacities:
        swept = capacity.judge(claimed, at[claimed.case][claimed.variant], study.timing.sweep.loads)
        capacities.append(declared.dated(swept, digests[claimed.id], records))
    return Outcome(
        study=study.name,
        evidence=_provenance(subjects, origin),
        confidence=CONFIDENCE,
        margin=study.margin,
        gates=[facts.gate_row for facts in subjects],
        timings=[row for facts in subjects if (row := timings.timed(facts, study.time) or timings.timed(facts))],
        comparisons=comparisons,
        diagnoses=[_timeline(facts, facts.diagnosis) for facts in subjects if facts.diagnosis],
        kernels=[_kernel(facts, *each) for facts in subjects for each in facts.kernels.items()],
        requests=[served for served in map(requests.served, subjects) if served],
        metrics=[metric for facts in subjects for metric in requests.metrics(facts)],
        regressions=[slower for pair in pairs if (slower := regressions.explain(*pair, study.margin))],
        claims=claims,
        capacities=capacities,
        flags=[*own_flags, *flags.of_gpu(subjects)],
        limits=[*_limits(subjects, study.time), *undecided(comparisons, claims), *notes],
        trial=trial.of(study, subjects) or UNSET,
    )


def _timeline(facts: Facts, diagnosis: Diagnosis) -> Timeline:
    findings = [Saving(each.cause, each.saving) for each in diagnosis.findings]
    stragglers = diagnosis.stragglers if isinstance(diagnosis, JobDiagnosis) else []
    return Timeline(*facts.key, diagnosis.next_scope, findings, stragglers, trial.late(facts))


def _kernel(facts: Facts, name: str, kernel: Diagnosed) -> Kernel:
    findings = [KernelSaving(each.cause, each.saving or 0.0, each.end_to_end_saving) for each in kernel.findings]
    return Kernel(*facts.key, name, kernel.verdict, kernel.limited_by, kernel.near_roof, findings)


def _provenance(subjects: Sequence[Facts], origin: str) -> Provenance:
    """Whose evidence this is: recorded or live, on what, and when."""
    records = [item.record for facts in subjects for item in facts.evidence if "machine" in item.record]
    measured = [record for record in records if record["stage"] not in ("build", "sass")] or records
    machines = [record["machine"] for record in measured if "gpus" not in record["machine"]]  # each gate has its own
    devices = sorted({(machine["gpu"] or {}).get("name") or machine["cpu"] for machine in machines})
    days = sorted({record["finished"][:10] for record in measured})
    when = days[0] if len(days) == 1 else f"{days[0]} to {days[-1]}"
    verb = "recorded" if origin == "recorded" else "measured live"
    return Provenance(origin, devices, days[-1], f"Evidence {verb} on {' and '.join(devices)}, {when}.")


def _limits(subjects: Sequence[Facts], time: Basis) -> list[str]:
    holders: dict[str, list[str]] = defaultdict(list)
    for facts in subjects:
        for limit in limits.of_subject(facts, time):
            holders[limit].append(facts.subject.label)
    own = [limit if len(names) == len(subjects) else f"{', '.join(names)}: {limit}" for limit, names in holders.items()]
    return [*own, *(flag.text for flag in flags.of_gpu(subjects))]


def undecided(comparisons: Sequence[Comparison], claims: Sequence[SavingClaim]) -> Iterator[str]:
    """A control that has ruled out its rivals needs no more processes, unless a claim has another use for it."""
    rivals = [((rival.control, claim.case), rival.rejected) for claim in claims for rival in claim.rivals]
    done = {key for key, _ in rivals} - {key for key, is_ruled_out in rivals if not is_ruled_out}
    done -= {(name, claim.case) for claim in claims for name in (claim.baseline, claim.treatment)}
    for each in (each for each in comparisons if each.verdict == "inconclusive"):
        advice = timings.still_needed(each.processes, each.more_processes)
        if each.key in done:
            advice = "That does no harm: it is close enough to rule out the other explanation that it tests."
        yield f"{each.label}: Its comparison with {each.baseline} is inconclusive. {each.start_up or advice}"
