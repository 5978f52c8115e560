"""Taking work out of a workspace when its task is not going on, so that no other task builds on it."""

from __future__ import annotations

from ..model.job import Task
from ..model.text import some
from ..reporting.summary import restore_command
from ..workspace.pool import Workspaces
from .journal import Journal


async def park(journal: Journal, workspaces: Workspaces, task: Task) -> None:
    """Takes the task's work out of its workspace, and leaves it under its ref. Can be repeated after a kill."""
    assert task.work
    work = task.work = await workspaces.park(task.work, journal.owner(task))
    if not work.paths and work.stage == "working" and not work.conflict_notice:
        await release(journal, workspaces, task)
    elif work.paths and task.status != "pending":
        journal.say(f"  {task.id} parked: {some(work.paths)}\n  To get it back yourself: {restore_command(work)}")


async def release(journal: Journal, workspaces: Workspaces, task: Task) -> None:
    """The task is done with its work. Files in the checkout stay there."""
    assert task.work
    await workspaces.release(task.work, journal.owner(task))
    task.work = None


async def put_away_settled(journal: Journal, workspaces: Workspaces) -> None:
    """Deals with the work of tasks that have ended, by a request, in the task file, or just before a kill."""
    job = journal.job
    for task in job.tasks:
        if not (task.work and (task.finished or task.stuck)) or job.status == "cancelled":
            continue
        if not (task.is_in_a_workspace or task.work.worktree):
            continue
        is_users_now = task.status == "completed" and task.work.location == "checkout"
        if job.options.commit and not is_users_now:
            await park(journal, workspaces, task)
        elif task.finished:
            await release(journal, workspaces, task)
