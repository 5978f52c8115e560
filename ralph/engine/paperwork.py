"""The files that Ralph keeps in the user's project: the task file, progress.txt, readable logs and the archive."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import shutil
import time
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import IO, Callable

from ..model.errors import RalphError
from ..model.job import Job, Task, Tone
from ..model.records import WorkResult
from ..model.text import count, numbered, slug, some, unique
from ..reporting import progress
from ..state.folder import TASK_FILE_COPY, JobFolder
from ..state.store import Store
from ..system import files
from ..system.git import Git
from ..tasks import edits, taskfile
from ..tasks.entries import TaskFile
from . import stories

OLD_LOOP_SIGNAL = "<promise>COMPLETE</promise>"


class Paperwork:
    def __init__(self, job: Job, store: Store, git: Git | None, say: Callable[[str, Tone], None]) -> None:
        self._job = job
        self._store = store
        self._git = git
        self._say = say
        self.task_file = Path(job.options.tasks) if job.options.tasks else None
        self.beside = self.task_file.parent if self.task_file and taskfile.is_json(self.task_file) else None
        self.progress_path = (self.beside or store.folder.path) / "progress.txt"
        self._copy = store.folder.path / TASK_FILE_COPY
        self._document: TaskFile | None = None
        self._signature: files.Signature | None = None
        self._progress = ""
        self.guidance = ""
        self.frozen = False  # while a commit is being made from the task file
        self._log_numbers = itertools.count(1)

    def own_files_in(self, root: Path) -> Callable[[str], bool]:
        """Whether a path from `root` is Ralph's, and so never part of a task's changes."""

        def under(folder: Path, names: str) -> str:
            relative = os.path.relpath(folder, root)
            return f"{'' if relative == '.' else re.escape(relative + '/')}(?:{names})"

        patterns = [
            under(self._store.folder.state, r"jobs/.*|current-job\.txt"),
            f".*{re.escape(files.TEMPORARY_SUFFIX)}",
        ]
        if self._store.folder.state != Path(self._job.workspace_path):
            patterns.append(under(self._store.folder.state, r"\.gitignore"))
        if self.task_file:
            patterns.append(under(self.task_file.parent, re.escape(self.task_file.name)))
        if self.beside:
            patterns.append(under(self.beside, r"progress\.txt|logs/iteration-\d+\.log"))
        matches = re.compile("|".join(patterns), re.DOTALL).fullmatch
        return lambda path: bool(matches(path))

    @cached_property
    def committed_files(self) -> list[str]:
        git = self._git
        if not (git and self.task_file and git.tracks(self.task_file)):
            return []
        with_progress = self.beside and not git.ignores(self.progress_path)
        return [git.relative(path) for path in (self.task_file, self.progress_path)[: 2 if with_progress else 1]]

    @cached_property
    def protected_files(self) -> list[str]:
        """From the workspace. No task may change these, whatever --protect says."""
        guidance = [os.path.relpath(self.beside / "prompt.md", self._job.workspace_path)] if self.beside else []
        return ["ralph.json", *guidance]

    def load_guidance(self) -> None:
        if not (self.beside and (self.beside / "prompt.md").is_file()):
            return
        text = files.read_user_text(self.beside / "prompt.md", limit_mb=1).removeprefix("\ufeff")
        if OLD_LOOP_SIGNAL in text:
            self._say(f"{self.beside / 'prompt.md'} drives the old shell loop, so it is left out of prompts.", "notice")
        else:
            self.guidance = re.sub(r"<!--.*?-->", "", text, flags=re.DOTALL).strip()

    def _is_off_branch(self) -> bool:
        """Then the files on disk are another branch's, and not Ralph's to read or write."""
        git, name = self._git, self._job.options.branch
        return bool(git and self._job.options.commit and git.branch() != name and not git.agent_branched_off(name))

    def _trusted(self, path: Path) -> str:
        """The file as it was last accepted, with Ralph's ticks since."""
        if self._document is None:
            self._document = taskfile.parse_task_file(
                files.read_user_text(self._copy if self._copy.exists() else path), path
            )
        return taskfile.with_ticks(self._document, [task.story.key for task in self._job.tasks if task.ticked])

    def _accept(self, document: TaskFile) -> None:
        self._document = document
        stories.adopt(self._job, document)
        self._store.hold(self._copy, document.text)

    def write_ticks(self) -> None:
        if self.task_file:
            files.rewrite(self.task_file, self._trusted(self.task_file))
            self._signature = files.signature(self.task_file)

    def save_copy(self) -> None:
        if self.task_file and self._document:
            self._store.hold(self._copy, self._trusted(self.task_file))

    def honour_edits(self) -> None:
        """While no agent is at work, the file is the user's to change."""
        if not self.task_file or (signature := files.signature(self.task_file)) == self._signature:
            return
        if self._document and self._is_off_branch():
            return
        self._signature = None
        self._accept(taskfile.read_task_file(self.task_file))
        self._signature = signature
        self._read_progress()

    def tick_accepted(self) -> None:
        """Ticks what the user has declared done."""
        accepted = [t for t in self._job.tasks if t.settled_by == "user" and t.status == "completed" and not t.ticked]
        if (accepted := [task for task in accepted if task.story.origin == "file"]) and not self._is_off_branch():
            self.sift_edits(None)
            for task in accepted:
                task.ticked = True
            self.write_ticks()

    def sift_edits(self, task: Task | None) -> None:
        """Undoes what was done to the task file during a run, except for notes and new stories."""
        if self._progress and not self.progress_path.exists() and not self._is_off_branch():
            self._write_progress(self._progress)
        path, job = self.task_file, self._job
        if not path or self.frozen or files.signature(path) == self._signature:
            return
        if self._is_off_branch():
            job.has_unsifted_edits |= any(other.in_flight for other in job.tasks)
            return
        job.has_unsifted_edits = False
        trusted = self._trusted(path)
        try:
            edited = files.read_user_text(path)
        except RalphError:
            edited = ""
        sifted = (
            edits.accept_edits(trusted, edited, path, max(job.spare_tasks, 0), task.story.key if task else "")
            if edited != trusted
            else None
        )
        if sifted and sifted.text != edited:
            kept = self._keep_aside(path, task)
            files.rewrite(path, sifted.text)
            message = f"Edits to {path.name} during the run were undone ({some(sifted.undone or ['a tick'])}){kept}."
            self._say(message, "notice")
            if task and sifted.undone:
                task.flag(message)
        if sifted:
            self._accept(taskfile.parse_task_file(sifted.text, path))
            job.spare_tasks -= sifted.added_count
            job.refused_tasks = unique((*job.refused_tasks, *sifted.refused_titles))
            if sifted.added_count:
                self._say(f"Accepted {count(sifted.added_count, 'new task')} from {path.name}.", "notice")
        self._signature = files.signature(path)

    def _keep_aside(self, path: Path, task: Task | None) -> str:
        if not path.is_file():
            return ""
        run_id = task.runs[-1] if task and task.runs else self._job.last_run_id
        folder = self._store.folder.run(run_id) if run_id else self._store.folder.path
        names = (folder / f"edited-{number or ''}{'-' * bool(number)}{path.name}" for number in itertools.count())
        copy = next(name for name in names if not name.exists())
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
        self._store.keep(copy)
        return f"; the edited file is kept as {copy}"

    def _read_progress(self) -> str:
        if self.progress_path.is_file():
            self._progress = self.progress_path.read_bytes().decode(errors="surrogateescape")
        return self._progress

    def _write_progress(self, text: str) -> None:
        self._progress = text
        files.rewrite(self.progress_path, text.encode(errors="surrogateescape"))

    @contextlib.contextmanager
    def keeping_progress(self, task: Task | None) -> Iterator[None]:
        """Takes back what anyone but Ralph writes to progress.txt in the meantime."""
        self._read_progress()
        yield
        kept = self._progress
        if self._read_progress() != kept and not self._is_off_branch():
            aside = self._keep_aside(self.progress_path, task)
            self._write_progress(kept)
            self._say(f"Edits to progress.txt during a read-only run were undone{aside}.", "notice")

    def log_progress(self, task: Task, outcome: str, result: WorkResult | None) -> None:
        text = progress.without_entry(self._read_progress(), self._job, task)
        self._write_progress(progress.with_entry(text, self._job, task, outcome, result))

    def withdraw_progress(self, task: Task) -> None:
        if (text := progress.without_entry(self._read_progress(), self._job, task)) != self._progress:
            self._write_progress(text)

    def open_readable_log(self) -> IO[bytes] | None:
        if not self.beside:
            return None
        logs = self.beside / "logs"
        if not (logs / ".gitignore").exists():
            files.write(logs / ".gitignore", "/.gitignore\n/iteration-*.log\n")
        paths = (logs / f"iteration-{number}.log" for number in self._log_numbers)
        return open(next(path for path in paths if not os.path.lexists(path)), "xb", buffering=0)

    def archive_previous(self) -> None:
        """When a new branchName takes over the task file, its predecessor goes to archive/DATE-BRANCH/."""
        previous = JobFolder(self._store.folder.state, self._job.archive_from)
        if self._job.archive_from and self.beside and self.task_file and (previous.path / TASK_FILE_COPY).exists():
            name = f"{time.strftime('%Y-%m-%d')}-{slug(previous.load().file_branch.removeprefix('ralph/'))}"
            folders = (self.beside / "archive" / each for each in numbered(name))
            folder = next(folder for folder in folders if not folder.exists())
            files.write(folder / self.task_file.name, (previous.path / TASK_FILE_COPY).read_bytes())
            if self._read_progress():
                files.write(folder / "progress.txt", self.progress_path.read_bytes())
                self._write_progress(progress.patterns_only(self._progress))
            self._say(f"Archived the previous {self.task_file.name} and its progress in {folder}.", "plain")
        self._job.archive_from = ""
