"""Bringing work to rest: captured from its folder, held by git, and parked where no other task builds on it.

This runs when a call begins, in case the last was killed, and again when it ends. Each task then goes on from its
saved stage. Every step can be repeated, so a kill in here is recovered from like any other.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ..report.details import restore_command
from ..state import transitions
from ..state.journal import Journal
from ..state.records import Flag
from ..state.task import Task
from ..state.work import Work
from ..system import files
from ..text import some
from ..workspace.workspace import owner_of
from ..workspace.workspaces import Workspaces
from .land import Lander


async def drop_what_is_untrue(journal: Journal, workspaces: Workspaces) -> None:
    """Reopens a task that only an agent's edit of tasks.json has completed, and forgets work that git has lost."""
    for task in journal.job.tasks:
        if task.status == "completed" and not _is_really_done(task):
            transitions.reopen(task)
            task.ticked = False
        if task.work and task.work.commit and not await workspaces.trees.git.commit_of(task.work.commit):
            if paths := task.work.paths:
                text = f"The commit of its earlier work is gone from git, so it starts afresh: {some(paths)}."
                journal.flag(task, Flag(text))
            task.work = None


def _is_really_done(task: Task) -> bool:
    if task.settled_by == "ralph":
        return bool(task.runs) and task.work is None
    return task.settled_by in ("user", "file")


async def bring_work_to_rest(journal: Journal, workspaces: Workspaces, lander: Lander) -> None:
    job = journal.job
    await lander.finish_cut_off_landing()
    for task in job.tasks:
        transitions.pause(task)
        if task.work and task.work.open_in:
            await _capture_cut_off_run(journal, workspaces, task, task.work)
        if task.work and task.work.is_in_place and not job.is_in_place:
            await move_out_of_the_checkout(journal, workspaces, task, task.work)
        await park(journal, workspaces, task)
    workspaces.slots.put_away()
    await workspaces.let_go([owner_of(journal, task).ref for task in job.tasks if task.runs and not task.work])


async def _capture_cut_off_run(journal: Journal, workspaces: Workspaces, task: Task, work: Work) -> None:
    owner, folder = owner_of(journal, task), workspaces.in_place
    if folder and work.is_in_place:
        folder.resume_run(work, owner)
        found: Work | None = (await folder.capture(work, by_checks=False)).work
    else:
        found = await workspaces.slots.recover(work, owner)
    if not found:
        journal.flag(task, Flag(f"Its slot {work.open_in} is gone, and with it what its last run did."))
    elif found.is_in_place and found.commit != work.commit:
        journal.say(f"Taken as the work of {task.id} so far: {some(found.paths, 30)}.", "notice")
    task.work = await workspaces.hold(replace(found or work, open_in=""), owner)
    journal.save()


async def move_out_of_the_checkout(journal: Journal, workspaces: Workspaces, task: Task, work: Work) -> None:
    """Rebases work that began in the user's folder, since no ref may hold the uncommitted files that it stands on."""
    owner = owner_of(journal, task)
    if work.is_in_place:
        work = await workspaces.take_out(work, owner)
    tip = await workspaces.target.refresh()
    moved = await workspaces.bring_onto(replace(work, ref="", is_in_place=False), tip, owner)
    await workspaces.let_go([work.ref] if work.ref else [])
    task.work = await workspaces.hold(moved, owner)
    journal.save()


async def park(journal: Journal, workspaces: Workspaces, task: Task) -> None:
    """Lets go of the task's work if nobody needs it, and otherwise leaves it under a ref or in a patch."""
    work = task.work
    if not work:
        return
    # With commits off, the files in the user's folder are the result, however the task ended.
    stays_in_place = work.is_in_place and (task.status == "completed" or not journal.job.options.commit)
    if not work.paths and work.stage == "working" and not work.conflict_patch:
        task.work = None
    elif stays_in_place and task.finished:
        journal.job.has_unchecked_steering = True
        task.work = None
    elif work.paths and not stays_in_place:
        task.work = await _set_aside(journal, workspaces, task, work)


async def _set_aside(journal: Journal, workspaces: Workspaces, task: Task, work: Work) -> Work:
    owner = owner_of(journal, task)
    if work.is_in_place and (task.stuck or task.finished) and journal.job.status != "cancelled":
        work = await workspaces.take_out(work, owner)
    if not (work.ref or work.patch or work.is_in_place):
        work = replace(work, patch=f"{owner.artifacts}-parked.patch")
        files.write(Path(work.patch), await workspaces.trees.patch(work.base, work.commit))
    return work


async def park_ended_tasks(journal: Journal, workspaces: Workspaces) -> None:
    """Parks the work of tasks that a request or the task file has ended."""
    for task in journal.job.tasks:
        if task.work and (task.finished or task.stuck):
            await park(journal, workspaces, task)


def announce_parked(journal: Journal, task: Task) -> None:
    if task.work and task.work.paths and not task.work.is_in_place:
        paths, command = some(task.work.paths), restore_command(task.work)
        journal.say(f"  {task.id} parked: {paths}\n  To get it back yourself: {command}")
