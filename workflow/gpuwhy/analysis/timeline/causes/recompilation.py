"""torch.compile compiles again in steps after the first."""

from collections.abc import Iterator

from gpuwhy.analysis.timeline.cause import LESS_IDLE, SAME_BYTES, Cause, Claim, Expected, Predicted
from gpuwhy.analysis.timeline.model import host_activity
from gpuwhy.analysis.timeline.model.costs import Costs
from gpuwhy.analysis.timeline.model.pauses import Pause
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.analysis.timeline.replay.removal import without_pause
from gpuwhy.units import duration


def predict(graph: Graph, costs: Costs) -> Iterator[Predicted]:
    """The compiler's own calls go too: it loads modules, and runs kernels so as to tune them."""
    model = graph.model
    if found := model.pauses.kinds.get(Pause.COMPILING):
        yield Predicted(
            graph.replay(without_pause(model, costs, Pause.COMPILING)).saved_ns,
            f"`torch.compile` is still compiling after the first step, for {duration(found.spans.total)} of the trace. "
            "It does so whenever an input's shape, or a Python value that the code reads, is new.",
            site=host_activity.caller(model, Pause.COMPILING),
            code="model = torch.compile(model, dynamic=True)\ntorch._logging.set_logs(recompiles=True)  # says why",
        )


CAUSE = Cause(
    label="Recompilation",
    colour="#8d7bd8",
    scope="host",
    fix="Compile for dynamic shapes, or pad inputs to a few sizes. Pass a number that changes as a tensor.",
    predict=predict,
    claim=Claim(
        "The GPU idles while torch.compile compiles again.",
        [LESS_IDLE, Expected("api.calls", "down"), SAME_BYTES],
        left_alone="copy.count",
    ),
    calls=lambda model: model.pauses.calls(Pause.COMPILING),
    work=lambda model: model.events.work_of(model.pauses.calls(Pause.COMPILING)),
    gap_ns=lambda model: model.pauses.in_gap(Pause.COMPILING),
    precedence=110,
)
