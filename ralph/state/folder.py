"""A job's folder, as any process sees it: reading the job, finding its runner, and leaving that a request."""

from __future__ import annotations

import contextlib
import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from ..errors import RalphError
from ..system import files
from ..system.codec import decode, encode
from ..system.command import ProcessId
from ..system.files import holding
from ..system.host import disk
from ..system.paths import slashed
from ..text import one_line
from . import migrate
from .job import Job
from .records import Request, Runner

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
        """Reads tasks.json, from which the folder's other state files are written."""
        path = self.path / "tasks.json"
        try:
            document = json.loads(files.read(path))
            if (version := document["formatVersion"]) > migrate.FORMAT_VERSION:
                message = f"{path} has format version {version}, which is newer than this Ralph reads; upgrade Ralph."
                raise RalphError("newer_format", message)
            migrate.upgrade(document)
            for task in document["tasks"]:
                task["story"] = dict(task)  # the story's fields stand beside the task's
            job = decode(Job, document)
            if not {task.story.phase_id for task in job.tasks} <= {phase.id for phase in job.phases}:
                raise ValueError("a task is in an unknown phase")
            if not re.fullmatch("[0-9a-f]{8}", job.key):  # it names folders that Ralph removes
                raise ValueError("its key is not valid")
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            advice = "Restore it, or delete the job's folder and run again: ticks and commits are not affected."
            raise RalphError("bad_state", f"{path} cannot be read ({one_line(str(error))}). {advice}") from None
        job.id = self.path.name
        self._follow_move(job)
        return job

    def _follow_move(self, job: Job) -> None:
        """Corrects the job's paths if the project was moved or copied with its state folder."""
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
        """Returns the runner that is at work, or that died without cleaning up."""
        runner = files.read_record(Runner, self.path / "runner.json")
        # The token picks processes to end and a folder to remove, so a damaged one must match nothing.
        if not runner or not re.fullmatch("[0-9a-f]{16}", runner.token):
            return None
        return migrate.upgrade_runner(runner, self.path)

    def live_runner(self) -> Runner | None:
        """Returns the runner that holds this folder's lock. A pid would mean nothing in a container or in a copy."""
        if not disk.is_locked(self.path):
            return None
        return self.last_runner() or Runner(ProcessId(0, ""), "", "", time.time())  # it has yet to say who it is

    def is_home_of(self, runner: Runner) -> bool:
        """Is false in a copy of the folder, whose runner.json names processes that work on the original."""
        return runner.folder_id == disk.folder_id(self.path)

    def editing(self) -> contextlib.AbstractContextManager[None]:
        """Returns the lock that is held to change a job without a runner, and by a runner as it comes and goes."""
        return holding(self.path.parent)

    def send(self, request: Request) -> Path:
        """Leaves a request as a file, which survives a crash until the request has been applied."""
        path = self.path / "requests" / f"{request.id}.json"
        files.write(path, files.to_json(encode(request)))
        return path

    def has_requests(self) -> bool:
        return any(self.path.glob("requests/*.json"))

    def receive_requests(self) -> Iterator[Request]:
        """Yields the oldest first. Each is removed when the caller, having saved its effect, asks for the next."""
        with contextlib.suppress(FileNotFoundError):  # an agent may be deleting the folder
            for path in sorted(self.path.glob("requests/*.json")):
                if request := files.read_record(Request, path):
                    yield request
                files.unlink(path)


def new_request_id() -> str:
    return f"{time.time_ns()}-{os.urandom(4).hex()}"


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
    """Returns the job that current-job.txt names, or else the one that was saved last."""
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
