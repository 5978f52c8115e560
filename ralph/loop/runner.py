"""A runner is the one process that works a job. It takes the job over, runs the loop, and writes the report."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Callable

from ..agents.roles import Agents
from ..agents.run import close_abandoned
from ..checks.job_checks import Checks
from ..errors import Interrupted, RalphError, stopped_by
from ..git import users_commits
from ..git.repository import index_lock_path
from ..report import announcements, documents
from ..state import schedule, transitions
from ..state.control import Control
from ..state.folder import job_folders
from ..state.job import Watcher
from ..state.journal import Journal
from ..state.records import Activity, Flag, Runner
from ..state.settings import Call
from ..state.store import Store
from ..system import files
from ..system.codec import encode
from ..system.command import GRACE_SECONDS, ProcessId
from ..system.executor import Executor
from ..system.files import FolderLock
from ..system.host import processes, programs
from ..system.steps import TICK_SECONDS, current_step
from ..taskfile.job_files import open_job_files
from ..taskfile.project_files import ProjectFiles
from ..verify.detect import detect
from ..workspace.secrets import find_secrets
from ..workspace.workspaces import open_workspaces
from . import job_branch, migrate_work, recovery
from .commits import Draft, revert_message
from .job_lock import LockedJob, end_leftovers
from .land import Lander
from .loop import Loop
from .wrappers import scratch_parent, wrapper_for

_PLAN_REFRESH_SECONDS = 1


def work(locked: LockedJob, call: Call, watcher: Watcher, on_start: Callable[[str], None]) -> int:
    """Works the job. Returns the signal that ended the call, or 0. `on_start` gets the notice on the checkout."""
    with programs.staying_awake():
        return asyncio.run(_Runner(locked, call, watcher, owns_process=True).work(on_start))


def clean_up(locked: LockedJob, watcher: Watcher) -> None:
    """Recovers from a killed runner, without working the job."""
    asyncio.run(_Runner(locked, Call(), watcher, owns_process=False).clean_up())


def revert(locked: LockedJob, task_id: str, watcher: Watcher) -> None:
    """Takes the task's work out of the branch in a new commit."""
    if refusal := asyncio.run(_Runner(locked, Call(), watcher, owns_process=False).revert(task_id)):
        raise refusal


