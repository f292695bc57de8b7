"""What a claim rests on: its measurements, the jobs behind them, and their files, commands, binaries and sources.

It is built from claims.json and the jobs' records alone, so the report and `gpuwhy why` show one and the same chain.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from gpuwhy import units
from gpuwhy.analysis.requests import QUEUEING
from gpuwhy.claims.facts import ATTRIBUTION, DIAGNOSIS, EXPLANATION, REPETITIONS, STALLS
from gpuwhy.claims.measures import MEASURES
from gpuwhy.claims.outcome import AnyClaim, CapacityClaim, Gate, SavingClaim, Tested
from gpuwhy.evidence.attempt import source_path
from gpuwhy.evidence.record import RECORD, Finished
from gpuwhy.report import wording

HASH_DIGITS = 8  # of a SHA-256, on a page
# The file of each stage that a reader wants first. A job's record leads to the rest.
FIRST_FILE = {
    "build": "build.json",
    "gate": "gate.json",
    "capture": "trace.sqlite",
    "tables": "work.parquet",
    "stats": REPETITIONS,
    "diagnose": DIAGNOSIS,
    "attribute": ATTRIBUTION,
    "profile": "kernels.json",
    "sass": "sass.json",
    "explain": EXPLANATION,
    "sample": "sample.json",
    "stalls": STALLS,
}
# From what is nearest to a verdict down to the sources.
_ORDER = (
    "timing",
    "explain",
    "attribute",
    "stalls",
    "diagnose",
    "stats",
    "tables",
    "profile",
    "sass",
    "sample",
    "operators",
    "capture",
    "gate",
)
_READ_FROM = {"capture": "stats", "sample": "stalls"}  # a captured measure is read from the capture's summary


@dataclass(frozen=True)
class File:
    name: str
    sha256: str
    path: str | None  # in the results; None for an installed program, or a source that was too large to keep
    may_be_withheld: bool  # so the report has no link to it. Any source may be: it could hold a secret


@dataclass(frozen=True)
class Step:
    """One job."""

    folder: str
    stage: str
    variant: str | None  # None where several variants share the job
    case: str | None
    kernel: str | None
    machine: str | None  # None for a job that only derives
    finished: str
    commands: list[list[str]]
    tools: dict[str, str]
    record: File
    files: list[File]
    binaries: list[File]
    sources: list[File]
    needs: list[str]  # the folders of the jobs that it read
    rank: int = 0  # where each has its own job

    @property
    def label(self) -> str:
        kernel = self.kernel and units.shortened(self.kernel, 40)
        part = f"rank {self.rank}" if self.rank else kernel
        return " of ".join(filter(None, [self.stage, " in ".join(filter(None, [part, self.variant]))]))

    @property
    def first_file(self) -> File:
        return next((file for file in self.files if file.name == FIRST_FILE.get(self.stage)), self.record)

    @property
    def link(self) -> str:
        return f"{self.folder}/{self.first_file.name}"


@dataclass(frozen=True)
class Measurement:
    kind: str  # saving, predicted saving, prediction, rival, capacity, load or gate
    what: str
    result: str
    outcome: str | None
    steps: list[str]  # the folders of the jobs that it is read from


@dataclass(frozen=True)
class Chain:
    claim: str
    verdict: str
    measurements: list[Measurement]
    steps: list[Step]  # those that a measurement is read from, and all that they need
    other_steps: list[Step]  # the variants' other jobs, which can fail a gate or add a limit, but give no figure
    binaries: list[File]
    sources: list[File]


def step(job: Finished) -> Step:
    folder, record = job.folder, job.record
    made = [File(name, o["sha256"], f"{folder}/{name}", o["private"]) for name, o in record["outputs"].items()]
    binaries = [file for file in made if file.may_be_withheld and record["stage"] == "build"]
    program, machine = record.get("program"), record.get("machine")

    def source(name: str, sha256: str) -> File:
        kept = source_path(job.root, name, sha256)
        return File(name, sha256, kept if kept in job.inputs else None, True)

    return Step(
        folder=folder,
        stage=record["stage"],
        variant=record.get("variant"),
        case=record.get("case"),
        kernel=record.get("kernel"),
        machine=((machine["gpu"] or {}).get("name") or machine["cpu"]) if machine else None,
        finished=record["finished"],
        commands=record["commands"],
        tools=record["tools"],
        record=File(RECORD, job.sha256, job.path, False),
        files=[file for file in made if file not in binaries],
        binaries=binaries + ([File(program["name"], program["sha256"], None, False)] if program else []),
        sources=[source(*each) for each in record["sources"].items()],
        needs=[each.removesuffix(f"/{RECORD}") for each in job.needs],
        rank=record.get("rank", 0),
    )


def of_claim(claim: AnyClaim, gates: Sequence[Gate], steps: Mapping[str, Step]) -> Chain:
    """`steps` holds the claim's jobs and their builds, by record."""
    needed = [
        f"{need}/{RECORD}" for path in claim.evidence if steps[path].stage == "gate" for need in steps[path].needs
    ]
    own = in_order([steps[path] for path in {*claim.evidence, *needed} if path in steps], claim.variants)
    own = [each for each in own if each.stage != "build" or each.commands or each.sources]  # else nothing is built
    folders = {each.folder for each in own}
    own = [replace(each, needs=[need for need in each.needs if need in folders]) for each in own]
    measurements = [*(_of_capacity(claim, own) if isinstance(claim, CapacityClaim) else _of_saving(claim, own))]
    for gate in (gate for gate in gates if gate.case == claim.case and gate.variant in claim.variants):
        against = f"checked against {wording.REFERENCES[gate.reference]}"
        found = _folders(_at(own, "gate", gate.variant))
        measurements.append(Measurement("gate", gate.variant, gate.detail or against, gate.status, found))
    read = beneath(own, [folder for each in measurements for folder in each.steps])
    used = [each for each in own if each.folder in read]
    return Chain(
        claim=claim.id,
        verdict=claim.verdict,
        measurements=measurements,
        steps=used,
        other_steps=[each for each in own if each.folder not in read],
        binaries=list(dict.fromkeys(file for each in used for file in each.binaries)),
        sources=list(dict.fromkeys(file for each in used for file in each.sources)),
    )


