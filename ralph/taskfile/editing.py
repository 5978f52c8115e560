"""What `ralph edit` opens, and what comes of the user's text. A job without a task file shows its plan as JSON."""

from __future__ import annotations

from pathlib import Path

from ..git.repository import find_repository
from ..state import transitions
from ..state.folder import TASK_FILE_COPY, JobFolder
from ..state.job import Job
from ..state.records import Request
from ..state.store import Store
from ..state.task import Task
from ..system import files
from . import plan
from .adopt import adopt, adopt_plan
from .edits import merge_edit
from .entries import TaskFile
from .read import parse_task_file, with_ticks


def file_name(job: Job) -> str:
    return Path(job.options.tasks).name if job.options.tasks else "plan.json"


def current_text(job: Job, folder: JobFolder) -> str:
    if not job.options.tasks:
        planned = [task.story for task in job.tasks if task.is_of_the_plan]
        return files.to_json(plan.as_document(job.phases, planned, job.conventions))
    path = _checkouts_file(job)
    if path and not folder.last_runner():
        return files.read_user_text(path)
    accepted = _parse(job, files.read_user_text(folder.path / TASK_FILE_COPY))
    return with_ticks(accepted, [task.story.key for task in job.tasks if task.ticked])


def validate(job: Job, text: str, path: Path) -> None:
    if job.options.tasks:
        parse_task_file(text, path, job.file_tag)
    else:
        plan.read_edited(text, str(path))


def changed_tasks(job: Job, original: str, edited: str) -> list[Task]:
    """Returns the tasks for which the edit asks something else, or nothing any more."""
    if job.options.tasks:
        before, after = (_asked_by(_parse(job, text)) for text in (original, edited))
        return [task for task in job.tasks if before.get(task.story.key) != after.get(task.story.key)]
    demands = {story.id: story.demands for story in plan.read_edited(edited, "the plan").stories}
    return [task for task in job.tasks if task.is_of_the_plan and demands.get(task.id) != task.story.demands]


def take_plan(job: Job, request: Request) -> None:
    adopt_plan(job, plan.read_edited(request.text, "the plan"))


def take_without_runner(job: Job, store: Store, request: Request) -> None:
    if job.options.tasks:
        path, current = _checkouts_file(job), current_text(job, store.folder)
        text = merge_edit(request.original, request.text, current, Path(job.options.tasks), job.file_tag)
        if path:
            files.remove_temporaries(path.parent)  # of a sender that was killed
            files.rewrite(path, text)
        adopt(job, _parse(job, text), trust_ids=True)
        store.hold(store.folder.path / TASK_FILE_COPY, text)
    else:
        take_plan(job, request)
    transitions.reopen_job(job)  # even without a task to do, a check may have changed


def _parse(job: Job, text: str) -> TaskFile:
    return parse_task_file(text, Path(job.options.tasks), job.file_tag)


def _checkouts_file(job: Job) -> Path | None:
    """Returns None if the checkout has another branch's file. Then Ralph's own text is edited instead."""
    path, options = Path(job.options.tasks), job.options
    repository = find_repository(Path(job.workspace_path)) if options.commit and job.run_count else None
    if repository and repository.has_branch(options.branch) and repository.branch() != options.branch:
        return path if path.exists() and not repository.tracks(path) else None
    return path


def _asked_by(task_file: TaskFile) -> dict[str, object]:
    return {entry.story.key: (entry.story.demands, entry.state) for entry in task_file.entries}
