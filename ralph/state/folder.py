"""Where a job's files are, and reading them."""

from __future__ import annotations

import contextlib
import json
import os
import re
import time
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from ..errors import RalphError
from ..system import files
from ..system.codec import decode
from ..system.command import ProcessId
from ..system.files import holding
from ..system.host import disk, processes
from ..system.paths import slashed
from ..text import one_line
from . import migrate as migration
from .job import Job
from .migrate import FORMAT_VERSION
from .records import Runner

DEFAULT_STATE_FOLDER = ".ralph-cache"
CURRENT_JOB = "current-job.txt"
ISSUES_FOLDER = "issues"
TASK_FILE_COPY = "task-file.saved"
TASK_FILE_SEEN = "task-file.seen"  # the user's own, as Ralph last read or wrote it


class JobFolder:
    def __init__(self, state: Path, job_id: str) -> None:
        self.state = state
        self.path = state / "jobs" / job_id

    def run(self, run_id: str) -> Path:
        return self.path / "runs" / run_id

    def validation(self, validation_id: str) -> Path:
        return self.path / "validations" / f"{validation_id}.json"

    def load(self) -> Job:
        if (self.path / "job.json").exists():
            self._document("job.json", "Delete that file, and Ralph rebuilds it from tasks.json.")
        advice = "Restore it, or delete the job's folder and run again: ticks and commits are not affected."
        document = self._document("tasks.json", advice)
        try:
            migration.upgrade(document)
            for task in document["tasks"]:
                task["story"] = dict(task)  # the story's fields stand beside the task's
            job = decode(Job, document)
            if not {task.story.phase_id for task in job.tasks} <= {phase.id for phase in job.phases}:
                raise ValueError("a task is in an unknown phase")
            if not re.fullmatch("[0-9a-f]{8}", job.key):  # it names folders that Ralph removes
                raise ValueError("its key is not valid")
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise RalphError("bad_state", f"{self.path / 'tasks.json'} is damaged ({error}). {advice}") from None
        job.id = self.path.name
        self._follow_move(job)
        return job

    def _document(self, name: str, advice: str) -> Any:
        path = self.path / name
        try:
            document = json.loads(files.read(path))
            version = document["formatVersion"]
            newer = version > FORMAT_VERSION
        except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
            raise RalphError("bad_state", f"{path} cannot be read ({one_line(str(error))}). {advice}") from None
        if newer:
            message = f"{path} has format version {version}, which is newer than this Ralph reads; upgrade Ralph."
            raise RalphError("newer_format", message)
        return document

    def _follow_move(self, job: Job) -> None:
        """A project that was moved or copied with its state folder must not be worked in its old place."""
        old, old_state, state = slashed(job.workspace_path), slashed(job.state_directory_path), slashed(self.state)
        inner = old_state.removeprefix(old)
        if inner != old_state and inner.startswith("/") and state.endswith(inner):
            new = str(self.state)[: -len(inner)]

            def moved(path: str) -> str:
                return new + path[len(old) :] if f"{slashed(path)}/".startswith(f"{old}/") else path

            job.workspace_path = new
            job.source_path = moved(job.source_path)
            job.options.tasks = moved(job.options.tasks)
            job.inputs = tuple(item._replace(path=moved(item.path)) for item in job.inputs)
        job.state_directory_path = str(self.state)

    def last_runner(self) -> Runner | None:
        """The runner that is at work, or that died without cleaning up."""
        runner = files.read_record(Runner, self.path / "runner.json")
        # The token picks processes to end and a folder to remove, so a damaged one must match nothing.
        return runner if runner and re.fullmatch("[0-9a-f]{16}", runner.token) else None

    def live_runner(self) -> Runner | None:
        """A runner is alive if it holds the job folder's lock. Its pid means nothing in a container or in a copy."""
        if disk.is_locked(self.path):
            return self.last_runner() or Runner(ProcessId(0, ""), "", "", time.time())  # it has yet to say who it is
        runner = self.last_runner()
        is_of_format_1 = runner is not None and not runner.folder_id  # those held no such lock
        return runner if runner and is_of_format_1 and processes.is_alive(runner.process) else None

    def is_home_of(self, runner: Runner) -> bool:
        """False in a copy of the folder, whose runner.json names processes that work on the original."""
        return bool(runner.token) and runner.folder_id in ("", disk.folder_id(self.path))

    def editing(self) -> AbstractContextManager[None]:
        """Held to change a job that has no runner, and by a runner as it comes and goes."""
        return holding(self.path.parent)


def job_folders(state: Path) -> list[JobFolder]:
    jobs = state / "jobs"
    names = sorted(os.listdir(jobs)) if os.path.isdir(jobs) else []
    return [JobFolder(state, name) for name in names if (jobs / name / "tasks.json").exists()]


def readable_jobs(state: Path) -> list[Job]:
    jobs = []
    for folder in job_folders(state):
        with contextlib.suppress(RalphError):
            jobs.append(folder.load())
    return jobs


def current_job_id(state: Path) -> str | None:
    """The one that current-job.txt names, else the one that was saved last."""
    if (state / CURRENT_JOB).is_file():
        return (state / CURRENT_JOB).read_text("utf-8-sig", "replace").strip()
    paths = [folder.path for folder in job_folders(state)]
    return max(paths, key=lambda path: files.signature(path / "tasks.json")[2:]).name if paths else None


def find_job(state: Path, job_id: str | None) -> JobFolder:
    if job_id is None and (job_id := current_job_id(state)) is None:
        above = next((folder for folder in state.parents if job_folders(folder / DEFAULT_STATE_FOLDER)), None)
        advice = f"there is one in {above}, so go there" if above else "start one with `ralph run FILE`"
        raise RalphError("no_job", f"There is no job in {state}; {advice}.")
    if not re.fullmatch("[a-z0-9-]{1,100}", job_id) or not (state / "jobs" / job_id).is_dir():
        raise RalphError(
            "no_such_job", f"There is no job '{one_line(job_id)}' in {state}; `ralph list` shows the jobs."
        )
    return JobFolder(state, job_id)
