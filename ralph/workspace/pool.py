"""All the workspaces of one job: the project's own folder, and the slots."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ..model.job import Job
from ..model.settings import Options
from ..model.work import Work
from ..system import files
from ..system.executor import Executor
from ..system.git import Git
from ..system.repository import Repository, git_program
from . import folder as plain
from . import git_locks
from .base import Owner, Rules, Workspace
from .checkout import Checkout
from .dependencies import Layers
from .lasting import lasting_folder
from .slots import SlotPool
from .untouched import UntouchedCheckout


class Workspaces:
    def __init__(self, main: Checkout | plain.UnwatchedFolder, rules: Rules) -> None:
        self.main: Workspace = main
        self.checkout = main if isinstance(main, Checkout) else None
        self.untouched_checkout = main if isinstance(main, UntouchedCheckout) else None
        self.slots = SlotPool(self.checkout) if self.checkout else None
        self._rules = rules

    @classmethod
    async def find(
        cls, folder: Path, repository: Repository | None, executor: Executor, rules: Rules, options: Options
    ) -> Workspaces:
        """Chooses the kind of workspace that the project's folder is."""
        timeout = options.check_timeout
        if repository:
            kind = UntouchedCheckout if options.worktree else Checkout
            checkout = kind(
                await Git(repository, executor, timeout).configured(), rules, options.branch if options.commit else ""
            )
            git_locks.remove_dead_runners_lock(repository)
            git_locks.remove_childrens_locks(repository, checkout.trace)
            for lock in repository.common.glob(f"{rules.ref_prefix}/**/*.lock"):
                files.unlink(lock)  # nobody but this job's runner writes these refs
            return cls(checkout, rules)
        if not git_program():
            return cls(plain.UnwatchedFolder(folder), rules)
        if not plain.is_small_enough_to_watch(folder):
            rules.say("This folder is too large to watch without git, so the guard and --protect are off.")
            return cls(plain.UnwatchedFolder(folder), rules)
        git = await Git(Repository(folder, folder, folder, ""), executor, timeout).configured()
        watched = plain.PlainFolder(git, lasting_folder(folder, "folders") / rules.job_key, rules)
        await watched.prepare()
        return cls(watched, rules)

    @property
    def required_checkout(self) -> Checkout:
        """For what only a job with commits does, which always has one."""
        assert self.checkout
        return self.checkout

    @property
    def has_history(self) -> bool:
        return self.checkout is not None and not isinstance(self.checkout, plain.PlainFolder)

    async def is_off_branch(self) -> bool:
        """Then the files on disk are another branch's, and not Ralph's to read or write."""
        return self.checkout is not None and await self.checkout.is_off_branch()

    @property
    def required_slots(self) -> SlotPool:
        assert self.slots
        return self.slots

    @cached_property
    def layers(self) -> Layers:
        return Layers(self.required_checkout.git, self._rules.job_key)

    async def park(self, work: Work, owner: Owner) -> Work:
        """Takes the work out of wherever it is. Its ref holds it."""
        if work.location in ("checkout", "moving"):
            work = await self.required_checkout.park(work, owner)
        work = replace(work, location="parked")
        owner.save(work)
        return await self._leave_slot(work, owner)

    async def _leave_slot(self, work: Work, owner: Owner) -> Work:
        if work.worktree:
            slot = self.required_slots.holding(work)
            await slot.rescue(work, owner)
            await self.required_slots.give_back(slot)
        return replace(work, worktree="")

    async def release(self, work: Work, owner: Owner) -> None:
        """For work that has landed, or that nobody needs any more."""
        if work.ref and self.checkout:
            await self.checkout.git.run("update-ref", "-d", work.ref)
        await self._leave_slot(work, owner)  # last, so that no saved state has two tasks in one slot

    async def remove_slots(self, dead_runners_token: str = "") -> None:
        if self.slots:
            await self.slots.remove_all(dead_runners_token or self._rules.job_key)

    async def clean_up(self, job: Job) -> None:
        if self.checkout:
            has_work = any(task.work and task.work.paths and task.is_in_a_workspace for task in job.tasks)
            await self.checkout.clean_up(has_work, job.over)
        if self.checkout and job.over and job.rehearsed is not None and not job.keeps_dependencies:
            files.remove_folder(self.layers.folder)

    def trim_traces(self) -> None:
        for workspace in (self.checkout, *self.required_slots.taken.values()) if self.checkout else ():
            workspace.trace.trim()
