"""The verdict of `gpuwhy run --check`, from a study's fresh timing."""

from dataclasses import dataclass
from pathlib import Path

from gpuwhy import files
from gpuwhy.claims import flags, stopping, timings
from gpuwhy.claims.facts import gather
from gpuwhy.errors import DONE, FAILED, NO_VERDICT
from gpuwhy.evidence import record
from gpuwhy.evidence.graph import Graph
from gpuwhy.evidence.record import Evidence, Reads
from gpuwhy.pipeline.plan import OF_A_CHECK, Plan
from gpuwhy.report import wording
from gpuwhy.stages import slots
from gpuwhy.stages.sources import WRITTEN
from gpuwhy.statistics import intervals
from gpuwhy.units import percent

CHECKS = "checks"


@dataclass(frozen=True)
class Checked:
    status: int
    lines: list[str]


def folder(results: Path, name: str) -> Path:
    """The `results` setting of a check. Where the study has results of its own, the check keeps out of them."""
    timings = map(record.read, (results / name / record.LIVE).glob("timing/*/attempt-*"))
    is_timed = any(not found.get("fingerprint", "").startswith(OF_A_CHECK) for found in timings if found)
    if not (is_timed or (results / name / "recorded").is_dir()):
        return results
    if (written := results / name / WRITTEN).exists():  # or the check would take what the program wrote for a source
        files.write_bytes(results / CHECKS / name / WRITTEN, written.read_bytes())
    return results / CHECKS


def check(plan: Plan, threshold: float) -> Checked:
    study, reads = plan.study, Reads(plan.results)
    timed = Graph.beneath(
        plan.results, filter(None, (slots.finished(plan.results, plan.slot(job)) for job in plan.at("timing")))
    )
    facts = {}
    for subject in study.subjects:
        jobs = [*timed.of(study, subject, "gate"), *timed.of(study, subject, "timing")]
        facts[subject.variant, subject.case] = gather(subject, [Evidence(reads, job) for job in jobs])
    facts = {key: stopping.for_check(study, each) for key, each in facts.items()}
    if failed := [wording.gate_failure(each.gate_row) for each in facts.values() if each.failed]:
        return Checked(FAILED, [f"{study.name}: {failure}" for failure in failed])
    lines, found = [], set()
    for each in (each for each in facts.values() if each.subject.baseline is not None):
        subject, baseline = each.subject, facts[str(each.subject.baseline), each.subject.case]
        if (comparison := timings.compare(each, baseline, study.margin, study.time)) is None:
            lines.append(f"  {subject.label}: undecided; it or its baseline lacks the time that the study compares by")
            found.add("undecided")
            continue
        found.add(outcome := intervals.against_threshold(comparison.interval, threshold))
        against = f"of the {wording.time(comparison)} of {comparison.baseline}"
        lines.append(f"  {subject.label}: {outcome}, at {wording.ratio(comparison.interval)} {against}")
        if outcome == "undecided":
            more = each.design.more_to_exclude(comparison.interval, comparison.processes, 1 + threshold)
            lines.append(f"    {timings.still_needed(comparison.processes, more)}")
        lines += [f"    {note}" for note in (*comparison.notes, comparison.start_up) if note]

    disturbed = list(flags.of_gpu(list(facts.values())))
    lines += [
        f"  limit: {each.subject.label}: {flag.text}"
        for each in facts.values()
        for flag in flags.of_subject(each, study.time)
    ]
    lines += [f"  limit: {flag.text}" for flag in disturbed]
    limit = f"the threshold of {percent(threshold)}"
    if any(flag.kind == flags.TENANTS for flag in disturbed):
        status, summary = NO_VERDICT, "no verdict, since the GPU was shared"
    elif "regressed" in found:
        status, summary = FAILED, f"a regression past {limit}"
    elif "undecided" in found:
        status, summary = NO_VERDICT, f"no verdict against {limit}"
    else:
        status, summary = DONE, f"no regression past {limit}"
    return Checked(status, [f"{study.name}: {summary}.", *lines])
