"""The whole of claims.json."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict

from gpuwhy.claims import capacity, flags, limits, regressions, requests, start_up, timings
from gpuwhy.claims.facts import Facts, Missing
from gpuwhy.claims.verdicts import judge
from gpuwhy.files import Json
from gpuwhy.statistics.intervals import CONFIDENCE
from gpuwhy.study.metric import Metric
from gpuwhy.study.model import Basis, Study, label

SCHEMA_VERSION = 1
CLAIMS = "claims.json"


def outcome(study: Study, subjects: Sequence[Facts], origin: str, notes: Sequence[str]) -> Json:
    at: dict[str, dict[str, Facts]] = defaultdict(dict)
    for facts in subjects:
        at[facts.subject.case][facts.subject.variant] = facts
    pairs = [(f, at[f.subject.case][f.subject.baseline]) for f in subjects if f.subject.baseline is not None]
    comparisons = [timings.compare(*pair, study.margin, study.time) for pair in pairs]
    slower = [regressions.explain(*pair, study.margin) for pair in pairs]
    capacities = [
        capacity.judge(claim, at[claim.case][claim.variant], study.timing.sweep.loads) for claim in study.capacities
    ]
    own_flags = [flag for facts in subjects for flag in flags.of_subject(facts, study.time)]
    claims = []
    for claim in study.claims:
        involved = dict.fromkeys([claim.baseline, claim.treatment, *(rival.control for rival in claim.rivals)])
        own_limits = _limits([at[claim.case][variant] for variant in involved], claim.time)
        claims.append(asdict(judge(claim, at[claim.case], study.margin)) | {"limits": own_limits})
    return {
        "schema_version": SCHEMA_VERSION,
        "study": study.name,
        "evidence": provenance(subjects, origin),
        "confidence": CONFIDENCE,
        "margin": study.margin,
        "gates": [gate_row(facts) for facts in subjects],
        "timings": [row for facts in subjects if (row := _timing_row(facts, study.time))],
        "comparisons": [asdict(comparison) for comparison in comparisons if comparison],
        "diagnoses": [_diagnosis_row(facts, facts.diagnosis) for facts in subjects if facts.diagnosis],
        "kernels": [_kernel_row(facts, *each) for facts in subjects for each in facts.kernels.items()],
        "requests": [asdict(served) for served in map(requests.served, subjects) if served],
        "metrics": [asdict(metric) for facts in subjects for metric in requests.metrics(facts)],
        "regressions": [asdict(regression) for regression in slower if regression],
        "claims": claims,
        "capacities": [asdict(found) for found in capacities],
        "flags": [asdict(flag) for flag in (*own_flags, *flags.of_gpu(subjects))],
        "limits": [*_limits(subjects, study.time), *_undecided(comparisons), *notes],
    }


def _timing_row(facts: Facts, time: Basis) -> Json | None:
    """With the time that the study compares by, for comparing two results."""
    if (figures := timings.timed(facts)) is None:
        return None
    try:
        times_ns = timings.process_times_ns(facts, time)
    except Missing:
        time, times_ns = None, figures.process_medians_ns
    row = asdict(figures) | {"time": timings.WALL_TIME, "process_times_ns": times_ns}
    if not figures.harness:
        row |= {"start_up_share": start_up.share(facts), "start_up_may_dominate": start_up.may_dominate(facts)}
    if isinstance(time, Metric):
        about = {"name": time.name, "unit": time.unit, "better": time.better}
        if (printed := facts.processes[0].get("metric_unit")) and not time.unit:
            about["printed_unit"] = printed
        return row | {"metric": about | {"process_values": requests.metric_medians(facts)}}
    return row | {"time": time.words} if time else row


def _diagnosis_row(facts: Facts, diagnosis: Json) -> Json:
    findings = [{name: finding[name] for name in ("cause", "saving")} for finding in diagnosis["findings"]]
    return {
        "variant": facts.subject.variant,
        "case": facts.subject.case,
        "next_scope": diagnosis["next_scope"],
        "findings": findings,
    }


def _kernel_row(facts: Facts, name: str, kernel: Json) -> Json:
    findings = [{key: each.get(key) for key in ("cause", "saving", "end_to_end_saving")} for each in kernel["findings"]]
    return {
        "variant": facts.subject.variant,
        "case": facts.subject.case,
        "name": name,
        "verdict": kernel["verdict"],
        "limited_by": kernel["limited_by"],
        "near_roof": kernel["near_roof"],
        "findings": findings,
    }


def gate_row(facts: Facts) -> Json:
    status, detail, reference = (facts.gate[name] for name in ("status", "detail", "reference"))
    subject = facts.subject
    return {
        "variant": subject.variant,
        "case": subject.case,
        "status": status,
        "detail": detail or "",
        "reference": reference,
    }


def provenance(subjects: Sequence[Facts], origin: str) -> Json:
    """Whose evidence this is: recorded or live, on what, and when."""
    records = [item.record for facts in subjects for item in facts.evidence if "machine" in item.record]
    measured = [record for record in records if record["stage"] not in ("build", "sass")] or records
    machines = [record["machine"] for record in measured if "gpus" not in record["machine"]]  # each gate has its own
    devices = sorted({(machine["gpu"] or {}).get("name") or machine["cpu"] for machine in machines})
    days = sorted({record["finished"][:10] for record in measured})
    when = days[0] if len(days) == 1 else f"{days[0]} to {days[-1]}"
    verb = "recorded" if origin == "recorded" else "measured live"
    statement = f"Evidence {verb} on {' and '.join(devices)}, {when}."
    return {"origin": origin, "devices": devices, "date": days[-1], "statement": statement}


def _limits(subjects: Sequence[Facts], time: Basis) -> list[str]:
    holders: dict[str, list[str]] = defaultdict(list)
    for facts in subjects:
        for limit in limits.of_subject(facts, time):
            holders[limit].append(facts.subject.label)
    own = [limit if len(names) == len(subjects) else f"{', '.join(names)}: {limit}" for limit, names in holders.items()]
    return [*own, *(flag.text for flag in flags.of_gpu(subjects))]


def _undecided(comparisons: Sequence[timings.Comparison | None]) -> list[str]:
    return [
        f"{label(each.variant, each.case)}: Its comparison with {each.baseline} is inconclusive. "
        f"{each.start_up or timings.still_needed(each.processes, each.more_processes)}"
        for each in comparisons
        if each and each.verdict == "inconclusive"
    ]
