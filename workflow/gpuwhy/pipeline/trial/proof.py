"""Design the last round: what to time afresh, how often, and the claims and controls that there is time for."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from gpuwhy.analysis.timeline import causes
from gpuwhy.analysis.timeline.cause import SAME_BYTES, Expected
from gpuwhy.claims import proposals
from gpuwhy.files import Json
from gpuwhy.harness import fixes, protocol
from gpuwhy.pipeline.trial.costs import ENDING_S, LEAST_BLOCKS, USUAL_BLOCKS
from gpuwhy.pipeline.trial.search import GPU_BOUND, Search
from gpuwhy.pipeline.trial.seen import BASELINE, Seen, Variant
from gpuwhy.study.model import DEFAULT_MARGIN

MOST_BLOCKS = 6
MOST_CLAIMS = 2
MOSTLY_BUSY = 0.5
LEAST_CLAIMED = 0.1  # a smaller saving's interval would take many more processes


@dataclass
class Proof:
    timed: list[str]
    recommended: list[str] = field(default_factory=list)
    blocks: int = LEAST_BLOCKS
    controls: list[Variant] = field(default_factory=list)
    claims: list[Json] = field(default_factory=list)


def design(search: Search, left_s: float) -> Proof:
    costs, chosen = search.costs, [each.variant.name for each in search.recommended()]
    proof = Proof([BASELINE, *chosen], chosen)
    left_s -= ENDING_S
    each_s = [costs.process_s(search.seen[name]) for name in proof.timed]
    # The second total keeps its one process, where timing it too would cost the first a block that it needs.
    if min(left_s // sum(each_s), USUAL_BLOCKS) < min(max(left_s // sum(each_s[:2]), LEAST_BLOCKS), USUAL_BLOCKS):
        del proof.timed[2:], each_s[2:]
    block_s = sum(each_s)
    for treatment, base in _worth_a_claim(search):
        new = [each for each in (treatment, base) if each.variant.name not in proof.timed]
        more_s = sum(map(costs.process_s, [*new, base]))
        if len(proof.claims) < MOST_CLAIMS and USUAL_BLOCKS * (block_s + more_s) + costs.gate_s(base) <= left_s:
            control, claim = _claim(search, treatment, base)
            proof.timed += [*(each.variant.name for each in new), control.name]
            proof.controls.append(control)
            proof.claims.append(claim)
            block_s, left_s = block_s + more_s, left_s - costs.gate_s(base)
    is_steady = all((search.seen[name].busy_share or 0) >= GPU_BOUND for name in (BASELINE, *chosen))
    most = USUAL_BLOCKS if is_steady or not chosen else MOST_BLOCKS
    proof.blocks = min(max(int(left_s // block_s), LEAST_BLOCKS), most)
    return proof


def _worth_a_claim(search: Search) -> Iterator[tuple[Seen, Seen]]:
    """The kept fixes that were tried alone on a GPU, and what they were added to. The largest saving comes first."""
    kept = set(search.best.variant.apply)
    pairs = [(each, base) for base in search.path for each in search.winners(base) if base.busy_share is not None]
    for each, base in sorted(pairs, key=lambda pair: -search.gain(pair[0])):
        (name, *others) = search.added(each)
        if not others and name in kept and (base.predicted(name) or 0) >= LEAST_CLAIMED:
            kept.remove(name)
            yield each, base


def _claim(search: Search, treatment: Seen, base: Seen) -> tuple[Variant, Json]:
    """If the fix can save so much, the rest has that much to spare. So the rival's delay is the predicted saving."""
    (name,) = search.added(treatment)
    cause, saving = fixes.load()[name].cause or "", base.predicted(name) or 0
    claim, delay_ms = causes.load()[cause].claim, saving * base.step_ns / 1e6
    # The rival is the side that the trace says is not the limit. Fusing kernels may help either.
    if (base.busy_share or 0) < (MOSTLY_BUSY if causes.load()[cause].scope == "kernel" else GPU_BOUND):
        rival, delay = "the GPU", "gpu_delay_in_fetch" if cause == "data_loading" else "gpu_delay"
        moves = Expected("kernel.total_ns", "up")
    elif base.found.workers:
        rival, delay, delay_ms = "the loader", "loader_delay", delay_ms * base.found.workers
        moves = Expected("counter", "up", protocol.DELAYED_BATCHES)
    else:
        rival, delay, moves = "the host", "host_delay", Expected("range.total_ns", "up", protocol.DELAY_RANGE)
    control = base.variant.adding(f"{delay}={max(delay_ms, 0.01):.2f}ms")
    predict = (_of_host_copies(base) if each == SAME_BYTES else each for each in claim.predict)
    mechanism = f"The step is limited by {rival}."
    return control, {
        "id": name,
        "mechanism": claim.mechanism,
        "cause": cause,
        "treatment": treatment.variant.name,
        "least_saving": max(math.floor(saving * proposals.PROMISED * 100) / 100, DEFAULT_MARGIN),
        "predict": [text for each in predict if (text := proposals.written(base.facts, each))],
        "rivals": [
            {
                "id": delay,
                "mechanism": mechanism,
                "control": control.name,
                "moves": proposals.written(base.facts, moves),
            }
        ],
    }


def _of_host_copies(base: Seen) -> Expected:
    """A fix may well add copies within the GPU, as a graph does of its inputs."""
    copies = base.facts.repetitions.copy if base.facts.repetitions else {}
    crossing = [name for name in copies if "Host" in name]
    name = max(crossing, key=lambda name: sum(copies[name].bytes), default=None)
    return Expected("copy.bytes", "same", name, within=0.1) if name else Expected("gpu.busy_ns", "down")
