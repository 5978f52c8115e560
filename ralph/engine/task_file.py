"""Keeping the task file: Ralph's ticks go in, the user's edits are honoured, and those made during a run are undone."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path

from ..model.errors import RalphError
from ..model.job import Task
from ..model.records import Request
from ..model.text import count, some
from ..state.folder import TASK_FILE_COPY
from ..system import files
from ..tasks.edits import accept_edits
from ..tasks.entries import TaskFile
from ..tasks.merging import merge_edit
from ..tasks.taskfile import parse_task_file, read_task_file, with_ticks, without_ticks
from ..workspace.pool import Workspaces
from . import stories
from .journal import Journal


class TaskFileKeeper:
    def __init__(self, journal: Journal, path: Path | None, workspaces: Workspaces) -> None:
        """In a job without a task file, `path` is None and there is nothing to do."""
        self.path = path
        self._journal = journal
        self._job = journal.job
        self._workspaces = workspaces
        self._copy = journal.folder.path / TASK_FILE_COPY
        self._accepted: TaskFile | None = None
        self._signature: files.Signature | None = None  # of the file when it was last known to be right
        self._is_frozen = False

    def trusted_text(self, path: Path, done: Task | None = None) -> str:
        """The file as it was last accepted, with Ralph's ticks since, and one for the task that is about to land."""
        if self._accepted is None:
            self._accepted = self._parse(files.read_user_text(self._copy if self._copy.exists() else path), path)
        return with_ticks(self._accepted, [task.story.key for task in self._job.tasks if task.ticked or task is done])

    def _parse(self, text: str, path: Path) -> TaskFile:
        return parse_task_file(text, path, self._job.file_tag)

    def _accept(self, task_file: TaskFile, ids_hold: bool = False) -> None:
        self._accepted = task_file
        stories.adopt(self._job, task_file, ids_hold)
        self._journal.store.hold(self._copy, task_file.text)

    def _has_changed(self, path: Path) -> bool:
        return files.signature(path) != self._signature

    def undo_late_edits(self) -> None:
        """For those made while a hook ran, which the tick would write over."""
        if self.path and self._has_changed(self.path):
            self._undo_edits(self.path, None)

    def set_tick(self, task: Task, ticked: bool) -> None:
        if self.path and task.story.origin == "file" and task.ticked != ticked:
            task.ticked = ticked
            files.rewrite(self.path, self.trusted_text(self.path))
            self._signature = files.signature(self.path)

    def save_copy(self) -> None:
        if self.path and self._accepted:
            self._journal.store.hold(self._copy, self.trusted_text(self.path))

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        """While a commit is made from the file, no other task's step rewrites it."""
        self._is_frozen = True
        try:
            yield
        finally:
            self._is_frozen = False

    async def honour_edits(self) -> None:
        """For when no agent is at work, so that the file is the user's to change."""
        if not (self.path and self._has_changed(self.path)):
            return
        if self._accepted and await self._workspaces.is_off_branch():
            return
        signature, self._signature = files.signature(self.path), None
        self._accept(read_task_file(self.path, self._job.file_tag))
        self._signature = signature

    async def settle_ticks(self) -> None:
        """Ticks what the user has declared done, and unticks what they have reverted."""
        users = [task for task in self._job.tasks if task.settled_by == "user" and task.story.origin == "file"]
        accepted = [task for task in users if task.status == "completed" and not task.ticked]
        reverted = [task for task in users if task.tick_is_stale and not task.commits_in_effect]
        if self.path and (accepted or reverted) and not await self._workspaces.is_off_branch():
            await self.undo_edits(None)
            for task in accepted:
                self.set_tick(task, True)
            for task in reverted:
                self._replace(self.path, self.text_without_tick(task))

    def text_without_tick(self, task: Task) -> str:
        assert self.path
        return without_ticks(self._parse(self.trusted_text(self.path), self.path), [task.story.key])

    def _replace(self, path: Path, text: str) -> None:
        files.rewrite(path, text)
        self._accept(self._parse(text, path), ids_hold=True)
        self._signature = files.signature(path)

    async def take_edit(self, request: Request) -> None:
        """From `ralph edit`."""
        assert self.path
        if await self._workspaces.is_off_branch():
            raise RalphError("branch_clash", f"HEAD has left the branch {self._job.options.branch}.")
        await self.undo_edits(None)
        current = self.trusted_text(self.path)
        self._replace(self.path, merge_edit(request.original, request.text, current, self.path, self._job.file_tag))

    async def undo_edits(self, task: Task | None) -> None:
        """Undoes what was done to the file during a run, except for notes and new stories."""
        if not (self.path and self._has_changed(self.path)):
            return
        if await self._workspaces.is_off_branch() and await self._workspaces.required_checkout.tracks(self.path):
            # It is another branch's file. An uncommitted edit to it will come along when the job's is checked out.
            self._job.has_unchecked_edits |= not await self._workspaces.required_checkout.is_as_committed(self.path)
        elif not self._is_frozen:
            self._job.has_unchecked_edits = False
            self._undo_edits(self.path, task)
            self._signature = files.signature(self.path)

    def _undo_edits(self, path: Path, task: Task | None) -> None:
        job, trusted = self._job, self.trusted_text(path)
        try:
            edited = files.read_user_text(path)
        except RalphError:
            edited = ""
        if edited == trusted:
            return
        accepted = accept_edits(trusted, edited, path, job.file_tag, job.room_for_tasks, task.story.key if task else "")
        if accepted.text != edited:
            kept = keep_edited(self._journal, path, task)
            files.rewrite(path, accepted.text)
            message = f"Edits to {path.name} during the run were undone ({some(accepted.undone or ['a tick'])}){kept}."
            if task and accepted.undone:
                self._journal.flag(task, message)
            else:
                self._journal.say(message, "notice")
        self._accept(self._parse(accepted.text, path))
        job.note_added(accepted.added_count, accepted.refused_titles)
        if accepted.added_count:
            self._journal.say(f"Accepted {count(accepted.added_count, 'new task')} from {path.name}.", "notice")


def keep_edited(journal: Journal, path: Path, task: Task | None) -> str:
    """Copies a file of Ralph's that someone else has edited into the run's folder. Returns a clause that says where."""
    if not path.is_file():
        return ""
    run_id = task.runs[-1] if task and task.runs else journal.job.last_run_id
    folder = journal.folder.run(run_id) if run_id else journal.folder.path
    names = itertools.chain([f"edited-{path.name}"], (f"edited-{n}-{path.name}" for n in itertools.count(1)))
    copy = next(folder / name for name in names if not (folder / name).exists())
    journal.store.record(copy, path.read_bytes())
    return f"; the edited file is kept as {copy}"
