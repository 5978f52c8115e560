"""Getting a slot ready for work: the branch's tip, the checkout's dependencies, and those that tasks have added."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator

from ..model.errors import JobBlocked
from ..model.job import Task
from ..model.records import Check, CheckResult
from ..model.text import one_line, unique
from ..state.folder import readable_jobs
from ..system.steps import current_step, show_activity
from ..workspace.base import Workspace
from ..workspace.pool import Workspaces
from ..workspace.slot import Slot, Source
from . import parking
from .journal import Journal, layer_of
from .rounds import Rounds


class Slots:
    def __init__(self, journal: Journal, workspaces: Workspaces, rounds: Rounds) -> None:
        self._journal = journal
        self._job = journal.job
        self._workspaces = workspaces
        self._rounds = rounds
        self._setup_needs_a_bare_slot = False

    @contextlib.asynccontextmanager
    async def workspace_for(self, task: Task) -> AsyncIterator[Workspace]:
        """A task keeps its slot from one attempt to the next, for as long as its work is there."""
        if not self._job.works_in_a_slot(task):
            await self.install_in_checkout()
            yield self._workspaces.main
            return
        pool = self._workspaces.required_slots
        if task.work and task.work.worktree and not task.is_in_a_workspace:
            await parking.park(self._journal, self._workspaces, task)
        slot = pool.holding(task.work) if task.work and task.work.worktree else await self._take(task)
        current_step.get().slot = slot.number
        try:
            yield slot
        finally:
            if not (task.work and task.work.worktree):
                await pool.give_back(slot)

    @contextlib.asynccontextmanager
    async def borrowed(self, commit: str = "") -> AsyncIterator[Slot]:
        """For what belongs to no task. Without a commit, it has the branch's tip."""
        slot = await self._take(None, commit)
        try:
            yield slot
        finally:
            await self._workspaces.required_slots.give_back(slot)

    async def _take(self, task: Task | None, commit: str = "") -> Slot:
        pool = self._workspaces.required_slots
        commit = commit or await self._workspaces.required_checkout.existing_tip()
        slot = await pool.take(commit)
        try:
            await self.load(slot, commit, task)
            await slot.add_layers([*self._job.dependency_layers, *([layer_of(task)] if task else [])])
        except BaseException:
            await pool.give_back(slot)
            raise
        return slot

    async def load(self, slot: Slot, commit: str, task: Task | None) -> None:
        """Without the layers."""
        show_activity("preparing its slot")
        checkout = self._workspaces.required_checkout
        source = Source(checkout.git.root, await checkout.list_unversioned())
        if not self._setup_needs_a_bare_slot:
            await slot.load(commit, source)
            if (await self._set_up(slot, task)).passed:
                return
            self._journal.say("  It is tried again in a slot without copies of your dependencies and submodules")
        # A command such as `ln -s ~/cache/node_modules` fails if what it makes is there already.
        await slot.load_bare(commit)
        setup = await self._set_up(slot, task)
        if not setup.passed:
            raise JobBlocked(f"--setup-cmd failed in a slot: {one_line(setup.output_tail[-400:], 400)}")
        self._setup_needs_a_bare_slot = True
        await slot.add_what_is_missing(source)

    async def _set_up(self, slot: Slot, task: Task | None) -> CheckResult:
        if not self._job.options.setup_cmd:
            return CheckResult("", passed=True)
        return (await self._rounds.run("setup", [Check(self._job.options.setup_cmd)], slot, task))[0].result

    async def inherit_dependencies(self) -> None:
        """From earlier jobs on the same branch, until the user has merged that and so installed them too."""
        job, checkout = self._job, self._workspaces.required_checkout
        if not job.options.worktree or job.run_count or await checkout.git.is_ancestor(await checkout.tip(), "HEAD"):
            return
        earlier = [each for each in readable_jobs(self._journal.folder.state) if each.over and each.keeps_dependencies]
        for other in sorted(earlier, key=lambda each: each.created_at):
            if other.options.branch == job.options.branch:
                names = [self._workspaces.layers.take_over(other.key, name) for name in other.dependency_layers]
                job.dependency_layers = unique((*job.dependency_layers, *filter(self._workspaces.layers.has, names)))

    async def install_in_checkout(self) -> None:
        """For work or checks that are about to run there. An agent that worked there would have installed them too."""
        if self._job.dependency_layers:
            self._journal.say("  The dependencies that tasks installed are copied to your checkout", "notice")
            root = self._workspaces.required_checkout.git.root
            for name in self._job.dependency_layers:
                await asyncio.to_thread(self._workspaces.layers.apply, name, root)
            self._job.dependency_layers = ()  # slots now get them from there
            self._journal.save()
