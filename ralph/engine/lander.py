"""Landing approved work, one task at a time: the tick, the entry in progress.txt, the commit, and what follows."""

from __future__ import annotations

import asyncio
import contextlib
import textwrap
from collections.abc import AsyncIterator
from dataclasses import replace

from ..model.errors import Interrupted
from ..model.job import Job, Task
from ..model.records import Standing, WorkResult
from ..model.story import Story
from ..model.text import one_line, unique
from ..model.work import Verdict, Work
from ..reporting.summary import commit_label, done_as
from ..system.steps import raise_if_interrupted, show_activity
from ..workspace.base import Workspace
from ..workspace.hooks import Refused
from ..workspace.landing import Behind, Clash, CommitSpec, Landed, Landing
from ..workspace.pool import Workspaces
from . import parking, transitions
from .journal import Journal
from .known_tests import KnownTests
from .notifications import Notifier
from .progress_log import ProgressLog
from .task_file import TaskFileKeeper


class Queue:
    def __init__(
        self,
        journal: Journal,
        workspaces: Workspaces,
        task_file: TaskFileKeeper,
        progress: ProgressLog,
        notifier: Notifier,
        known_tests: KnownTests,
    ) -> None:
        self._journal = journal
        self._job = journal.job
        self._workspaces = workspaces
        self._task_file = task_file
        self._progress = progress
        self._notifier = notifier
        self._known_tests = known_tests
        self._turn = asyncio.Lock()
        self._committing: Task | None = None  # stays set if an error cuts the landing off
        self._tracked_files: list[str] | None = None

    @property
    def is_busy(self) -> bool:
        return self._turn.locked()

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        show_activity("waiting for its turn to land")
        async with self._turn:
            raise_if_interrupted()
            if self._committing:
                raise Interrupted  # the checkout holds half a landing, and the job is about to stop
            yield

    def was_cut_off(self, task: Task) -> bool:
        return self._committing is task

    async def is_behind(self, work: Work) -> bool:
        """Whether other work has landed since this began. In the checkout, only `land` can tell for sure."""
        return work.location == "worktree" and await self._workspaces.required_checkout.tip() != work.head

    async def land(
        self, task: Task, workspace: Workspace, skips_pre_commit_hook: bool
    ) -> Landed | Behind | Refused | Clash:
        await self._task_file.undo_edits(task)
        if not await self._needs_commit(task):
            if task.work and self._workspaces.checkout and not self._job.options.commit:
                await self._workspaces.checkout.note_landed(task.work)
            self._write_records(task)
            await self._complete(task, Landed(), workspace)
            return Landed()
        show_activity("committing")
        landing = await self._landing(task, skips_pre_commit_hook)
        self._committing = task
        with self._task_file.frozen():
            outcome = await landing.run(lambda: self._write_records(task))
        if isinstance(outcome, Landed):
            await self._complete(task, outcome, workspace)
        else:
            await self._withdraw_records(task)
            self._committing = None
        return outcome

    async def recover(self, task: Task) -> None:
        """For approved work whose landing may have been cut off: finishes it if its commit exists."""
        landed = await (await self._landing(task)).recover() if self._job.options.commit else None
        if landed:
            task.ticked = task.story.origin == "file" and _result_of(task).status == "completed"
            await self._complete(task, landed, self._workspaces.main)
        else:
            await self._withdraw_records(task)
        self._committing = None

    async def _needs_commit(self, task: Task) -> bool:
        assert task.work
        if not self._job.options.commit:
            return False
        has_tick_to_commit = task.story.origin == "file" and bool(await self._ralphs_tracked_files())
        return bool(task.work.paths) or has_tick_to_commit or not task.awaits_follow_ups

    async def _ralphs_tracked_files(self) -> list[str]:
        """A task file that git tracks is committed with each task, and so is the progress.txt beside it."""
        if self._tracked_files is None:
            checkout, task_file, paths = self._workspaces.required_checkout, self._task_file.path, []
            if task_file and await checkout.tracks(task_file):
                paths.append(task_file)
                if self._progress.path.parent == task_file.parent and not await checkout.ignores(self._progress.path):
                    paths.append(self._progress.path)
            self._tracked_files = [checkout.git.repository.relative(path) for path in paths]
        return self._tracked_files

    async def _landing(self, task: Task, skips_pre_commit_hook: bool = False) -> Landing:
        assert task.work
        # A partial task's work has its commit already, so closing it only records the tick.
        subject = f"chore: close {task.id}" if task.awaits_follow_ups else f"feat: {task.label}"
        body = textwrap.fill(one_line(_result_of(task).summary, 2000), 72)
        trailers = [f"Ralph-Job: {self._job.id}", f"Ralph-Task: {task.id}", f"Ralph-Run: {task.runs[-1]}"]
        message = "\n\n".join((subject, body, "\n".join(trailers)))
        spec = CommitSpec(message, trailers, await self._ralphs_tracked_files(), skips_pre_commit_hook)
        return Landing(self._workspaces.required_checkout, task.work, self._journal.owner(task), spec)

    def _write_records(self, task: Task) -> None:
        result = _result_of(task)
        self._progress.add_entry(task, result.status, result)
        self._task_file.set_tick(task, result.status == "completed")

    async def _withdraw_records(self, task: Task) -> None:
        if await self._workspaces.is_off_branch():
            task.ticked = False
        else:
            self._progress.withdraw_entry(task)
            self._task_file.set_tick(task, False)

    async def _complete(self, task: Task, landed: Landed, workspace: Workspace) -> None:
        work, result = task.work, _result_of(task)
        assert work and work.verdict
        if landed.commit and not task.awaits_follow_ups:
            task.commit, task.diff_stat = landed.commit, landed.diff_stat
        self._take_over_results(task, work.verdict, landed.commit or work.head)
        transitions.land(task, result, verified=bool(work.verdict.passed) or work.reviewed)
        task.flag(*work.verdict.flags)
        _note_changed_files(self._job, task, work)
        _share_gained_checks(self._job, task)
        _add_follow_ups(self._job, task, result)
        task.work = replace(work, stage="landed")
        self._journal.save()
        self._committing = None
        workspace.close()
        self._announce(task)
        await parking.release(self._journal, self._workspaces, task)

    def _take_over_results(self, task: Task, verdict: Verdict, head: str) -> None:
        job = self._job
        self._known_tests.adopt(Standing(head, verdict.commit, verdict.checks, verdict.results, verdict.users_files))
        task.owed_tests = unique((*task.owed_tests, *verdict.owed))
        task.proof = verdict.proof or task.proof
        if verdict.checks and job.options.commit:
            job.users_files_seen = unique((*job.users_files_seen, *verdict.users_files))

    def _announce(self, task: Task) -> None:
        if task.status == "partial":
            state = "partly done, with follow-ups"
        else:
            state = done_as(task)
            self._notifier.send("task_completed", task_id=task.id, verified=task.verified, commit=task.commit or None)
        commit = f", {commit_label(task)}" if task.commit else ""
        self._journal.say(f"  {task.id} {state}{commit}", "good" if task.verified else "notice")


