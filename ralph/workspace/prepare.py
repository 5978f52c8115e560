"""Getting a workspace ready: a slot with the work, the checkout's dependencies and those that tasks have added."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import JobBlocked
from ..state.folder import readable_jobs
from ..state.journal import Journal, layer_of
from ..state.records import Check, Landing
from ..state.task import Task
from ..state.work import Work
from ..system.steps import current_step, show_activity
from ..text import one_line, some, unique
from ..verify.run_checks import Checker
from .in_place import InPlace
from .slot import Slot
from .workspace import Workspace
from .workspaces import Workspaces


class Slots:
    def __init__(self, journal: Journal, workspaces: Workspaces | None, checker: Checker) -> None:
        self._journal = journal
        self._job = journal.job
        self._workspaces = workspaces
        self._checker = checker
        self._setup_needs_a_bare_slot = False

    @contextlib.asynccontextmanager
    async def workspace_for(self, task: Task | None) -> AsyncIterator[tuple[Workspace, Work]]:
        """With the task's work so far in it. Without a task it has what the next one would build on."""
        workspaces, work, owner = self._workspaces, task.work if task else None, self._journal.owner(task)
        self._job.has_unchecked_edits = self._job.is_in_place
        if not workspaces:
            folder = Workspace(Path(self._job.workspace_path))
            yield folder, await folder.open(work, owner)
        elif workspaces.in_place:
            yield workspaces.in_place, await self._open_in_place(workspaces, workspaces.in_place, task)
        else:
            tip = await workspaces.target.refresh()
            if work and work.stage == "working":  # an agent always goes on from the newest commit
                work = await workspaces.hold(await workspaces.bring_onto(work, tip, owner), owner)
            work = work or Work(tip, tip)
            with workspaces.slots.take(owner.ref) as slot:
                current_step.get().slot = slot.number if task else None
                await self.load(slot, work, task, self._job.dependency_layers)
                yield slot, work

    async def _open_in_place(self, workspaces: Workspaces, folder: InPlace, task: Task | None) -> Work:
        branch, owner = workspaces.branch, self._journal.owner(task)
        if branch and await branch.refresh() and not branch.is_checked_out:
            raise JobBlocked(f"Your folder has left the branch {branch.name}. Resuming goes back to it.")
        if task and task.work and not task.work.is_in_place:
            work = await workspaces.bring_onto(task.work, await folder.files.refresh(), owner)
            if not await folder.files.advance(Landing(work.commit, work.base)):
                raise JobBlocked(f"Files of yours are in the way of its earlier work on {some(work.paths)}.")
            task.work = replace(work, is_in_place=True)
            self._journal.save()
        return await folder.open(task.work if task else None, owner)

    async def load(self, slot: Slot, work: Work, task: Task | None, layers: Sequence[str]) -> None:
        """`layers` are those of the work that this work stands on."""
        assert self._workspaces
        show_activity("preparing its slot")
        owner, source = self._journal.owner(task), await self._workspaces.checkout.source()
        if not self._setup_needs_a_bare_slot:
            await slot.load(work, owner, source, await self._workspaces.slots.is_warm(slot, work, owner))
            await slot.furnish(source)
            if await self._set_up(slot, work, task):
                self._journal.say("  It is tried again in a slot without copies of your dependencies and submodules")
                self._setup_needs_a_bare_slot = True
        if self._setup_needs_a_bare_slot:
            # A command such as `ln -s ~/cache/node_modules` fails if what it makes is there already.
            await slot.load_bare(work, owner)
            if failure := await self._set_up(slot, work, task):
                raise JobBlocked(f"--setup-cmd failed in a slot: {failure} Mend it, or use `resume --in-place`.")
            await slot.furnish(source.without_what_is_in(slot.root))
        await asyncio.to_thread(slot.dependencies.add_layers, unique([*layers, *([layer_of(task)] if task else [])]))

    async def _set_up(self, slot: Slot, work: Work, task: Task | None) -> str:
        """Returns how it failed, if it did."""
        if not self._job.options.setup_cmd:
            return ""
        [run] = await self._checker.run_round(
            "setup", [Check(self._job.options.setup_cmd)], slot, subject=task.id if task else ""
        )
        await slot.take_stock(work)
        return "" if run.result.passed else one_line(run.result.output_tail[-400:], 400) or "(no output)"

    async def inherit_dependencies(self, workspaces: Workspaces, tip: str) -> None:
        """From earlier jobs on the same branch, until the user has merged that and so installed them too."""
        job = self._job
        if job.run_count or await workspaces.checkout.git.is_ancestor(tip, f"refs/heads/{job.base_branch}"):
            return
        earlier = [each for each in readable_jobs(self._journal.folder.state) if each.over]
        for other in sorted(earlier, key=lambda each: each.created_at):
            if other.options.branch == job.options.branch:
                names = [workspaces.layers.take_over(other.key, name) for name in other.dependency_layers]
                job.dependency_layers = unique((*job.dependency_layers, *filter(workspaces.layers.has, names)))
