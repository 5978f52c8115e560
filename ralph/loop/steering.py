"""What a request does to a job. A live runner applies it, or else the process that sent it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ..errors import RalphError
from ..state import transitions
from ..state.job import Job
from ..state.records import Note, Request
from ..state.store import Store
from ..state.task import Task
from ..text import some


def check(job: Job, request: Request) -> None:
    """Raises RalphError if the request makes no sense for the job as it stands."""
    if request.action in ("redo", "edit"):
        job.refuse_if_cancelled()
    else:
        job.refuse_if_over()
    task = job.task(request.task_id) if request.task_id is not None else None
    if task and request.action != "redo" and task.status == "completed":
        advice = "`ralph redo` sends it back, and `ralph revert` takes it out"
        raise RalphError("task_over", f"Task {task.id} is already completed, so nothing was changed; {advice}.")
    if task and request.action == "redo" and task.status == "running":
        raise RalphError("busy", f"Task {task.id} is being worked; send it a `ralph note`, or wait for it.")


@contextlib.contextmanager
def answering_edit(job: Job, request: Request) -> Iterator[None]:
    """Records in the job whether the edit was taken, which is how its sender finds out."""
    job.last_edit_id, job.edit_refusal = request.id, ""
    try:
        yield
    except RalphError as refusal:
        job.edit_refusal = str(refusal)


def apply_without_runner(job: Job, store: Store, request: Request) -> None:
    if request.action != "edit":
        apply(job, request)
    elif request.id != job.last_edit_id and job.status != "cancelled":
        from ..taskfile import editing  # late, since it brings in the readers of task files

        with answering_edit(job, request):
            editing.take_without_runner(job, store, request)


def apply(job: Job, request: Request) -> None:
    """Applies any request but an edit. It can be repeated, since a request may come again after a crash."""
    try:
        check(job, request)
    except RalphError:
        return  # The job has moved on since the sender looked.
    task = job.task(request.task_id) if request.task_id is not None else None
    if request.action == "cancel":
        transitions.cancel_job(job)
    elif request.action == "note":
        _add_note(job, request, task)
    elif task:
        _apply_to_task(job, request, task)
    if task and job.status in ("blocked", "failed"):
        transitions.make_resumable(job)


def _apply_to_task(job: Job, request: Request, task: Task) -> None:
    if request.action == "redo":
        if request.text:
            _add_note(job, request, task)
        transitions.send_back(task)
        transitions.reopen_job(job)
    elif request.action == "accept":
        transitions.mark_done(task)
    elif request.action == "skip":
        stays = some([commit[:7] for commit in task.commits_in_effect])
        transitions.skip(task, f"you skipped the rest of it; its commit {stays} stays" if stays else "you skipped it")


def _add_note(job: Job, request: Request, task: Task | None) -> None:
    if any(note.id == request.id for note in job.notes):
        return
    question = task.reason if task and task.status == "blocked" else ""
    job.notes += (Note(request.id, request.text, task.id if task else None, question),)
    if task and task.stuck:
        transitions.reopen(task)
