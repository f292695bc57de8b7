"""The report's account of its evidence: each job, and each attempt that gave no result."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from gpuwhy import units
from gpuwhy.claims.facts import Facts
from gpuwhy.claims.outcome import AnyClaim, Outcome
from gpuwhy.evidence import other_attempts
from gpuwhy.evidence.record import RECORD
from gpuwhy.report import wording
from gpuwhy.report.render.blocks import (
    Block,
    Code,
    Folded,
    Heading,
    Link,
    Paragraph,
    Span,
    Table,
    Text,
    Verdict,
    joined,
)
from gpuwhy.report.why import chain as chains
from gpuwhy.report.why.chain import HASH_DIGITS, Chain, File, Step
from gpuwhy.study.model import DEFAULT_CASE

FILES_SHOWN = 12  # of one job; its record lists them all
LONGEST_ERROR = 600  # characters


@dataclass(frozen=True)
class Trail:
    """A study's jobs, by their records' paths."""

    steps: Mapping[str, Step]
    others: Mapping[str, Sequence[other_attempts.Other]]

    @classmethod
    def read(cls, results: Path, subjects: Sequence[Facts]) -> Self:
        jobs = dict.fromkeys(item.job for facts in subjects for item in facts.evidence)
        steps = {job.path: chains.step(job) for job in jobs}
        raw = {path: step for path, step in steps.items() if step.machine}
        return cls(steps, {path: other_attempts.beside(results, step.folder) for path, step in raw.items()})

    def chain(self, claim: AnyClaim, outcome: Outcome) -> Chain:
        return chains.of_claim(claim, outcome.gates, self.steps)


def attempts_note(trail: Trail) -> Iterator[Block]:
    statuses = [other.status for others in trail.others.values() for other in others]
    if statuses:
        counts = ", ".join(f"{statuses.count(status)} {status}" for status in sorted(set(statuses)))
        link = Link(units.counted(len(statuses), "other attempt"), "#attempts")
        yield Paragraph(["No figure here rests on ", link, f" at measuring: {counts}."], "note")


def attempts(trail: Trail) -> Iterator[Block]:
    rows: list[list[Text]] = [
        [
            _label(trail.steps[path]),
            f"{other.number}",
            Verdict(other.status),
            wording.when(other.started) if other.started else "–",
            units.shortened(other.error, LONGEST_ERROR) if other.error else "–",
            Link("log", other.log) if other.log else "none",
        ]
        for path, others in trail.others.items()
        for other in others
    ]
    if rows:
        yield Heading(2, "Other attempts", "attempts")
        yield Paragraph("No figure rests on these. One that was replaced had finished, and was then measured again.")
        yield Table(["Job", "Attempt", "Outcome", "Started", "Error", "Log"], rows)


def jobs(trail: Trail, variants: Sequence[str]) -> Iterator[Block]:
    steps = chains.in_order(list(trail.steps.values()), variants)
    yield Heading(3, "Jobs", "jobs")
    yield Paragraph(
        "Each raw file is given with the start of its SHA-256. One with no link may be left out of an archive.",
        "note",
    )
    for title, chosen in (
        ("Raw evidence, with its commands", [step for step in steps if step.machine]),
        ("Derived files", [step for step in steps if not step.machine]),
    ):
        raw = any(step.machine for step in chosen)
        rows: list[list[Text]] = [
            [Link(_label(step), f"{step.folder}/{RECORD}"), _files(step), *[_commands(step)] * raw] for step in chosen
        ]
        if rows:
            table = Table(["Job's record", "Files", *["Commands"] * raw], rows)
            yield Folded(f"{title}: {units.counted(len(rows), 'job')}", [table])
    users: dict[File, list[Step]] = {}
    for step in steps:
        for file in (*step.binaries, *step.sources):
            users.setdefault(file, []).append(step)
    rows = [
        [Code(file.name), Code(file.sha256), Link(_label(first), f"{first.folder}/{RECORD}"), Code(file.path or "–")]
        for file, (first, *_) in users.items()
    ]
    if rows:
        yield Folded("Binaries and sources", [Table(["File", "SHA-256", "In the record of", "Kept as"], rows)])


def _label(step: Step) -> str:
    return step.label if step.case in (None, DEFAULT_CASE) else f"{step.label} ({step.case})"


def _name(file: File) -> Span:
    return Link(file.name, file.path) if file.path and not file.may_be_withheld else file.name


def _files(step: Step) -> list[Span]:
    if step.machine is None:
        return joined([_name(file) for file in step.files if file.name.endswith((".json", ".csv"))]) or ["–"]
    made = [*step.binaries, *step.files]
    shown = [span for file in made[:FILES_SHOWN] for span in (", ", _name(file), " ", Code(file.sha256[:HASH_DIGITS]))]
    return [*shown[1:], f", and {len(made) - FILES_SHOWN:,} more" * (len(made) > FILES_SHOWN)]


def _commands(step: Step) -> Text:
    return joined([Code(wording.command(words)) for words in step.commands], "; ") or "–"
