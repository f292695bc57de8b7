"""A debugging aid is on: anomaly mode, launches that wait for their kernels, or the checks of distributions."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuwhy.analysis.timeline.cause import LESS_IDLE, SAME_GPU_TIME, Cause, Claim, Expected, Predicted
from gpuwhy.analysis.timeline.model import host_activity
from gpuwhy.analysis.timeline.model.costs import Costs, Model
from gpuwhy.analysis.timeline.model.dependencies import blocking_launches
from gpuwhy.analysis.timeline.model.pauses import Pause
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.analysis.timeline.replay.removal import without_pause
from gpuwhy.formats.traces.trace import Flags
from gpuwhy.units import counted

KINDS = Pause.CHECKING, Pause.VALIDATING


def predict(graph: Graph, costs: Costs) -> Iterator[Predicted]:
    model, fixed = graph.model, costs
    checks, blocked = model.pauses.kinds.get(Pause.CHECKING), blocking_launches(model.events) & model.call_inside
    seen, code, site = [], [], None
    if checks:
        fixed, site = without_pause(model, fixed, Pause.CHECKING), host_activity.caller(model, Pause.CHECKING)
        times = counted(int((checks.calls & model.syncs).sum()), "time")
        seen.append(
            f"Anomaly mode is on. It checks each gradient for NaN, which waits for the GPU ({times} in the trace), "
            "and saves a Python stack with each forward operator."
        )
        code.append("torch.autograd.set_detect_anomaly(False)  # and drop any `with detect_anomaly():`")
    if blocked.any():
        own = np.where(blocked, model.usual_call_ns, fixed.own)
        fixed = replace(fixed, waits=fixed.waits & ~blocked, own=own)
        seen.append("Each launch returns only after its kernel has ended, so the host and the GPU take turns.")
        code.append("unset CUDA_LAUNCH_BLOCKING  # in the shell; and remove it where the program sets it")
    if seen:
        yield Predicted(graph.replay(fixed).saved_ns, " ".join(seen), site, "\n".join(code), apply="no_debug_checks")
    if validations := model.pauses.kinds.get(Pause.VALIDATING):
        yield Predicted(
            graph.replay(without_pause(model, costs, Pause.VALIDATING)).saved_ns,
            "`torch.distributions` checks its arguments and samples, which waits for the GPU "
            f"({counted(len(validations.spans), 'time')} in the trace).",
            host_activity.caller(model, Pause.VALIDATING),
            "torch.distributions.Distribution.set_default_validate_args(False)  # once, at the start",
            apply="no_distribution_checks",
        )


def calls(model: Model) -> Flags:
    return model.pauses.calls(*KINDS) | blocking_launches(model.events)


CAUSE = Cause(
    label="Debug checks",
    colour="#d86fa8",
    scope="host",
    fix="Turn the check off, except while you look for a bug.",
    predict=predict,
    claim=Claim(
        "A debugging check makes the host wait for the GPU, which then idles until the next launch.",
        [LESS_IDLE, Expected("api.total_ns", "down"), SAME_GPU_TIME],
    ),
    calls=calls,
    work=lambda model: model.events.work_of(model.pauses.calls(*KINDS)),
    gap_ns=lambda model: model.pauses.in_gap(Pause.CHECKING) + model.pauses.in_gap(Pause.VALIDATING),
    is_wait=True,
)
