"""Commits that are no task's work: a revert, and an update of the task file.

Each is made in a slot, and noted in the job before the branch moves. After a kill, the next runner finishes the move.
"""

from __future__ import annotations

from collections.abc import Mapping

from ..checks.environment import project_environment
from ..model.errors import RalphError
from ..model.job import Task
from ..model.records import OwnCommit
from ..model.text import one_line, some
from ..model.work import Work
from ..workspace.fast_forward import Clash, fast_forward
from ..workspace.hooks import Refused
from ..workspace.landing import Behind, CommitSpec, Landed
from ..workspace.slot_landing import SlotLanding
from . import messages, transitions
from .parts import Parts


async def commit_task_file(parts: Parts) -> None:
    """For an edit, or under --worktree a tick, that came after the last landing."""
    checkout, users, copy = parts.workspaces.required_checkout, parts.files.users_task_file, parts.files.task_file
    name = await parts.records.tracked_task_file()
    if users and copy and name and not await checkout.is_off_branch():
        tip = await checkout.existing_tip()
        if await checkout.read_at(tip, users) != (text := copy.read_bytes()):
            await commit(parts, Work(tip, tip, tip), messages.of_records(parts.journal.job), {name: text}, None)


async def commit(parts: Parts, work: Work, message: str, texts: Mapping[str, bytes], reverted: Task | None) -> None:
    journal, job, checkout = parts.journal, parts.journal.job, parts.workspaces.required_checkout

    def note(made: Landed) -> None:
        job.own_commit = OwnCommit(made.commit, made.parent, reverted.id if reverted else "")
        if reverted:
            transitions.reopen_job(job)  # a completed job would get no runner to finish this
        journal.save()

    await checkout.wait_until_free()
    async with parts.slots.borrowed(work.head) as slot:
        await slot.show(work, Work(work.head, work.head, work.head), journal.owner(None)._replace(ref=slot.queued_ref))
        # As with `git revert`, the pre-commit hook has no say.
        spec = CommitSpec(message, (), list(texts), skips_pre_commit_hook=True)
        hooks_env = project_environment(slot.folder, slot.environment(for_agent=False))
        outcome = await SlotLanding(checkout, slot, work, spec, hooks_env).run(texts, note)
    _refuse_unless_landed(outcome)
    await finish(parts)


def _refuse_unless_landed(outcome: Landed | Refused | Clash | Behind) -> None:
    if isinstance(outcome, Refused):
        raise RalphError("git_failed", f"git refused the commit: {one_line(outcome.output[-500:], 500)}")
    if isinstance(outcome, Clash):
        advice = "Commit or move them first"
        raise RalphError("conflict", f"There are uncommitted changes to {some(outcome.paths)}. {advice}.")
    if isinstance(outcome, Behind):
        raise RalphError("git_busy", "The branch or the checkout changed meanwhile, so nothing was done. Try again.")


async def finish(parts: Parts) -> None:
    """On the job's branch. Can be repeated."""
    journal, job = parts.journal, parts.journal.job
    if not (own := job.own_commit):
        return
    task = next((task for task in job.tasks if task.id == own.reverted_task_id), None)
    if not await _reach(parts, own):
        name = f"The revert of {task.id}" if task else "A commit of the task file"
        journal.flag(None, f"{name} was cut off, and could not be finished. `git status` shows what it left.")
    elif task:
        _take_out(parts, task, own.commit)
        await parts.task_file.settle_ticks()
    else:
        job.task_file_commits += (own.commit,)
    job.own_commit = None
    journal.save()


async def _reach(parts: Parts, own: OwnCommit) -> bool:
    """Whether the branch has the commit now."""
    checkout = parts.workspaces.required_checkout
    if await checkout.git.is_ancestor(own.commit, await checkout.wait_until_free()):
        return True
    if not await checkout.has_commit(own.commit):
        return False
    made, owner = Landed(own.commit, parent=own.parent), parts.journal.owner(None)
    return isinstance(await fast_forward(checkout, made, "finish a commit", owner, lambda: None), Landed)


def _take_out(parts: Parts, task: Task, commit: str) -> None:
    if commit not in task.commits:
        parts.known_tests.allow_to_fail([*task.proof, *task.red_before])
        parts.progress.hold_entry(task, "reverted by the user", None)
        task.commits, task.revert_commit = (*task.all_commits, commit), commit
        transitions.take_out(task, f"you reverted it, in commit {commit[:7]}")
        for other in parts.journal.job.tasks:
            if other.story.parent_id == task.id and not (other.finished or other.commits_in_effect):
                transitions.skip(other, f"it follows up on {task.id}, which you reverted")
        parts.journal.save()
