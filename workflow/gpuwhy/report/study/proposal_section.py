"""In a study with no claims: for each finding, the variants and the claim to paste in."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count

from gpuwhy import units
from gpuwhy.claims import proposals, start_up
from gpuwhy.claims.facts import Facts
from gpuwhy.claims.proposals import Proposal
from gpuwhy.report.render.blocks import Block, Folded, Heading, Listing, Paragraph, with_code
from gpuwhy.study.model import Study, Subject
from gpuwhy.study.starter import scalar
from gpuwhy.study.values import Typed, as_typed

ANCHOR = "test-a-finding"
VARIABLE = "VARIANT"


def section(study: Study, subjects: Sequence[Facts], cleaned: Callable[[str], str]) -> Iterator[Block]:
    """Of the first variant."""
    if study.claims or not (found := proposals.of(facts := subjects[0])):
        return
    subject = facts.subject
    told = "`self.params.get('variant')`" if subject.workload else f"the environment variable `{VARIABLE}`"
    advice = [
        "A finding is a prediction. To test one, paste its lines after the study's last variant, and write the fix and "
        f"the control, which {told} tells apart. A variant may also have its own `command`, `build` or `revision`. "
        "The control is for a rival explanation: with none ruled out, the saving is measured but the claim stays "
        "inconclusive. Change any prediction that your fix would not meet.",
        *["The study also needs a `gate`."] * (subject.gate is None),
        *[f"Start-up would hide the saving. {start_up.REMEDY}"] * (start_up.dominates(facts) and not study.time),
    ]
    yield Heading(2, "Test a finding", ANCHOR)
    yield Paragraph(with_code(" ".join(advice)))
    for number, proposal in enumerate(found):
        where = f" in {units.shortened(proposal.kernel)}" if proposal.kernel else ""
        title = f"{proposal.cause}{where}: {units.percent(proposal.saving)} predicted"
        listing = Listing(cleaned(text(study, subject, proposal)))
        if number:
            yield Folded(title, [listing])
        else:
            yield from (Heading(3, title), listing)


def text(study: Study, subject: Subject, proposal: Proposal) -> str:
    """YAML, for the end of a study file whose last key is `variants`."""
    claim = proposal.cause.replace("_", "-")
    fixed, control = (_unused(name, study) for name in (f"fix-{claim}", f"more-{proposal.rival}"))
    fields = {
        "mechanism": proposal.mechanism,
        "cause": proposal.cause,
        **({"kernel": proposal.kernel} if proposal.kernel else {}),
        "treatment": fixed,
        **({"case": subject.point} if subject.point else {}),
        "least_saving": proposal.least_saving,
    }
    lines = [
        f"  {scalar(fixed)}: {_flow(_variant(study, subject, fixed))}  # {units.printable(proposal.fix)}",
        f"  {control}: {_flow(_variant(study, subject, control))}  # {proposal.control}",
        "claims:",
        f"  - id: {scalar(claim)}",
        *(f"    {key}: {_flow(value)}" for key, value in fields.items()),
        "    predict:",
        *(f"      - {_flow(prediction)}" for prediction in proposal.predict),
        f"    rivals: [{_flow({'id': proposal.rival, 'control': control, 'moves': proposal.moves})}]",
    ]
    return "\n".join(lines) + "\n"


def _unused(name: str, study: Study) -> str:
    return next(each for n in count(1) if (each := f"{name}-{n}" if n > 1 else name) not in study.variants)


def _variant(study: Study, subject: Subject, name: str) -> dict[str, object]:
    """A variant inherits from the study, and not from its baseline."""
    own = as_typed(study.written)["variants"][subject.variant] or {}
    key, entry = ("params", "variant") if subject.workload else ("env", VARIABLE)
    kept = {setting: value for setting, value in own.items() if setting not in ("description", "baseline")}
    return kept | {key: {**own.get(key, {}), entry: name}}


def _flow(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{scalar(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    if isinstance(value, Typed):
        return value
    return scalar(value) if isinstance(value, str) else json.dumps(value)
