"""One claim's part of the report."""

from collections.abc import Callable, Iterator, Mapping

from gpuwhy import units
from gpuwhy.claims.facts import Facts, Json
from gpuwhy.claims.measures import MEASURES
from gpuwhy.claims.predictions import BETWEEN_PROCESSES
from gpuwhy.claims.timings import WALL_TIME
from gpuwhy.report import wording
from gpuwhy.report.blocks import (
    Block,
    Bullets,
    Code,
    Heading,
    Link,
    Paragraph,
    Span,
    Table,
    Terms,
    Text,
    Verdict,
    joined,
    with_code,
)
from gpuwhy.study.model import DEFAULT_CASE, Subject

_FORMATS: dict[str, Callable[[float], str]] = {
    "ns": units.duration,
    "bytes": units.size,
    "count": units.number,
    "per_s": lambda rate: f"{units.number(rate)} a second",
    "own": units.number,
}
# The file of each stage that a reader wants first. A job's record leads to the rest.
_FIRST_FILE = {
    "gate": "gate.json",
    "capture": "trace.sqlite",
    "stats": "repetitions.json",
    "diagnose": "diagnosis.json",
    "profile": "kernels.json",
    "sass": "sass.json",
    "explain": "explanation.json",
}


def claim_section(claim: Json, anchor: str, variants: Mapping[str, Facts]) -> Iterator[Block]:
    baseline, treatment = variants[claim["baseline"]].subject, variants[claim["treatment"]].subject
    slow, fast = ("Regression", "Healthy") if claim["regression"] else ("Baseline", "Treatment")
    yield Heading(2, [f"Claim: {claim['id']} ", Verdict(claim["verdict"])], anchor)
    yield Bullets([with_code(reason) for reason in claim["reasons"]])
    yield Terms(
        [
            ("Mechanism", claim["mechanism"]),
            ("Workload", workload(baseline)),
            ("Boundary", _boundaries(baseline, treatment)),
            (slow, _variant(baseline)),
            (fast, _variant(treatment)),
            ("End-to-end effect", _effect(claim)),
        ]
    )
    if claim["predictions"]:
        yield Heading(3, "Kernel and subsystem results")
        yield Table(
            ["Measure, for one repetition or profiled launch", "Prediction", f">{slow}", f">{fast}", "Outcome"],
            [[_measure(p), _change(p), *_amounts(p), _outcome(p)] for p in claim["predictions"]],
        )
    if claim["rivals"]:
        yield Heading(3, "Rivals")
        yield Table(
            ["Rival", "Control", "What the control moved", ">Effect on time, at most", "Outcome"],
            [_rival(rival) for rival in claim["rivals"]],
        )
        against = claim["treatment" if claim["regression"] else "baseline"]
        note = f"The effect is 1 − shorter / longer, of the {wording.time(claim)} of the control and of {against}."
        yield Paragraph(note, "note")

    yield Heading(3, "Limits")
    limits = [*claim["limits"], "The verdict is for this workload, at these parameters, on this machine."]
    if variants[claim["baseline"]].capture and any(map(_is_captured_time, claim["predictions"])):
        limits.append(
            "Captured durations come from one traced process a variant, and tracing slows the host. They show the "
            f"mechanism, are no score, and contradict a prediction only with {BETWEEN_PROCESSES:.0%} to spare."
        )
    yield Bullets([with_code(limit) for limit in limits])
    yield Heading(3, "Evidence")
    involved = dict.fromkeys([claim["baseline"], claim["treatment"], *(rival["control"] for rival in claim["rivals"])])
    yield Terms([(name, evidence_links(variants[name])) for name in involved])


def _is_captured_time(tested: Json) -> bool:
    return bool(tested["unit"] == "ns" and MEASURES[tested["measure"]].stage == "capture")


def workload(subject: Subject) -> list[Span]:
    program = ":".join(subject.workload).rpartition("/")[2] if subject.workload else wording.command(subject.command)
    params = ", ".join(f"{name} = {value}" for name, value in subject.params.items())
    case = "" if subject.case == DEFAULT_CASE else f" (case {subject.case})"
    return [Code(program), f", with {params}{case}" if params else ""]


