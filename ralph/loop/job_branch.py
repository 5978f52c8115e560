"""The job's branch at the start and the end of a call: getting onto it, and taking in what others have done there."""

from __future__ import annotations

import contextlib
from pathlib import Path

from ..errors import RalphError
from ..git import history, users_commits
from ..state.job import Job
from ..state.records import Flag, Landing
from ..taskfile.edits import definition
from ..taskfile.read import parse_task_file, read_task_file
from ..text import one_line, some
from ..workspace.checkout import Branch, unfinished_operation
from . import revert as reverting
from .parts import Parts

_MOST_UNCHECKED_COMMITS = 200


async def enter(parts: Parts) -> None:
    """Gets onto it, and takes in what the user has changed in the task file."""
    job = parts.journal.job
    if job.options.commit:
        if job.run_count and await parts.branch.look() and not (parts.branch.is_checked_out or job.has_unchecked_edits):
            await parts.job_files.take_user_edits()  # before the switch takes that version away
        await _get_onto(job, parts.branch, parts.files.task_file)
        await parts.workspaces.inherit_dependencies()
    await parts.job_files.undo_edits_in_place(None)
    job.has_unchecked_edits = False
    await parts.job_files.take_user_edits()


def notice_commits(parts: Parts) -> None:
    if parts.workspaces.branch:
        for finding in users_commits.notice_commits(parts.journal.job, parts.branch.checkout.git.repository):
            parts.journal.say(finding, "notice")


async def leave(parts: Parts) -> None:
    job = parts.journal.job
    if job.run_count and not job.current_phase:
        try:
            await reverting.commit_task_file(parts)
        except RalphError as error:
            parts.journal.flag(None, Flag("other", f"The branch lacks the last changes to the task file. {error}"))
    notice_commits(parts)
    await _note_unchecked_commits(job, parts.branch)
    await parts.branch.look()
    job.is_checked_out = parts.branch.is_checked_out


async def _get_onto(job: Job, branch: Branch, task_file: Path | None) -> None:
    git, has_begun = branch.checkout.git, bool(job.run_count)
    users_branch, head = await git.branch(), await git.commit_of("HEAD")
    if not (has_begun or job.options.worktree) and (operation := await unfinished_operation(git)):
        raise RalphError("git_busy", f"A git {operation} is in progress in {git.root}; finish or abort it first.")
    if not await branch.look():
        job.has_made_branch = True
        await branch.create(head, is_also_for_head=not job.options.worktree)
    elif job.options.worktree and not has_begun:
        if home := branch.checkout.job_branch_home:
            advice = "Switch to another branch there, or leave the option out"
            raise RalphError(
                "branch_clash",
                f"The branch {branch.name} is checked out in {home}, which --worktree leaves alone. {advice}.",
            )
        # A job that has done nothing yet gets what the user committed to get it going. Their own branch may lag.
        is_ralphs = job.has_made_branch or history.is_by_ralph(git.repository, branch.tip)
        if is_ralphs and head not in ("", branch.tip) and await git.is_ancestor(branch.tip, head):
            await branch.advance(Landing(head, branch.tip, subject="start the job"))
    if not (job.options.worktree or branch.is_checked_out):
        await _switch(job, branch, users_branch, task_file)
    if branch.is_checked_out:
        job.side_branch = job.catch_up_notice = ""
    if not has_begun and users_branch != branch.name:
        job.base_branch = users_branch
    if not (has_begun and (job.base_commit or any(task.commit for task in job.tasks))):
        job.base_commit = branch.tip


async def _switch(job: Job, branch: Branch, users_branch: str, task_file: Path | None) -> None:
    """Once a job has begun in slots, it goes on whether or not the checkout can come along."""
    git = branch.checkout.git
    if task_file and task_file.exists() and not job.run_count and await branch.checkout.tracks(task_file):
        await _refuse_older_stories(branch, task_file, job.file_tag)
    if job.is_in_place or not job.run_count:
        await branch.switch_to()
    elif users_branch != job.side_branch or await git.is_ancestor("HEAD", branch.tip):
        with contextlib.suppress(RalphError):
            await branch.switch_to()
            if users_branch == job.side_branch != "":
                await git.call("branch", "--delete", "--", users_branch)


async def _note_unchecked_commits(job: Job, branch: Branch) -> None:
    """A person, or an agent that strayed from its slot, may have made them."""
    own = {commit for task in job.tasks for commit in (task.commit, *task.commits)}
    own.update(job.task_file_commits)
    commits = await branch.commits_since(job.base_commit) if job.base_commit else {}
    found = [f"{commit[:12]} {one_line(subject, 100)}" for commit, subject in commits.items() if commit not in own]
    job.unchecked_commits = tuple(found[-_MOST_UNCHECKED_COMMITS:])


async def _refuse_older_stories(branch: Branch, path: Path, tag: str) -> None:
    """Switching must not swap the stories that the user has written here for the branch's."""
    git, known = branch.checkout.git, set[object]()
    if await git.commit_of("HEAD") == branch.tip:
        return
    for commit in (branch.tip, await git.ask("merge-base", "HEAD", branch.tip)):
        text = await branch.checkout.trees.read_file(commit, git.repository.relative(path)) or b""
        with contextlib.suppress(RalphError):  # the file was not there, or was not readable yet
            known.update(map(definition, parse_task_file(text.decode(errors="replace"), path, tag).entries))
    open_entries = [entry for entry in read_task_file(path, tag).entries if not entry.finished]
    if missing := [entry.story.id for entry in open_entries if definition(entry) not in known]:
        raise RalphError(
            "branch_clash",
            f"The branch {branch.name} exists, and its {path.name} lacks {some(missing)} as written here. "
            "Switch to it and bring the file up to date, or name a new branch.",
        )
