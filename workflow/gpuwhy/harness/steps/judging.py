"""At the end of a gate's process: what it has learnt of the program, and what is wrong with the fixes."""

from __future__ import annotations

from typing import Any

from gpuwhy.harness import protocol
from gpuwhy.harness.steps.program import Program


def learnt(program: Program) -> dict[str, Any]:
    shown = program.known if program.applied else program.shown  # so that each later process makes the same fixes
    others = [fix for fix in program.fixes if not fix.is_applied and fix.cause]
    return {
        "losses": [repr(float(loss)) for loss in program.backward.losses],  # JSON has no NaN
        "obstacles": {fix.name: reason for fix in others if (reason := fix.obstacle() or fix.later_harm())},
        "suspected": [fix.name for fix in others if fix.is_suspected()],
        "is_random": any(model.is_random for model in program.models),
        **{name: value for name, value in shown._asdict().items() if name not in ("step", "loop", "cycle")},
        "calls_in_turn": program.calls_in_turn,
        "waited_s": program.waited_s,
        "workers": program.workers,
        "most_workers": program.most_workers,
    }


def idle_fixes(program: Program) -> dict[str, str]:
    """Why each had no effect, by its name."""
    idle = (fix for fix in program.applied if not fix.took_effect())
    reasons = {fix.name: fix.obstacle() or fix.later_harm() or fix.no_effect for fix in idle}
    return {name: f"{name} {protocol.NO_EFFECT}: {reason}" for name, reason in reasons.items()}
