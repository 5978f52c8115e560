"""Landing approved work: its commit, with its records, and what follows from that for the job."""

from __future__ import annotations

import time
from dataclasses import replace
from functools import partial

from ..checks.environment import project_environment
from ..model.errors import JobBlocked
from ..model.job import Job, Task
from ..model.records import Standing, WorkResult
from ..model.story import Story
from ..model.text import one_line, unique
from ..model.work import Verdict, Work
from ..reporting.summary import commit_label, done_as
from ..system.steps import raise_if_interrupted, show_activity
from ..workspace.base import Workspace
from ..workspace.fast_forward import Clash
from ..workspace.hooks import Refused
from ..workspace.landing import Behind, CommitSpec, Landed, Landing
from ..workspace.pool import Workspaces
from ..workspace.slot import Slot
from ..workspace.slot_landing import SlotLanding
from . import messages, parking, transitions
from .journal import Journal, layer_of
from .known_tests import KnownTests
from .notifications import Notifier
from .queue import MergeQueue
from .records import Records


class Lander:
    """Tasks never land at the same time: one works in the checkout alone, or is the first in the queue."""

    def __init__(
        self,
        journal: Journal,
        workspaces: Workspaces,
        queue: MergeQueue,
        records: Records,
        notifier: Notifier,
        known_tests: KnownTests,
    ) -> None:
        self._journal = journal
        self._job = journal.job
        self._workspaces = workspaces
        self._queue = queue
        self._records = records
        self._notifier = notifier
        self._known_tests = known_tests
        self._committing: Task | None = None  # stays set if an error cuts the landing off
        self.is_busy = False

    def was_cut_off(self, task: Task) -> bool:
        return self._committing is task

    async def land(
        self, task: Task, workspace: Workspace, skips_pre_commit_hook: bool
    ) -> Landed | Behind | Refused | Clash:
        raise_if_interrupted()
        if self._committing:
            raise JobBlocked(f"The commit of {self._committing.id} was cut off. Resuming finishes it.")
        self.is_busy = True
        try:
            outcome = await self._commit(task, workspace, skips_pre_commit_hook)
            if isinstance(outcome, Landed):
                self._complete(task, outcome, workspace)
        finally:
            self.is_busy = False
        if isinstance(outcome, Landed):
            await parking.release(self._journal, self._workspaces, task)
        return outcome

    async def _commit(
        self, task: Task, workspace: Workspace, skips_pre_commit_hook: bool
    ) -> Landed | Behind | Refused | Clash:
        assert task.work
        records, when = self._records, time.time()
        write_records = partial(records.write, task, _result_of(task), when)
        await records.take_in_edits(self._job, task)
        if not await self._needs_commit(task):
            if self._workspaces.checkout and not self._job.options.commit:
                await self._workspaces.checkout.note_landed(task.work)
            write_records()
            return Landed()
        show_activity("committing")
        checkout, spec = self._workspaces.required_checkout, await self._spec(task, skips_pre_commit_hook)
        work = task.work

        def before_moving(made: Landed) -> None:
            write_records()
            if not self._job.options.worktree:
                self._journal.owner(task).save(replace(work, location="moving"))

        self._committing = task
        with records.task_file.frozen():
            if isinstance(workspace, Slot):
                hooks_env = project_environment(workspace.folder, workspace.environment(for_agent=False))
                landing = SlotLanding(checkout, workspace, task.work, spec, hooks_env)
                outcome = await landing.run(await records.texts(task, _result_of(task), when), before_moving)
            else:
                outcome = await Landing(checkout, task.work, self._journal.owner(task), spec).run(write_records)
        if not isinstance(outcome, Landed):
            await records.withdraw(task)
            self._committing = None
        return outcome

    async def recover(self, task: Task) -> None:
        """For approved work whose landing may have been cut off: finishes it if its commit exists."""
        assert task.work
        landed = None
        if self._job.options.commit:
            checkout, owner = self._workspaces.required_checkout, self._journal.owner(task)
            landed = await Landing(checkout, task.work, owner, await self._spec(task)).recover()
        if landed:
            task.ticked = task.story.origin == "file" and _result_of(task).status == "completed"
            self._complete(task, landed, self._workspaces.main)
            await parking.release(self._journal, self._workspaces, task)
        else:
            await self._records.withdraw(task)
        self._committing = None

    async def _needs_commit(self, task: Task) -> bool:
        assert task.work
        if not self._job.options.commit:
            return False
        has_tick_to_commit = task.story.origin == "file" and bool(await self._records.tracked())
        return bool(task.work.paths) or has_tick_to_commit or not task.awaits_follow_ups

    async def _spec(self, task: Task, skips_pre_commit_hook: bool = False) -> CommitSpec:
        message = messages.of_task(self._job, task, _result_of(task))
        return CommitSpec(*message, list(await self._records.tracked()), skips_pre_commit_hook)

    def _complete(self, task: Task, landed: Landed, workspace: Workspace) -> None:
        work, result = task.work, _result_of(task)
        assert work and work.verdict
        if work.worktree and self._workspaces.layers.has(layer_of(task)):
            self._job.dependency_layers = unique((*self._job.dependency_layers, layer_of(task)))
        if landed.commit:
            task.commits = (*task.all_commits, landed.commit)
        if landed.commit and not task.awaits_follow_ups:
            task.commit, task.diff_stat = landed.commit, landed.diff_stat
        self._take_over_results(task, work.verdict, landed.commit or work.head)
        transitions.land(task, result, verified=bool(work.verdict.passed) or work.reviewed)
        task.flag(*work.verdict.flags)
        if landed.commit:
            self._job.held_progress = ()
        _note_changed_files(self._job, task, work)
        _share_gained_checks(self._job, task)
        _add_follow_ups(self._job, task, result)
        task.work = replace(work, stage="landed")
        self._journal.save()
        self._committing = None
        self._queue.leave(task)
        workspace.close()
        self._announce(task)

    def _take_over_results(self, task: Task, verdict: Verdict, head: str) -> None:
        job = self._job
        self._known_tests.adopt(Standing(head, verdict.commit, verdict.checks, verdict.results, verdict.users_files))
        owed_already = set(job.owed_tests)  # in the queue, it was checked with the new tests of those ahead
        task.owed_tests += tuple(test for test in verdict.owed if test not in owed_already)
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
