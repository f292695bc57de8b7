"""Design the last round: what to time afresh, how often, and the claims and controls that there is time for."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from gpuwhy.analysis.timeline import causes
from gpuwhy.analysis.timeline.cause import SAME_BYTES, SAME_GPU_TIME, UNCHANGED, Expected
from gpuwhy.claims import proposals
from gpuwhy.files import Json
from gpuwhy.formats.names import is_collective
from gpuwhy.harness import fixes, protocol
from gpuwhy.pipeline.trial.costs import ENDING_S, LEAST_BLOCKS, OVERRUN_S, USUAL_BLOCKS, Costs
from gpuwhy.pipeline.trial.seen import BASELINE, Seen, Variant
from gpuwhy.pipeline.trial.standings import GPU_BOUND, Standings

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


def design(standings: Standings, left_s: float) -> Proof:
    costs, chosen = Costs(standings.seen), [each.variant.name for each in standings.recommended()]
    proof = Proof([BASELINE, *chosen], chosen)
    left_s -= ENDING_S
    each_s = [costs.process_s(standings.seen[name]) for name in proof.timed]
    # Where only one variant was tried, its gain is not the luckiest of several. So its one process can stand.
    if len(standings.seen) == 2 and LEAST_BLOCKS * sum(each_s) > left_s + OVERRUN_S:
        return replace(proof, timed=[])
    # The second total keeps its one process, where timing it too would cost the first a block that it needs.
    if min(left_s // sum(each_s), USUAL_BLOCKS) < min(max(left_s // sum(each_s[:2]), LEAST_BLOCKS), USUAL_BLOCKS):
        del proof.timed[2:], each_s[2:]
    block_s = sum(each_s)
    for treatment, base in _worth_a_claim(standings):
        new = [each for each in (treatment, base) if each.variant.name not in proof.timed]
        more_s = sum(map(costs.process_s, [*new, base]))
        if len(proof.claims) < MOST_CLAIMS and USUAL_BLOCKS * (block_s + more_s) + costs.gate_s(base) <= left_s:
            control, claim = _claim(standings, treatment, base)
            proof.timed += [*(each.variant.name for each in new), control.name]
            proof.controls.append(control)
            proof.claims.append(claim)
            block_s, left_s = block_s + more_s, left_s - costs.gate_s(base)
    waits_for_host = any((standings.seen[name].busy_share or 1) < GPU_BOUND for name in (BASELINE, *chosen))
    most = MOST_BLOCKS if waits_for_host and chosen else USUAL_BLOCKS
    proof.blocks = min(max(int(left_s // block_s), LEAST_BLOCKS), most)
    return proof


def _worth_a_claim(standings: Standings) -> Iterator[tuple[Seen, Seen]]:
    """The kept fixes that were tried alone on a GPU, and what they were added to. The largest saving comes first."""
    kept = set(standings.best.variant.apply)
    pairs = [(each, base) for base in standings.path for each in standings.winners(base) if base.busy_share is not None]
    for each, base in sorted(pairs, key=lambda pair: -standings.gain(pair[0])):
        (name, *others) = standings.added(each)
        # A stall makes the host and the GPU take turns, so a delay on either would be felt, and would tell nothing.
        is_stall = name in base.found.suspected
        if not others and not is_stall and name in kept and (base.predicted(name) or 0) >= LEAST_CLAIMED:
            kept.remove(name)
            yield each, base


def _claim(standings: Standings, treatment: Seen, base: Seen) -> tuple[Variant, Json]:
    """If the fix can save so much, the rest has that much to spare. So the rival's delay is the predicted saving."""
    (name,) = standings.added(treatment)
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
    mechanism = f"The step is limited by {rival}."
    return control, {
        "id": name,
        "mechanism": claim.mechanism,
        "cause": cause,
        "treatment": treatment.variant.name,
        "least_saving": proposals.promised(saving),
        "predict": [text for each in _predictions(name, base) if (text := proposals.written(base.facts, each))],
        "rivals": [
            {
                "id": delay,
                "mechanism": mechanism,
                "control": control.name,
                "moves": proposals.written(base.facts, moves),
            }
        ],
    }


def _heaviest_kernel(seen: Seen) -> str | None:
    kernels = seen.facts.repetitions.kernel if seen.facts.repetitions else {}
    own = (name for name in kernels if not is_collective(name))
    return max(own, key=lambda name: sum(kernels[name].total_ns), default=None)


def _predictions(name: str, base: Seen) -> Iterator[Expected]:
    """Its cause's. A fix may well add copies within the GPU, so those are not counted."""
    fix, copies = fixes.load()[name], base.facts.repetitions.copy if base.facts.repetitions else {}
    crossing = max((name for name in copies if "Host" in name), key=lambda name: sum(copies[name].bytes), default=None)
    for each in causes.load()[fix.cause or ""].claim.predict:
        if each == SAME_GPU_TIME and base.found.ranks:  # a collective's time holds the waits that the fix removes
            yield replace(each, name=_heaviest_kernel(base))
        elif each != SAME_BYTES:
            yield each
        elif fix.new_call:
            yield Expected("api.calls", "up", fix.new_call)
        elif crossing:
            yield Expected("copy.bytes", "same", crossing, within=UNCHANGED)