def _result_of(task: Task) -> WorkResult:
    assert task.work and task.work.result
    return task.work.result


def _note_changed_files(job: Job, task: Task, work: Work) -> None:
    if work.paths:
        task.has_changed_files = True
    if task.has_changed_files and task.story.parent_id:
        for parent in (other for other in job.tasks if other.id == task.story.parent_id):
            parent.has_changed_files = True


def _share_gained_checks(job: Job, task: Task) -> None:
    """The project's checks that this task brought or turned green hold for all later ones."""
    detected = [check for check in (*job.detected_checks, *task.gained_checks) if check.detected_as]
    job.detected_checks = tuple({check.detected_as: check for check in detected}.values())
    task.gained_checks = ()


def _add_follow_ups(job: Job, task: Task, result: WorkResult) -> None:
    wanted = unique(result.follow_up_tasks)
    for text in wanted[: job.spare_tasks]:
        title = one_line(text)
        story = Story(
            id=job.free_task_id(),
            title=title,
            phase_id=task.story.phase_id,
            origin="follow_up",
            parent_id=task.id,
            description="" if text == title else text,
            priority=task.story.priority,
            wave=task.story.wave,
        )
        job.tasks.append(Task(story))
    job.refused_tasks = unique((*job.refused_tasks, *wanted[job.spare_tasks :]))
    job.spare_tasks = max(0, job.spare_tasks - len(wanted))
