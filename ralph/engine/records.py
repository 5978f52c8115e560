"""What a landing writes besides the work: the tick in the task file, and the entry in progress.txt."""

from __future__ import annotations

import time
from pathlib import Path

from ..model.job import Job, Task
from ..model.records import WorkResult
from ..system import files
from ..workspace.pool import Workspaces
from . import branch_files
from .progress_log import ProgressLog, to_bytes
from .project_files import ProjectFiles
from .task_file import TaskFileKeeper


class Records:
    def __init__(
        self, files: ProjectFiles, workspaces: Workspaces, task_file: TaskFileKeeper, progress: ProgressLog
    ) -> None:
        self.task_file = task_file
        self._files = files
        self._workspaces = workspaces
        self._progress = progress
        self._tracked: dict[str, Path] | None = None

    async def tracked(self) -> dict[str, Path]:
        """A task file that git tracks is committed with each task, and so is the progress.txt beside it.

        For each path in the repository, this gives the file that Ralph keeps up to date.
        """
        if self._tracked is None:
            checkout, own, found = self._workspaces.required_checkout, self._files, {}
            task_file, users_task_file = own.task_file, own.users_task_file
            if task_file and users_task_file and (task_file != users_task_file or await checkout.tracks(task_file)):
                found[own.from_root(users_task_file)] = task_file
                if own.users_progress and not await checkout.ignores(own.users_progress):
                    found[own.from_root(own.users_progress)] = own.progress
            self._tracked = found
        return self._tracked

    async def tracked_task_file(self) -> str:
        """Its path in the repository, or nothing."""
        return next((name for name, path in (await self.tracked()).items() if path == self._files.task_file), "")

    async def take_in_edits(self, job: Job, task: Task) -> None:
        """Before a landing. Under --worktree they may have come as commits to the job's branch."""
        if checkout := self._workspaces.untouched_checkout:
            await branch_files.take_in_commits(job, self._files, checkout)
        await self.task_file.undo_edits(task)

    async def texts(self, task: Task, result: WorkResult, when: float) -> dict[str, bytes]:
        """What `write` would leave in the tracked files."""
        texts = {}
        for name, path in (await self.tracked()).items():
            if path == self._progress.path:
                texts[name] = to_bytes(self._progress.text_with_entry(task, result.status, result, when))
            else:
                done = task if result.status == "completed" and task.story.origin == "file" else None
                texts[name] = files.to_bytes(self.task_file.trusted_text(path, done))
        return texts

    def write(self, task: Task, result: WorkResult, when: float) -> None:
        self.task_file.undo_late_edits()
        self._progress.add_entry(task, result.status, result, when)
        self.task_file.set_tick(task, result.status == "completed")

    def note_setback(self, task: Task, outcome: str, result: WorkResult | None) -> None:
        """No commit comes of it. So where commits have progress.txt, its entry waits for the next of those."""
        if self._progress.path in (self._tracked or {}).values():
            self._progress.hold_entry(task, outcome, result)
        else:
            self._progress.add_entry(task, outcome, result, time.time())

    async def withdraw(self, task: Task) -> None:
        if await self._workspaces.is_off_branch():
            task.ticked = False
        else:
            self._progress.withdraw_entry(task)
            self.task_file.set_tick(task, False)
