"""Follow a run from inside Snakemake's process, and say how far it has come.

Snakemake knows which jobs it will run, and its log says when each starts, on this machine or on a cluster's.
"""

import logging
import threading
import time
from contextlib import suppress
from typing import Any

from gpuwhy import messages
from gpuwhy.pipeline import conclude, stages, steps
from gpuwhy.pipeline.plan import Job, Plan
from gpuwhy.pipeline.progress import Progress, Step

_LOOK_S = 0.5
# A job that goes on is mentioned again after a share of its time so far, so that a log of hours stays short.
_QUIET_SHARE, _LEAST_QUIET_S, _MOST_QUIET_S = 0.2, 4, 60


def watch(plan: Plan, workflow: Any) -> None:
    logging.getLogger("snakemake.logging").addHandler(_Watcher(plan, workflow))


class _Watcher(logging.Handler):
    def __init__(self, plan: Plan, workflow: Any) -> None:
        super().__init__()
        self._plan, self._workflow = plan, workflow
        self._progress = Progress(time.monotonic())
        self._scheduled: dict[int, tuple[Any, Job | None]] = {}  # Snakemake's jobs by their ids, with ours
        self._steps: dict[Job, Step] = {}
        self._running: dict[Job, Any] = {}
        self._selecting: Any = None  # the checkpoint, until it has run
        self._begun, self._closed = False, threading.Event()
        self._started_at = self._said_at = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._follow(record)
        except Exception:  # an hour's measuring must not end for a line of progress
            if self._workflow.dryrun:
                raise
            self.handleError(record)

    def _follow(self, record: logging.LogRecord) -> None:
        event = str(getattr(record, "event", ""))
        if not self._begun and (event == "run_info" or str(record.msg).startswith(messages.NOTHING_TO_DO)):
            self._begun = True
            self._begin()
        elif self._begun and not self._workflow.dryrun:
            if event == "job_info":
                self._on_start(vars(record)["jobid"])
            elif event == "job_error" and (job := self._ours(vars(record).get("jobid"))) in self._running:
                del self._running[job]
                self._progress.fail(job.receipt)

    def close(self) -> None:
        self._closed.set()
        super().close()

    def _begin(self) -> None:
        pending = self._pending()
        if self._workflow.dryrun:
            done = [job for job in self._wanted() if job not in pending and self._plan.path(job).exists()]
            forced = set(filter(self._is_forced, pending))
            for line in "\n".join(steps.dry_run(self._plan, list(pending), forced, done)).splitlines():
                messages.say(line, messages.PLANNED)
        elif not self._scheduled:
            print(conclude.up_to_date(self._plan, self._targets()[-1]), flush=True)
        else:
            self._expect(pending)
            threading.Thread(target=self._keep_looking, daemon=True).start()

    def _targets(self) -> list[str]:
        asked = self._workflow.dag_settings.targets
        return [stage for stage in stages.STAGES if stage in asked] or [stages.STAGES[-1]]

    def _wanted(self) -> list[Job]:
        targets = set(self._targets())
        if targets & set(stages.PUBLISHED):
            targets |= set(stages.AFTER_SELECTION)
        if targets & set(stages.AFTER_SELECTION):
            targets.add("select")
        return self._plan.with_needs(job for job in self._plan.jobs.values() if job.stage in targets)

    def _is_forced(self, job: Job) -> bool:
        dag = self._workflow.dag
        by_rule = any(rule.name.endswith(stages.RULES[job.stage]) for rule in dag.forcerules)
        return by_rule or self._workflow.dag_settings.forceall or self._plan.path(job).as_posix() in dag.forcefiles

    def _pending(self) -> dict[Job, None]:
        """In the plan's order."""
        dag, plan = self._workflow.dag, self._plan
        by_path = {plan.path(job).as_posix(): job for job in plan.jobs.values()}
        self._scheduled = {
            dag.jobid(each): (each, next((by_path[path] for path in map(str, each.output) if path in by_path), None))
            for each in dag.needrun_jobs()
        }
        known = {job: each for each, job in self._scheduled.values() if job}
        self._selecting = known.get(plan.select) if plan.select else None
        # Until its checkpoint has run, Snakemake's graph holds only what the checkpoint needs.
        hidden = set(self._wanted()) - set(plan.with_needs(known)) if self._selecting else set()
        pending: dict[Job, None] = {}
        for job in plan.jobs.values():
            if job in known or (
                job in hidden
                and (not plan.path(job).exists() or self._is_forced(job) or any(need in pending for need in job.needs))
            ):
                pending[job] = None
        return pending

    def _expect(self, pending: dict[Job, None]) -> None:
        self._steps |= steps.of(self._plan, [job for job in pending if job not in self._steps])
        more = self._selecting is not None and self._targets() != ["select"]
        self._progress.expect((self._steps[job] for job in pending), more=more)

    def _ours(self, number: Any) -> Job | None:
        return self._scheduled.get(number, (None, None))[1]

    def _on_start(self, number: int) -> None:
        now = time.monotonic()
        self._look(now)
        if number not in self._scheduled or (self._selecting and self._workflow.dag.finished(self._selecting)):
            self._expect(self._pending())
        if job := self._ours(number):
            self._running[job], self._started_at = self._scheduled[number][0], now
            self._progress.start(self._steps[job], now)
            self._say(now)
        elif self._progress.is_over and self._progress.done and not self._closed.is_set():
            self._closed.set()
            self._say(now)

    def _look(self, now: float) -> None:
        for job, scheduled in list(self._running.items()):
            if self._workflow.dag.finished(scheduled):
                del self._running[job]
                self._progress.finish(job.receipt, now)
            elif self._steps[job].blocks:
                with suppress(OSError):
                    self._progress.count_blocks(job.receipt, steps.blocks_written(self._plan, job), now)

    def _keep_looking(self) -> None:
        assert self.lock is not None  # logging holds it during `emit`
        while not self._closed.wait(_LOOK_S):
            with self.lock:
                self._look(now := time.monotonic())
                quiet_s = min(max((now - self._started_at) * _QUIET_SHARE, _LEAST_QUIET_S), _MOST_QUIET_S)
                if self._running and now - self._said_at >= quiet_s:
                    self._say(now)

    def _say(self, now: float) -> None:
        self._said_at = now
        with suppress(OSError):  # a reader that has gone must not end the run
            messages.say(self._progress.line(now))
