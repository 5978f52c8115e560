"""run and resume: choosing the job, locking its workspace, and working it here or in the background."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..adapters import parse_agents
from ..adapters.base import Launch
from ..checks.detection import detect
from ..engine import stories, transitions
from ..engine.job_lock import LockedJob, locking_work_tree
from ..model import order
from ..model.errors import RalphError
from ..model.job import Job, Watcher
from ..model.settings import Call
from ..model.story import Story
from ..reporting.views import View
from ..state import requests
from ..state.folder import JobFolder, job_folders
from ..state.store import Store
from ..system.repository import Repository, find_repository
from . import background, control, options, registering
from .location import Location
from .reading import observe, observe_branch
from .registering import Draft


class Ended(NamedTuple):
    view: View
    iterations: int = 0
    signal: int = 0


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
        job, new, earlier = _choose(location, file, given, repository, call)
        if job.status == "completed":
            os.close(lock)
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
    job, new, _ = _choose(location, file, given, repository, call)
    folder = JobFolder(location.state, job.id)
    if not (new and new.job is job) and not job.over:
        job = observe(folder).job
        options.update(job, given, repository, reread_defaults=not folder.last_runner())
        has_ticks_elsewhere = job.options.worktree and job.run_count
        if new and new.task_file and not (folder.last_runner() or has_ticks_elsewhere):
            stories.adopt(job, new.task_file)
        transitions.reopen_for_call(job, job.tasks, failed_too=True)
    order.chosen(job, call.only)
    chosen, agent = job.options, parse_agents(job.agent)[0]
    role: Any = "work" if job.tasks else "plan"
    full = chosen.permissions == "full"
    launch = Launch(
        role, folder.run("RUN"), agent.model, full, chosen.agent_arg, job.inputs, (), chosen.max_cost, chosen.agent_cmd
    )
    detected = [check.label for check in detect(location.workspace)] if chosen.detects else []
    return Preview(View(job), detected, shlex.join(agent.adapter.execute(launch).argv))


def _choose(
    location: Location, file: str | None, given: Mapping[str, Any], repository: Repository | None, call: Call
) -> tuple[Job, Draft | None, list[Job]]:
    """The job that `run` should work: an earlier one on the same file, or else the draft's."""
    values = {**options.as_values(options.read_defaults(location.workspace)), **given}
    source = registering.source_of(location, file, values, for_run=True)
    earlier = registering.earlier_jobs(location, str(source or ""))
    unfinished = [job for job in earlier if not job.over and location.job_id in (None, job.id)]
    killed = [job for job in unfinished if source and JobFolder(location.state, job.id).last_runner()]
    try:
        new = registering.draft(location, file, given, repository, call)
    except RalphError as error:
        if killed and error.code in ("bad_task_file", "no_tasks", "bad_encoding"):
            return killed[0], None, earlier  # the agent's doing, which recovery undoes
        raise
    for job in unfinished:
        if _is_same_work(job, new.job, trust_branch=job not in killed):
            _refuse_other_work(job, new.job, given)
            return job, new, earlier
    if location.job_id:
        raise RalphError(
            "no_such_job", f"Job {location.job_id} is not an unfinished job on that file; leave out --job."
        )
    done = earlier and new.task_file and _has_done(earlier[0], new.job, repository)
    if done:
        return earlier[0], new, earlier
    if earlier and new.task_file and earlier[0].status == "completed" and _is_same_work(earlier[0], new.job, True):
        _keep_skips(earlier[0], new.job)
    return new.job, new, earlier


def _keep_skips(earlier: Job, new: Job) -> None:
    """What the user has skipped or reverted stays so when they add other stories."""
    dropped = {_asks(task.story): task for task in earlier.tasks if task.status == "cancelled" and task.settled_by}
    for task in new.tasks:
        if task.status == "pending" and (old := dropped.get(_asks(task.story))):
            transitions.skip(task, old.reason)


def _has_done(job: Job, new: Job, repository: Repository | None) -> bool:
    """Whether a job has left nothing of the draft to do, so that its report is the answer."""
    if job.status != "completed" or not _is_same_work(job, new, True) or set(new.final_checks) - set(job.final_checks):
        return False
    branch, settled = job.options.branch, [task for task in job.tasks if task.status == "cancelled"]
    if repository and job.options.commit and not repository.has_branch(branch):
        job.notices += (f"The branch {branch} is gone. If it was not merged, untick the stories to redo them.",)
    elif (
        repository and repository.branch() != branch == new.options.branch and repository.tracks(Path(new.source_path))
    ):
        settled = job.tasks  # their ticks are on the branch
    known = {_asks(task.story) for task in settled}
    return all(task.finished or _asks(task.story) in known for task in new.tasks)


def _asks(story: Story) -> tuple[object, ...]:
    return story.title, story.acceptance_criteria, story.hold


def _is_same_work(job: Job, new: Job, trust_branch: bool) -> bool:
    if not job.source_path:
        return job.title == new.title
    if not (job.options.tasks and new.options.tasks):
        return job.options.tasks == new.options.tasks or not trust_branch
    # With no story in common it is a new PRD at the old path, whatever its ids.
    titles, same_branch = {task.story.title for task in job.tasks}, job.file_branch == new.file_branch
    related = any(task.story.title in titles for task in new.tasks) or len(job.tasks) == len(new.tasks) == 1
    return (related and same_branch) if trust_branch else (related or same_branch)


def _refuse_other_work(job: Job, new: Job, given: Mapping[str, Any]) -> None:
    for name in ("branch", "input"):
        if name in given and getattr(job.options, name) != getattr(new.options, name):
            advice = f"leave it out to go on, or first end that job with `ralph cancel --job {job.id}`"
            raise RalphError("bad_option", f"The unfinished job {job.id} was started with another --{name}; {advice}.")


def _update(job_id: str, state: Path, given: Mapping[str, Any], repository: Repository | None) -> JobFolder:
    folder = JobFolder(state, job_id)
    with folder.editing():
        job, store = folder.load(), Store(folder)
        job.refuse_if_over()
        # After a kill, ralph.json may hold an agent's edit that is yet to be undone.
        options.update(job, given, repository, reread_defaults=not folder.last_runner())
        store.save(job)
        store.make_current()
    return folder


def _work(locked: LockedJob, call: Call, watcher: Watcher | None) -> Ended:
    before, signal = attempts(locked.folder.load()), 0
    if watcher:
        from ..engine import runner  # late, since it brings in asyncio and all of the engine

        signal = runner.work(locked, call, watcher, on_start=lambda: None)
    else:
        background.launch(locked, call)
    view = observe(locked.folder)
    return Ended(view, attempts(view.job) - before, signal)


def attempts(job: Job) -> int:
    return sum(task.attempts for task in job.tasks)
