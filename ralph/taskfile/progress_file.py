"""A job's progress.txt, which gets an entry for each task that lands or gets stuck."""

from __future__ import annotations

import time
from pathlib import Path

from ..report import progress
from ..state.folder import TASK_FILE_COPY, JobFolder
from ..state.journal import Journal
from ..state.records import WorkResult
from ..state.task import Task
from ..system import files
from ..text import numbered, slug
from ..workspace.checkout import Branch
from ..workspace.secrets import masked
from .project_files import ProjectFiles


class ProgressFile:
    """Beside a tracked JSON task file, progress.txt is committed with each task. Any other is written where it is."""

    def __init__(self, journal: Journal, paths: ProjectFiles, branch: Branch | None) -> None:
        """`branch` is given only if the job's commits have the file."""
        self.name = paths.from_root(paths.progress) if branch else ""
        self._journal = journal
        self._job = journal.job
        self._paths = paths
        self._branch = branch
        self._last_taken = b""  # the checkout's version, on which the last commit's was built

    @property
    def is_in_the_checkout(self) -> bool:
        """Says whether the checkout's version is this job's, and not another branch's."""
        return not self._branch or self._branch.is_checked_out

    async def text_for_commit(self, task: Task, result: WorkResult) -> bytes:
        assert self._branch
        log = _read(self._paths.progress)
        if log and self.is_in_the_checkout:
            self._last_taken = log
        else:
            log = await self._branch.checkout.trees.read_file(self._branch.tip, self.name) or log
        return self._with_entry(log, task, result.status, result)

    def is_contained_in(self, text: bytes) -> bool:
        """Says whether `text` has all that the user wrote in the checkout's version."""
        log = _read(self._paths.progress)
        return log == self._last_taken or set(log.splitlines()) <= set(text.splitlines())

    def add(self, task: Task, outcome: str, result: WorkResult | None) -> None:
        """Adds an entry. If the job's commits have the file, the entry waits for the next commit."""
        if self.name:
            self._job.held_progress += (progress.entry(self._job, task, outcome, result, time.time()),)
        else:
            files.rewrite(self._paths.progress, self._with_entry(_read(self._paths.progress), task, outcome, result))

    def _with_entry(self, log: bytes, task: Task, outcome: str, result: WorkResult | None) -> bytes:
        """The entry replaces one that the same attempt wrote before a kill. Secrets are masked."""
        job = self._job
        text = progress.without_entry(log.decode(errors="surrogateescape"), job, task)
        entries = [*job.held_progress, progress.entry(job, task, outcome, result, time.time())]
        return masked(progress.with_entries(text, entries), self._journal.secrets).encode(errors="surrogateescape")


def archive_previous_job(journal: Journal, paths: ProjectFiles) -> None:
    """Moves the files of the job that a new branchName has replaced to archive/DATE-BRANCH/."""
    previous = JobFolder(journal.folder.state, journal.job.archive_from)
    if not (paths.json_folder and paths.task_file and (previous.path / TASK_FILE_COPY).exists()):
        return
    name = f"{time.strftime('%Y-%m-%d')}-{slug(previous.load().file_branch.removeprefix('ralph/'))}"
    folders = (paths.json_folder / "archive" / each for each in numbered(name))
    folder = next(folder for folder in folders if not folder.exists())
    files.write(folder / paths.task_file.name, (previous.path / TASK_FILE_COPY).read_bytes())
    if log := _read(paths.progress):
        files.write(folder / "progress.txt", log)
        patterns = progress.patterns_only(log.decode(errors="surrogateescape"))
        files.rewrite(paths.progress, patterns.encode(errors="surrogateescape"))
    journal.say(f"Archived the previous {paths.task_file.name} and its progress in {folder}.")


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""
