"""Bringing every task's work to rest: captured, and held by git.

This runs when a call begins, in case the last was killed, and when it ends. Each task then goes on from its saved
stage. Every step can be repeated, so a kill in here is recovered from like any other.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ..state import transitions
from ..state.journal import Journal
from ..state.records import Flag, Landing
from ..state.task import Task
from ..state.work import Work
from ..text import some
from ..workspace.workspace import owner_of
from ..workspace.workspaces import Workspaces
from . import commits as committing
from . import messages, parking
from . import revert as reverting
from .migrate_work import Migration
from .parts import Parts


async def recover(parts: Parts) -> None:
    """For the start of a call."""
    journal, job, workspaces = parts.journal, parts.journal.job, parts.workspaces
    running = [task for task in job.tasks if task.status == "running"]
    parts.agents.close_abandoned_runs()
    if workspaces.sees_changes and job.older_work is not None:
        job.has_unchecked_edits |= bool(running) and not job.options.worktree
        await _take_over_older_work(parts, workspaces, job.older_work)
    for task in job.tasks:
        if task.status == "completed" and not _has_proof(task):
            transitions.reopen(task)  # an edit of tasks.json that the runner did not live to undo
            task.ticked = False
        if task.work and task.work.commit and not await workspaces.trees.git.commit_of(task.work.commit):
            _forget_work(journal, task, task.work)
    await bring_work_to_rest(parts)
    await parts.job_files.undo_edits_in_place(running[0] if running else None)


async def bring_work_to_rest(parts: Parts) -> None:
    journal, job, workspaces = parts.journal, parts.journal.job, parts.workspaces
    await _finish_landing(parts)
    for task in job.tasks:
        transitions.pause(task)
        if task.work and task.work.open_in:
            await _capture_cut_off_run(journal, workspaces, task, task.work)
        if task.work and task.work.is_in_place and not job.is_in_place:
            await _move_out_of_the_checkout(journal, workspaces, task, task.work)
        await parking.park(journal, workspaces, task)
    workspaces.slots.put_away()
    await workspaces.let_go([owner_of(journal, task).ref for task in job.tasks if task.runs and not task.work])


async def _finish_landing(parts: Parts) -> None:
    journal, landing = parts.journal, parts.journal.job.landing
    if not landing:
        return
    if not await committing.has_arrived(landing, journal, parts.workspaces, parts.job_files):
        journal.job.landing = None
        if landing.is_revert:
            journal.flag(
                None, Flag("other", f"The revert of {landing.task_id} was cut off, and could not be finished.")
            )
    elif landing.is_revert or not landing.task_id:
        await reverting.finish(parts, landing)
    else:
        await parts.lander.complete(journal.job.task(landing.task_id), landing)


def _has_proof(task: Task) -> bool:
    if task.settled_by == "ralph":
        return bool(task.runs) and task.work is None
    return task.settled_by in ("user", "file")


def _forget_work(journal: Journal, task: Task, work: Work) -> None:
    if work.paths:
        journal.flag(
            task,
            Flag(
                "left_out",
                f"The commit of its earlier work is gone from git, so it starts afresh: {some(work.paths)}.",
                tuple(work.paths),
            ),
        )
    task.work = None


async def _capture_cut_off_run(journal: Journal, workspaces: Workspaces, task: Task, work: Work) -> None:
    owner, folder = owner_of(journal, task), workspaces.in_place
    if folder and work.is_in_place:
        folder.resume_run(work, owner)
        found: Work | None = (await folder.capture(work, by_checks=False)).work
    else:
        found = await workspaces.slots.recover(work, owner)
    if not found:
        journal.flag(task, Flag("left_out", f"Its slot {work.open_in} is gone, and with it what its last run did."))
    elif found.is_in_place and found.commit != work.commit:
        journal.say(f"Taken as the work of {task.id} so far: {some(found.paths, 30)}.", "notice")
    task.work = await workspaces.hold(replace(found or work, open_in=""), owner)
    journal.save()


async def _take_over_older_work(parts: Parts, workspaces: Workspaces, older: dict[str, Any]) -> None:
    journal, job = parts.journal, parts.journal.job
    migration = Migration(workspaces.checkout, workspaces.trees)
    migration.keep_saved_files()
    for task in job.tasks:
        if task.work and task.id in older:
            task.work = await migration.work_from(older[task.id], task.work, owner_of(journal, task))
            if landing := await _older_landing(parts, task, task.work):
                job.landing = landing
            elif task.work.stage == "approved":  # its tick may have been written for a commit that never came
                task.ticked, job.has_unchecked_edits = False, not job.options.worktree
            if task.work.is_in_place and job.options.commit:
                await migration.unstage(task.work)
    worktrees = [old["worktree"] for old in older.values() if old["worktree"]]
    if notice := migration.notice():
        journal.flag(None, Flag("kept", notice))
    job.older_work = None
    journal.save()
    await migration.remove_the_rest(worktrees)
    for task in job.tasks:
        is_landing = job.landing is not None and job.landing.task_id == task.id
        if task.work and task.work.commit and not (task.work.is_in_place or is_landing):
            await _move_out_of_the_checkout(journal, workspaces, task, task.work)


async def _older_landing(parts: Parts, task: Task, work: Work) -> Landing | None:
    """Those formats noted none, and found its commit again by the trailers."""
    if not (parts.journal.job.options.commit and work.stage == "approved"):
        return None
    search = [f"--grep={trailer}" for trailer in messages.trailers_of(parts.journal.job, task)]
    commits = f"{work.base}..refs/heads/{parts.branch.name}"
    options = ("-1", "--format=%H %P", "--fixed-strings", "--all-match", *search)
    found = (await parts.branch.checkout.git.ask("log", *options, commits, "--")).split()
    return Landing(found[0], found[1], task.id) if found else None


async def _move_out_of_the_checkout(journal: Journal, workspaces: Workspaces, task: Task, work: Work) -> None:
    """Work that began there stands on the user's uncommitted files, which no ref may hold."""
    owner = owner_of(journal, task)
    if work.is_in_place:
        work = await workspaces.take_out(work, owner)
    tip = await workspaces.target.refresh()
    moved = await workspaces.bring_onto(replace(work, ref="", is_in_place=False), tip, owner)
    await workspaces.let_go([work.ref] if work.ref else [])
    task.work = await workspaces.hold(moved, owner)
    journal.save()