def boundary(subject: Subject) -> str:
    given = subject.boundary
    parts = [
        f"{word} {text.rstrip('.')}."
        for word, text in (("Includes", given.includes), ("Excludes", given.excludes))
        if text
    ]
    return f"“{given.name}”. {' '.join(parts) or 'One repetition of the workload; the study says no more.'}"


def evidence_links(facts: Facts) -> list[Span]:
    links: list[Span] = []
    for item in facts.evidence:
        name = _FIRST_FILE.get(item.stage)
        kernel = item.json("profile.json")["name"] if item.stage == "profile" else item.record.get("kernel")
        kernel = f" of {kernel}" if kernel else ""
        links.append(
            Link(item.stage + kernel, item.relative(name) if name in item.names and name else item.record_path)
        )
    return joined(links)


def _boundaries(baseline: Subject, treatment: Subject) -> str:
    if baseline.boundary == treatment.boundary:
        return boundary(baseline)
    return f"They differ. {baseline.variant}: {boundary(baseline)} {treatment.variant}: {boundary(treatment)}"


def _variant(subject: Subject) -> Text:
    return [Code(subject.variant), f": {subject.description}" if subject.description else ""]


def _effect(claim: Json) -> str:
    if claim["measured_saving"] is None:
        return "Not reported, since a gate failed or a time is missing."
    old, new = (units.duration(claim[f"{side}_time_ns"]) for side in ("baseline", "treatment"))
    whose = "regression's" if claim["regression"] else "baseline's"
    what = "a repetition" if claim["time"] == WALL_TIME else f"in {claim['time']}"
    sentences = [
        f"From {old} to {new} {what}, with no profiler.",
        f"The saving is {wording.saving(claim)} of the {whose} time.",
    ]
    if claim["predicted_saving"] is not None:
        sentences.append(f"From the {whose} evidence alone, {units.percent(claim['predicted_saving'])} was predicted.")
    if claim["predicted_kernel_saving"]:
        share = units.percent(claim["predicted_kernel_saving"])
        sentences.append(f"It comes from replaying the timeline with {claim['kernel']} {share} shorter.")
    return " ".join([*sentences, *claim["notes"]])


def _measure(tested: Json) -> list[Span]:
    measure: list[Span] = joined([Code(word) for word in (tested["measure"], tested["metric"]) if word], " ")
    if tested["name"] and MEASURES[tested["measure"]].choices:
        return [*measure, f", {tested['name']}"]
    return [*measure, " of ", Code(tested["name"])] if tested["name"] else measure


def _change(tested: Json) -> str:
    if tested["change"] == "same":
        return f"same, within {tested['within'] * 100:g}%"
    return f"{tested['change']}, by {tested['by'] * 100:g}% or more" if tested["by"] else str(tested["change"])


def _amounts(tested: Json) -> list[str]:
    return ["–" if tested[side] is None else _FORMATS[tested["unit"]](tested[side]) for side in ("before", "after")]


def _outcome(tested: Json) -> Text:
    why = tested["limit"]
    if tested["outcome"] == "undecided" and None not in (tested["ci_low"], tested["ci_high"]):
        why = f"the ratio may be {tested['ci_low']:.2f} to {tested['ci_high']:.2f}"
    return [Verdict(tested["outcome"]), *(with_code(f" {why}") if why else [])]


def _rival(rival: Json) -> list[Text]:
    moves = rival["moves"]
    return [
        [Code(rival["id"]), f": {rival['mechanism']}" if rival["mechanism"] else ""],
        Code(rival["control"]),
        [*_measure(moves), f": {moves['limit'] or ' → '.join(_amounts(moves))}"],
        "–" if rival["largest_effect"] is None else units.percent(rival["largest_effect"]),
        Verdict("rejected" if rival["rejected"] else "not rejected"),
    ]
