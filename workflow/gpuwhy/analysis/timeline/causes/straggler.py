"""A rank is late, and the others wait for it in their collectives."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpuwhy.analysis.timeline.cause import SAME_BYTES, SAME_KERNELS, Cause, Claim, Expected, Predicted
from gpuwhy.analysis.timeline.result import Option
from gpuwhy.units import counted, duration, runs

if TYPE_CHECKING:
    from gpuwhy.analysis.ranks.job import Job

# By reason: the fix, and its code.
FIXES: dict[str, tuple[str, str | None]] = {
    "loader": (
        "Give the DataLoader workers, so that a slow batch is made ahead of time. Then check the late rank's share of "
        "the data, its disk and its CPU cores.",
        "DataLoader(..., num_workers=4, prefetch_factor=4)",
    ),
    "garbage_collection": (
        "Have all ranks collect garbage in the same step, and rarely.",
        "gc.disable()  # once, before the loop\nif step % 1000 == 0:  # in the loop, on every rank\n    gc.collect()",
    ),
    "larger_shapes": (
        "Make the late rank's inputs as small as its peers', by capping their size. The saving above is for that, "
        "so it comes from leaving out the rest of that rank's data.",
        None,
    ),
    "more_work": (
        "Take the extra work off that rank. Look for code under `if rank == ...`, or for uneven batches or layers.",
        "if rank == 0 and step % 1000 == 0:  # what one rank does alone, do rarely\n    evaluate(model)",
    ),
    "slower_kernels": (
        "Check the late rank's GPU for throttling and for other processes. If it stays slow, leave that node out.",
        "nvidia-smi -q -d PERFORMANCE,CLOCK,TEMPERATURE,PIDS  # in the shell, on that rank's node",
    ),
    "host_work": (
        "Find what the late rank's host does that its peers don't, such as logging or saving, and do it rarely or on "
        "another thread. Check that the rank has CPU cores of its own.",
        "profile(..., with_stack=True)  # then diagnose that rank's trace alone, to see the line",
    ),
}
# By reason: a second fix, which drops none of the work.
EVENLY = {
    "larger_shapes": "Keep the same data, and share it out evenly, so that each rank's batch has the same total size.",
    "more_work": "Keep all of that work, and spread it evenly over the ranks.",
}


def predict(job: "Job") -> Iterator[Predicted]:
    """In each step in which a rank is late, each kind of its time shrinks to what its peers take."""
    found = job.lateness
    if not found.late:
        return
    seen = []
    always, moving = ([each for each in found.late if each.persistent == kind] for kind in (True, False))
    totals = Counter[str]()
    for each in always or moving:
        totals[each.reason] += each.late_ns * len(each.steps)
    reason = totals.most_common(1)[0][0]
    first = next(each for each in found.late if each.reason == reason)
    if len(always) > 1:
        seen.append(f"Ranks {runs(sorted(each.rank for each in always))} are late step after step.")
    if not always and len(moving) > 1:
        steps = len({step for each in moving for step in each.steps})
        seen.append(f"The late rank changes: {len(moving)} ranks are late by turns, in {steps} of {job.steps} steps.")
    when = f"in {len(first.steps)} of {counted(job.steps, 'step')}" if job.steps > 1 else "in the one step"
    seen.append(f"Rank {first.rank} is {duration(first.late_ns)} later than its peers {when}. {first.summary}")
    if always and moving:
        seen.append(f"Late in some steps only: {counted(len(moving), 'more rank')}.")
    yield Predicted(
        found.saved_ns,
        " ".join(seen),
        fix=FIXES[reason][0],
        code=FIXES[reason][1],
        options=(Option(EVENLY[reason], None, found.shared_ns),) if reason in EVENLY else (),
        ranks=tuple(sorted(job.numbers.index(each.rank) for each in found.late)),
    )


CAUSE = Cause(
    label="A late rank",
    colour="#c2553f",
    scope="transfer",
    fix="Make the late rank as quick as its peers.",
    of_job=predict,
    claim=Claim(
        "One rank reaches the collectives late, and the others wait in them.",
        [Expected("kernel.total_ns", "down"), SAME_KERNELS, SAME_BYTES],
    ),
    is_wait=True,
)
