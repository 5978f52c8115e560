"""progress.txt on disk, and its archive. Its text is made in reporting/progress.py."""

from __future__ import annotations

import time
from pathlib import Path

from ..model.job import Task
from ..model.records import WorkResult
from ..model.text import numbered, slug
from ..reporting import progress
from ..state.folder import TASK_FILE_COPY, JobFolder
from ..system import files
from ..workspace.pool import Workspaces
from .journal import Journal
from .task_file import keep_edited


def to_bytes(text: str) -> bytes:
    """Whatever the user wrote in it stays, byte for byte."""
    return text.encode(errors="surrogateescape")


class ProgressLog:
    def __init__(self, journal: Journal, path: Path, workspaces: Workspaces) -> None:
        self.path = path
        self._journal = journal
        self._workspaces = workspaces
        self._text = ""  # as it was last seen or written

    def read(self) -> str:
        if self.path.is_file():
            self._text = self.path.read_bytes().decode(errors="surrogateescape")
        return self._text

    def _write(self, text: str) -> None:
        self._text = text
        files.rewrite(self.path, to_bytes(text))

    def text_with_entry(self, task: Task, outcome: str, result: WorkResult | None, when: float) -> str:
        """It replaces the entry that the same attempt wrote before a kill, if there is one."""
        job = self._journal.job
        text = progress.without_entry(self.read(), job, task)
        return progress.with_entries(text, [*job.held_progress, progress.entry(job, task, outcome, result, when)])

    def hold_entry(self, task: Task, outcome: str, result: WorkResult | None) -> None:
        self._journal.job.held_progress += (progress.entry(self._journal.job, task, outcome, result, time.time()),)

    def add_entry(self, task: Task, outcome: str, result: WorkResult | None, when: float) -> None:
        self._write(self.text_with_entry(task, outcome, result, when))

    def withdraw_entry(self, task: Task) -> None:
        text = progress.without_entry(self.read(), self._journal.job, task)
        if text != self._text:
            self._write(text)

    async def restore_if_deleted(self) -> None:
        if self._text and not self.path.exists() and not await self._workspaces.is_off_branch():
            self._write(self._text)

    async def undo_edits(self, task: Task | None) -> None:
        """Takes back what anyone but Ralph has written since the last `read`."""
        if await self._workspaces.is_off_branch():
            return
        expected = self._text
        if self.read() != expected:
            kept = keep_edited(self._journal, self.path, task)
            self._write(expected)
            self._journal.say(f"Edits to progress.txt during a read-only run were undone{kept}.", "notice")

    def archive_previous_job(self, task_file_name: str) -> None:
        """When a new branchName takes over the task file, its predecessor goes to archive/DATE-BRANCH/."""
        previous = JobFolder(self._journal.folder.state, self._journal.job.archive_from)
        if not (previous.path / TASK_FILE_COPY).exists():
            return
        name = f"{time.strftime('%Y-%m-%d')}-{slug(previous.load().file_branch.removeprefix('ralph/'))}"
        folders = (self.path.parent / "archive" / each for each in numbered(name))
        folder = next(folder for folder in folders if not folder.exists())
        files.write(folder / task_file_name, (previous.path / TASK_FILE_COPY).read_bytes())
        if self.read():
            files.write(folder / "progress.txt", self.path.read_bytes())
            self._write(progress.patterns_only(self._text))
        self._journal.say(f"Archived the previous {task_file_name} and its progress in {folder}.")
