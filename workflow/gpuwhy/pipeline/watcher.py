"""Follow Snakemake's events, which gpuwhy's logger plugin passes on, and say how far the run has come."""

import logging
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from snakemake_logger_plugin_gpuwhy import listeners

from gpuwhy import messages, stages
from gpuwhy.pipeline import steps
from gpuwhy.pipeline.outdated import Outdated
from gpuwhy.pipeline.outlet import Outlet
from gpuwhy.pipeline.progress import Progress
from gpuwhy.stages import conclude
from gpuwhy.stages.settings import WHOLE, Job

_LOOK_S = 0.5
_SAY_EVERY_S = 2
_STAGE_OF = {rule: stage for stage, rule in stages.RULES.items()}


def watch(outdated: Outdated, targets: Sequence[str], *, dry: bool, wants_log: bool) -> None:
    listeners.append(_DryRun(outdated, targets) if dry else _Progress(outdated, targets, Outlet(wants_log=wants_log)))


class _Listener(logging.Handler):
    def __init__(self, outdated: Outdated, targets: Sequence[str]) -> None:
        super().__init__()
        self._outdated, self._plan, self._target = outdated, outdated.plan, targets[-1]
        self._failed = self._has_ended = False

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._failed |= record.levelno >= logging.ERROR
            self._follow(str(getattr(record, "event", "")), vars(record))
        except Exception:  # an hour's measuring must not end for a line of progress
            self.handleError(record)

    def close(self) -> None:
        """The plugin calls it when the run ends, and logging again at exit."""
        if not self._has_ended:
            self._has_ended = True
            self._end()
        super().close()

    def _follow(self, event: str, fields: Mapping[str, Any]) -> None:
        raise NotImplementedError

    def _end(self) -> None:
        raise NotImplementedError

    def _job(self, fields: Mapping[str, Any]) -> Job | None:
        """None for a conclusion or a target."""
        return self._plan.jobs.get(f"{_STAGE_OF.get(fields['rule_name'])}/{fields['wildcards'].get('job', WHOLE)}")


class _DryRun(_Listener):
    def __init__(self, outdated: Outdated, targets: Sequence[str]) -> None:
        super().__init__(outdated, targets)
        self._pending: set[Job] = set()

    def _follow(self, event: str, fields: Mapping[str, Any]) -> None:
        if event == "job_info" and (job := self._job(fields)):
            self._pending.add(job)

    def _end(self) -> None:
        if not self._failed:
            for line in "\n".join(steps.dry_run(self._outdated, self._pending, self._target)).splitlines():
                messages.say(line, messages.PLANNED)


class _Progress(_Listener):
    def __init__(self, outdated: Outdated, targets: Sequence[str], outlet: Outlet) -> None:
        super().__init__(outdated, targets)
        self._progress, self._outlet = Progress(time.monotonic()), outlet
        self._running: dict[int, Job] = {}  # by Snakemake's ids
        self._begun, self._over = False, threading.Event()
        self._said_at = 0.0

    def _follow(self, event: str, fields: Mapping[str, Any]) -> None:
        now = time.monotonic()
        if event == "run_info" and not self._begun:
            self._begun = True
            self._expect({stage: fields["stats"].get(rule, 0) for stage, rule in stages.RULES.items()})
            threading.Thread(target=self._keep_looking, daemon=True).start()
        elif event == "job_info":
            self._on_start(fields["jobid"], self._job(fields), now)
        elif event == "job_error" and (job := self._running.pop(fields.get("jobid", -1), None)):
            self._progress.fail(job.slot)
        elif event == "job_finished" and (job := self._running.pop(fields["job_id"], None)):
            self._progress.finish(job.slot, now)

    def _expect(self, counts: Mapping[str, int]) -> None:
        """Snakemake gives only a count for each rule. Its jobs are the outdated ones, unless file times add others."""
        jobs = []
        for stage, count in counts.items():
            jobs += sorted(self._plan.at(stage), key=lambda job: job not in self._outdated.jobs)[:count]
        more = bool(counts.get("select")) and self._target != "select"
        self._progress.expect(steps.of(self._plan, jobs), more=more)

    def _on_start(self, number: int, job: Job | None, now: float) -> None:
        if self._progress.has_more and self._progress.has_done("select"):
            later = stages.AFTER_SELECTION[: 1 if self._target == "profile" else None]
            picked = [each for stage in later for each in self._plan.at(stage) if each in self._outdated.jobs]
            self._progress.expect(steps.of(self._plan, picked), more=False)
        if job:
            self._running[number] = job
            self._progress.start(self._progress.waiting(job.slot) or steps.of(self._plan, [job])[0], now)
            self._say(now)
        elif not self._running and self._progress.done and not self._over.is_set():
            self._over.set()
            self._progress.end()
            self._say(now)

    def _end(self) -> None:
        self._over.set()
        self._outlet.close()
        if not (self._begun or self._failed) and self._target in self._outdated.concluded():
            print(conclude.up_to_date(self._plan.results, self._target), flush=True)

    def _keep_looking(self) -> None:
        assert self.lock is not None  # logging holds it during `emit`
        while not self._over.wait(_LOOK_S):
            with self.lock, suppress(OSError):
                now = time.monotonic()
                for job in (job for job in self._running.values() if job.stage == "timing"):
                    self._progress.count_blocks(job.slot, steps.blocks_written(self._plan, job), now)
                if self._running and now - self._said_at >= _SAY_EVERY_S:
                    self._say(now)

    def _say(self, now: float) -> None:
        self._said_at = now
        self._outlet.say(self._progress.line(now))
