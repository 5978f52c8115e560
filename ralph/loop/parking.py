"""What becomes of the work of a task that is not going on. In a slot job it is at rest under its ref already."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ..report.details import restore_command
from ..state.journal import Journal
from ..state.task import Task
from ..text import some
from ..workspace.workspace import owner_of
from ..workspace.workspaces import Workspaces


async def park(journal: Journal, workspaces: Workspaces, task: Task) -> None:
    """Lets go of work that nobody needs, and leaves any other where no task builds on it. Can be repeated."""
    job, work, owner = journal.job, task.work, owner_of(journal, task)
    if not work:
        return
    is_empty = not work.paths and work.stage == "working" and not work.conflict_notice
    # Without commits, files in the user's folder are the result, however the task ended.
    stays_in_place = work.is_in_place and (task.status == "completed" or not job.options.commit)
    if is_empty or (stays_in_place and task.finished):
        job.has_unchecked_steering |= not is_empty
        task.work = None
    elif work.paths and not stays_in_place:
        if work.is_in_place and (task.stuck or task.finished) and job.status != "cancelled":
            work = await workspaces.take_out(work, owner)
        if not (work.ref or work.patch or work.is_in_place):
            work = replace(work, patch=f"{owner.artifacts}-parked.patch")
            await workspaces.trees.write_patch([(work.base, work.commit)], Path(work.patch))
        task.work = work


def announce(journal: Journal, task: Task) -> None:
    if task.work and task.work.paths and not task.work.is_in_place:
        paths, command = some(task.work.paths), restore_command(task.work)
        journal.say(f"  {task.id} parked: {paths}\n  To get it back yourself: {command}")


async def put_away_settled(journal: Journal, workspaces: Workspaces) -> None:
    """Deals with the work of tasks that have ended, by a request, in the task file, or just before a kill."""
    for task in journal.job.tasks:
        if task.work and (task.finished or task.stuck):
            await park(journal, workspaces, task)
