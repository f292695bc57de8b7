"""Write the report, as HTML and as Markdown."""

from dataclasses import replace

from gpuwhy import files
from gpuwhy.claims.outcome import CLAIMS, Outcome
from gpuwhy.evidence.scrub import Scrubber
from gpuwhy.report.render import blocks, html, markdown
from gpuwhy.report.study import evidence_section, study_report
from gpuwhy.stages import claims, publishing
from gpuwhy.stages.picks import Picks
from gpuwhy.stages.task import Task
from gpuwhy.study.model import Subject


def run(task: Task) -> None:
    attempt, scrubber = task.attempt, task.attempt.scrubber
    (judged,) = (Outcome.from_json(task.read(job).json(CLAIMS)) for job in task.earlier.at("claims"))
    picks = Picks.of(attempt.reads, task.earlier.at("select"))
    reasons = {(pick.target.variant, pick.target.case, pick.target.name): pick.reason for pick in picks.targets}
    cleaned = scrubber.study(task.study, task.run.study_data)
    pairs = zip(claims.facts(task, picks), cleaned.subjects, strict=True)
    subjects = [replace(facts, subject=_shown(facts.subject, each, scrubber)) for facts, each in pairs]
    study = replace(task.study, written=cleaned.written)
    trail = evidence_section.Trail.read(task.results, subjects)
    content = list(study_report.compose(study, judged, subjects, reasons, trail, scrubber.paths))
    for figure in blocks.figures(content):
        files.write_text(attempt.folder / f"{figure.name}.svg", figure.svg)
    page = html.render(f"{study.name}: gpuwhy report", content)
    text = markdown.render(content, attempt.folder.relative_to(task.results).as_posix())
    publishing.publish(task, {"report.html": page, "report.md": text})


def _shown(subject: Subject, cleaned: Subject, scrubber: Scrubber) -> Subject:
    params = {name: scrubber.paths(str(value)) for name, value in cleaned.params.items()}
    server = cleaned.server and replace(cleaned.server, start=tuple(map(scrubber.paths, cleaned.server.start)))
    return replace(subject, command=tuple(map(scrubber.paths, cleaned.command)), params=params, server=server)
