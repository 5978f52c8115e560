"""run and resume: locking the job's workspace, and working it here or in the background."""

from __future__ import annotations

import shlex
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..agents.clis import parse_agents
from ..agents.clis.adapter import Launch
from ..errors import RalphError
from ..git.repository import Repository, find_repository
from ..report.views import View
from ..state import order, requests, transitions
from ..state.folder import JobFolder, job_folders
from ..state.job import Job, Watcher
from ..state.job_lock import LockedJob, locking_work_tree
from ..state.settings import Call
from ..state.store import Store
from ..taskfile import adopt as stories
from ..verify.detect import detect
from . import detach as background
from . import options
from . import start_job as registering
from . import steer as control
from .choose_job import choose
from .location import Location
from .show_status import observe, observe_branch


class Ended(NamedTuple):
    view: View
    iterations: int = 0
    signal: int = 0
    notices: tuple[str, ...] = ()  # on this call alone


class Preview(NamedTuple):
    view: View
    detected_checks: list[str]
    agent_command: str


def run(location: Location, file: str | None, given: Mapping[str, Any], call: Call, watcher: Watcher | None) -> Ended:
    """Without a watcher, the job goes on in the background."""
    call = call._replace(retry=True)
    if location.job_id and not file:
        return resume(location, given, call, watcher)
    repository = find_repository(location.workspace)
    for each in job_folders(location.state):
        if requests.are_waiting(each) and each.load().status == "completed":
            control.apply_waiting(each)
    with locking_work_tree(location.workspace, repository, location.state) as lock:
        job, new, earlier = choose(location, file, given, repository, call)
        # The same command once more does not pay for another acceptance run.
        if job.status == "completed" and not (_asks_for_acceptance(job, given) and job.acceptance.status == "pending"):
            lock.release()
            return Ended(observe_branch(View(job)))
        if new and new.job is job:
            order.chosen(job, call.only)  # refuses an unknown id
            folder = registering.register(new, earlier)
        else:
            folder = _update(job.id, location.state, given, repository)
            if new:
                registering.store_issues(new)
    return _work(LockedJob(folder, repository, lock), call, watcher)


def resume(location: Location, given: Mapping[str, Any], call: Call, watcher: Watcher | None) -> Ended:
    folder = location.find()
    if folder.load().status == "completed":
        control.apply_waiting(folder)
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
        _update(job.id, folder.state, given, repository)
    return _work(LockedJob(folder, repository, lock), call, watcher)


def dry_run(location: Location, file: str | None, given: Mapping[str, Any], call: Call) -> Preview:
    repository = find_repository(location.workspace)
    job, new, _ = choose(location, file, given, repository, call)
    folder = JobFolder(location.state, job.id)
    if not (new and new.job is job) and not job.over:
        job = observe(folder).job
        options.update(job, given, repository, reread_defaults=not folder.last_runner())
        has_ticks_elsewhere = job.run_count and repository and repository.branch() != job.options.branch != ""
        if new and new.task_file and not (folder.last_runner() or has_ticks_elsewhere):
            stories.adopt(job, new.task_file)
        transitions.reopen_for_call(job, job.tasks, failed_too=True)
    order.chosen(job, call.only)
    chosen, agent = job.options, parse_agents(job.agent)[0]
    role: Any = "work" if job.tasks else "plan"
    launch = Launch(
        role=role,
        run_folder=folder.run("RUN"),
        scratch=Path(tempfile.gettempdir(), "RUN"),
        model=agent.model,
        full_permissions=chosen.permissions == "full",
        arguments=chosen.agent_arg,
        inputs=job.inputs,
        other_folders=(),
        budget=chosen.max_cost,
        custom_command=chosen.agent_cmd,
        shell=chosen.shell,
        is_in_sandbox=bool(chosen.sandbox),
    )
    detected = [check.label for check in detect(location.workspace, chosen)]
    return Preview(View(job), detected, shlex.join(agent.adapter.execute(launch).argv))


def _asks_for_acceptance(job: Job, given: Mapping[str, Any]) -> bool:
    return job.status == "completed" and given.get("accept") is not None


def _update(job_id: str, state: Path, given: Mapping[str, Any], repository: Repository | None) -> JobFolder:
    folder = JobFolder(state, job_id)
    with folder.editing():
        job, store = folder.load(), Store(folder)
        if _asks_for_acceptance(job, given):
            transitions.reopen_job(job)
            transitions.reopen_acceptance(job)
        job.refuse_if_over()
        # After a kill, ralph.json may hold an agent's edit that is yet to be undone.
        options.update(job, given, repository, reread_defaults=not folder.last_runner())
        store.save(job)
        store.make_current()
    return folder


def _work(locked: LockedJob, call: Call, watcher: Watcher | None) -> Ended:
    before, signal = attempts(locked.folder.load()), 0
    notices: tuple[str, ...] = ()
    if watcher:
        from ..loop import runner  # late, since it brings in asyncio and all of the engine

        signal = runner.work(locked, call, watcher, on_start=lambda: None)
    else:
        notices = (*background.launch(locked, call), *filter(None, [locked.folder.load().checkout_notice]))
    view = observe(locked.folder)
    return Ended(view, attempts(view.job) - before, signal, notices)


def attempts(job: Job) -> int:
    return sum(task.attempts for task in job.tasks)