class _Runner:
    def __init__(self, locked: LockedJob, call: Call, watcher: Watcher, owns_process: bool) -> None:
        """`owns_process` is false in a thread of the MCP server, whose other children are not the runner's."""
        self._locked = locked
        self._folder = folder = locked.folder
        self._repository = repository = locked.repository
        self._watcher = watcher
        self._process = processes.identify(os.getpid()) or ProcessId(os.getpid(), "")
        self._has_begun = False
        self._ticked_at = self._plan_written_at = 0.0
        for other in job_folders(folder.state):
            if not other.live_runner():
                end_leftovers(other)
        with folder.editing():
            self._job_lock = FolderLock(folder.path)
            self._dead = folder.last_runner()  # the runner before this one, if it was killed
            self._job = job = folder.load()
        self._root = repository.root if repository else Path(job.workspace_path)
        adopts_orphans = owns_process and not job.options.launcher  # A launcher's daemons are not Ralph's to end.
        index_lock = index_lock_path(repository) if repository else None
        self._executor = Executor(scratch_parent(job.options, self._root), adopts_orphans, index_lock)
        self._store = Store(folder, self._job_lock)
        secrets = find_secrets(Path(job.workspace_path), repository)
        self._journal = Journal(job, self._store, watcher, self._executor, secrets)
        self._control = Control(call, self._journal)

    async def _open(self) -> None:
        """Makes the five objects that do the work. Each gets only those that are made before it."""
        journal, control, executor = self._journal, self._control, self._executor
        executor.wrapper = wrapper_for(self._job, self._repository, executor.scratch, self._warn)
        paths = ProjectFiles(self._job, self._root)
        if self._job.older_work is not None and not self._repository:
            migrate_work.take_over_store(self._root, self._job.key)
        workspaces = await open_workspaces(journal, executor, self._repository, paths.is_ralphs, paths.always_protected)
        self._workspaces = workspaces
        self._job_files = await open_job_files(journal, paths, workspaces)
        self._checks = Checks(journal, control, executor, paths, workspaces)
        self._agents = Agents(journal, control, executor, self._job_files, self._checks)
        self._lander = Lander(journal, control, workspaces, self._job_files, self._checks)

    def _warn(self, text: str) -> None:
        self._journal.flag(None, Flag(text))

    # A call of `run` or `resume`

    async def work(self, on_start: Callable[[str], None]) -> int:
        journal, control = self._journal, self._control
        control.listen()
        async with self._taking_over():
            self._job.refuse_if_over()
            self._job.blocked_reason = None
            checkout_notice = ""
            with control.blocking_on_obstacles():
                await self._begin()
                checkout_notice = await self._introduce()
            on_start(checkout_notice)
            loop = Loop(journal, control, self._workspaces, self._job_files, self._agents, self._checks, self._lander)
            with control.blocking_on_obstacles():
                await loop.run(self._tick)
            await self._end()
        return control.signal

    async def _begin(self) -> None:
        job, control, repository = self._job, self._control, self._repository
        self._store.hide_from_git()
        if self._dead:
            self._journal.say("The last runner did not end cleanly. Ralph goes on from what it left.", "notice")
        await self._recover()
        if self._dead:
            transitions.make_resumable(job)
            self._journal.save()
        await self._enter_branch()
        if branch := self._workspaces.branch:
            job_branch.notice_users_commits(self._journal, branch)
        if repository:
            users_commits.notice_lag(job, repository)
        control.call = control.call._replace(only=[job.task(name).id for name in control.call.only])
        if guidance_notice := self._job_files.paths.load_guidance():
            self._journal.say(guidance_notice, "notice")
        self._has_begun = True
        self._job_files.archive_previous_job()
        transitions.reopen_for_call(job, schedule.chosen(job, control.call.only), control.call.retry)
        transitions.start_job(job)
        self._store.keep_spares_in((repository.folder / "ralph" if repository else self._executor.scratch) / "spares")
        self._journal.save()

    async def _recover(self) -> None:
        """Puts right what a killed runner has left. After a clean end there is nothing to do."""
        job, journal, dead = self._job, self._journal, self._dead
        if dead and job.options.launcher:
            await asyncio.sleep(GRACE_SECONDS + 1)  # The other side may still be ending what that runner began.
        if dead:
            self._remove_temporaries()
        was_running = next((task for task in job.tasks if task.status == "running"), None)
        close_abandoned(journal)
        if job.older_work is not None and self._workspaces.sees_changes:
            await migrate_work.take_over_work(journal, self._workspaces, job.older_work)
        await recovery.drop_what_is_untrue(journal, self._workspaces)
        await recovery.bring_work_to_rest(journal, self._workspaces, self._lander)
        await self._job_files.undo_edits_in_place(was_running)
        if dead and self._folder.is_home_of(dead) and Path(dead.scratch).name.startswith(f"ralph-{dead.token[:8]}"):
            files.remove_folder(Path(dead.scratch))

    def _remove_temporaries(self) -> None:
        folder = self._folder
        files.remove_temporaries(folder.path, folder.path / "validations", *map(folder.run, self._job.open_runs))
        if task_file := self._job_files.paths.task_file:
            files.remove_temporaries(task_file.parent, task_file.parent / "logs")

    async def _enter_branch(self) -> None:
        """Gets onto the job's branch, and takes in what the user has changed in the task file."""
        if self._workspaces.branch:
            await job_branch.enter(self._job, self._workspaces.branch, self._job_files)
            await self._workspaces.inherit_dependencies()
        await self._job_files.undo_edits_in_place(None)
        self._job.has_unchecked_edits = False
        await self._job_files.take_user_edits()

    async def _introduce(self) -> str:
        """Says what this call is going to do. Returns what it has said about the checkout."""
        job, on_checkout = self._job, ""
        if job.is_in_place:
            on_checkout = announcements.on_working_in_place(self._repository is not None)
        elif self._workspaces.branch:
            on_checkout = announcements.on_uncommitted(*await self._workspaces.checkout.uncommitted())
        detected = [check.label for check in detect(Path(job.workspace_path), job.options)]
        self._journal.say(announcements.introduction(job, detected))
        for notice in filter(None, (on_checkout, job.branch_notice, *job.notices, *announcements.warnings(job))):
            self._journal.say(notice, "notice")
        return on_checkout

    def _tick(self) -> None:
        """Shows progress, and undoes what an agent has done to the job's folder."""
        now = time.monotonic()
        if now - self._ticked_at >= TICK_SECONDS / 2:
            self._ticked_at = now
            self._store.repair()
            self._watcher.tick(self._job, self._publish(self._lander.queue.task_ids))
        if now - self._plan_written_at >= _PLAN_REFRESH_SECONDS:
            self._plan_written_at = now
            self._store.hold(self._folder.path / "plan.md", documents.plan(self._job))

    def _publish(self, queue: tuple[str, ...]) -> Runner:
        """Tells other processes, through runner.json, who this runner is and what it is doing."""
        control = self._control
        runner = Runner(
            process=self._process,
            token=self._executor.token,
            scratch=str(self._executor.scratch),
            started_at=control.started_at,
            folder_id=self._job_lock.folder_id,
            children=self._executor.known,
            activities=tuple(Activity(step.subject, step.doing, step.slot) for step in control.steps if step.doing),
            waiting_until=control.waiting_until,
            queue=queue,
        )
        self._store.hold(self._folder.path / "runner.json", files.to_json(encode(runner)))
        return runner

    async def _end(self) -> None:
        job, journal, control = self._job, self._journal, self._control
        if self._has_begun:
            with control.blocking_on_obstacles():
                await recovery.bring_work_to_rest(journal, self._workspaces, self._lander)
        if self._has_begun and self._workspaces.branch:
            with control.blocking_on_obstacles():
                await job_branch.leave(journal, self._workspaces.branch, self._job_files, self._lander)
        transitions.end_call(job, control.stop_reason)
        self._store.repair()
        self._report_and_tidy()
        journal.notify("job_stopped", status=job.status, stop_reason=job.stop_reason, reason=job.blocked_reason)

    def _report_and_tidy(self) -> None:
        self._job_files.save_copy()
        documents.write_reports(self._store, self._job)
        with contextlib.suppress(RalphError, OSError):  # What is left behind is harmless.
            self._workspaces.tidy()

    # Runners that work no task

    async def clean_up(self) -> None:
        async with self._taking_over():
            with self._control.blocking_on_obstacles():
                await self._recover()
            transitions.lose_runner(self._job)
            self._report_and_tidy()

    async def revert(self, task_id: str) -> RalphError | None:
        """Returns a refusal instead of raising it, so that the runner still ends cleanly."""
        refusal = None
        async with self._taking_over():
            await self._recover()
            transitions.lose_runner(self._job)
            try:
                await self._revert(task_id)
            except RalphError as error:
                refusal = error
            self._report_and_tidy()
        return refusal

    async def _revert(self, task_id: str) -> None:
        job, branch = self._job, self._workspaces.branch
        assert branch
        job_branch.notice_users_commits(self._journal, branch)
        await job_branch.work_that_reverts(job, branch, job.task(task_id))  # A conflict must not switch the checkout.
        await self._enter_branch()
        task = job.task(task_id)
        work = await job_branch.work_that_reverts(job, branch, task)
        draft = Draft(work, work.base, revert_message(job, task), self._job_files.texts_for_revert(task))
        await self._lander.land_own(draft, reverted=task)
        await recovery.park_ended_tasks(self._journal, self._workspaces)
        job_branch.notice_users_commits(self._journal, branch)

    # Taking the job over, and letting it go

    @contextlib.asynccontextmanager
    async def _taking_over(self) -> AsyncIterator[None]:
        current_step.set(self._control.own_step)
        # Each child is waited for in a thread.
        threads = ThreadPoolExecutor(max_workers=self._job.options.parallel * 2 + 8)
        asyncio.get_running_loop().set_default_executor(threads)
        has_ended_cleanly = False
        try:
            with self._executor:
                self._publish(queue=())
                await self._open()
                yield
                has_ended_cleanly = True
                self._let_go(has_ended_cleanly)
                await self._journal.finish_notifying()
        except OSError as error:
            raise stopped_by(error) from error
        except Interrupted:
            raise RalphError("interrupted", "Ralph was stopped before it could begin.", 4) from None
        finally:
            if not has_ended_cleanly:
                self._let_go(has_ended_cleanly)

    def _let_go(self, has_ended_cleanly: bool) -> None:
        """If the call broke off, runner.json stays, so that the next call distrusts what an agent could edit."""
        self._store.drop_spares()
        with self._folder.editing():
            if has_ended_cleanly or not (self._dead or self._has_begun):
                self._store.release(self._folder.path / "runner.json")
            self._job_lock.release()
            self._locked.lock.release()
