"""What a request does to a job. A live runner applies it, or else the process that sent it."""

from __future__ import annotations

from ..model.errors import RalphError
from ..model.job import Job
from ..model.records import Note, Request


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
        job.status, job.stop_reason, job.blocked_reason = "cancelled", "cancelled", None
        for unfinished in job.tasks:
            if unfinished.status in ("pending", "running", "partial"):
                unfinished.status, unfinished.reason = "cancelled", "the job was cancelled"
    elif request.action == "note" and all(note.id != request.id for note in job.notes):
        question = task.reason if task and task.status == "blocked" else ""
        job.notes += (Note(request.id, request.text, task.id if task else None, question),)
        if task and task.stuck:
            task.reopen()
    elif task and request.action in ("skip", "accept"):
        task.status = "completed" if request.action == "accept" else "cancelled"
        task.settled_by, task.verified = "user", False
        task.reason = "" if request.action == "accept" else "you skipped it"
    if task and job.status in ("blocked", "failed"):
        job.status, job.blocked_reason = job.resting_status, None


def reopen(job: Job, failed_too: bool) -> None:
    """A new call gives blocked tasks a fresh retry budget, except those that the task file holds back."""
    for task in job.tasks:
        if (task.status == "blocked" and (task.attempts or not task.hold)) or (failed_too and task.status == "failed"):
            task.reopen()
    for phase in job.phases:
        if failed_too and phase.gate == "failed" and phase.repair_task_id and job.task(phase.repair_task_id).finished:
            phase.repair_task_id = None
