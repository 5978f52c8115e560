"""How a job relates to those before it: which are on the same work, and which branches are taken."""

from __future__ import annotations

from pathlib import Path

from ..errors import RalphError
from ..git.repository import Repository
from ..state.folder import current_job_id, job_folders, readable_jobs
from ..state.job import Job
from ..system.paths import file_name
from ..text import numbered
from .location import Location


def earlier_jobs(location: Location, source_path: str) -> list[Job]:
    """The jobs on the same file, newest first."""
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


def is_same_work(job: Job, new: Job, trust_branch: bool) -> bool:
    if not job.source_path:
        return job.title == new.title
    if not (job.options.tasks and new.options.tasks):
        return job.options.tasks == new.options.tasks or not trust_branch
    if trust_branch and job.file_tag not in ("", new.file_tag):
        return False
    # With no story in common it is a new PRD at the old path, whatever its ids.
    titles, same_branch = {task.story.title for task in job.tasks}, job.file_branch == new.file_branch
    related = any(task.story.title in titles for task in new.tasks) or len(job.tasks) == len(new.tasks) == 1
    return (related and same_branch) if trust_branch else (related or same_branch)


def default_branch(job: Job, repository: Repository) -> str:
    """Many files have the same title, or none, so the name gets a number if other work has it."""
    owners = {other.options.branch: other for other in readable_jobs(Path(job.state_directory_path))}

    def is_free(name: str) -> bool:
        if owner := owners.get(name):
            has_same_source = _is_on(owner, job.source_path) and (job.source_path or owner.inputs == job.inputs)
            return bool(has_same_source) and is_same_work(owner, job, True)
        # With no record of its job, a branch belongs to the file that Ralph last ticked on it.
        log = ("log", "-1", "--format=%H", "--grep=^Ralph-Job: ", f"refs/heads/{name}", "--")
        last_tick = repository.ask(*log, f":(literal){job.options.tasks}") if job.options.tasks else ""
        return repository.ask(*log) == last_tick

    return next(filter(is_free, numbered(f"ralph/{file_name(job.title)}")))


def _is_on(job: Job, path: str) -> bool:
    """A task may have moved the file."""
    return path in (job.source_path, job.options.tasks or job.source_path)
