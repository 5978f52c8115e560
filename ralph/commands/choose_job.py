"""Whether `ralph run` goes on with an earlier job on the same file, or begins a new one, and on which branch."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import RalphError
from ..git.repository import Repository
from ..state import transitions
from ..state.folder import JobFolder, current_job_id, job_folders, readable_jobs
from ..state.job import Job
from ..state.task import Story
from ..system.paths import file_name
from ..text import numbered
from .location import Location
from .show_status import follow_branch


def earlier_jobs(location: Location, source_path: str) -> list[Job]:
    """Returns the workspace's jobs on that file, newest first."""
    jobs = []
    for folder in job_folders(location.state):
        try:
            jobs.append(folder.load())
        except RalphError:
            # Starting afresh past the current job could repeat its work.
            if folder.path.name == current_job_id(location.state):
                raise
    same = (job for job in jobs if _is_on(job, source_path) and job.workspace_path == str(location.workspace))
    return sorted(same, key=lambda job: job.created_at, reverse=True)


def choose(new: Job, location: Location, given: Mapping[str, Any], repository: Repository | None) -> Job:
    """Returns an unfinished job on the same work, else a completed one that has done it all, else the new one."""
    earlier = earlier_jobs(location, new.source_path)
    for job in earlier:
        if not job.over and location.job_id in (None, job.id) and _is_same_work(job, new, may_have_agents_edits(job)):
            _refuse_other_work(job, new, given)
            return job
    if location.job_id:
        problem = f"Job {location.job_id} is not an unfinished job on that file"
        raise RalphError("no_such_job", f"{problem}; leave out --job.")
    if earlier and earlier[0].status == "completed" and new.options.tasks and _is_same_work(earlier[0], new):
        if _has_done_all(earlier[0], new, repository):
            return earlier[0]
        _keep_skips(follow_branch(earlier[0]), new)
    return new


def may_have_agents_edits(job: Job) -> bool:
    """Says whether a kill cut off an agent in the user's folder, whose edits recovery has yet to undo."""
    has_no_slot = job.is_in_place or job.older_work is not None
    return has_no_slot and JobFolder(Path(job.state_directory_path), job.id).last_runner() is not None


def default_branch(job: Job, repository: Repository) -> str:
    """Names a branch after the job's title. Many files have the same title, so it gets a number if it is taken."""
    owners = {other.options.branch: other for other in readable_jobs(Path(job.state_directory_path))}

    def is_free(name: str) -> bool:
        if owner := owners.get(name):
            has_same_source = _is_on(owner, job.source_path) and (job.source_path or owner.inputs == job.inputs)
            return bool(has_same_source) and _is_same_work(owner, job)
        # With no record of its job, a branch belongs to the file that Ralph last ticked on it.
        log = ("log", "-1", "--format=%H", "--grep=^Ralph-Job: ", f"refs/heads/{name}", "--")
        last_tick = repository.ask(*log, f":(literal){job.options.tasks}") if job.options.tasks else ""
        return repository.ask(*log) == last_tick

    return next(filter(is_free, numbered(f"ralph/{file_name(job.title)}")))


def _is_on(job: Job, path: str) -> bool:
    """A task may have moved the file, so both of its paths count."""
    return path in (job.source_path, job.options.tasks or job.source_path)


def _is_same_work(job: Job, new: Job, may_be_agents_edit: bool = False) -> bool:
    """Tells an edited task file from a new one at the old path, which has another branch or no story in common."""
    if not job.source_path:
        return job.title == new.title
    if not (job.options.tasks and new.options.tasks):
        return job.options.tasks == new.options.tasks or may_be_agents_edit
    titles = {task.story.title for task in job.tasks}
    is_related = any(task.story.title in titles for task in new.tasks) or len(job.tasks) == len(new.tasks) == 1
    has_same_branch = job.file_branch == new.file_branch
    if may_be_agents_edit:
        return is_related or has_same_branch
    return is_related and has_same_branch and job.file_tag in ("", new.file_tag)


def _refuse_other_work(job: Job, new: Job, given: Mapping[str, Any]) -> None:
    for name in ("branch", "input"):
        if name in given and getattr(job.options, name) != getattr(new.options, name):
            advice = f"leave it out to go on, or first end that job with `ralph cancel --job {job.id}`"
            raise RalphError("bad_option", f"The unfinished job {job.id} was started with another --{name}; {advice}.")


def _has_done_all(job: Job, new: Job, repository: Repository | None) -> bool:
    """Says whether a completed job has left the new one nothing to do, so that its report is the answer."""
    if set(new.final_checks) - set(job.final_checks):
        return False
    branch, settled = job.options.branch, [task for task in job.tasks if task.status == "cancelled"]
    if repository and job.options.commit and not repository.has_branch(branch):
        job.notices += (f"The branch {branch} is gone. If it was not merged, untick the stories to redo them.",)
    elif repository and repository.branch() != branch == new.options.branch:
        has_ticks_on_branch = repository.tracks(Path(new.source_path))
        settled = job.tasks if has_ticks_on_branch else settled
    known = {_demands(task.story) for task in settled}
    return all(task.finished or _demands(task.story) in known for task in new.tasks)


def _keep_skips(earlier: Job, new: Job) -> None:
    """What the user has skipped or reverted stays so when they add other stories."""
    skipped = {_demands(task.story): task for task in earlier.tasks if task.status == "cancelled" and task.settled_by}
    for task in new.tasks:
        old = skipped.get(_demands(task.story))
        # Where `git revert` has taken the tick along, the file has the last word.
        if old and task.status == ("completed" if old.tick_is_stale else "pending"):
            transitions.skip(task, old.reason)
            task.tick_is_stale = old.tick_is_stale


def _demands(story: Story) -> tuple[object, ...]:
    return story.title, story.acceptance_criteria, story.hold
