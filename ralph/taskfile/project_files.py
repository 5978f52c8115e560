"""Ralph's own files in the user's project: where they are, and what goes into progress.txt and archive/."""

from __future__ import annotations

import itertools
import os
import re
import time
from pathlib import Path

from ..report import progress
from ..state.folder import ISSUES_FOLDER, TASK_FILE_COPY, JobFolder
from ..state.job import Job
from ..state.journal import Journal
from ..state.records import WorkResult
from ..state.task import Task
from ..system import files
from ..system.paths import relative_path
from ..text import numbered, slug
from ..workspace.checkout import Branch
from ..workspace.secrets import masked
from .read import is_json

_OLD_LOOP_SIGNAL = "<promise>COMPLETE</promise>"


class ProjectFiles:
    """The paths of Ralph's own files, none of which is ever part of a task's changes."""

    def __init__(self, job: Job, root: Path) -> None:
        self.root = root  # of the repository
        self.state = Path(job.state_directory_path)
        self.job_folder = self.state / "jobs" / job.id
        self.task_file = Path(job.options.tasks) if job.options.tasks else None
        # Other Ralph loops keep these files beside a prd.json, so their users look for them there.
        self.json_folder = self.task_file.parent if self.task_file and is_json(self.task_file) else None
        self.progress = (self.json_folder or self.job_folder) / "progress.txt"
        self._logs = self.json_folder / "logs" if self.json_folder and not job.options.worktree else None
        self.always_protected = ["ralph.json"]
        if self.json_folder:
            self.always_protected.append(relative_path(self.json_folder / "prompt.md", job.workspace_path))
        self.guidance = ""
        self._log_numbers = itertools.count(1)
        self._own = self._pattern(job)

    def move_task_file(self, job: Job, path: Path) -> None:
        self.task_file, job.options.tasks = path, str(path)
        self._own = self._pattern(job)

    def keep_progress_in_the_job_folder(self) -> None:
        users, self.progress = self.progress, self.job_folder / "progress.txt"
        if users.is_file() and not self.progress.exists():
            files.copy(users, self.progress)

    def is_of_issues(self, path: Path) -> bool:
        return path.is_relative_to(self.state / ISSUES_FOLDER)

    def from_root(self, path: Path) -> str:
        return relative_path(path, self.root)

    def is_ralphs(self, path: str) -> bool:
        return bool(self._own.fullmatch(path))

    def _pattern(self, job: Job) -> re.Pattern[str]:
        def literal(path: Path) -> str:
            return re.escape(self.from_root(path))

        patterns = [
            literal(self.state / "jobs") + "/.*",
            literal(self.state / "current-job.txt"),
            literal(self.state / ISSUES_FOLDER) + r"/(\.gitignore|[^/]+/(issues|fetched)\.json)",
            ".*" + re.escape(files.TEMPORARY_SUFFIX),
        ]
        if self.state != Path(job.workspace_path):
            patterns.append(literal(self.state / ".gitignore"))
        if self.task_file:  # work that began before it was moved has it in its first place
            patterns += [literal(self.task_file), literal(Path(job.source_path or self.task_file))]
        if self.json_folder:
            patterns += [literal(self.progress), literal(self.json_folder / "logs") + r"/iteration-\d+\.log"]
        return re.compile("|".join(patterns), re.DOTALL)

    def load_guidance(self) -> str:
        """Reads prompt.md. Returns a notice if it is left out."""
        path = self.json_folder / "prompt.md" if self.json_folder else None
        if not (path and path.is_file()):
            return ""
        text = files.read_user_text(path, limit_mb=1).removeprefix("\ufeff")
        if _OLD_LOOP_SIGNAL in text:
            return f"{path} drives the old shell loop, so it is left out of prompts."
        self.guidance = re.sub(r"<!--.*?-->", "", text, flags=re.DOTALL).strip()
        return ""

    def next_readable_log(self) -> Path | None:
        if not (logs := self._logs):
            return None
        if not (logs / ".gitignore").exists():
            files.write(logs / ".gitignore", "/.gitignore\n/iteration-*.log\n")
        paths = (logs / f"iteration-{number}.log" for number in self._log_numbers)
        return next(path for path in paths if not os.path.lexists(path))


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
