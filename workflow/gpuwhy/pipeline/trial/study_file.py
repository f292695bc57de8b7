"""The text of a trial's study file."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from gpuwhy.collect.steps_gate import REPETITIONS
from gpuwhy.harness import fixes
from gpuwhy.pipeline.trial.proof import Proof
from gpuwhy.pipeline.trial.seen import Variant
from gpuwhy.study.starter import flow_list, scalar

HEAD = "# gpuwhy try wrote this study. To change it, copy it, give it another name, and use gpuwhy run.\n"


@dataclass(frozen=True)
class Program:
    name: str
    command: tuple[str, ...]
    device: str
    step: str
    folder: str  # where it runs, from the study file
    ranks: int = 1  # once its first run has shown them


def text(program: Program, variants: Sequence[Variant], proof: Proof | None = None, *, captured: bool = False) -> str:
    """With no `proof`, the variants are only screened."""
    lines = [
        f"name: {scalar(program.name)}",
        f"question: {scalar(f'What would make {program.name} faster?')}",
        f"device: {program.device}",
        f"folder: {scalar(program.folder)}",
        f"command: {flow_list(program.command)}",
        f"steps: {scalar(program.step)}",
        *[f"ranks: {program.ranks}"] * (program.ranks > 1),
    ]
    if proof:
        lines.append(f"timing: {{processes: {proof.blocks}, repetitions: {REPETITIONS}}}")
        lines.append(f"recommended: {flow_list(proof.recommended)}")
    lines.append("variants:")
    for variant in (*variants, *(proof.controls if proof else ())):
        settings = (
            [f"apply: {flow_list(variant.apply)}", f"baseline: {scalar(variant.baseline)}"] if variant.baseline else []
        )
        settings += [f"description: {scalar(_description(variant))}"]
        settings += ["timed: false"] * (not proof or variant.name not in proof.timed) + ["capture: true"] * captured
        lines += [f"  {scalar(variant.name)}:", *(f"    {setting}" for setting in settings)]
    if proof and proof.claims:
        lines += ["claims:", *(f"  - {json.dumps(claim)}" for claim in proof.claims)]
    return HEAD + "".join(f"{line}\n" for line in lines)


def _description(variant: Variant) -> str:
    words = ", ".join(fixes.load()[fixes.parse(word)[0]].words for word in variant.apply)
    return f"{'A control, with' if fixes.is_control(variant.apply) else 'With'} {words}." if words else "As it is."
