"""The job's branch at the start and the end of a call: getting onto it, and taking in what others have done there."""

from __future__ import annotations

import contextlib
from pathlib import Path

from ..model.errors import RalphError
from ..model.job import Job
from ..model.text import one_line, some
from ..tasks.edits import definition
from ..tasks.taskfile import parse_task_file, read_task_file
from ..workspace import history
from ..workspace.checkout import Checkout
from ..workspace.untouched import UntouchedCheckout
from . import branch_files, noticing, own_commits
from .parts import Parts

_MOST_UNCHECKED_COMMITS = 200


async def enter(parts: Parts) -> None:
    """Gets onto it, and takes in what the user has changed in the task file."""
    job = parts.journal.job
    if job.options.commit:
        await _get_onto(job, parts.workspaces.required_checkout, parts.files.task_file)
        await parts.records.tracked()
    if job.has_unchecked_edits:
        await parts.task_file.undo_edits(None)
    await own_commits.finish(parts)
    if checkout := parts.workspaces.untouched_checkout:
        await branch_files.bring_up_to_date(parts.journal, parts.files, checkout)
        await parts.slots.inherit_dependencies()
    await parts.task_file.honour_edits()


def notice_commits(parts: Parts) -> None:
    if checkout := parts.workspaces.checkout:
        for finding in noticing.notice_commits(parts.journal.job, checkout.git.repository):
            parts.journal.say(finding, "notice")


async def leave(parts: Parts) -> None:
    job = parts.journal.job
    if (job.options.worktree or job.last_edit_id) and job.run_count and not job.current_phase:
        try:
            await own_commits.commit_task_file(parts)
        except RalphError as error:
            parts.journal.flag(None, f"The branch lacks the last changes to the task file. {error}")
        await parts.workspaces.remove_slots()
    notice_commits(parts)
    await _note_unchecked_commits(job, parts.workspaces.required_checkout)


async def _get_onto(job: Job, checkout: Checkout, task_file: Path | None) -> None:
    users_branch = await checkout.git.branch()
    job.has_made_branch = job.has_made_branch or not await checkout.tip()
    if not await checkout.enter_branch():
        if task_file and task_file.exists() and await checkout.tracks(task_file):
            await _refuse_older_stories(checkout, task_file, job.file_tag)
        await checkout.switch_to_branch()
    checkout.forget_obstacle()
    if not job.run_count:
        # A branch of the user's own may be behind on purpose.
        is_ralphs = job.has_made_branch or history.is_by_ralph(checkout.git.repository, await checkout.tip())
        if isinstance(checkout, UntouchedCheckout) and is_ralphs:
            await checkout.catch_up_with_head()
        job.base_branch = job.base_branch if users_branch == checkout.job_branch else users_branch
    if not (job.run_count and (job.base_commit or any(task.commit for task in job.tasks))):
        job.base_commit = await checkout.tip()


async def _note_unchecked_commits(job: Job, checkout: Checkout) -> None:
    """A person, a hook, or an agent that strayed from its slot may have made them."""
    own = {commit for task in job.tasks for commit in (task.commit, *task.commits)}
    own.update(job.task_file_commits)
    commits = await checkout.commits_since(job.base_commit) if job.base_commit else {}
    found = [f"{commit[:12]} {one_line(subject, 100)}" for commit, subject in commits.items() if commit not in own]
    job.unchecked_commits = tuple(found[-_MOST_UNCHECKED_COMMITS:])


async def _refuse_older_stories(checkout: Checkout, path: Path, tag: str) -> None:
    """Switching must not swap the stories that the user has written here for the branch's."""
    known = set[object]()
    for text in await checkout.versions_on_branch(path):
        with contextlib.suppress(RalphError):  # the file was not there, or was not readable yet
            known.update(map(definition, parse_task_file(text, path, tag).entries))
    open_entries = [entry for entry in read_task_file(path, tag).entries if not entry.finished]
    if missing := [entry.story.id for entry in open_entries if definition(entry) not in known]:
        raise RalphError(
            "branch_clash",
            f"The branch {checkout.job_branch} exists, and its {path.name} lacks {some(missing)} as written here. "
            "Switch to it and bring the file up to date, or name a new branch.",
        )
