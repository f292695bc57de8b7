"""What goes into each measurement's key. A run names its evidence by these, and `verify` holds results to them.

Stored results have these keys, so no function here may ever give another value for the same study.
"""

from collections.abc import Iterable, Mapping, Sequence

from gpuwhy.evidence.keys import picked
from gpuwhy.evidence.secrets.names import SECRET
from gpuwhy.study.model import Study, Subject

Checksums = Mapping[str, str]  # of sources, by name
_OF_EVERY_RUN = ("warmups", "batch", "graph", "cache")  # the timing settings that traced processes obey too


def reference(study: Study, subject: Subject) -> Subject:
    """The subject whose output may be this one's reference: its baseline, unless its gate has its own."""
    if subject.steps:  # fixes pile up, and so would what each does to the loss
        return study.root(subject)
    gate = subject.gate
    own = gate is None or gate.reference or gate.expected or gate.compare in ("checker", "harness")
    return subject if own or subject.baseline is None else study.subject(subject.baseline, subject.case)


def of_build(subject: Subject, sources: Checksums) -> object:
    """Subjects that build the same way share one build, and so one binary."""
    settings: object = ["steps"] if subject.steps else subject.variant  # its variants are many, and a job takes time
    if subject.build:
        used = ("build", "env", "venv") if subject.build.command else ("build",)
        settings = picked(subject.written, *used), sources
    # A record that was made before this case's label was cleaned holds the secret, and must not be taken.
    return (settings, SECRET) if SECRET in subject.case else settings


def of_gate(study: Study, subject: Subject, sources: Sequence[Checksums], builds: Sequence[str]) -> object:
    """`sources` and the keys of `builds` are the subject's own, and then its reference's."""
    head = subject.variant, subject.case, picked(study.written, "device", "cpus", "threads", "timeout_s")
    return head, [subject.written, reference(study, subject).written], sources, builds


def of_timing(study: Study, gates: Iterable[str]) -> object:
    return sorted(gates), study.written.get("timing")


def of_traces(study: Study, subject: Subject, gate: str) -> dict[str, object]:
    """By stage, for each traced run that the study asks of a subject."""
    written, asked = study.written, dict[str, object]()
    timing = picked(written.get("timing", {}), *_OF_EVERY_RUN)

    def own(stage: str, *names: str) -> dict[str, object]:
        return picked(written[stage], *names) if isinstance(written.get(stage), dict) else {}

    if study.device == "cuda" and subject.captured:
        asked["capture"] = gate, written.get("capture"), timing
    if subject.variant in study.operators.variants:
        asked["operators"] = gate, own("operators", "repetitions"), timing
    if subject.variant in study.sample.variants:
        asked["sample"] = gate, own("sample", "repetitions", "period"), timing | own("capture", "range")
    return asked


def of_profile(capture: str, launch: object) -> object:
    """Of the launch, and not of the selection: picking one more kernel must not profile the others again."""
    return capture, launch


def of_sass(build: str, captures: Sequence[str]) -> object:
    """With `captures`, it also lists the JIT kernels that they launched."""
    return (build, sorted(captures)) if captures else build
