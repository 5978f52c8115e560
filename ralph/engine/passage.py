"""One task's way through the merge queue.

While it waits, its slot shows the work on top of those ahead. The task's saved `Work` stays its own, as if parked, so
nothing is lost if they do not land. Only the first in the queue takes what its slot shows for its work.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..model.job import Task
from ..model.work import Work
from ..workspace.base import Owner
from ..workspace.slot import Slot
from .journal import layer_of
from .parts import Parts
from .queue import Placement


class Passage:
    def __init__(self, parts: Parts, task: Task, slot: Slot) -> None:
        self._parts = parts
        self._queue = parts.queue
        self._task = task
        self._slot = slot
        self._shown: Work | None = None  # what the slot has instead of the task's own work
        self._is_spoiled = False  # checks or an error may have left something else there
        self._own_checks = task.gained_checks  # without those that came with the work ahead
        self.has_moved = False  # the task's work is no longer on the commit on which it began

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
        self.has_moved = True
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
        return not self._shown and await self._slot.is_same_tree(self._work.head, placement.onto)

    async def _check(self, placement: Placement) -> None:
        task, verifier = self._task, self._parts.verifier
        shown = self._as_it_stands(await self._show(placement.work, placement.layers))
        verdict = shown.verdict
        if not (verdict and await verifier.still_holds(task, shown, self._slot)):
            self._shown, verdict = await verifier.verify(task, shown, self._slot, "queued")
        if verdict.problem:
            placement.state, self._is_spoiled = "failed", True
        else:
            placement.state = "passed"
            self._parts.journal.owner(task).save(replace(self._work, stage="approved", verdict=verdict))
        self._queue.look_again()

    async def _show(self, work: Work, layers: Sequence[str]) -> Work:
        if self._shown and not self._is_spoiled and await self._is_shown(work, self._shown):
            return self._shown
        in_slot = await self._start_afresh(self._shown, work.head) if self._shown else self._set_own_work_aside()
        await self._slot.add_layers(layers)
        self._shown = await self._slot.show(work, in_slot, self._unsaved_owner)
        self._is_spoiled = False
        return self._shown

    def _set_own_work_aside(self) -> Work:
        """Returns what the slot has."""
        own = self._work
        self._own_checks = self._task.gained_checks
        self._slot.owner.save(replace(own, location="parked"))
        self._shown, self._is_spoiled = own, True
        return own

    async def _start_afresh(self, shown: Work, commit: str) -> Work:
        """What was built or installed for work that has dropped out must not help the checks. Returns what is left."""
        self._task.gained_checks, self._is_spoiled = self._own_checks, True
        await self._slot.rescue(shown, self._parts.journal.owner(self._task))
        await self._parts.slots.load(self._slot, commit, self._task)
        return Work(commit, commit, commit)

    async def _is_shown(self, work: Work, shown: Work) -> bool:
        slot = self._slot
        is_on_the_same = shown.head == work.head
        return is_on_the_same and await slot.changes(work.base, work.commit) == await slot.changes(
            shown.base, shown.commit
        )

    @property
    def _unsaved_owner(self) -> Owner:
        owner = self._parts.journal.owner(self._task)
        return owner._replace(ref=self._slot.queued_ref, save=lambda work: None, layer="")

    async def _show_own_work(self) -> None:
        if self._shown:
            layers = [*self._parts.journal.job.dependency_layers, layer_of(self._task)]
            await self._take_as_own(await self._show(self._work, layers))

    def _as_it_stands(self, shown: Work) -> Work:
        """With all that has been said of the task's work."""
        return replace(
            self._work, head=shown.head, base=shown.base, commit=shown.commit, paths=shown.paths, location="worktree"
        )

    async def _take_as_own(self, shown: Work) -> None:
        slot = self._slot
        slot.owner = self._parts.journal.owner(self._task)
        slot.owner.save(await slot.hold(self._as_it_stands(shown)))
        self._shown = None
