"""Landing approved work: its commit, with its records, and what follows from that for the job."""

from __future__ import annotations

from ..checks.job_checks import Checks
from ..errors import JobBlocked
from ..git.commit import Passed, Refused
from ..report.details import commit_label, done_as
from ..state import transitions
from ..state.job import Job
from ..state.journal import Journal
from ..state.records import Landing, WorkResult
from ..state.task import Story, Task
from ..state.work import Verdict, Work
from ..system.steps import pause, raise_if_interrupted, show_activity
from ..taskfile.job_files import JobFiles
from ..text import one_line, unique
from ..workspace.workspace import Workspace, WorkTree
from ..workspace.workspaces import Workspaces
from . import messages
from .commits import Draft, make_commit, move_to

_MOST_USERS_FILES = 200
_NO_COMMIT = Landing("", "")


class Behind:
    """The branch, the user's files or the task file have moved on, so the work has to catch up first."""


class Lander:
    """Tasks never land at the same time: one works in place alone, or is the first in the queue."""

    def __init__(self, journal: Journal, workspaces: Workspaces, job_files: JobFiles, checks: Checks) -> None:
        self._journal = journal
        self._job = journal.job
        self._workspaces = workspaces
        self._job_files = job_files
        self._checks = checks
        self.is_busy = False

    async def land(
        self, task: Task, workspace: Workspace, passed: Passed | None
    ) -> Landing | Behind | Refused | Passed:
        """Hooks that have `passed` this very work do not run again."""
        await self._job_files.undo_edits_in_place(task)
        while self._has_news:
            await pause(0.02)  # the loop takes them in, and interrupts this task if they are about it
        raise_if_interrupted()
        if self._job.landing:
            raise JobBlocked("An earlier commit was cut off. Resuming finishes it.")
        self.is_busy = True
        try:
            outcome = await self._move(task, workspace, passed)
            if isinstance(outcome, Landing):
                workspace.note_landed(outcome.commit or _work_of(task).commit)
                seen = workspace.uncommitted if _verdict_of(task).checks else ()
                self._job.users_files_seen = unique((*self._job.users_files_seen, *seen))[:_MOST_USERS_FILES]
                await self.complete(task, outcome)
            return outcome
        finally:
            self.is_busy = False

    @property
    def _has_news(self) -> bool:
        return not self._job.is_in_place and self._job_files.has_user_edits

    async def _move(
        self, task: Task, workspace: Workspace, passed: Passed | None
    ) -> Landing | Behind | Refused | Passed:
        workspaces, work = self._workspaces, _work_of(task)
        has_tick_to_commit = task.story.origin == "file" and bool(self._job_files.name)
        is_in_the_folder_already = work.is_in_place and not self._job.options.commit
        if is_in_the_folder_already or (task.awaits_follow_ups and not (work.paths or has_tick_to_commit)):
            return _NO_COMMIT
        landing, texts = Landing(work.commit, work.base), {}
        if branch := workspaces.branch:
            show_activity("committing")
            tip = await branch.refresh() if work.is_in_place else branch.tip
            if not (work.is_in_place or await workspace.is_same_tree(work.base, tip)):
                return Behind()
            assert isinstance(workspace, WorkTree)
            texts = await self._job_files.texts_for_task(task, _result_of(task))
            message = passed.message if passed else ""
            draft = Draft(work, message or messages.of_task(self._job, task, _result_of(task)), texts)
            made = await make_commit(workspaces, draft, tip, None if message else workspace, passed is not None)
            await self._job_files.undo_edits_in_place(task)
            if not isinstance(made, Landing) or self._has_news:
                return Behind() if isinstance(made, Landing) else made
            landing = made
        landing = landing._replace(task_id=task.id)
        return landing if await move_to(landing, texts, self._journal, workspaces, self._job_files) else Behind()

    async def complete(self, task: Task, landing: Landing) -> None:
        """Its work has arrived."""
        job, work, result, verdict = self._job, _work_of(task), _result_of(task), _verdict_of(task)
        await self._job_files.note_landed(task, result)
        self._workspaces.keep_dependencies_of(task)
        if landing.commit and job.options.commit:
            task.commits = (*task.commits, landing.commit)
            job.held_progress, job.branch_read_at = (), landing.commit
            if not task.awaits_follow_ups:
                task.commit, task.diff_stat = landing.commit, landing.diff_stat
        self._checks.take_over_results(task, verdict, landing.commit or work.base)
        transitions.land(task, result, verified=bool(verdict.passed) or work.reviewed)
        transitions.reopen_acceptance(job, is_mending=task.story.origin in ("gap", "follow_up", "repair"))
        task.flag(*verdict.flags)
        _note_changed_files(job, task, work)
        _add_follow_ups(job, task, result)
        task.work = job.landing = None
        self._journal.save()
        self._announce(task)
        await self._job_files.write_ticks()

    def _announce(self, task: Task) -> None:
        if task.status == "partial":
            state = "partly done, with follow-ups"
        else:
            state = done_as(task)
            self._journal.notify("task_completed", task_id=task.id, verified=task.verified, commit=task.commit or None)
        commit = f", {commit_label(task)}" if task.commit else ""
        self._journal.say(f"  {task.id} {state}{commit}", "good" if task.verified else "notice")


def _work_of(task: Task) -> Work:
    assert task.work
    return task.work


def _verdict_of(task: Task) -> Verdict:
    assert task.work and task.work.verdict
    return task.work.verdict


def _result_of(task: Task) -> WorkResult:
    assert task.work and task.work.result
    return task.work.result


def _note_changed_files(job: Job, task: Task, work: Work) -> None:
    if work.paths:
        task.has_changed_files = True
    if task.has_changed_files and task.story.parent_id:
        for parent in (other for other in job.tasks if other.id == task.story.parent_id):
            parent.has_changed_files = True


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
