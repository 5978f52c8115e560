"""What a runner does with the job's branch besides landing tasks: getting onto it, leaving it, and undoing a task."""

from __future__ import annotations

import contextlib
from pathlib import Path

from ..errors import RalphError
from ..git import history, users_commits
from ..git.merge import inverse
from ..state.job import Job
from ..state.journal import Journal
from ..state.records import Flag, Landing
from ..state.task import Task
from ..state.work import Work
from ..taskfile.edits import definition
from ..taskfile.job_files import JobFiles
from ..taskfile.read import parse_task_file, read_task_file
from ..text import one_line, some
from ..workspace.checkout import Branch, unfinished_operation
from .commits import Draft, task_file_message
from .land import Lander

_MOST_UNCHECKED_COMMITS = 200


async def enter(job: Job, branch: Branch, job_files: JobFiles) -> None:
    """Makes the branch if it is new, and switches the checkout to it unless the job has --worktree."""
    git = branch.checkout.git
    if job.run_count and await branch.look() and not (branch.is_checked_out or job.has_unchecked_edits):
        await job_files.take_user_edits()  # The switch would take that version away.
    users_branch = await git.branch()
    await _create_or_refuse(job, branch)
    if not (job.options.worktree or branch.is_checked_out):
        await _switch(job, branch, users_branch, job_files.paths.task_file)
    if branch.is_checked_out:
        job.side_branch = job.catch_up_notice = ""
    if not job.run_count and users_branch != branch.name:
        job.base_branch = users_branch
    if not (job.run_count and (job.base_commit or any(task.commit for task in job.tasks))):
        job.base_commit = branch.tip


async def _create_or_refuse(job: Job, branch: Branch) -> None:
    git = branch.checkout.git
    if not (job.run_count or job.options.worktree) and (operation := await unfinished_operation(git)):
        raise RalphError("git_busy", f"A git {operation} is in progress in {git.root}; finish or abort it first.")
    head = await git.commit_of("HEAD")
    if not await branch.look():
        job.has_made_branch = True
        await branch.create(head, is_also_for_head=not job.options.worktree)
    elif job.options.worktree and not job.run_count:
        if home := branch.checkout.job_branch_home:
            problem = f"The branch {branch.name} is checked out in {home}, which --worktree leaves alone."
            raise RalphError("branch_clash", f"{problem} Switch to another branch there, or leave the option out.")
        # A job that has done nothing yet gets what the user committed to get it going. Their own branch may lag.
        is_ralphs = job.has_made_branch or history.is_by_ralph(git.repository, branch.tip)
        if is_ralphs and head not in ("", branch.tip) and await git.is_ancestor(branch.tip, head):
            await branch.advance(Landing(head, branch.tip))


async def _switch(job: Job, branch: Branch, users_branch: str, task_file: Path | None) -> None:
    """A job that has begun in slots goes on whether or not the checkout can come along."""
    git = branch.checkout.git
    if task_file and task_file.exists() and not job.run_count and git.repository.tracks(task_file):
        await _refuse_older_stories(branch, task_file, job.file_tag)
    if job.is_in_place or not job.run_count:
        await branch.switch_to()
    elif users_branch != job.side_branch or await git.is_ancestor("HEAD", branch.tip):
        with contextlib.suppress(RalphError):
            await branch.switch_to()
            if users_branch == job.side_branch != "":
                await git.call("branch", "--delete", "--", users_branch)


async def _refuse_older_stories(branch: Branch, path: Path, tag: str) -> None:
    """Switching must not swap the stories that the user has written here for the branch's."""
    git, known = branch.checkout.git, set[object]()
    if await git.commit_of("HEAD") == branch.tip:
        return
    for commit in (branch.tip, await git.ask("merge-base", "HEAD", branch.tip)):
        text = await branch.checkout.trees.read_file(commit, git.repository.relative(path)) or b""
        with contextlib.suppress(RalphError):  # The file was not there, or was not readable yet.
            known.update(map(definition, parse_task_file(text.decode(errors="replace"), path, tag).entries))
    open_entries = [entry for entry in read_task_file(path, tag).entries if not entry.finished]
    if missing := [entry.story.id for entry in open_entries if definition(entry) not in known]:
        raise RalphError(
            "branch_clash",
            f"The branch {branch.name} exists, and its {path.name} lacks {some(missing)} as written here. "
            "Switch to it and bring the file up to date, or name a new branch.",
        )


def notice_users_commits(journal: Journal, branch: Branch) -> None:
    for finding in users_commits.notice_commits(journal.job, branch.checkout.git.repository):
        journal.say(finding, "notice")


async def leave(journal: Journal, branch: Branch, job_files: JobFiles, lander: Lander) -> None:
    """Commits the last changes to a finished job's task file, and notes for the report how the branch stands."""
    job = journal.job
    if job.run_count and not job.current_phase:
        try:
            tip = await branch.refresh()
            if texts := await job_files.texts_missing_from(tip):
                await lander.land_own(Draft(Work(tip, tip), tip, task_file_message(job), texts))
        except RalphError as error:
            journal.flag(None, Flag(f"The branch lacks the last changes to the task file. {error}"))
    notice_users_commits(journal, branch)
    await _note_unchecked_commits(job, branch)
    await branch.look()
    job.is_checked_out = branch.is_checked_out


async def _note_unchecked_commits(job: Job, branch: Branch) -> None:
    """Lists the commits that Ralph did not make. A person may have, or an agent that strayed from its slot."""
    own = {commit for task in job.tasks for commit in task.commits}.union(job.task_file_commits)
    commits = await branch.commits_since(job.base_commit) if job.base_commit else {}
    found = [f"{commit[:12]} {one_line(subject, 100)}" for commit, subject in commits.items() if commit not in own]
    job.unchecked_commits = tuple(found[-_MOST_UNCHECKED_COMMITS:])


async def work_that_reverts(job: Job, branch: Branch, task: Task) -> Work:
    """Returns the changes that take the task's work out of the branch, or refuses. Nothing is changed yet."""
    trees = branch.checkout.trees
    if not task.commits_in_effect:
        why = "is reverted already" if task.is_reverted else "has no commit to revert; `ralph skip` drops it"
        raise RalphError("no_commit", f"Task {task.id} {why}.")
    for commit in task.commits_in_effect:
        if not await trees.git.commit_of(commit):
            raise RalphError("no_commit", f"git no longer has {commit[:12]}, the commit of {task.id}.")
    work, conflicts = await inverse(trees, task.commits_in_effect, await branch.refresh())
    if conflicts:
        raise RalphError(
            "conflict",
            f"Reverting {task.id} conflicts with later changes to {some(conflicts)}, so nothing was changed. "
            f"First revert the tasks that made them, or have an agent do it: `ralph redo {task.id} TEXT`.",
        )
    edited, untracked = await branch.checkout.uncommitted() if branch.is_checked_out else ([], [])
    if clashes := sorted({*edited, *untracked}.intersection(work.paths)):
        raise RalphError("conflict", f"There are uncommitted changes to {some(clashes)}. Commit or move them first.")
    return work
