"""One task's way through the merge queue.

While it waits, its slot shows the work on top of those ahead. The task's saved `Work` stays its own, so nothing is
lost if they do not land. Only the first in the queue takes what its slot shows for its work.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..state.task import Task
from ..state.work import Work
from ..workspace.slot import Slot
from .merge_queue import Placement
from .parts import Parts


class Passage:
    def __init__(self, parts: Parts, task: Task, slot: Slot) -> None:
        self._parts = parts
        self._queue = parts.queue
        self._task = task
        self._slot = slot
        self._shown: Work | None = None  # what the slot has instead of the task's own work
        self._is_spoiled = False  # checks or an error may have left something else there
        self._own_checks = task.gained_checks  # without those that came with the work ahead

    def __enter__(self) -> None:
        """However the attempt ends, the task leaves the queue."""

    def __exit__(self, *error: object) -> None:
        self._queue.leave(self._task)
        if self._shown:
            self._task.gained_checks = self._own_checks

    @property
    def _work(self) -> Work:
        assert self._task.work
        return self._task.work

    async def try_claim(self) -> bool:
        """Checks new work on top of those ahead, which saves a round. False if it has to be checked by itself."""
        queue, task = self._queue, self._task
        await self._parts.workspaces.target.refresh()
        queue.join(task)
        while self._work.stage == "claimed":
            placement = await queue.placement_of(task)
            if await self._is_in_place(placement):
                return False  # it stays in the queue, and others build on it meanwhile
            if placement.state == "conflicts" or (placement.state == "failed" and queue.is_sure_of_those_ahead(task)):
                queue.leave(task)
                await self._show_own_work()
                return False
            if placement.state == "unchecked":
                await self._check(placement)
            else:
                await queue.wait_for_a_change(task)
        return True

    async def reach_the_tip(self) -> Sequence[str]:
        """Waits for the task's turn, and puts its work on the branch's tip. Returns the paths that conflict, if any."""
        placement = await self._reach_the_front()
        if placement.conflicts or await self._is_in_place(placement):
            return placement.conflicts
        await self._take_as_own(await self._show(placement.work, placement.layers))
        return ()

    async def _reach_the_front(self) -> Placement:
        """Meanwhile the work is checked on each tree that it may come to stand on."""
        queue, task = self._queue, self._task
        queue.join(task)
        while True:
            placement = await queue.placement_of(task)
            if queue.is_first(task):
                return placement
            if placement.state == "unchecked":
                await self._check(placement)
            else:
                await queue.wait_for_a_change(task)

    async def _is_in_place(self, placement: Placement) -> bool:
        """Whether the slot has the task's own work, and that is what the placement is."""
        return not self._shown and await self._slot.is_same_tree(self._work.base, placement.onto)

    async def _check(self, placement: Placement) -> None:
        task, checks = self._task, self._parts.checks
        shown = self._as_it_stands(await self._show(placement.work, placement.layers))
        verdict = shown.verdict
        if not (verdict and await checks.still_holds(task, shown, self._slot)):
            self._shown, verdict = await checks.verify(task, shown, self._slot, "queued")
        if verdict.problem:
            placement.state, self._is_spoiled = "failed", True
        else:
            placement.state = "passed"
            task.work = replace(self._work, stage="approved", verdict=verdict)
            self._parts.journal.save()
        self._queue.look_again()

    async def _show(self, work: Work, layers: Sequence[str]) -> Work:
        task, slot = self._task, self._slot
        if not self._shown:
            self._own_checks = task.gained_checks
        elif not self._is_spoiled and await self._is_shown(work, self._shown):
            return self._shown
        self._shown, self._is_spoiled, task.gained_checks = work, True, self._own_checks
        await self._parts.workspaces.load(slot, work, task, layers)
        self._is_spoiled = False
        return work

    async def _is_shown(self, work: Work, shown: Work) -> bool:
        return shown.base == work.base and await self._slot.is_same_tree(shown.commit, work.commit)

    async def _show_own_work(self) -> None:
        if self._shown:
            await self._take_as_own(await self._show(self._work, self._parts.journal.job.dependency_layers))

    def _as_it_stands(self, shown: Work) -> Work:
        """With all that has been said of the task's work."""
        return replace(self._work, base=shown.base, commit=shown.commit, paths=shown.paths)

    async def _take_as_own(self, shown: Work) -> None:
        self._task.work = await self._parts.workspaces.hold(self._as_it_stands(shown), self._slot.owner)
        self._parts.journal.save()
        self._shown = None
