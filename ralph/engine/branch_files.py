"""The task file and progress.txt under --worktree, where Ralph writes copies of them and not the checkout's."""

from __future__ import annotations

import hashlib
from pathlib import Path

from ..model.errors import RalphError
from ..model.job import Job
from ..model.text import unique
from ..system import files
from ..tasks.taskfile import read_task_file, with_ticks
from ..workspace.untouched import UntouchedCheckout
from .journal import Journal
from .project_files import ProjectFiles

_HOW_TO_MERGE = (
    "The branch's {} has your edits to it, and the ticks. Before you merge, discard yours if they are uncommitted; "
    "if the file conflicts, take the branch's."
)


async def choose_files(own: ProjectFiles, checkout: UntouchedCheckout) -> None:
    """A task file that git does not track has no copy on the branch, so it is ticked where it is."""
    users, copy = own.users_task_file, own.branchs_task_file
    own.stay_out_of_the_checkout(task_file_too=bool(users and copy and (copy.exists() or await checkout.tracks(users))))


async def bring_up_to_date(journal: Journal, own: ProjectFiles, checkout: UntouchedCheckout) -> None:
    """For the start of a call. It takes in what the user has changed since the last, on the branch or beside it."""
    job, tip = journal.job, await checkout.existing_tip()
    for users, copy in _copies(own):
        if not copy.exists():
            await _copy(checkout, tip, users, copy)
    await take_in_commits(job, own, checkout)
    users_file, task_file = own.users_task_file, own.task_file
    if (
        users_file
        and task_file
        and task_file != users_file
        and await _was_edited_in_checkout(job, checkout, users_file)
    ):
        if job.last_edit_id:
            kept = checkout.rules.kept.describe({users_file.name: checkout.rules.kept.keep(users_file.name, task_file)})
            journal.flag(
                None, f"The checkout's {users_file.name} has replaced that of `ralph edit`, which is kept: {kept}."
            )
        _take_stories(users_file, task_file, job.file_tag)
        job.users_task_file_read = _digest(users_file.read_bytes())
        job.remarks = unique((*job.remarks, _HOW_TO_MERGE.format(users_file.name)))


async def take_in_commits(job: Job, own: ProjectFiles, checkout: UntouchedCheckout) -> None:
    """Those that others have made to these files on the job's branch."""
    tip = await checkout.existing_tip()
    if tip != job.branch_read_at and not any(tip in task.commits for task in job.tasks):
        for users, copy in _copies(own):
            if await _has_news(job, checkout, users):
                await _copy(checkout, tip, users, copy)
    job.branch_read_at = tip


def _copies(own: ProjectFiles) -> list[tuple[Path, Path]]:
    """Each file of the user's that Ralph keeps a copy of, with that copy."""
    pairs = ((own.users_progress, own.progress), (own.users_task_file, own.task_file))
    return [(users, copy) for users, copy in pairs if users and copy and users != copy]


async def _copy(checkout: UntouchedCheckout, tip: str, users: Path, copy: Path) -> None:
    """From the branch, or else from the checkout."""
    text = await checkout.read_at(tip, users)
    if text is not None or users.is_file():
        files.write(copy, users.read_bytes() if text is None else text)


async def _has_news(job: Job, checkout: UntouchedCheckout, path: Path) -> bool:
    """Whether the last commit to it is someone else's, and has not been read yet."""
    commit = await checkout.last_commit_to(path)
    is_ralphs = commit in job.task_file_commits or any(commit in task.commits for task in job.tasks)
    return bool(commit) and not is_ralphs and not await checkout.git.is_ancestor(commit, job.branch_read_at or commit)


async def _was_edited_in_checkout(job: Job, checkout: UntouchedCheckout, path: Path) -> bool:
    """On another branch than the job began from, it may be another job's file."""
    if not path.is_file() or await checkout.git.branch() != job.base_branch:
        return False
    if not job.users_task_file_read:
        job.users_task_file_read = _digest(await checkout.read_at(await checkout.fork_point(), path) or b"")
    return _digest(path.read_bytes()) != job.users_task_file_read


def _take_stories(users: Path, copy: Path, tag: str) -> None:
    """The checkout's file lacks the branch's ticks."""
    try:
        done = read_task_file(copy, tag).done_keys()
    except RalphError:
        done = set()
    files.write(copy, with_ticks(read_task_file(users, tag), done))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
