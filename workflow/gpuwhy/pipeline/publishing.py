"""Run a job that writes the results folder's top-level files."""

import hashlib
from collections.abc import Callable
from dataclasses import replace

from gpuwhy import files
from gpuwhy.claims.facts import Facts, gather
from gpuwhy.claims.judging import judge_study
from gpuwhy.claims.outcome import CLAIMS, Outcome
from gpuwhy.evidence import manifest as manifests
from gpuwhy.evidence.attempt import Attempt, source_path
from gpuwhy.evidence.scrub import Scrubber
from gpuwhy.files import Json
from gpuwhy.pipeline import clearing, revisions, stages, stamp
from gpuwhy.pipeline.conclude import withdraw
from gpuwhy.pipeline.plan import DERIVED, SELECTION, Job, Plan
from gpuwhy.study.model import Subject


def _facts(plan: Plan, attempt: Attempt) -> list[Facts]:
    plan.add_profiles()
    evidence = {job: attempt.evidence(plan.path(job)) for job in plan.jobs.values() if job.subjects}
    in_order = sorted(evidence, key=lambda job: stages.STAGES.index(job.stage))
    rank = {job: position for position, job in enumerate(in_order)}
    return [gather(s, [evidence[job] for job in sorted(plan.of(s), key=rank.__getitem__)]) for s in plan.study.subjects]


def _selection(plan: Plan, attempt: Attempt) -> Json:
    picked: Json = attempt.evidence(plan.path(plan.select)).json(SELECTION) if plan.select else plan.selection()
    return picked


def claims(plan: Plan, job: Job, attempt: Attempt) -> None:
    text = attempt.scrubber.study_file(plan.situation.study_text, plan.situation.study_data).encode()
    kept = source_path(DERIVED, plan.study.path.name, sha256 := hashlib.sha256(text).hexdigest())
    files.write_bytes(plan.results / kept, text)
    attempt.reads.checked(kept, sha256, job.stage)
    subjects = _facts(plan, attempt)
    notes = [*_selection(plan, attempt)["notes"], *_server_limits(subjects)]
    content = judge_study(plan.study, subjects, plan.situation.origin, notes).to_json()
    withdraw(plan, job.stage)
    attempt.publish(CLAIMS, files.to_json(content))


def _server_limits(subjects: list[Facts]) -> list[str]:
    limit = (
        "A server's trace can't tell waiting for a request from `host_work`; trust that finding only under a load "
        "that keeps requests queued."
    )
    return [limit] * any(facts.subject.server and facts.diagnosis for facts in subjects)


def _shown(subject: Subject, cleaned: Subject, scrubber: Scrubber) -> Subject:
    params = {name: scrubber.paths(str(value)) for name, value in cleaned.params.items()}
    server = cleaned.server and replace(cleaned.server, start=tuple(map(scrubber.paths, cleaned.server.start)))
    return replace(subject, command=tuple(map(scrubber.paths, cleaned.command)), params=params, server=server)


def report(plan: Plan, job: Job, attempt: Attempt) -> None:
    from gpuwhy.report.render import blocks, html, markdown
    from gpuwhy.report.study import evidence_section, study_report

    judged = Outcome.from_json(attempt.evidence(plan.path(plan.claims)).json(CLAIMS))
    reasons = {
        (entry["target"]["variant"], entry["target"]["case"], entry["target"]["name"]): entry["reason"]
        for entry in _selection(plan, attempt)["targets"]
    }
    cleaned = attempt.scrubber.study(plan.study, plan.situation.study_data)
    pairs = zip(_facts(plan, attempt), cleaned.subjects, strict=True)
    subjects = [replace(facts, subject=_shown(facts.subject, each, attempt.scrubber)) for facts, each in pairs]
    study = replace(plan.study, written=cleaned.written)
    trail = evidence_section.Trail.read(plan.results, subjects)
    content = list(study_report.compose(study, judged, subjects, reasons, trail, attempt.scrubber.paths))
    for figure in blocks.figures(content):
        files.write_text(attempt.folder / f"{figure.name}.svg", figure.svg)
    page = html.render(f"{plan.study.name}: gpuwhy report", content)
    text = markdown.render(content, attempt.folder.relative_to(plan.results).as_posix())
    withdraw(plan, job.stage)
    attempt.publish("report.html", page)
    attempt.publish("report.md", text)


def manifest(plan: Plan, job: Job, attempt: Attempt) -> None:
    plan.add_profiles()
    listed = sorted(
        (each for each in plan.jobs.values() if each is not job), key=lambda j: stages.STAGES.index(j.stage)
    )
    evidence = [attempt.evidence(plan.path(each)) for each in listed]
    judged = attempt.evidence(plan.path(plan.claims)).json(CLAIMS)
    content = manifests.compose(plan.results, evidence, judged, plan.situation.root)
    content = stamp.stamped(content, plan, listed)
    withdraw(plan, job.stage)
    attempt.publish(manifests.MANIFEST, manifests.sealed(content))

    revisions.prune(plan.situation.folders)
    clearing.prune_derived(plan.results, [attempt.folder, *(plan.results / item.folder for item in evidence)])


STAGES: dict[str, Callable[[Plan, Job, Attempt], None]] = {"claims": claims, "report": report, "manifest": manifest}
