"""The end of every target: say what was found, and fail if a gate did.

A failed job leaves no output, so a study whose gate failed exits 1 on every run.
"""

from pathlib import Path

from gpuwhy import files, messages
from gpuwhy.claims.outcome import CLAIMS, Gate, Outcome
from gpuwhy.evidence.record import JOBS
from gpuwhy.report import wording
from gpuwhy.stages import COLLECTING, PUBLISHED, WITHOUT_GPU, publishing, slots
from gpuwhy.stages.execute import GateFailed
from gpuwhy.stages.settings import WHOLE
from gpuwhy.stages.task import Task

RERUN = ".rerun.json"  # what a rerun has set aside; it is there until that rerun has reached its end


def run(task: Task) -> None:
    stage, results = task.job.label, task.results
    (results / RERUN).unlink(missing_ok=True)
    written = [task.read(job) for job in task.earlier.at(stage)]
    if stage in PUBLISHED:
        gates = _outcome(results).gates
        print(_verdicts(results, stage, "Written"))
    else:
        gates = _gates_so_far(task)
        print("\n".join(f"Written: {results / each.folder}" for each in written) or f"There is no {stage} job.")
    failed = [gate for gate in gates if gate.status == "failed"]
    for gate in failed:
        messages.say(wording.gate_failure(gate), messages.FAILED)
    if failed and not task.run.recording and not task.run.check:
        messages.say("a failure is kept, and not retried; if its cause is not in the sources, run with --rerun gate")
    if (results / CLAIMS).exists() and not slots.finished(results, results / JOBS / "claims" / WHOLE):
        if failed:
            publishing.withdraw(results, "claims")  # an older report would show a figure of a variant that is now wrong
        else:
            messages.say(f"the report in {results} is of an earlier run; a run with no stage brings it up to date")
    if failed:
        raise GateFailed("a gate failed")


def up_to_date(results: Path, stage: str) -> str:
    """The end of a run that had nothing to do."""
    if stage in PUBLISHED:
        return _verdicts(results, stage, "Up to date")
    return f"Up to date: the {stage} stage of {results}"


def _outcome(results: Path) -> Outcome:
    return Outcome.from_json(files.read_json(results / CLAIMS))


def _verdicts(results: Path, stage: str, state: str) -> str:
    shown = results / (CLAIMS if stage == "claims" else "report.html")
    return f"{wording.terminal(_outcome(results), results)}\n{state}: {shown}"


def _gates_so_far(task: Task) -> list[Gate]:
    from gpuwhy.claims.facts import gather

    gated = [subject for subject in task.study.subjects if task.earlier.about("gate", subject.variant, subject.case)]
    checked = [stage for stage in COLLECTING if stage not in WITHOUT_GPU]
    return [gather(subject, task.evidence(subject, *checked)).gate_row for subject in gated]
