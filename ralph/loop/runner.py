"""A runner's life: taking a job over, working it, and leaving it in a state that says what happened."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Callable

from ..errors import Interrupted, RalphError, stopped_by
from ..git import users_commits
from ..git.repository import index_lock_path
from ..report import announcements, documents
from ..report.documents import write_reports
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
from ..system.executor import Executor, Watchdog
from ..system.files import FolderLock
from ..system.host import processes, programs
from ..system.steps import TICK_SECONDS, current_step
from ..verify.detect import detect
from ..workspace.secrets import find_secrets
from . import job_branch as branch
from . import recovery, steering
from . import revert as reverting
from .job_lock import LockedJob, end_leftovers
from .loop import Loop, stopping_on_obstacles
from .parts import Parts, assemble
from .wrappers import scratch_parent, wrapper_for


def work(locked: LockedJob, call: Call, watcher: Watcher, on_start: Callable[[], None]) -> int:
    """Works the job. Returns the signal that ended the call, or 0."""
    with programs.staying_awake():
        return asyncio.run(_Runner(locked, call, watcher, owns_process=True).work(on_start))


def clean_up(locked: LockedJob, watcher: Watcher) -> None:
    """Recovers from a killed runner and applies the waiting requests, without working the job."""
    asyncio.run(_Runner(locked, Call(), watcher, owns_process=False).clean_up())


def revert(locked: LockedJob, task_id: str, watcher: Watcher) -> None:
    asyncio.run(_Runner(locked, Call(), watcher, owns_process=False).revert(task_id))


class _Runner:
    def __init__(self, locked: LockedJob, call: Call, watcher: Watcher, owns_process: bool) -> None:
        """Without `owns_process`, it may be one thread of a server whose other children are not its own."""
        self._locked = locked
        self._watcher = watcher
        self._plan_written_at = 0.0
        self._token = os.urandom(8).hex()
        self._process = processes.identify(os.getpid()) or ProcessId(os.getpid(), "")
        self._has_begun = False
        self._ticked_at = 0.0
        folder = locked.folder
        for other in job_folders(folder.state):
            if not other.live_runner():
                end_leftovers(other)
        with folder.editing():
            self._job_lock = FolderLock(folder.path)
            self._dead = folder.last_runner()
            job = folder.load()
        root = locked.repository.root if locked.repository else Path(job.workspace_path)
        self._scratch = scratch_parent(job.options, root) / f"ralph-{self._token[:8]}"
        index_lock = index_lock_path(locked.repository) if locked.repository else None
        self._watchdog = Watchdog(self._token, self._scratch, index_lock)
        adopts_orphans = owns_process and not job.options.launcher  # those would be the launcher's own daemons
        self._executor = Executor(self._token, self._scratch, self._watchdog, adopts_orphans)
        secrets = find_secrets(Path(job.workspace_path))
        self._journal = Journal(job, Store(folder, self._job_lock), watcher, self._executor, secrets)
        self._control = Control(call, self._journal)
        self._executor.wrapper = wrapper_for(
            job, locked.repository, self._scratch, lambda text: self._journal.flag(None, Flag("other", text))
        )

    async def work(self, on_start: Callable[[], None]) -> int:
        self._control.listen()
        async with self._taking_over() as parts:
            self._journal.job.refuse_if_over()
            self._journal.job.blocked_reason = None
            await stopping_on_obstacles(parts, self._begin(parts))
            on_start()
            await stopping_on_obstacles(parts, Loop(parts, lambda: self._tick(parts)).run())
            await self._end(parts)
        return self._control.signal

    async def clean_up(self) -> None:
        async with self._taking_over() as parts:
            job = self._journal.job
            await stopping_on_obstacles(parts, self._recover(parts))
            transitions.lose_runner(job)
            parts.job_files.save_copy()
            for request in self._locked.folder.receive_requests():
                steering.apply_without_runner(job, self._journal.store, request)
                self._journal.save()
            self._tidy(parts)
            write_reports(self._journal.store, job)

    async def revert(self, task_id: str) -> None:
        refusal = None
        async with self._taking_over() as parts:
            job = self._journal.job
            was_cut_off = job.landing is not None and job.landing.is_revert and job.landing.task_id == task_id
            await self._recover(parts)
            transitions.lose_runner(job)
            try:
                branch.notice_commits(parts)
                if not (was_cut_off and job.task(task_id).is_reverted):
                    await reverting.plan(parts, job.task(task_id))  # a conflict is not even to switch the checkout
                    await branch.enter(parts)
                    await reverting.revert(parts, job.task(task_id))
                    branch.notice_commits(parts)
            except RalphError as error:
                refusal = error
            parts.job_files.save_copy()
            self._tidy(parts)
            write_reports(self._journal.store, job)
        if refusal:
            raise refusal

    @contextlib.asynccontextmanager
    async def _taking_over(self) -> AsyncIterator[Parts]:
        current_step.set(self._control.own_step)
        # Each child is waited for in a thread.
        threads = ThreadPoolExecutor(max_workers=self._journal.job.options.parallel * 2 + 8)
        asyncio.get_running_loop().set_default_executor(threads)
        is_whole = False
        try:
            self._scratch.mkdir(mode=0o700)
            self._publish(self._description())
            parts = await assemble(self._journal, self._control, self._executor, self._locked.repository)
            yield parts
            is_whole = True
            self._leave(is_whole)
            await self._journal.finish_notifying()
        except OSError as error:
            raise stopped_by(error) from error
        except Interrupted:
            raise RalphError("interrupted", "Ralph was stopped before it could begin.", 4) from None
        finally:
            self._executor.end_everything()
            if not is_whole:
                self._leave(is_whole)
            self._watchdog.dismiss()
            files.remove_folder(self._scratch)

    def _leave(self, is_whole: bool) -> None:
        """If the call broke off, runner.json stays, and the next call knows to distrust what an agent could edit."""
        self._journal.store.drop_spares()
        with self._locked.folder.editing():
            if is_whole or not (self._dead or self._has_begun):
                self._journal.store.release(self._locked.folder.path / "runner.json")
            self._job_lock.release()
            self._locked.lock.release()

    def _description(self, queue: tuple[str, ...] = ()) -> Runner:
        return Runner(
            process=self._process,
            token=self._token,
            scratch=str(self._scratch),
            started_at=self._control.started_at,
            folder_id=self._job_lock.folder_id,
            children=self._executor.known,
            activities=tuple(
                Activity(step.subject, step.doing, step.slot) for step in self._control.steps if step.doing
            ),
            waiting_until=self._control.waiting_until,
            queue=queue,
        )

    def _tick(self, parts: Parts) -> None:
        if time.monotonic() - self._ticked_at >= TICK_SECONDS / 2:
            self._ticked_at = time.monotonic()
            self._journal.store.repair()
            description = self._description(parts.queue.task_ids)
            self._publish(description)
            self._watcher.tick(self._journal.job, description)
        if time.monotonic() - self._plan_written_at >= 1:
            self._plan_written_at = time.monotonic()
            self._journal.store.hold(self._locked.folder.path / "plan.md", documents.plan(self._journal.job))

    def _publish(self, runner: Runner) -> None:
        self._journal.store.hold(self._locked.folder.path / "runner.json", files.to_json(encode(runner)))

    async def _recover(self, parts: Parts) -> None:
        folder, dead = self._locked.folder, self._dead
        if dead and self._journal.job.options.launcher:
            await asyncio.sleep(GRACE_SECONDS + 1)  # the other side may still be ending what that runner began
        if dead:
            run_folders = [folder.run(run_id) for run_id in self._journal.job.open_runs]
            files.remove_temporaries(folder.path, folder.path / "validations", *run_folders)
            if parts.files.task_file:
                files.remove_temporaries(parts.files.task_file.parent, parts.files.task_file.parent / "logs")
        await recovery.recover(parts)
        if dead and folder.is_home_of(dead) and Path(dead.scratch).name.startswith(f"ralph-{dead.token[:8]}"):
            files.remove_folder(Path(dead.scratch))

    async def _begin(self, parts: Parts) -> None:
        journal, job, repository = self._journal, self._journal.job, self._locked.repository
        journal.store.hide_from_git()
        if self._dead:
            journal.say("The last runner did not end cleanly. Ralph goes on from what it left.", "notice")
        await self._recover(parts)
        if self._dead:
            transitions.make_resumable(job)
            journal.save()
        await branch.enter(parts)
        branch.notice_commits(parts)
        if repository:
            users_commits.notice_lag(job, repository)
        self._control.only = [job.task(name).id for name in self._control.call.only]
        guidance_notice = parts.files.load_guidance()
        self._has_begun = True
        parts.job_files.archive_previous_job()
        transitions.reopen_for_call(job, schedule.chosen(job, self._control.only), self._control.call.retry)
        transitions.start_job(job)
        if job.is_in_place:
            job.checkout_notice = announcements.on_working_in_place(repository is not None)
        elif job.options.commit:
            job.checkout_notice = announcements.on_uncommitted(*await parts.branch.checkout.uncommitted())
        journal.store.keep_spares_in(repository.folder / "ralph/spares" if repository else self._scratch / "spares")
        journal.save()
        self._introduce(guidance_notice)

    def _introduce(self, guidance_notice: str) -> None:
        job = self._journal.job
        detected = [check.label for check in detect(Path(job.workspace_path), job.options)]
        self._journal.say(announcements.introduction(job, self._control.call, detected))
        for notice in filter(
            None, (guidance_notice, job.checkout_notice, job.branch_notice, *job.notices, *announcements.warnings(job))
        ):
            self._journal.say(notice, "notice")

    async def _end(self, parts: Parts) -> None:
        job, store = self._journal.job, self._journal.store
        if self._has_begun:
            await stopping_on_obstacles(parts, recovery.bring_work_to_rest(parts))
        if self._has_begun and job.options.commit:
            await stopping_on_obstacles(parts, branch.leave(parts))
        transitions.end_call(job, self._control.stop_reason)
        store.repair()
        parts.job_files.save_copy()
        write_reports(store, job)
        self._tidy(parts)
        self._journal.notify("job_stopped", status=job.status, stop_reason=job.stop_reason, reason=job.blocked_reason)

    def _tidy(self, parts: Parts) -> None:
        """What this leaves behind is harmless."""
        with contextlib.suppress(RalphError, OSError):
            parts.workspaces.tidy()
