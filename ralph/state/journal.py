"""The record of a job at work: saving its state, and telling the user what happens."""

from __future__ import annotations

import time
import zlib
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path

from ..report import documents
from ..system import files
from ..system.codec import encode
from ..system.paths import file_name
from ..text import timestamp
from ..workspace.secrets import Secrets, find_secrets
from ..workspace.workspace import Owner
from .job import Job, Watcher, validation_name
from .records import CheckResult, Flag, Occasion, Runner, Tone, Validation
from .store import Store
from .task import Task

_PLAN_REFRESH_SECONDS = 1
_MOST_REMARKS = 200
_BEFORE_ANY_WORK = ("baseline", "before", "setup")


class Journal:
    def __init__(self, job: Job, store: Store, watcher: Watcher) -> None:
        self.job = job
        self.store = store
        self.folder = store.folder
        self._watcher = watcher
        self._plan_is_stale = False
        self._plan_written_at = 0.0

    @cached_property
    def secrets(self) -> Secrets:
        return find_secrets(Path(self.job.workspace_path))

    def say(self, text: str, tone: Tone = "plain") -> None:
        self._watcher.line(text, tone)

    def flag(self, task: Task | None, flag: Flag) -> None:
        """Says it now, and puts it in the report."""
        holder = task or self.job
        if flag not in holder.flags:
            holder.flags += (flag,)
            self.say(f"  {flag.text}", "notice")

    def remark(self, text: str) -> None:
        """On the checks rather than on a task. It is said once, and goes in the report."""
        if text not in self.job.remarks and len(self.job.remarks) < _MOST_REMARKS:
            self.job.remarks += (text,)
            self.say(f"  {text}", "notice")

    def save(self) -> None:
        self.store.save(self.job)
        self._plan_is_stale = True
        self._refresh_plan()

    def _refresh_plan(self) -> None:
        # It lists every task, so writing it at each save would make a long job quadratic.
        if self._plan_is_stale and time.monotonic() > self._plan_written_at + _PLAN_REFRESH_SECONDS:
            self.store.hold(self.folder.path / "plan.md", documents.plan(self.job))
            self._plan_is_stale, self._plan_written_at = False, time.monotonic()

    def publish(self, runner: Runner) -> None:
        """Tells other processes what the runner is doing."""
        self.store.hold(self.folder.path / "runner.json", files.to_json(encode(runner)))

    def show(self, runner: Runner) -> None:
        self._refresh_plan()
        self._watcher.tick(self.job, runner)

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

    def owner(self, task: Task | None) -> Owner:
        """What a workspace needs to know of a task, or of the job itself."""
        artifacts = self.folder.path / "artifacts"
        if task is None:
            return Owner("", artifacts / "job", partial(self.flag, None))
        name = _own_name(task.id)
        artifacts /= f"{name}-attempt-{task.attempts}"
        return Owner(f"{self.job.ref_prefix}/{name}", artifacts, partial(self.flag, task), layer_of(task))


def layer_of(task: Task) -> str:
    """Names the dependencies that it installs for its next commit."""
    return f"{_own_name(task.id)}-{len(task.commits)}"


def _own_name(task_id: str) -> str:
    """Safe in a path and a ref, and different for every id."""
    name = file_name(task_id)
    return name if name.upper() == task_id else f"{name}-{zlib.crc32(task_id.encode()):08x}"
