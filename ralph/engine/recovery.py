"""Bringing the workspace and the record back into line: after a kill, and after a request."""

from __future__ import annotations

import shutil
from pathlib import Path

from ..model.job import Task
from ..model.records import Runner
from ..model.text import some
from ..system import files, processes
from ..system.git import Git
from ..system.snapshots import difference
from . import landing, runs, shelf, transitions
from .session import Session
from .site import Site


def end_leftovers(dead: Runner, git: Git | None) -> None:
    processes.end_all(dead.token, dead.children)
    if git:
        git.clear_stale_locks(dead.started_at)


def recover(session: Session, after_kill: bool) -> None:
    """Every step can be repeated, so a kill in here is recovered from like any other."""
    job, paperwork = session.job, session.paperwork
    cut_short = [task for task in job.tasks if task.in_flight or task.status == "running"]
    during_a_run = bool(cut_short or job.open_runs)
    if after_kill:
        run_folders = map(session.folder.run, job.open_runs)
        places = [session.folder.state, session.folder.path, session.folder.path / "validations", *run_folders]
        places += [paperwork.task_file.parent, paperwork.task_file.parent / "logs"] if paperwork.task_file else []
        files.remove_temporaries(*places)
    runs.close_abandoned(session)
    for task in job.tasks:
        if task.landing:
            landing.resume_landing(session, task)
        elif task.status == "completed" and not _has_proof(task):
            transitions.reopen(task)  # an edit of tasks.json that the runner did not live to undo
            task.ticked = False
    if (after_kill and during_a_run) or job.has_unsifted_edits:
        paperwork.sift_edits(cut_short[0] if cut_short else None)
    for task in job.tasks:
        transitions.pause(task)
        if task.baseline:
            _recover_work(session, task)
    release_worktrees(session)


def _has_proof(task: Task) -> bool:
    by_ralph = task.settled_by == "ralph" and bool(task.runs)
    return task.settled_by == "user" or (not task.in_flight and (by_ralph or task.settled_by == "file"))


def _recover_work(session: Session, task: Task) -> None:
    git, baseline = session.git, task.baseline
    if not (git and baseline and session.tree):
        task.baseline, task.changes, task.in_flight = None, (), False
    elif task.shelved:
        shelf.park(session, task)
    elif task.in_flight and baseline.root != str(git.root):
        worktree = git.worktree(Path(baseline.root))
        if (worktree.root / ".git").exists() and worktree.folder.exists():
            Site(session, task, session.tree_in(worktree)).collect()
    elif task.in_flight:
        users_tip = git.before_agent_commits(baseline.branch) if session.options.commit else ""
        if users_tip in ("", baseline.head):
            Site(session, task, session.tree).collect()
        else:
            # The user has committed since. Those commits stay, and what is in them is not the task's.
            if git.commit_of("HEAD") != users_tip:
                git.run("reset", "--quiet", users_tip)
            after = session.tree.snapshot(baseline, fresh=True).dirty
            changes = difference(baseline.dirty_by_path(), after)
            committed = session.tree.entries_at(users_tip, (change.path for change in changes))
            task.changes = tuple(c for c in changes if c.new != committed[c.path] and c.path.startswith(git.prefix))
        if paths := some([change.path for change in task.changes], 30):
            session.say(f"Taken as the work of {task.id} so far: {paths}.", "notice")
    task.in_flight = False


def tidy(session: Session) -> None:
    """Deals with the work of tasks that the user has settled, by a request or in the task file."""
    for task in session.job.tasks:
        if task.baseline and task.finished and session.job.status != "cancelled":
            # What the user calls done is theirs to keep. What they drop must not be built on.
            if session.options.commit and (task.status == "cancelled" or task.id in session.worktrees):
                shelf.park(session, task)
            else:
                task.baseline, task.changes = None, ()
    session.paperwork.tick_accepted()


def release_worktrees(session: Session) -> None:
    """No worktree outlives a call. Unfinished work in one is parked first."""
    git, scratch = session.git, Path(session.runner.scratch)
    if git:
        for task in session.job.tasks:
            if task.baseline and task.baseline.root != str(git.root):
                if task.in_flight and task.id in session.worktrees:
                    Site(session, task, session.worktrees[task.id]).collect()
                shelf.park(session, task)
        for entry in git.common.glob(f"worktrees/{scratch.name}-*"):
            git.remove_worktree(scratch / entry.name)
    shutil.rmtree(scratch, ignore_errors=True)
