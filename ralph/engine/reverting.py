"""Taking a task's work out in a new commit."""

from __future__ import annotations

from ..model.errors import RalphError
from ..model.job import Task
from ..model.text import some
from ..model.work import Work
from ..system import files
from ..workspace.stacking import inverse
from . import branch, messages, own_commits, parking
from .parts import Parts


async def revert(parts: Parts, task_id: str) -> None:
    job = parts.journal.job
    if cut_off := job.own_commit:
        await branch.enter(parts)
        if cut_off.reverted_task_id == task_id and job.task(task_id).is_reverted:
            return
    branch.notice_commits(parts)
    task = job.task(task_id)
    if not task.commits_in_effect:
        why = "is reverted already" if task.all_commits else "has no commit to revert; `ralph skip` drops it"
        raise RalphError("no_commit", f"Task {task.id} {why}.")
    await _plan(parts, task)  # a conflict is to change nothing, not even the user's branch
    await branch.enter(parts)
    texts = {}
    if name := await parts.records.tracked_task_file():
        texts[name] = files.to_bytes(parts.task_file.text_without_tick(task))
    await own_commits.commit(parts, await _plan(parts, task), messages.of_revert(job, task), texts, task)
    branch.notice_commits(parts)
    await parking.put_away_settled(parts.journal, parts.workspaces)


async def _plan(parts: Parts, task: Task) -> Work:
    """Changes nothing."""
    checkout = parts.workspaces.required_checkout
    for commit in task.commits_in_effect:
        if not await checkout.has_commit(commit):
            raise RalphError("no_commit", f"git no longer has {commit[:12]}, the commit of {task.id}.")
    work, conflicts = await inverse(checkout, task.commits_in_effect, await checkout.existing_tip())
    if conflicts:
        others = await _later_tasks_in(parts, task, conflicts)
        advice = f"First revert {some(others)}" if others else "Take it out with git"
        raise RalphError(
            "conflict",
            f"Reverting {task.id} conflicts with later changes to {some(conflicts)}, so nothing was changed. "
            f"{advice}, or have an agent do it: `ralph redo {task.id} TEXT`.",
        )
    return work


async def _later_tasks_in(parts: Parts, task: Task, paths: list[str]) -> list[str]:
    """Newest first."""
    commits = await parts.workspaces.required_checkout.commits_to(paths, since=task.commits_in_effect[0])
    owners = {commit: other.id for other in parts.journal.job.tasks for commit in other.commits_in_effect}
    return list(dict.fromkeys(owners[commit] for commit in commits if owners.get(commit, task.id) != task.id))
