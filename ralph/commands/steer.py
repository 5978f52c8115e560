"""stop, cancel, note and skip. Each is a request to the job's runner, or is applied here if there is none."""

from __future__ import annotations

import contextlib
import os
import time

from ..errors import RalphError
from ..git.repository import find_repository
from ..loop import steering
from ..loop.job_lock import LockedJob, end_leftovers, locking_work_tree
from ..report.documents import write_reports
from ..report.views import View
from ..state.folder import JobFolder, new_request_id
from ..state.job import Job
from ..state.records import Request, Runner, Tone
from ..state.store import Store
from ..system import files
from ..system.command import marker_name
from ..system.host import processes
from ..text import printable
from .location import Location
from .show_status import observe

_MOST_NOTE_CHARACTERS = 100_000
_PATIENCE_SECONDS = 10
_CANCEL_PATIENCE_SECONDS = 3.5


def stop(location: Location) -> View:
    folder = location.find()
    if not (folder.live_runner() or folder.last_runner()):
        return observe(folder)
    return send(folder, Request(new_request_id(), "stop"))


def cancel(location: Location) -> View:
    folder = location.find()
    if folder.load().status != "cancelled":
        send(folder, Request(new_request_id(), "cancel"))
    deadline = time.monotonic() + 1
    while folder.live_runner() and time.monotonic() < deadline:
        time.sleep(0.02)
    return observe(folder)


def note(location: Location, text: str, task_id: str | None) -> View:
    if not text.strip():
        raise RalphError("bad_option", "A note needs text.")
    return send(location.find(), Request(new_request_id(), "note", task_id, text.strip()))


def skip(location: Location, task_id: str, done: bool) -> View:
    folder = location.find()
    if os.environ.get("RALPH_JOB_ID") == folder.path.name:  # --notify-cmd may skip a task, but an agent may not
        raise RalphError("not_allowed", "Only the user can skip a task. If you cannot do it, answer `blocked`.")
    return send(folder, Request(new_request_id(), "accept" if done else "skip", task_id))


def refuse_agents(folder: JobFolder, action: str) -> None:
    """Refuses a call from any process that the job's runner started: an agent, or a check that runs an agent's code."""
    runner = folder.last_runner()
    is_marked = runner is not None and marker_name(runner.token) in os.environ
    if is_marked or os.environ.get("RALPH_JOB_ID") == folder.path.name:
        raise RalphError("not_allowed", f"Only the user can {action}. If that is needed, answer `blocked`.")


def send(folder: JobFolder, request: Request) -> View:
    """Leaves a request in the job's folder, and waits until the runner has taken it, or applies it here."""
    job = folder.load()
    steering.check(job, request)
    if request.action != "edit" and len(request.text) > _MOST_NOTE_CHARACTERS:
        raise RalphError("bad_option", f"A note may have at most {_MOST_NOTE_CHARACTERS:,} characters.")
    if request.task_id is not None:
        request = request._replace(task_id=job.task(request.task_id).id)
    path, began = folder.send(request), time.monotonic()
    # Past the deadline the request stays on disk, for the runner to take when it can.
    # The sender of an edit has to know how it fared.
    while path.exists() and (request.action == "edit" or time.monotonic() - began < _PATIENCE_SECONDS):
        live = folder.live_runner()
        if not live:
            _apply_here(folder, clean_up=request.action in ("stop", "cancel", "edit"))
            continue
        is_overdue = request.action == "cancel" and time.monotonic() - began > _CANCEL_PATIENCE_SECONDS
        if is_overdue and folder.is_home_of(live):
            processes.end_all(live.token, [live.process, *live.children], grace=0)
        time.sleep(0.02)
    return observe(folder)


def apply_waiting(folder: JobFolder) -> None:
    """Applies a redo or an edit whose sender was killed. No runner would come for it if the job is completed."""
    if folder.has_requests():
        _apply_here(folder, clean_up=True)


def _apply_here(folder: JobFolder, clean_up: bool) -> None:
    if clean_up:
        clean_up_after_a_kill(folder)
    with folder.editing():
        if not folder.live_runner():
            job, store = folder.load(), Store(folder)
            for request in folder.receive_requests():
                steering.apply_without_runner(job, store, request)
                write_reports(store, job)


def clean_up_after_a_kill(folder: JobFolder) -> None:
    """Ends what a killed runner left running, and saves its work, unless the workspace is busy or gone."""
    if not folder.last_runner():
        return
    from ..loop import runner

    with folder.editing():
        if folder.live_runner():
            return
        end_leftovers(folder)
    with contextlib.suppress(RalphError, OSError):
        runner.clean_up(lock_job(folder), LogWatcher())


def lock_job(folder: JobFolder) -> LockedJob:
    workspace = Location(folder.load().workspace_path).workspace
    repository = find_repository(workspace)
    with locking_work_tree(workspace, repository, folder.state) as lock:
        return LockedJob(folder, repository, lock)


class LogWatcher:
    """Shows progress where there is no terminal, as timed lines on stderr."""

    def line(self, text: str, tone: Tone = "plain") -> None:
        with contextlib.suppress(OSError):  # a full disk is met again where it matters
            os.write(2, files.to_bytes(f"{time.strftime('%H:%M:%S')} {printable(text)}\n"))

    def tick(self, job: Job, runner: Runner) -> None:
        """There is no live view to draw."""
