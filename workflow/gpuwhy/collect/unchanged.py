"""Start an unchanged program with the harness inside it, hold back its files, and stop it once it has been measured."""

import json
import os
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from gpuwhy import files
from gpuwhy.collect import harness_entry, jit, ranks
from gpuwhy.collect.context import Built, Context, Gated
from gpuwhy.formats.steps_json import Found
from gpuwhy.harness import fixes, held, protocol
from gpuwhy.harness.steps.program import Known
from gpuwhy.study.model import Subject
from gpuwhy.toolchain import fence, process

IMPORTS_WITHIN_S = 20.0  # a program that has not begun to import PyTorch by then is taken to use none
LEAST_CYCLES = 6  # to measure, where a step is a whole cycle, and one is traced
LAUNCHER_S = 3.0  # after a rank's crash, for its launcher to end. Its peers may wait in a collective for minutes.
STRIDE_NS, LONGEST_STRIDE = 80_000_000, 8  # noting the end of a step takes the host a tenth of a millisecond or more
NAME_THE_STEP = "Name the function that it calls once in each step, with --step NAME or `steps: NAME`"
# The switches that their own documentation gives. MLflow has none, so its runs go to a folder that is thrown away.
_TRACKERS_OFF = {
    "WANDB_MODE": "disabled",
    "SWANLAB_MODE": "disabled",
    "NEPTUNE_MODE": "offline",
    "CLEARML_OFFLINE_MODE": "1",
    "COMET_START_ONLINE": "0",
    "COMET_MODE": "DISABLED",
    "DISABLE_MLFLOW_INTEGRATION": "TRUE",
}
TRACKERS = "Weights & Biases, SwanLab, Neptune, ClearML, Comet and MLflow"

Start = Callable[[Sequence[str], Mapping[str, str], Callable[[], bool]], process.Finished]


def run(
    context: Context, built: Built, argv: Sequence[str], env: Mapping[str, str], known: Found, start: Start
) -> tuple[process.Finished, Found, str | None]:
    """Returns what went wrong too. A program that ends too soon is started again, and told how many steps it has.

    `known` is what an earlier process found.
    """
    subject, to_paste = built.subject, built.to_paste if isinstance(built, Gated) else None
    folder, available = Path(env[protocol.REPORT]).parent, known.available
    for name in (protocol.MEASURING, protocol.FOUND, protocol.FINISHED):
        (folder / name).unlink(missing_ok=True)
    shutil.rmtree(folder / protocol.RANKS, ignore_errors=True)
    own = folder / f"{available or 0}"  # a socket's path must be short, and multiprocessing makes some in TMPDIR
    shutil.rmtree(own, ignore_errors=True)  # of an earlier start
    own.mkdir()
    place = context.folder(subject)
    passing = [
        str(context.scratch),
        str((context.attempt.results / jit.WORKING).absolute()),
        *held.caches(env, str(place)),
    ]
    told: dict[str, object] = {"step": subject.steps, "apply": subject.apply, "folder": str(place)}
    told |= {"available": available, "known": {name: getattr(known, name) for name in Known._fields}}
    told["paste"] = to_paste and str(to_paste)
    told["stride"] = stride(subject, known) if env[protocol.MODE] == "timing" else 1
    changed = {
        **_TRACKERS_OFF,
        "MLFLOW_TRACKING_URI": f"sqlite:///{own}/mlflow.db",
        protocol.STEPS: json.dumps({**told, "shadow": str(own / "held"), "passing": passing, "started": time.time()}),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(harness_entry.SITE), env.get("PYTHONPATH")])),
        "TMPDIR": str(own),
        "PWD": str(place),
    }
    waits = subject.steps == "auto" and env[protocol.MODE] != "capture"
    deadline, guard = time.monotonic() + IMPORTS_WITHIN_S, harness_entry.Guard()

    def lacks_pytorch() -> bool:
        return waits and not (folder / protocol.HAS_PYTORCH).exists()

    def is_over() -> bool:
        return (folder / protocol.FINISHED).exists() or (time.monotonic() > deadline and lacks_pytorch())

    def has_lost_rank() -> bool:
        return any(
            time.time() - mark.stat().st_mtime > LAUNCHER_S for mark in folder.glob(f"{protocol.RANK_CRASHED}-*")
        )

    def is_enough() -> bool:
        if env[protocol.MODE] == "gate" and not (folder / protocol.MEASURING).exists():
            guard.check()
        return is_over() or has_lost_rank()

    fenced = fence.command(harness_entry.command(argv, place), place, context.scratch, passing)
    finished = start(fenced, {**env, **changed}, is_enough)
    found = ranks.joined(Path(env[protocol.REPORT])) or msgspec.convert(
        files.read_mapping(folder / protocol.FOUND), Found
    )
    if (folder / protocol.FINISHED).exists() and found.ended_after is None:
        return finished, replace(found, available=available), found.fault
    crash = folder / protocol.CRASH
    if finished.fault or (crash.exists() and not is_over()):  # a wrapper's pipe hides the exit status
        said = crash.read_text(encoding="utf-8") if crash.exists() else finished.fault
        hint = f". If it ran well, its steps were not found. {NAME_THE_STEP}" * bool(finished.stopped_after_s)
        return finished, found, f"the {'patched ' * bool(to_paste)}program {said}{hint}"
    if lacks_pytorch() or env[protocol.MODE] == "capture":
        return finished, Found(has_pytorch=False, ran_on=time.monotonic() > deadline), None
    steps = found.ended_after or 0
    least = protocol.LEAST_AVAILABLE if found.cycle == 1 else LEAST_CYCLES * found.cycle
    if steps >= least and (available is None or steps < available):
        again = replace(known, available=steps, step=found.step, loop=found.loop, cycle=found.cycle)
        if not subject.only_applies:  # another command may have fewer batches, and never reach those steps
            again = replace(again, same_steps=[])
        return run(context, built, argv, env, again, start)
    if found.next_loop is not None and known.loop is None:
        return run(context, built, argv, env, replace(known, loop=found.next_loop), start)
    return finished, found, _too_short(subject, found)


def stride(subject: Subject, gated: Found) -> int:
    """How many steps to time as one. Each counts alone where some are left out, or ranks or a control act on each."""
    if gated.aside_ns or gated.same_steps or gated.ranks or fixes.is_control(subject.apply) or not gated.step_ns:
        return 1
    fitting = range(1, min(int(STRIDE_NS // gated.step_ns), LONGEST_STRIDE) + 1)
    # Workers hand over their batches in bursts, and each repetition must hold a whole number of those.
    return max((steps for steps in fitting if gated.workers % steps == 0 or gated.workers == 1), default=1)


def _too_short(subject: Subject, found: Found) -> str:
    count = found.seen + (found.ended_after or 0)
    if found.cycle > 1:
        return (
            f"one turn in {found.cycle} of the program's loop takes far longer, as after a rollout, and it ended after "
            f"{count // found.cycle} such cycles, which is too few to time; let it take 10"
        )
    if count:
        what = f"the program's loop at {found.loop[-1]}" if found.loop else "the program"
        return f"{what} ended after {count} of its steps, which is too few to time and to trace; let it take 30"
    if subject.steps != "auto":
        return f"the program ended, and never called a Python function named {subject.steps} again and again"
    return f"the program ended, and no optimizer's step, model's call or backward pass recurred in it. {NAME_THE_STEP}"
