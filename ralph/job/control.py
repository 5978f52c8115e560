"""stop, cancel, note and skip. Each is a request to the job's runner, or is applied here if there is none."""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path

from ..engine import runner, steering
from ..engine.reports import write_reports
from ..model.errors import RalphError
from ..model.records import Request
from ..reporting.views import View
from ..state import locks, requests
from ..state.folder import JobFolder
from ..state.store import Store
from ..system import processes
from ..system.git import find_repository
from .background import LogWatcher
from .location import Location
from .reading import observe
from .running import claiming

MOST_NOTE_CHARACTERS = 100_000
_PATIENCE_SECONDS = 10
_CANCEL_PATIENCE_SECONDS = 3.5


def stop(location: Location) -> View:
    folder = location.find()
    return _send(folder, Request(requests.new_id(), "stop")) if folder.last_runner() else observe(folder)


def cancel(location: Location) -> View:
    folder = location.find()
    if folder.load().status != "cancelled":
        _send(folder, Request(requests.new_id(), "cancel"))
    deadline = time.monotonic() + 1
    while folder.live_runner() and time.monotonic() < deadline:
        time.sleep(0.02)
    return observe(folder)


def note(location: Location, text: str, task_id: str | None) -> View:
    if not text.strip() or len(text) > MOST_NOTE_CHARACTERS:
        raise RalphError("bad_option", f"A note needs text, of at most {MOST_NOTE_CHARACTERS:,} characters.")
    return _send(location.find(), Request(requests.new_id(), "note", task_id, text.strip()))


def skip(location: Location, task_id: str, done: bool) -> View:
    folder = location.find()
    if os.environ.get("RALPH_JOB_ID") == folder.path.name:
        raise RalphError("not_allowed", "Only the user can skip a task. If you cannot do it, answer `blocked`.")
    return _send(folder, Request(requests.new_id(), "accept" if done else "skip", task_id))


def _send(folder: JobFolder, request: Request) -> View:
    job = folder.load()
    steering.check(job, request)
    if request.task_id is not None:
        request = request._replace(task_id=job.task(request.task_id).id)
    path, began = requests.send(folder, request), time.monotonic()
    # Past the deadline the request stays on disk, for the runner to take when it can.
    while path.exists() and time.monotonic() - began < _PATIENCE_SECONDS:
        live = folder.live_runner()
        if not live:
            _apply_here(folder, clean_up=request.action in ("stop", "cancel"))
        elif request.action == "cancel" and time.monotonic() - began > _CANCEL_PATIENCE_SECONDS:
            processes.end_all(live.token, [live.process, *live.children], grace=0)
        else:
            time.sleep(0.02)
    return observe(folder)


def _apply_here(folder: JobFolder, clean_up: bool) -> None:
    if clean_up and (dead := folder.last_runner()):
        processes.end_all(dead.token, dead.children)
        job = folder.load()
        # If the workspace is busy, gone or on another branch, it is left as it is.
        with contextlib.suppress(RalphError, OSError):
            workspace = Path(job.workspace_path)
            git = find_repository(workspace)
            if not (git and job.options.commit and git.branch() != job.options.branch):
                with claiming(workspace, git, folder.state) as lock:
                    return runner.clean_up(runner.Claim(folder, git, lock), LogWatcher())
    with locks.holding(folder.path):
        if not folder.live_runner():
            job, store = folder.load(), Store(folder)
            for request in requests.receive(folder):
                steering.apply(job, request)
                write_reports(store, job)
    return None
