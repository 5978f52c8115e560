"""The record of a job at work: saving its state, and telling the user what happens."""

from __future__ import annotations

import asyncio
import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..system import files, shell
from ..system.codec import encode
from ..system.command import Command
from ..system.executor import Executor, users_tmux
from ..system.logs import Log
from ..system.steps import Step, current_step
from ..text import timestamp
from .job import Job, Watcher, validation_name
from .records import CheckResult, Flag, Occasion, Tone, Validation
from .store import Store
from .task import Task

_NOTIFY_SECONDS = 30
_MOST_REMARKS = 200
_BEFORE_ANY_WORK = ("baseline", "before", "setup")


class Journal:
    def __init__(
        self, job: Job, store: Store, watcher: Watcher, executor: Executor, secrets: Mapping[str, str]
    ) -> None:
        self.job = job
        self.store = store
        self.folder = store.folder
        self.secrets = secrets  # the values that nothing may publish, each with its variable's name
        self._watcher = watcher
        self._executor = executor
        self._events: list[dict[str, object]] = []  # that --notify-cmd has yet to get
        self._delivery: asyncio.Task[None] | None = None

    def save(self) -> None:
        self.store.save(self.job)

    def say(self, text: str, tone: Tone = "plain") -> None:
        self._watcher.line(text, tone)

    def flag(self, task: Task | None, flag: Flag) -> None:
        """Says something about a task or the job now, and puts it under "For you to check" in the report."""
        holder = task or self.job
        if flag not in holder.flags:
            holder.flags += (flag,)
            self.say(f"  {flag.text}", "notice")

    def remark(self, text: str) -> None:
        """Says something that needs no action once, and puts it in the report."""
        if text not in self.job.remarks and len(self.job.remarks) < _MOST_REMARKS:
            self.job.remarks += (text,)
            self.say(f"  {text}", "notice")

    def notify(self, event: str, **details: object) -> None:
        """Sends an event to --notify-cmd. Events go out in order, beside the work, and a failure harms nothing."""
        job = self.job
        if job.options.notify_cmd:
            self._events.append({"event": event, "job_id": job.id, "title": job.title, **details, "time": timestamp()})
            if len(self._events) == 1:
                self._delivery = asyncio.create_task(self._deliver_events())

    async def finish_notifying(self) -> None:
        if self._delivery:
            await self._delivery

    async def _deliver_events(self) -> None:
        current_step.set(Step("notify"))  # Stopping the job does not interrupt a step of its own.
        log = self.folder.path / "notify.log"
        while self._events:
            is_delivered = await self._run_notify_command(self._events[0], log)
            del self._events[0]
            if not is_delivered:
                self.say(f"--notify-cmd failed; see {log}", "notice")
                if self.job.status != "running":
                    del self._events[:-1]  # A command that hangs must not hold up the exit once per event.

    async def _run_notify_command(self, event: dict[str, object], log_path: Path) -> bool:
        argv = shell.argv(self.job.options.shell, self.job.options.notify_cmd)
        command = Command(argv, Path(self.job.workspace_path), users_tmux(), _NOTIFY_SECONDS)
        try:
            with tempfile.TemporaryFile() as stdin, Log(log_path) as log:
                stdin.write(json.dumps(event).encode() + b"\n")
                stdin.seek(0)
                return (await self._executor.run(command, stdin, [log])).code == 0
        except OSError:
            return False

    def next_validation_id(self) -> str:
        self.job.validation_count += 1
        return validation_name(self.job.validation_count)

    def record(
        self, occasion: Occasion, results: Sequence[CheckResult], task: Task | None, validation_id: str = ""
    ) -> None:
        passed = all(result.passed or not result.enforced for result in results)
        validation = Validation(
            id=validation_id or self.next_validation_id(),
            stage=occasion,
            status="passed" if passed else "failed",
            task_id=task.id if task else None,
            run_id=task.runs[-1] if task and task.runs else None,
            finished_at=timestamp(),
            checks=tuple(results),
        )
        self.store.record(self.folder.validation(validation.id), files.to_json(encode(validation)))
        if occasion not in _BEFORE_ANY_WORK and (passed or occasion != "queued"):
            self.job.last_validation_status = validation.status
        if task:
            task.validations += (validation.id,)