def in_order(steps: Sequence[Step], names: Sequence[str]) -> list[Step]:
    def rank(each: Step) -> tuple[int, int, str]:
        stage = _ORDER.index(each.stage) if each.stage in _ORDER else len(_ORDER)
        return stage, names.index(each.variant) if each.variant in names else -1, each.folder

    return sorted(steps, key=rank)


def beneath(steps: Sequence[Step], folders: Sequence[str]) -> set[str]:
    """Some jobs, and all that they need."""
    needs = {each.folder: each.needs for each in steps}
    reached, pending = set(), list(folders)
    while pending:
        if (folder := pending.pop()) not in reached:
            reached.add(folder)
            pending += needs[folder]
    return reached


def of_measure(steps: Sequence[Step], tested: Tested, variant: str) -> list[Step]:
    """The jobs from which one variant's side of a prediction is read."""
    stage = MEASURES[tested.measure].stage if tested.measure in MEASURES else ""
    found = _at(steps, _READ_FROM.get(stage, stage), variant, tested.name)
    return found or _at(steps, "profile", variant, tested.name) * (stage == "sass")


def of_predicted_saving(steps: Sequence[Step], claim: SavingClaim) -> list[Step]:
    if claim.cause == QUEUEING:
        return _at(steps, "timing", claim.baseline)
    return _at(steps, "explain" if claim.kernel else "diagnose", claim.baseline, claim.kernel)


def _at(steps: Sequence[Step], stage: str, variant: str, kernel: str | None = None) -> list[Step]:
    found = [each for each in steps if each.stage == stage and each.variant == variant]
    if not found:  # then it shares the job with others, and where there are several, its own job read its gate
        own = {each.folder for each in steps if each.variant == variant}
        shared = [each for each in steps if each.stage == stage and each.variant is None]
        found = [each for each in shared if own.intersection(each.needs)] or shared
    return [each for each in found if kernel and each.kernel == kernel] or found


def _folders(*groups: Sequence[Step]) -> list[str]:
    return list(dict.fromkeys(each.folder for group in groups for each in group))


def _of_saving(claim: SavingClaim, steps: Sequence[Step]) -> Iterator[Measurement]:
    baseline, treatment = claim.baseline, claim.treatment
    timing, result = _at(steps, "timing", baseline), wording.saving(claim)
    if claim.measured_saving is not None:
        result += f" of the {wording.time(claim)} of {baseline}"
    if claim.baseline_time_ns is not None:
        result += ", " + " → ".join(wording.figures(claim.metric, claim.baseline_time_ns, claim.treatment_time_ns))
    yield Measurement("saving", treatment, result, None, _folders(timing))
    if claim.cause and claim.predicted_saving is not None:
        result = f"{units.percent(claim.predicted_saving)}, from the evidence of {baseline} alone"
        found = _folders(of_predicted_saving(steps, claim))
        yield Measurement("predicted saving", claim.cause, result, None, found)
    for tested in claim.predictions:
        found = _folders(of_measure(steps, tested, baseline), of_measure(steps, tested, treatment))
        what = f"{tested.words}: {wording.change(tested)}"
        yield Measurement("prediction", what, _moved(tested), tested.outcome, found)
    for rival in claim.rivals:
        moves, pair = rival.moves, (treatment if claim.regression else baseline, rival.control)
        result = f"in {rival.control}, {moves.words}: {_moved(moves)}"
        if rival.largest_effect is not None:
            result += f"; the time changes by at most {units.percent(rival.largest_effect)}"
        found = _folders(timing, *(of_measure(steps, moves, variant) for variant in pair))
        yield Measurement("rival", rival.id, result, rival.outcome, found)


def _moved(tested: Tested) -> str:
    return tested.limit or " → ".join(wording.amounts(tested))


def _of_capacity(claim: CapacityClaim, steps: Sequence[Step]) -> Iterator[Measurement]:
    timing = _folders(_at(steps, "timing", claim.variant))
    yield Measurement("capacity", claim.variant, wording.capacity(claim), None, timing)
    for point in claim.sweep:
        result = (
            f"{point.met:,} of {point.offered:,} requests met the objective; "
            f"{point.processes_within} of {point.processes} processes were within it"
        )
        yield Measurement("load", f"{point.load:g} requests a second", result, None, timing)
