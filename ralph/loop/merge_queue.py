"""The merge queue: the order in which work from slots lands, and the tree that each task would leave the branch with.

Each task is placed on top of those ahead of it, as if they had landed, so that all can be checked at the same time. One
that conflicts or fails there keeps its turn, but those behind it are placed without it.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ..git.merge import stack
from ..git.trees import Trees
from ..state.job import Job
from ..state.task import Task
from ..state.work import Work
from ..system.steps import TICK_SECONDS, raise_if_interrupted, show_activity
from ..text import unique
from ..workspace.workspace import layer_of
from ..workspace.workspaces import Workspaces


@dataclass(eq=False)
class Placement:
    """It stays the same object for as long as it stands for the same tree."""

    onto: str  # the branch's tip, or the placement of the last task ahead that is expected to land
    own: Work  # the task's
    work: Work  # the changes of that on top of `onto`
    conflicts: Sequence[str]
    layers: Sequence[str]  # of the dependencies that this tree needs
    state: Literal["unchecked", "passed", "failed", "conflicts"]

    @property
    def is_expected_to_land(self) -> bool:
        return self.state in ("unchecked", "passed")


class MergeQueue:
    def __init__(self, job: Job, workspaces: Workspaces) -> None:
        self._job = job
        self._workspaces = workspaces
        self._line: dict[Task, Placement | None] = {}  # first to last
        self._sent_back: Task | None = None  # it keeps its turn while an agent works on it again
        self._is_out_of_date = False
        self._placing = asyncio.Lock()
        self._changed = asyncio.Event()

    @property
    def task_ids(self) -> tuple[str, ...]:
        return tuple(task.id for task in self._line)

    def join(self, task: Task) -> None:
        """One that is in it already keeps its turn, with its work as it is now."""
        if task is self._sent_back:
            self._line, self._sent_back = {task: None, **self._line}, None
        self._line.setdefault(task, None)
        self.look_again()

    def leave(self, task: Task) -> None:
        if task in self._line:
            del self._line[task]
            self.look_again()

    def keep_turn_for(self, task: Task) -> None:
        """Or a slow task would be overtaken, and sent back, again and again."""
        self._sent_back = task

    def give_up_unused_turn(self) -> None:
        if self._sent_back and self._sent_back.status != "running":
            self._sent_back = None
            self.look_again()

    def look_again(self) -> None:
        """For when the branch, the line, or what is expected of a task in it has changed."""
        self._is_out_of_date = True
        self._changed.set()
        self._changed = asyncio.Event()

    def _ahead_of(self, task: Task) -> list[Task]:
        tasks = list(self._line)
        return tasks[: tasks.index(task)]

    def is_first(self, task: Task) -> bool:
        return not (self._ahead_of(task) or self._sent_back)

    def is_sure_of_those_ahead(self, task: Task) -> bool:
        placements = (self._line[other] for other in self._ahead_of(task))
        return all(each and each.state != "unchecked" for each in placements)

    async def wait_for_a_change(self, task: Task) -> None:
        ahead = [*filter(None, [self._sent_back]), *self._ahead_of(task)]
        show_activity(f"in the queue, behind {ahead[-1].id}" if ahead else "in the queue")
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._changed.wait(), TICK_SECONDS)
        raise_if_interrupted()

    async def placement_of(self, task: Task) -> Placement:
        async with self._placing:
            while self._is_out_of_date:
                self._is_out_of_date = False
                try:
                    await self._place_all()
                except BaseException:
                    self._is_out_of_date = True  # another task's step has to finish it
                    raise
        placement = self._line[task]
        assert placement
        return placement

    async def _place_all(self) -> None:
        line = [(task, task.work, layer_of(task)) for task in self._line if task.work]
        onto, layers = self._workspaces.target.tip, self._job.dependency_layers
        for task, work, layer in line:
            placement = await _place(self._workspaces.trees, work, onto, self._line.get(task))
            placement.layers = unique((*layers, layer))
            if task in self._line:
                self._line[task] = placement
            if placement.is_expected_to_land:
                onto, layers = placement.work.commit, placement.layers


async def _place(trees: Trees, work: Work, onto: str, earlier: Placement | None) -> Placement:
    if earlier and await trees.are_same(earlier.onto, onto):
        # The first task takes its placement for its work, which then has that one's changes.
        known = [await trees.changes(each.base, each.commit) for each in (earlier.own, earlier.work)]
        if await trees.changes(work.base, work.commit) in known:
            earlier.own = work
            return earlier
    stacked, conflicts = await stack(trees, work, onto)
    return Placement(onto, work, stacked, conflicts, layers=(), state="conflicts" if conflicts else "unchecked")
