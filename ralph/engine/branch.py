"""The job's branch: getting onto it without losing stories that the user has written, and what others add to it."""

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
from .journal import Journal

_MOST_UNCHECKED_COMMITS = 200


async def enter_branch(job: Job, checkout: Checkout, task_file: Path | None) -> None:
    users_branch = await checkout.git.branch()
    job.has_made_branch = job.has_made_branch or not await checkout.tip()
    if not await checkout.enter_branch():
        if task_file and task_file.exists() and await checkout.tracks(task_file):
            await _refuse_older_stories(checkout, task_file)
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


async def note_unchecked_commits(journal: Journal, checkout: Checkout) -> None:
    """A person, a hook, or an agent that strayed from its slot may have made them."""
    job = journal.job
    own = {commit for task in job.tasks for commit in (task.commit, *task.commits)}
    own.update(job.task_file_commits)
    commits = await checkout.commits_since(job.base_commit) if job.base_commit else {}
    found = [f"{commit[:12]} {one_line(subject, 100)}" for commit, subject in commits.items() if commit not in own]
    job.unchecked_commits = tuple(found[-_MOST_UNCHECKED_COMMITS:])


async def _refuse_older_stories(checkout: Checkout, path: Path) -> None:
    """Switching must not swap the stories that the user has written here for the branch's."""
    known = set[object]()
    for text in await checkout.versions_on_branch(path):
        with contextlib.suppress(RalphError):  # the file was not there, or was not readable yet
            known.update(map(definition, parse_task_file(text, path).entries))
    open_entries = [entry for entry in read_task_file(path).entries if not entry.finished]
    if missing := [entry.story.id for entry in open_entries if definition(entry) not in known]:
        raise RalphError(
            "branch_clash",
            f"The branch {checkout.job_branch} exists, and its {path.name} lacks {some(missing)} as written here. "
            "Switch to it and bring the file up to date, or name a new branch.",
        )
