"""What a landing writes besides the work: the tick in the task file, and the entry in progress.txt."""

from __future__ import annotations

import time
from collections.abc import Mapping
from pathlib import Path

from ..report import progress
from ..state.folder import TASK_FILE_COPY, JobFolder
from ..state.journal import Journal
from ..state.records import WorkResult
from ..state.task import Task
from ..system import files
from ..text import numbered, slug
from ..workspace.branch import Branch
from ..workspace.secrets import masked
from .job_files import TaskFileKeeper
from .project_files import ProjectFiles


class Records:
    """A task file that git tracks is committed with each task, and so is the progress.txt beside it.

    Those two reach the checkout as it follows the branch. Any others are written where they are.
    """

    def __init__(self, journal: Journal, own: ProjectFiles, task_file: TaskFileKeeper, branch: Branch | None) -> None:
        self.task_file = task_file
        self.progress_name = ""  # its path in the repository, if the job's commits have it
        self._progress_taken = b""  # the checkout's, on which the last commit's was built
        self._journal = journal
        self._job = journal.job
        self._files = own
        self._branch = branch

    async def find_what_is_committed(self) -> None:
        own, branch = self._files, self._branch
        if branch and own.task_file:
            name, checkout = own.from_root(own.task_file), branch.checkout
            if await checkout.tracks(own.task_file) or await checkout.trees.read_file(await branch.look(), name):
                self.task_file.name = name
        if branch and self.task_file.name and own.json_folder and not await branch.checkout.ignores(own.progress):
            self.progress_name = own.from_root(own.progress)
        elif self._job.options.worktree:
            own.keep_progress_in_the_job_folder()

    @property
    def is_progress_in_the_checkout(self) -> bool:
        return not (self._branch and self.progress_name) or self._branch.is_checked_out

    async def texts(self, task: Task, result: WorkResult, moved_to: str) -> dict[str, bytes]:
        """For the task's commit, by their paths in the repository."""
        texts = {}
        if moved_to and self.task_file.name:
            texts[self.task_file.name] = b""
        if name := moved_to or self.task_file.name:
            done = task if result.status == "completed" and task.story.origin == "file" else None
            texts[name] = files.to_bytes(self.task_file.text(done))
        if self._branch and self.progress_name:
            log = _read(self._files.progress)
            if log and self.is_progress_in_the_checkout:
                self._progress_taken = log
            else:
                log = await self._branch.checkout.trees.read_file(self._branch.tip, self.progress_name) or log
            texts[self.progress_name] = self._with_entry(log, task, result.status, result)
        return texts

    def expendable(self, texts: Mapping[str, bytes]) -> list[str]:
        """Those of the checkout's files of which these texts have all that the user wrote."""
        log, new = _read(self._files.progress), texts.get(self.progress_name, b"")
        has_all_lines = log == self._progress_taken or set(log.splitlines()) <= set(new.splitlines())
        found = {self.task_file.name: self.task_file.is_as_seen, self.progress_name: has_all_lines}
        return [name for name in texts if found.get(name, self._job.is_in_place)]  # in place, a plan has moved already

    def follow_move(self, task: Task, name: str, agents_version: bytes) -> None:
        self.task_file.keep(agents_version, task)
        self._files.move_task_file(self._job, self._files.root / name)
        self.task_file.follow_move(task, self._files.root / name, name if self._branch else "")
        self._journal.remark(f"{task.id} moved the task file to {name}.")

    def note_landed(self, task: Task, result: WorkResult) -> None:
        if not self.progress_name:
            self.note_outcome(task, result.status, result)
        if result.status == "completed" and task.story.origin == "file":
            self.task_file.tick(task)

    def note_outcome(self, task: Task, outcome: str, result: WorkResult | None) -> None:
        """Where commits have progress.txt, the entry waits for the next of those."""
        if self.progress_name:
            self._job.held_progress += (progress.entry(self._job, task, outcome, result, time.time()),)
        else:
            files.rewrite(self._files.progress, self._with_entry(_read(self._files.progress), task, outcome, result))

    def _with_entry(self, log: bytes, task: Task, outcome: str, result: WorkResult | None) -> bytes:
        """It replaces one that the same attempt wrote before a kill. What the user wrote stays, but for secrets."""
        job = self._job
        text = progress.without_entry(log.decode(errors="surrogateescape"), job, task)
        entries = [*job.held_progress, progress.entry(job, task, outcome, result, time.time())]
        return masked(progress.with_entries(text, entries), self._journal.secrets).encode(errors="surrogateescape")

    def archive_previous_job(self) -> None:
        """When a new branchName takes over the task file, its predecessor goes to archive/DATE-BRANCH/."""
        own, previous = self._files, JobFolder(self._journal.folder.state, self._job.archive_from)
        if not (own.json_folder and own.task_file and (previous.path / TASK_FILE_COPY).exists()):
            return
        name = f"{time.strftime('%Y-%m-%d')}-{slug(previous.load().file_branch.removeprefix('ralph/'))}"
        folders = (own.json_folder / "archive" / each for each in numbered(name))
        folder = next(folder for folder in folders if not folder.exists())
        files.write(folder / own.task_file.name, (previous.path / TASK_FILE_COPY).read_bytes())
        if log := _read(own.progress):
            files.write(folder / "progress.txt", log)
            patterns = progress.patterns_only(log.decode(errors="surrogateescape"))
            files.rewrite(own.progress, patterns.encode(errors="surrogateescape"))
        self._journal.say(f"Archived the previous {own.task_file.name} and its progress in {folder}.")


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""
