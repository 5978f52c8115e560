"""The one way onto the job's branch: make the commit, note it in the job, move the branch, and record what follows.

A ref and a file cannot be written in one step. So the commit is saved as `job.landing` before the branch moves, and
after a kill the next runner finishes the move.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Union

from ..checks.job_checks import Checks
from ..errors import JobBlocked, RalphError
from ..git.commit import Passed, Refused
from ..report.details import done_as
from ..state import transitions
from ..state.control import Control
from ..state.job import Job
from ..state.journal import Journal
from ..state.records import Flag, Landing, WorkResult
from ..state.settings import DEFAULT_COMMIT_FORMAT
from ..state.task import Story, Task
from ..state.work import Work
from ..system.steps import pause, raise_if_interrupted, show_activity
from ..taskfile.job_files import JobFiles
from ..text import one_line, unique
from ..workspace.workspace import Workspace, WorkTree, owner_of
from ..workspace.workspaces import Workspaces
from .commits import Draft, make_commit, task_message
from .merge_queue import MergeQueue

_MOST_USERS_FILES = 200
_CONVENTIONAL = "Your commit-msg hook refused the usual message, so this job's commits have conventional ones."

# How one try to land ends:
#   Landing   the work has landed
#   Refused   a pre-commit hook has refused it
#   Passed    the hooks have accepted it, but changed its files
#   None      nothing has happened, as when the branch or the task file has moved on, so it is tried again
Try = Union[Landing, Refused, Passed, None]


class Lander:
    """Two tasks never land at the same time: one works in place alone, or is the first in the queue."""

    def __init__(
        self, journal: Journal, control: Control, workspaces: Workspaces, job_files: JobFiles, checks: Checks
    ) -> None:
        self.queue = MergeQueue(journal, workspaces, checks)
        self.is_busy = False  # The loop changes no story while a commit is being made.
        self._journal = journal
        self._job = journal.job
        self._control = control
        self._workspaces = workspaces
        self._job_files = job_files
        self._checks = checks
        self._launcher_strikes = 0
        self._is_conventional = False  # A commit-msg hook has refused the usual message.

    async def hold(self, task: Task, work: Work) -> Work:
        """Keeps newly captured work of the task safe in git until it lands."""
        if task.work and task.work.commit == work.commit:
            return work
        return await self._workspaces.hold(work, owner_of(self._journal, task))

    # A task's commit

    async def land(self, task: Task, workspace: Workspace, passed: Passed | None) -> Try:
        """Tries once to land the task's work. Hooks that have `passed` this very work before do not run again."""
        await self._job_files.undo_edits_in_place(task)
        while self._has_user_edits:
            await pause(0.02)  # The loop takes them in, and interrupts this task if they are about it.
        raise_if_interrupted()
        if self._job.landing:
            raise JobBlocked("An earlier commit was cut off. Resuming finishes it.")
        self.is_busy = True
        try:
            outcome = await self._commit_and_move(task, workspace, passed)
            if isinstance(outcome, Landing):
                self._launcher_strikes = 0
                self._note_what_checks_saw(task, workspace, outcome)
                await self._complete(task, outcome)
        finally:
            self.is_busy = False
        return await self._on_refusal(task, outcome) if isinstance(outcome, Refused) else outcome

    @property
    def _has_user_edits(self) -> bool:
        return not self._job.is_in_place and self._job_files.has_user_edits

    async def _commit_and_move(self, task: Task, workspace: Workspace, passed: Passed | None) -> Try:
        work, branch = task.work, self._workspaces.branch
        assert work and work.result
        if self._has_nothing_to_land(task, work):
            return Landing("", "")
        if not branch:
            return await self._move(Landing(work.commit, work.base, task.id), {})
        show_activity("committing")
        tip = await branch.refresh() if work.is_in_place else branch.tip
        if not (work.is_in_place or await workspace.trees.are_same(work.base, tip)):
            return None
        assert isinstance(workspace, WorkTree)
        message = task_message(self._job, task, self._is_conventional)
        draft = Draft(work, tip, message, await self._job_files.texts_for_task(task, work.result))
        if passed:
            made = await make_commit(self._workspaces, draft._replace(message=passed.message), hooks_in=None)
        else:
            made = await self._commit_with_hooks(task, draft, workspace)
        await self._job_files.undo_edits_in_place(task)
        if not isinstance(made, Landing):
            return made
        return None if self._has_user_edits else await self._move(made._replace(task_id=task.id), draft.texts)

    def _has_nothing_to_land(self, task: Task, work: Work) -> bool:
        if work.is_in_place and not self._job.options.commit:
            return True  # The work is in the user's folder already.
        has_tick_to_commit = task.story.origin == "file" and bool(self._job_files.name)
        return task.awaits_follow_ups and not (work.paths or has_tick_to_commit)

    async def _commit_with_hooks(self, task: Task, draft: Draft, workspace: WorkTree) -> Landing | Passed | Refused:
        """If a commit-msg hook refuses Ralph's usual message, the job tries one that commitlint accepts."""
        job, made = self._job, await make_commit(self._workspaces, draft, workspace)
        may_be_the_message = isinstance(made, Refused) and made.exit_code == 1 and not made.by_pre_commit_hook
        is_usual = job.options.commit_format == DEFAULT_COMMIT_FORMAT and not self._is_conventional
        if not (may_be_the_message and is_usual and "commit-msg" in workspace.hooks()):
            return made
        draft = draft._replace(message=task_message(job, task, is_conventional=True))
        made = await make_commit(self._workspaces, draft, workspace, skips_pre_commit=True)
        if not isinstance(made, Refused):
            self._is_conventional = True
            self._journal.remark(_CONVENTIONAL)
        return made

    async def _on_refusal(self, task: Task, refusal: Refused) -> Refused | None:
        """Only a pre-commit hook judges the work. After any other refusal it stays approved, and lands later."""
        if refusal.fault:
            self._launcher_strikes += 1
            await self._control.wait_for_launcher(refusal.fault, self._launcher_strikes)
            return None
        raise_if_interrupted()
        if refusal.by_pre_commit_hook:
            return refusal
        why = one_line(refusal.output[-500:], 500).rstrip(".") or f"exit status {refusal.exit_code}"
        raise JobBlocked(
            f"git refused to commit {task.id}: {why}. "
            "The work is kept. Fix the hook, signing or repository, or give --commit-format, then resume."
        )

    def _note_what_checks_saw(self, task: Task, workspace: Workspace, landing: Landing) -> None:
        assert task.work and task.work.verdict
        workspace.note_landed(landing.commit or task.work.commit)
        seen = workspace.uncommitted if task.work.verdict.checks else ()
        self._job.users_files_seen = unique((*self._job.users_files_seen, *seen))[:_MOST_USERS_FILES]

    async def _complete(self, task: Task, landing: Landing) -> None:
        """Records in the job that the task's work has arrived."""
        job, work = self._job, task.work
        assert work and work.result and work.verdict
        await self._job_files.note_landed(task, work.result)
        self._workspaces.keep_dependencies_of(task)
        if landing.commit and job.options.commit:
            task.commits += (landing.commit,)
            job.held_progress, job.branch_read_at = (), landing.commit
            if not task.awaits_follow_ups:
                task.commit = landing.commit
        self._checks.take_over_results(task, work.verdict)
        transitions.land(task, work.result, verified=bool(work.verdict.passed) or work.reviewed)
        transitions.reopen_acceptance(job, is_mending=task.story.origin in ("gap", "follow_up", "repair"))
        task.flag(*work.verdict.flags)
        _note_changed_files(job, task, work)
        _add_follow_ups(job, task, work.result)
        task.work = job.landing = None
        self._journal.save()
        _announce(self._journal, task)
        await self._job_files.write_ticks()

    # Commits that are no task's work

    async def land_own(self, draft: Draft, reverted: Task | None = None) -> None:
        """Lands a revert, or an update of the task file. As with `git revert`, the pre-commit hook has no say."""
        async with self._workspaces.workspace_for(None) as (workspace, _):
            assert isinstance(workspace, WorkTree)
            made = await make_commit(self._workspaces, draft, workspace, skips_pre_commit=True)
        if isinstance(made, Refused):
            raise RalphError("git_failed", f"git refused the commit: {one_line(made.output[-500:], 500)}")
        assert isinstance(made, Landing)
        if reverted:
            made = made._replace(task_id=reverted.id, is_revert=True)
            transitions.reopen_job(self._job)  # A completed job would get no runner to finish the move.
        if not await self._move(made, draft.texts):
            raise RalphError(
                "git_busy", "The branch or the checkout changed meanwhile, so no commit landed. Try again."
            )
        await self._complete_own(made)

    async def _complete_own(self, landing: Landing) -> None:
        job = self._job
        if landing.is_revert:
            task = job.task(landing.task_id)
            self._job_files.progress.add(task, "reverted by the user", None)
            self._workspaces.slots.forget_builds()
            transitions.revert(job, task, landing.commit)
        else:
            job.task_file_commits += (landing.commit,)
        job.landing, job.branch_read_at = None, landing.commit
        await self._job_files.write_ticks()
        self._journal.save()

    # Moving the branch

    async def _move(self, landing: Landing, texts: Mapping[str, bytes]) -> Landing | None:
        """Returns None if the branch has moved on. Otherwise the caller completes the landing."""
        self._job.landing = landing
        self._journal.save()
        if not await self._workspaces.target.advance(landing, lambda: self._job_files.expendable(texts)):
            self._job.landing = None
        return self._job.landing

    async def finish_cut_off_landing(self) -> None:
        """Finishes a move of the branch that a kill or an error has cut off, if that can still be done."""
        landing = self._job.landing
        if not landing:
            return
        if not await self._has_arrived(landing):
            self._job.landing = None
            if landing.is_revert:
                text = f"The revert of {landing.task_id} was cut off, and could not be finished."
                self._journal.flag(None, Flag(text))
        elif landing.is_revert or not landing.task_id:
            await self._complete_own(landing)
        else:
            await self._complete(self._job.task(landing.task_id), landing)

    async def _has_arrived(self, landing: Landing) -> bool:
        git, branch = self._workspaces.trees.git, self._workspaces.branch
        if branch and await git.is_ancestor(landing.commit, await branch.refresh()):
            return True
        if not await git.commit_of(landing.commit):
            return False
        return bool(await self._move(landing, await self._job_files.texts_in(landing.commit)))


def _announce(journal: Journal, task: Task) -> None:
    if task.status == "partial":
        state = "partly done, with follow-ups"
    else:
        state = done_as(task)
        journal.notify("task_completed", task_id=task.id, verified=task.verified, commit=task.commit or None)
    commit = f", commit {task.commit[:7]}" if task.commit else ""
    journal.say(f"  {task.id} {state}{commit}", "good" if task.verified else "notice")


def _note_changed_files(job: Job, task: Task, work: Work) -> None:
    if work.paths or task.has_changed_files:
        for each in job.tasks:
            each.has_changed_files |= each.id in (task.id, task.story.parent_id)


def _add_follow_ups(job: Job, task: Task, result: WorkResult) -> None:
    wanted, room = unique(result.follow_up_tasks), job.room_for_tasks
    for text in wanted[:room]:
        title = one_line(text)
        story = Story(
            id=job.free_task_id(),
            title=title,
            phase_id=task.story.phase_id,
            origin="follow_up",
            parent_id=task.id,
            description="" if text == title else text,
            model=task.story.model,
            priority=task.story.priority,
            wave=task.story.wave,
        )
        job.tasks.append(Task(story))
    job.note_added(len(wanted[:room]), refused=wanted[room:])
