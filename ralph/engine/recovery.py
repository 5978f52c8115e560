"""Bringing every task's work to rest: closed, and either in the checkout or parked.

This runs when a call begins, in case the last was killed, and when it ends. Each task then goes on from its saved
stage. Every step can be repeated, so a kill in here is recovered from like any other.
"""

from __future__ import annotations

from ..model.job import Task
from ..model.text import some
from ..model.work import Work
from ..workspace import format1
from ..workspace.pool import Workspaces
from . import parking, transitions
from .journal import Journal
from .parts import Parts


async def recover(parts: Parts) -> None:
    """For the start of a call."""
    journal, job, workspaces = parts.journal, parts.journal.job, parts.workspaces
    running = [task for task in job.tasks if task.status == "running"]
    if running or job.open_runs or workspaces.main.is_open:
        job.has_unchecked_edits = True
    parts.runs.close_abandoned()
    await _upgrade_format_1(journal, workspaces)
    for task in job.tasks:
        if task.status == "completed" and not _has_proof(task):
            transitions.reopen(task)  # an edit of tasks.json that the runner did not live to undo
            task.ticked = False
        if task.work and task.work.commit and not await workspaces.main.has_commit(task.work.commit):
            _forget_work(journal, task, task.work)
    await bring_work_to_rest(parts)
    if job.has_unchecked_edits:
        await parts.task_file.undo_edits(running[0] if running else None)


async def bring_work_to_rest(parts: Parts) -> None:
    journal, job, workspaces = parts.journal, parts.journal.job, parts.workspaces
    for task in job.tasks:
        if task.work and task.work.stage == "approved" and not task.finished:
            await parts.lander.recover(task)
    await _close_checkout(journal, workspaces)
    for task in job.tasks:
        transitions.pause(task)
        if task.work:
            await _put_away(journal, workspaces, task, task.work)
    await parking.put_away_settled(journal, workspaces)
    await workspaces.remove_slots()


async def _upgrade_format_1(journal: Journal, workspaces: Workspaces) -> None:
    job = journal.job
    for task in job.tasks:
        if task.work and task.id in job.format1_work and workspaces.checkout:
            task.work = await format1.upgrade(
                workspaces.checkout, task.work, job.format1_work[task.id], journal.owner(task)
            )
    if job.format1_work:
        job.format1_work = {}
        journal.save()


def _has_proof(task: Task) -> bool:
    if task.settled_by == "ralph":
        return bool(task.runs) and (task.work is None or task.work.stage == "landed")
    return task.settled_by in ("user", "file")


def _forget_work(journal: Journal, task: Task, work: Work) -> None:
    if work.paths and work.stage != "landed":
        journal.flag(task, f"The commit of its earlier work is gone from git, so it starts afresh: {some(work.paths)}.")
    task.work = None


async def _close_checkout(journal: Journal, workspaces: Workspaces) -> None:
    checkout = workspaces.checkout
    if not (checkout and checkout.is_open):
        return
    in_checkout = [task for task in journal.job.tasks if task.work and task.work.location == "checkout"]
    task = next((task for task in in_checkout if journal.owner(task).ref == checkout.baseline.owner_ref), None)
    checkout.owner = journal.owner(task)
    if not (task and task.work):
        await checkout.repair()
    elif task.work.stage != "landed":
        collected = await checkout.collect(task.work, by_checks=False)
        await _take_as_work_so_far(journal, workspaces, task, collected.work)
    journal.save()
    checkout.close()


async def _take_as_work_so_far(journal: Journal, workspaces: Workspaces, task: Task, found: Work) -> None:
    assert task.work
    main, earlier = workspaces.main, task.work
    if await main.changes(found.base, found.commit) != await main.changes(earlier.base, earlier.commit) and found.paths:
        found = found.back_to("claimed")
        if found.location == "checkout":
            journal.say(f"Taken as the work of {task.id} so far: {some(found.paths, 30)}.", "notice")
    task.work = found


async def _put_away(journal: Journal, workspaces: Workspaces, task: Task, work: Work) -> None:
    """No slot outlives a call."""
    if work.stage == "landed":
        await parking.release(journal, workspaces, task)
        return
    if work.location == "worktree":
        found = await workspaces.required_slots.holding(work).recover(work, journal.owner(task))
        await _take_as_work_so_far(journal, workspaces, task, found)
    if work.location in ("worktree", "moving") or work.worktree:
        await parking.park(journal, workspaces, task)
