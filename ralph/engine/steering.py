"""What a request does to a job. A live runner applies it, or else the process that sent it."""

from __future__ import annotations

from ..model.errors import RalphError
from ..model.job import Job, Task
from ..model.records import Note, Request
from . import transitions


def check(job: Job, request: Request) -> None:
    job.refuse_if_over()
    if request.task_id is not None and (task := job.task(request.task_id)).status == "completed":
        raise RalphError("task_over", f"Task {task.id} is already completed, so nothing was changed.")


def apply(job: Job, request: Request) -> None:
    """Safe to repeat: after a crash, a request may come again."""
    try:
        check(job, request)
    except RalphError:
        return  # the job has moved on since the sender looked
    task = job.task(request.task_id) if request.task_id is not None else None
    if request.action == "cancel":
        transitions.cancel_job(job)
    elif request.action == "note":
        _add_note(job, request, task)
    elif task and request.action == "accept":
        transitions.accept(task)
    elif task and request.action == "skip":
        transitions.skip(task, "you skipped it")
    if task and job.status in ("blocked", "failed"):
        transitions.make_resumable(job)


def _add_note(job: Job, request: Request, task: Task | None) -> None:
    if any(note.id == request.id for note in job.notes):
        return
    question = task.reason if task and task.status == "blocked" else ""
    job.notes += (Note(request.id, request.text, task.id if task else None, question),)
    if task and task.stuck:
        transitions.reopen(task)
