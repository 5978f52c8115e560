"""Commits that are no task's work: taking a task's work out, and bringing the task file up to date."""

from __future__ import annotations

from ..errors import RalphError
from ..git.commit import Refused
from ..git.merge import inverse
from ..state import transitions
from ..state.records import Landing
from ..state.task import Task
from ..state.work import Work
from ..text import one_line, some
from ..workspace.workspace import WorkTree
from . import messages, parking
from .commits import Draft, make_commit, move_to
from .parts import Parts


async def revert(parts: Parts, task: Task) -> None:
    """The job's branch has been entered."""
    work = await plan(parts, task)
    texts = parts.job_files.texts_for_revert(task)
    await _commit(parts, Draft(work, messages.of_revert(parts.journal.job, task), texts), task)
    await parking.put_away_settled(parts.journal, parts.workspaces)


async def plan(parts: Parts, task: Task) -> Work:
    """Changes nothing."""
    trees = parts.branch.checkout.trees
    if not task.commits_in_effect:
        why = "is reverted already" if task.is_reverted else "has no commit to revert; `ralph skip` drops it"
        raise RalphError("no_commit", f"Task {task.id} {why}.")
    for commit in task.commits_in_effect:
        if not await trees.git.commit_of(commit):
            raise RalphError("no_commit", f"git no longer has {commit[:12]}, the commit of {task.id}.")
    work, conflicts = await inverse(trees, task.commits_in_effect, await parts.branch.refresh())
    if conflicts:
        others = await _later_tasks_in(parts, task, conflicts)
        advice = f"First revert {some(others)}" if others else "Take it out with git"
        raise RalphError(
            "conflict",
            f"Reverting {task.id} conflicts with later changes to {some(conflicts)}, so nothing was changed. "
            f"{advice}, or have an agent do it: `ralph redo {task.id} TEXT`.",
        )
    edited, untracked = await parts.branch.checkout.uncommitted() if parts.branch.is_checked_out else ([], [])
    if clashes := sorted({*edited, *untracked}.intersection(work.paths)):
        raise RalphError("conflict", f"There are uncommitted changes to {some(clashes)}. Commit or move them first.")
    return work


async def _later_tasks_in(parts: Parts, task: Task, paths: list[str]) -> list[str]:
    """Newest first."""
    commits = await parts.branch.commits_to(paths, since=task.commits_in_effect[0])
    owners = {commit: other.id for other in parts.journal.job.tasks for commit in other.commits_in_effect}
    return list(dict.fromkeys(owners[commit] for commit in commits if owners.get(commit, task.id) != task.id))


async def commit_task_file(parts: Parts) -> None:
    """For an edit or a tick that came after the last landing."""
    tip = await parts.branch.refresh()
    if texts := await parts.job_files.texts_missing_from(tip):
        await _commit(parts, Draft(Work(tip, tip), messages.of_records(parts.journal.job), texts), None)


async def _commit(parts: Parts, draft: Draft, reverted: Task | None) -> None:
    """As with `git revert`, the pre-commit hook has no say."""
    journal, workspaces = parts.journal, parts.workspaces
    async with parts.workspaces.workspace_for(None) as (workspace, _):
        assert isinstance(workspace, WorkTree)
        made = await make_commit(workspaces, draft, draft.work.base, workspace, skips_pre_commit=True)
    if isinstance(made, Refused):
        raise RalphError("git_failed", f"git refused the commit: {one_line(made.output[-500:], 500)}")
    assert isinstance(made, Landing)
    if reverted:
        made = made._replace(task_id=reverted.id, is_revert=True)
        transitions.reopen_job(journal.job)  # a completed job would get no runner to finish the move
    if not await move_to(made, draft.texts, journal, workspaces, parts.job_files):
        raise RalphError("git_busy", "The branch or the checkout changed meanwhile, so nothing was done. Try again.")
    await finish(parts, made)


async def finish(parts: Parts, landing: Landing) -> None:
    """The branch has the commit."""
    job = parts.journal.job
    if landing.is_revert:
        _take_out(parts, job.task(landing.task_id), landing.commit)
        parts.workspaces.slots.forget_builds()
    else:
        job.task_file_commits += (landing.commit,)
    job.landing, job.branch_read_at = None, landing.commit
    await parts.job_files.write_ticks()
    parts.journal.save()


def _take_out(parts: Parts, task: Task, commit: str) -> None:
    parts.journal.job.has_unchecked_steering = True
    transitions.reopen_acceptance(parts.journal.job)
    parts.job_files.progress.add(task, "reverted by the user", None)
    task.commits += (commit,)
    transitions.take_out(task, f"you reverted it, in commit {commit[:7]}")
    for other in parts.journal.job.tasks:
        if other.story.parent_id == task.id and not (other.finished or other.commits_in_effect):
            transitions.skip(other, f"it follows up on {task.id}, which you reverted")
