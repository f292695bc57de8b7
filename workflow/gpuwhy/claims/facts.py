"""What the evidence says of each subject, gathered in one place."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from gpuwhy.collect.blocks import DESIGN
from gpuwhy.evidence.record import Evidence
from gpuwhy.files import Json
from gpuwhy.statistics.design import Design
from gpuwhy.study.model import Subject

REPETITIONS = "repetitions.json"
DIAGNOSIS = "diagnosis.json"
PHASES = "phases.json"
VIEW = "view.json"
EXPLANATION = "explanation.json"
ATTRIBUTION = "attribution.json"
STALLS = "stalls.json"


class Missing(Exception):
    """The evidence for a measure was not collected. That is a limit, never a zero."""


@dataclass
class Facts:
    """A failed gate, in whichever stage, empties the figures: nothing downstream can report them."""

    subject: Subject
    gate: Json = field(default_factory=dict)
    processes: list[Json] = field(default_factory=list)  # timed, one a block
    capture: Json | None = None
    repetitions: Json | None = None
    diagnosis: Json | None = None
    phases: Json | None = None  # where the diagnosis is of requests: what comes before their first tokens
    profiles: list[Json] = field(default_factory=list)
    sass: Json | None = None
    explanations: list[Json] = field(default_factory=list)  # one for each profile that has counters
    attribution: Json | None = None  # operators and Python functions, on the diagnosis
    evidence: list[Evidence] = field(default_factory=list)
    design: Design = field(default_factory=Design)  # timing that states none keeps the intervals that it had
    sample: Json | None = None
    stalls: Json | None = None

    @property
    def failed(self) -> bool:
        return bool(self.gate["status"] == "failed")

    @property
    def kernels(self) -> dict[str, Json]:
        """By name, the diagnosis of each kernel whose profile is of the timed code."""
        return {each["name"]: each["kernel"] for each in self.explanations if each["kernel"]}

    def other_code(self, kernel: str) -> str | None:
        """Why a kernel's profile is not of the timed code, where its instructions show that."""
        return next((each["limit"] for each in self.explanations if each["name"] == kernel), None)

    def of_stage(self, stage: str) -> list[Evidence]:
        return [evidence for evidence in self.evidence if evidence.stage == stage]


def _own(subject: Subject, processes: list[Json]) -> list[Json]:
    """From all of a case's timed processes, since their metric must be in one unit."""
    alike = subject.metric.alike(processes) if subject.metric else processes
    return [timed for timed in alike if timed["variant"] == subject.variant]


def so_far(subject: Subject, gate: Json, processes: list[Json], first_look: int | None) -> Facts:
    """What a timing job knows while it runs."""
    own = _own(subject, processes)
    sound = [] if any(timed["fault"] for timed in own) else own
    return Facts(subject, gate, sound, design=Design(subject.comparisons, first_look))


def gather(subject: Subject, evidence: Iterable[Evidence]) -> Facts:
    facts = Facts(subject, evidence=list(evidence))
    faults: list[tuple[str, str | None]] = []
    for item in facts.evidence:
        match item.stage:
            case "gate":
                facts.gate = item.json("gate.json")
            case "timing":
                blocks = [item.json(name) for name in item.names if name.startswith("block-")]
                facts.processes = _own(subject, [timed for block in blocks for timed in block["processes"]])
                if DESIGN in item.names:
                    facts.design = Design(subject.comparisons, item.json(DESIGN)["first_look"])
                faults += [(item.stage, timed["fault"]) for timed in facts.processes]
            case "capture":
                captured = item.json("capture.json")
                facts.capture = captured if captured["status"] == "captured" else None
                faults.append((item.stage, captured["fault"]))
            case "stats" if REPETITIONS in item.names:
                facts.repetitions = item.json(REPETITIONS)
            case "diagnose" if DIAGNOSIS in item.names:
                facts.diagnosis = item.json(DIAGNOSIS)
                facts.phases = item.json(PHASES) if PHASES in item.names else None
            case "profile":
                facts.profiles.append(profiled := item.json("profile.json"))
                faults.append((item.stage, profiled["fault"]))
            case "operators":
                faults.append((item.stage, item.json("operators.json")["fault"]))
            case "attribute" if ATTRIBUTION in item.names:
                facts.attribution = item.json(ATTRIBUTION)
            case "sample":
                facts.sample = sampled = item.json("sample.json")
                faults.append((item.stage, sampled["fault"]))
            case "stalls" if STALLS in item.names:
                facts.stalls = item.json(STALLS)
            case "sass":
                facts.sass = item.json("sass.json")
            case "explain" if EXPLANATION in item.names:
                facts.explanations.append(item.json(EXPLANATION))
    if fault := next((f"in the {stage} stage, {text}" for stage, text in faults if text), None):
        facts.gate |= {"status": "failed", "detail": fault}
    return Facts(subject, facts.gate, evidence=facts.evidence) if facts.failed else facts
