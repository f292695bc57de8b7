"""What the evidence says of each subject, gathered in one place."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, TypeVar

import msgspec

from gpuwhy.analysis.operators.result import Attribution
from gpuwhy.analysis.timeline.result import Diagnosis
from gpuwhy.claims.outcome import IN_STAGE, Gate, Key
from gpuwhy.claims.stage_files import Capture, GateRun, Listings, Phases, Process, Profile, Repetitions, Status
from gpuwhy.collect.blocks import DESIGN
from gpuwhy.evidence.record import Evidence
from gpuwhy.files import Json
from gpuwhy.formats.steps_json import Found
from gpuwhy.statistics.design import Design
from gpuwhy.study.model import Subject

if TYPE_CHECKING:  # checking a study file loads this module, and must load no analysis
    from gpuwhy.analysis.kernel.diagnosis import Diagnosed, Explanation
    from gpuwhy.analysis.samples.stalls import StudyStalls

REPETITIONS = "repetitions.json"
DIAGNOSIS = "diagnosis.json"
PHASES = "phases.json"
VIEW = "view.json"
EXPLANATION = "explanation.json"
ATTRIBUTION = "attribution.json"
STALLS = "stalls.json"
_RECHECKED = ("capture", "operators", "sample", "profile")  # like timing, these check the answer again

Content = TypeVar("Content")


class Missing(Exception):
    """The evidence for a measure was not collected. That is a limit, never a zero."""


@dataclass
class Facts:
    """A failed gate, in whichever stage, empties the figures: nothing downstream can report them."""

    subject: Subject
    gate: GateRun
    processes: list[Process] = field(default_factory=list)  # timed, one a block
    capture: Capture | None = None
    repetitions: Repetitions | None = None
    diagnosis: Diagnosis | None = None
    phases: Phases | None = None  # where the diagnosis is of requests: what comes before their first tokens
    profiles: list[Profile] = field(default_factory=list)
    sass: Listings | None = None
    explanations: list["Explanation"] = field(default_factory=list)  # one for each profile that has counters
    attribution: Attribution | None = None  # operators and Python functions, on the diagnosis
    evidence: list[Evidence] = field(default_factory=list)
    design: Design = field(default_factory=Design)  # timing that states none keeps the intervals that it had
    sample: Status | None = None
    stalls: "StudyStalls | None" = None

    @property
    def key(self) -> Key:
        return self.subject.variant, self.subject.case

    @property
    def failed(self) -> bool:
        return self.gate.status == "failed"

    @property
    def found(self) -> Found:
        """Of a program with `steps`. For any other it is empty."""
        return self.gate.steps or Found()

    @property
    def gate_row(self) -> Gate:
        return Gate(*self.key, self.gate.status, self.gate.detail or "", self.gate.reference)

    @property
    def kernels(self) -> dict[str, "Diagnosed"]:
        """By name, the diagnosis of each kernel whose profile is of the timed code."""
        return {each.name: each.kernel for each in self.explanations if each.kernel}

    def why_no_counters(self, profile: Profile) -> str | None:
        """ncu gave none, or the kernel's instructions show that they are not of the timed code."""
        return profile.limit or next((each.limit for each in self.explanations if each.name == profile.name), None)

    def of_stage(self, stage: str) -> list[Evidence]:
        return [evidence for evidence in self.evidence if evidence.stage == stage]


def _own(subject: Subject, processes: list[Json]) -> list[Process]:
    """From all of a case's timed processes, since their metric must be in one unit."""
    alike = subject.metric.alike(processes) if subject.metric else processes
    return [msgspec.convert(timed, Process) for timed in alike if timed["variant"] == subject.variant]


def so_far(subject: Subject, gate: Json, processes: list[Json], first_look: int | None) -> Facts:
    """What a timing job knows while it runs."""
    own = _own(subject, processes)
    sound = [] if any(timed.fault for timed in own) else own
    return Facts(subject, msgspec.convert(gate, GateRun), sound, design=Design(subject.comparisons, first_look))


def gather(subject: Subject, evidence: Iterable[Evidence]) -> Facts:
    from gpuwhy.analysis.kernel.diagnosis import Explanation
    from gpuwhy.analysis.samples.stalls import StudyStalls

    jobs = list(evidence)

    def every(name: str, kind: type[Content]) -> list[Content]:
        return [msgspec.convert(job.json(name), kind) for job in jobs if name in job.names]

    def one(name: str, kind: type[Content]) -> Content | None:
        return next(iter(every(name, kind)), None)

    (gate,), design = every("gate.json", GateRun), one(DESIGN, Json)
    blocks = [
        job.json(name) for job in jobs if job.stage == "timing" for name in job.names if name.startswith("block-")
    ]
    capture = one("capture.json", Capture)
    facts = Facts(
        subject=subject,
        gate=gate,
        processes=_own(subject, [timed for block in blocks for timed in block["processes"]]),
        capture=capture if capture and capture.status == "captured" else None,
        repetitions=one(REPETITIONS, Repetitions),
        diagnosis=next(map(Diagnosis.from_json, every(DIAGNOSIS, Json)), None),
        phases=one(PHASES, Phases),
        profiles=every("profile.json", Profile),
        sass=one("sass.json", Listings),
        explanations=every(EXPLANATION, Explanation),
        attribution=one(ATTRIBUTION, Attribution),
        evidence=jobs,
        design=Design(subject.comparisons, design["first_look"]) if design else Design(),
        sample=one("sample.json", Status),
        stalls=one(STALLS, StudyStalls),
    )
    checked: list[tuple[str, Process | Status]] = [("timing", timed) for timed in facts.processes]
    checked += [(stage, run) for stage in _RECHECKED for run in every(f"{stage}.json", Status)]
    if fault := next((f"{IN_STAGE.format(stage)}, {run.fault}" for stage, run in checked if run.fault), None):
        gate = replace(gate, status="failed", detail=fault)
    return Facts(subject, gate, evidence=jobs) if gate.status == "failed" else facts
