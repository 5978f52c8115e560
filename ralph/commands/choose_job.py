"""Which job a `run` works: an earlier one on the same file, or a new one."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import RalphError
from ..git.repository import Repository
from ..report.views import View
from ..state import transitions
from ..state.folder import JobFolder
from ..state.job import Job
from ..state.records import Note
from ..state.settings import Call
from ..state.story import Story
from ..text import some
from . import options
from . import start_job as registering
from .earlier_jobs import earlier_jobs, is_same_work
from .location import Location
from .show_status import observe_branch
from .start_job import Draft

_REVERTS = "reverts"


def choose(
    location: Location, file: str | None, given: Mapping[str, Any], repository: Repository | None, call: Call
) -> tuple[Job, Draft | None, list[Job]]:
    """The job that `run` should work: an earlier one on the same file, or else the draft's."""
    values = options.with_defaults(options.read_defaults(location.workspace), given, file)
    source = registering.source_of(location, file, values, for_run=True)
    earlier = earlier_jobs(location, str(source or ""))
    unfinished = [job for job in earlier if not job.over and location.job_id in (None, job.id)]
    killed = [job for job in unfinished if source and JobFolder(location.state, job.id).last_runner()]
    try:
        new = registering.draft(location, file, given, repository, call)
    except RalphError as error:
        if killed and error.code in ("bad_task_file", "no_tasks", "bad_encoding"):
            return killed[0], None, earlier  # the agent's doing, which recovery undoes
        raise
    for job in unfinished:
        if is_same_work(job, new.job, trust_branch=job not in killed):
            _refuse_other_work(job, new.job, given)
            return job, new, earlier
    if location.job_id:
        raise RalphError(
            "no_such_job", f"Job {location.job_id} is not an unfinished job on that file; leave out --job."
        )
    done = earlier and new.task_file and _has_done(earlier[0], new.job, repository)
    if done:
        return earlier[0], new, earlier
    if earlier and earlier[0].status == "completed" and is_same_work(earlier[0], new.job, True):
        keep_out = _keep_skips if new.task_file else _tell_of_reverts
        keep_out(observe_branch(View(earlier[0])).job, new.job)
    return new.job, new, earlier


def _keep_skips(earlier: Job, new: Job) -> None:
    """What the user has skipped or reverted stays so when they add other stories."""
    dropped = {_asks(task.story): task for task in earlier.tasks if task.status == "cancelled" and task.settled_by}
    for task in new.tasks:
        old = dropped.get(_asks(task.story))
        # Where `git revert` has taken the tick along, the file has the last word.
        if old and task.status == ("completed" if old.tick_is_stale else "pending"):
            transitions.skip(task, old.reason)
            task.tick_is_stale = old.tick_is_stale


def _tell_of_reverts(earlier: Job, new: Job) -> None:
    """A spec is planned anew, so only the planner can leave them out."""
    new.notes = tuple(note for note in earlier.notes if note.id == _REVERTS)
    if titles := [task.story.title for task in earlier.tasks if task.is_reverted]:
        lead = "This work was done before, and the user took it out on purpose. Do not plan or build it again"
        new.notes += (Note(_REVERTS, f"{lead}: {some(titles, 50)}."),)


def _has_done(job: Job, new: Job, repository: Repository | None) -> bool:
    """Whether a job has left nothing of the draft to do, so that its report is the answer."""
    if job.status != "completed" or not is_same_work(job, new, True) or set(new.final_checks) - set(job.final_checks):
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


def _refuse_other_work(job: Job, new: Job, given: Mapping[str, Any]) -> None:
    for name in ("branch", "input"):
        if name in given and getattr(job.options, name) != getattr(new.options, name):
            advice = f"leave it out to go on, or first end that job with `ralph cancel --job {job.id}`"
            raise RalphError("bad_option", f"The unfinished job {job.id} was started with another --{name}; {advice}.")
