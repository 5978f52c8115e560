"""run and resume: locking the job's workspace, and working it here or in the background."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..agents.run import first_command
from ..errors import RalphError, stopped_by
from ..git.repository import Repository, find_repository
from ..loop.job_lock import LockedJob, locking_work_tree
from ..report import summary
from ..report.views import View
from ..state import schedule, transitions
from ..state.folder import JobFolder, job_folders
from ..state.job import Job, Watcher
from ..state.settings import Call
from ..state.store import Store
from ..system import files, install
from ..system.host import disk, programs
from ..taskfile.adopt import adopt
from ..taskfile.project_files import ProjectFiles
from ..verify.detect import detect
from . import options, start_job, steer
from .choose_job import choose
from .location import Location
from .show_status import follow_branch, observe

_NOT_ON_ITS_OWN = (
    "The program that started Ralph lets nothing outlive it, so the job may stop when that one ends. "
    "No work is lost: resume it then, or run it from a terminal of its own."
)


class Ended(NamedTuple):
    view: View
    iterations: int = 0
    signal: int = 0
    notices: tuple[str, ...] = ()  # on this call alone


def run(location: Location, file: str | None, given: Mapping[str, Any], call: Call, watcher: Watcher | None) -> Ended:
    """Works a new job for the file, or the one that it has already. With no watcher, that goes on in the background."""
    call = call._replace(retry=True)
    if location.job_id and not file:
        return resume(location, given, call, watcher)
    repository = find_repository(location.workspace)
    for each in job_folders(location.state):
        if each.has_requests() and each.load().status == "completed":
            steer.apply_waiting(each)
    with locking_work_tree(location.workspace, repository, location.state) as lock:
        draft = start_job.draft(location, file, given, repository, call)
        job = choose(draft.job, location, given, repository)
        # The same command once more does not pay for another acceptance run.
        if job.status == "completed" and not (_asks_for_acceptance(job, given) and job.acceptance.status == "pending"):
            lock.release()
            return Ended(View(follow_branch(job)))
        if job is draft.job:
            schedule.chosen(job, call.only)  # refuses an unknown id
            folder = start_job.register(draft, location)
        else:
            folder = JobFolder(location.state, job.id)
            _update(folder, given, repository)
            draft.save_issues()
    return _work(LockedJob(folder, repository, lock), call, watcher)


def resume(location: Location, given: Mapping[str, Any], call: Call, watcher: Watcher | None) -> Ended:
    folder = location.find()
    if folder.load().status == "completed":
        steer.apply_waiting(folder)
    job = folder.load()
    if not _asks_for_acceptance(job, given):
        job.refuse_if_over()
    workspace = Location(job.workspace_path).workspace
    repository = find_repository(workspace)
    with locking_work_tree(workspace, repository, folder.state) as lock:
        if job.status == "failed" and not call.retry:
            raise RalphError(
                "job_failed", f"Job {job.id} has failed; `ralph resume --retry` gives its tasks new attempts."
            )
        _update(folder, given, repository)
    return _work(LockedJob(folder, repository, lock), call, watcher)


def dry_run(location: Location, file: str | None, given: Mapping[str, Any], call: Call) -> tuple[Job, list[str], str]:
    """Returns the job that `run` would work, its detected checks and its agent's command. Writes nothing."""
    repository = find_repository(location.workspace)
    draft = start_job.draft(location, file, given, repository, call)
    job = choose(draft.job, location, given, repository)
    folder = JobFolder(location.state, job.id)
    if job is not draft.job and not job.over:
        job = observe(folder).job
        options.update(job, given, repository)
        has_ticks_elsewhere = job.run_count and repository and repository.branch() != job.options.branch != ""
        if draft.task_file and not (folder.last_runner() or has_ticks_elsewhere):
            adopt(job, draft.task_file)
        transitions.reopen_for_call(job, job.tasks, failed_too=True)
    schedule.chosen(job, call.only)  # refuses an unknown id
    if guidance_notice := ProjectFiles(job, repository.root if repository else location.workspace).load_guidance():
        job.notices += (guidance_notice,)
    detected = [check.label for check in detect(location.workspace, job.options)]
    return job, detected, shlex.join(first_command(job, folder.run("RUN")))


def attempts(job: Job) -> int:
    return sum(task.attempts for task in job.tasks)


def _asks_for_acceptance(job: Job, given: Mapping[str, Any]) -> bool:
    return job.status == "completed" and given.get("accept") is not None


def _update(folder: JobFolder, given: Mapping[str, Any], repository: Repository | None) -> None:
    with folder.editing():
        job, store = folder.load(), Store(folder)
        if _asks_for_acceptance(job, given):
            transitions.reopen_job(job)
            transitions.reopen_acceptance(job)
        job.refuse_if_over()
        options.update(job, given, repository)
        store.save(job)
        store.make_current()


def _work(locked: LockedJob, call: Call, watcher: Watcher | None) -> Ended:
    before, signal = attempts(locked.folder.load()), 0
    notices: tuple[str, ...] = ()
    if watcher:
        from ..loop import runner  # late, since it brings in asyncio and all of the engine

        signal = runner.work(locked, call, watcher, on_start=lambda _: None)
    else:
        notices = _detach(locked, call)
    view = observe(locked.folder)
    return Ended(view, attempts(view.job) - before, signal, notices)


def _detach(locked: LockedJob, call: Call) -> tuple[str, ...]:
    """Hands the lock to a runner that outlives this process. Returns notices once that has started."""
    log_path = locked.folder.path / "runner.log"
    order = json.dumps([str(locked.folder.state), locked.folder.path.name, locked.lock.number, call])
    try:
        with open(log_path, "ab") as log:
            argv = [*install.python_calling("commands.run_job"), order]
            child, is_on_its_own = programs.start_runner(argv, log, locked.lock)
        assert child.stdout
        with child.stdout as replies:
            reply = files.json_or_none(replies.readline())
    finally:
        locked.lock.release()
    threading.Thread(target=child.wait, daemon=True).start()  # a long-lived server must not collect zombies
    if reply is None:
        raise RalphError("runner_failed", f"The background runner did not start; see {log_path}.", 70)
    if not isinstance(reply, str):
        raise RalphError(*reply)
    return tuple(filter(None, ["" if is_on_its_own else _NOT_ON_ITS_OWN, reply]))


def main() -> int:
    """The background runner begins here. Its starter reads one line of stdout, to learn whether it has started."""
    from ..loop import runner

    disk.allow_long_paths()
    state, job_id, lock_number, call = json.loads(sys.argv[1])
    folder, watcher = JobFolder(Path(state), job_id), steer.LogWatcher()

    def reply(notice_or_refusal: object) -> None:
        with contextlib.suppress(OSError):  # the starter may be gone
            os.write(1, f"{json.dumps(notice_or_refusal)}\n".encode())

    try:
        workspace = Path(folder.load().workspace_path)
        repository = find_repository(workspace)
        lock = disk.inherited_lock(lock_number, repository.root if repository else workspace)
        runner.work(LockedJob(folder, repository, lock), Call(*call), watcher, on_start=reply)
    except (RalphError, OSError) as failure:
        error = stopped_by(failure) if isinstance(failure, OSError) else failure
        reply([error.code, str(error), error.exit_status])
        watcher.line(str(error))
        return error.exit_status
    watcher.line(summary.outcome(folder.load()))
    return 0
