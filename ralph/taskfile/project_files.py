"""Where Ralph's own files are in the user's project. None of them is ever part of a task's changes."""

from __future__ import annotations

import itertools
import os
import re
from pathlib import Path

from ..state.folder import ISSUES_FOLDER
from ..state.job import Job
from ..system import files
from ..system.paths import relative_path
from .read import is_json

_OLD_LOOP_SIGNAL = "<promise>COMPLETE</promise>"


class ProjectFiles:
    def __init__(self, job: Job, root: Path) -> None:
        """`root` is that of the repository."""
        self.root = root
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
