"""All the workspaces of one job: the project's own folder, a worktree for each task of parallel work, and the slot."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ..model.job import Job
from ..model.work import Work
from ..system.executor import Executor
from ..system.git import Git
from ..system.repository import Repository, git_program
from . import folder as plain
from . import git_locks
from .base import Owner, Rules, Workspace
from .checkout import Checkout
from .git_workspace import GitWorkspace
from .lasting import lasting_folder
from .slot import Slot
from .worktree import Worktree


class Workspaces:
    def __init__(self, main: Checkout | plain.UnwatchedFolder, rules: Rules) -> None:
        self.main: Workspace = main
        self.checkout = main if isinstance(main, Checkout) else None
        self.slot = Slot(self.checkout) if self.checkout else None
        self._rules = rules
        self._worktrees: dict[str, Worktree] = {}

    @classmethod
    async def find(
        cls, folder: Path, repository: Repository | None, executor: Executor, rules: Rules, branch: str, timeout: float
    ) -> Workspaces:
        """Chooses the kind of workspace that the project's folder is."""
        if repository:
            checkout = Checkout(await Git(repository, executor, timeout).configured(), rules, branch)
            git_locks.remove_dead_runners_lock(repository)
            git_locks.remove_childrens_locks(repository, checkout.trace)
            for lock in repository.common.glob(f"{rules.ref_prefix}/**/*.lock"):
                lock.unlink()  # nobody but this job's runner writes these refs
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

    async def add_worktree(self) -> Worktree:
        worktree = await Worktree.create(self.required_checkout.git, await self.required_checkout.tip(), self._rules)
        self._worktrees[str(worktree.git.root)] = worktree
        return worktree

    def worktree_of(self, work: Work) -> Worktree:
        if work.worktree not in self._worktrees:
            self._worktrees[work.worktree] = Worktree(self.required_checkout.git, Path(work.worktree), self._rules)
        return self._worktrees[work.worktree]

    def holder_of(self, work: Work) -> GitWorkspace:
        return self.worktree_of(work) if work.location == "worktree" else self.required_checkout

    async def park(self, work: Work, owner: Owner) -> Work:
        """Takes the work out of wherever it is. Its ref holds it."""
        if work.location in ("checkout", "moving"):
            work = await self.required_checkout.park(work, owner)
        work = replace(work, location="parked")
        owner.save(work)
        return await self.remove_worktree(work, owner)

    async def remove_worktree(self, work: Work, owner: Owner) -> Work:
        if work.worktree:
            worktree = self.worktree_of(work)
            await worktree.rescue(work, owner)
            await worktree.remove()
            del self._worktrees[work.worktree]
        return replace(work, worktree="")

    async def release(self, work: Work, owner: Owner) -> None:
        """For work that has landed, or that nobody needs any more."""
        await self.remove_worktree(work, owner)
        if work.ref and self.checkout:
            await self.checkout.git.run("update-ref", "-d", work.ref)

    async def remove_idle_worktrees(self, dead_runners_token: str = "") -> None:
        """For when no task has work in one. Format 1 named them after the runner's token."""
        names = filter(None, [self._rules.job_key, dead_runners_token])
        for name in names if self.checkout else ():
            for worktree in list(Worktree.all_named(self.required_checkout.git, f"ralph-{name}-*", self._rules)):
                await worktree.remove()
        self._worktrees.clear()

    async def commits_between(self, old: str, new: str) -> set[str]:
        return set((await self.required_checkout.git.run("rev-list", f"{old}..{new}", "--")).split())

    async def clean_up(self, job: Job) -> None:
        if self.checkout:
            has_work = any(task.work and task.work.paths and task.is_in_a_workspace for task in job.tasks)
            await self.checkout.clean_up(has_work, job.over)

    def trim_traces(self) -> None:
        for workspace in filter(None, (self.checkout, *self._worktrees.values())):
            workspace.trace.trim()
