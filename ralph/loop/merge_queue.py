"""The merge queue: the order in which work from slots lands. Sequential work is a queue of one.

Each task's work is put on top of the tasks ahead of it, as if they had landed, so that all can be checked at the same
time. That is its *candidate*. A task whose candidate conflicts or fails keeps its place, but those behind it build on
the others alone. A task's saved `Work` stays its own until it is first, so nothing is lost if those ahead do not land.
The queue is only in memory: after a kill, each task joins it again.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ..checks.job_checks import Checks
from ..git.merge import stack
from ..git.trees import Trees
from ..state.journal import Journal
from ..state.task import Task
from ..state.work import Work
from ..system.steps import TICK_SECONDS, raise_if_interrupted, show_activity
from ..text import unique
from ..workspace.slot import Slot
from ..workspace.workspace import layer_of
from ..workspace.workspaces import Workspaces


@dataclass(eq=False)
class Candidate:
    """The tree that a task would leave the branch with. It stays the same object while that tree is the same."""

    onto: str  # the branch's tip, or the candidate of the last task ahead that is expected to land
    own: Work  # the task's work
    work: Work  # the same changes on top of `onto`
    conflicts: Sequence[str]
    layers: Sequence[str]  # of the dependencies that this tree needs
    state: Literal["unchecked", "passed", "failed", "conflicts"]


class MergeQueue:
    def __init__(self, journal: Journal, workspaces: Workspaces, checks: Checks) -> None:
        self._journal = journal
        self._workspaces = workspaces
        self._checks = checks
        self._line: dict[Task, Candidate | None] = {}  # first to last
        self._sent_back: Task | None = None
        self._is_out_of_date = False
        self._updating = asyncio.Lock()
        self._changed = asyncio.Event()

    @property
    def task_ids(self) -> tuple[str, ...]:
        return tuple(task.id for task in self._line)

    def entry_for(self, task: Task, slot: Slot) -> QueueEntry:
        return QueueEntry(self, task, slot, self._journal, self._workspaces, self._checks)

    def join(self, task: Task) -> None:
        """A task that is in the queue already keeps its place, with its work as it is now."""
        if task is self._sent_back:
            self._line, self._sent_back = {task: None, **self._line}, None
        self._line.setdefault(task, None)
        self.note_change()

    def leave(self, task: Task) -> None:
        if task in self._line:
            del self._line[task]
            self.note_change()

    def keep_first_place_for(self, task: Task) -> None:
        """Holds the others back while an agent reworks the task, which could otherwise be overtaken for ever."""
        self._sent_back = task

    def free_unused_first_place(self) -> None:
        if self._sent_back and self._sent_back.status != "running":
            self._sent_back = None
            self.note_change()

    def note_change(self) -> None:
        """Wakes the tasks that wait, because the branch, the line or a candidate's state has changed."""
        self._is_out_of_date = True
        self._changed.set()
        self._changed = asyncio.Event()

    def _ahead_of(self, task: Task) -> list[Task]:
        tasks = list(self._line)
        return tasks[: tasks.index(task)]

    def is_first(self, task: Task) -> bool:
        return not (self._ahead_of(task) or self._sent_back)

    def are_those_ahead_checked(self, task: Task) -> bool:
        candidates = (self._line[other] for other in self._ahead_of(task))
        return all(each and each.state != "unchecked" for each in candidates)

    async def wait_for_a_change(self, task: Task) -> None:
        ahead = [*filter(None, [self._sent_back]), *self._ahead_of(task)]
        show_activity(f"in the queue, behind {ahead[-1].id}" if ahead else "in the queue")
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._changed.wait(), TICK_SECONDS)
        raise_if_interrupted()

    async def candidate_of(self, task: Task) -> Candidate:
        async with self._updating:
            while self._is_out_of_date:
                self._is_out_of_date = False
                try:
                    await self._update_candidates()
                except BaseException:
                    self._is_out_of_date = True  # Another task's step has to finish the update.
                    raise
        candidate = self._line[task]
        assert candidate
        return candidate

    async def _update_candidates(self) -> None:
        line = [(task, task.work, layer_of(task)) for task in self._line if task.work]
        onto, layers = self._workspaces.target.tip, self._journal.job.dependency_layers
        for task, work, layer in line:
            candidate = await _candidate(self._workspaces.trees, work, onto, self._line.get(task))
            candidate.layers = unique((*layers, layer))
            if task in self._line:
                self._line[task] = candidate
            if candidate.state in ("unchecked", "passed"):
                onto, layers = candidate.work.commit, candidate.layers


async def _candidate(trees: Trees, work: Work, onto: str, earlier: Candidate | None) -> Candidate:
    if earlier and await trees.are_same(earlier.onto, onto):
        # The first task takes its candidate for its work, which then has the candidate's changes.
        known = [await trees.changes(each.base, each.commit) for each in (earlier.own, earlier.work)]
        if await trees.changes(work.base, work.commit) in known:
            earlier.own = work
            return earlier
    stacked, conflicts = await stack(trees, work, onto)
    return Candidate(onto, work, stacked, conflicts, layers=(), state="conflicts" if conflicts else "unchecked")


class QueueEntry:
    """One task's way through the queue. While it waits, its slot is loaded with its candidate, which is checked."""

    def __init__(
        self, queue: MergeQueue, task: Task, slot: Slot, journal: Journal, workspaces: Workspaces, checks: Checks
    ) -> None:
        self._queue = queue
        self._task = task
        self._slot = slot
        self._journal = journal
        self._workspaces = workspaces
        self._checks = checks
        self._loaded: Work | None = None  # what the slot has instead of the task's own work
        self._is_dirty = False  # Checks or an error may have left something else in the slot.
        self._own_checks = task.gained_checks  # without those that came with the work ahead

    @property
    def _work(self) -> Work:
        assert self._task.work
        return self._task.work

    async def check_behind_the_others(self) -> bool:
        """Checks new work as a candidate, which saves a run. Returns False if it has to be checked by itself."""
        queue, task = self._queue, self._task
        await self._workspaces.target.refresh()
        queue.join(task)
        while self._work.stage == "claimed":
            candidate = await queue.candidate_of(task)
            if await self._is_own_work(candidate):
                return False  # The task stays in the queue, and others build on it meanwhile.
            if candidate.state == "conflicts" or (candidate.state == "failed" and queue.are_those_ahead_checked(task)):
                queue.leave(task)
                if self._loaded:
                    await self._make_own(await self._load(self._work, self._journal.job.dependency_layers))
                return False
            await self._check_or_wait(candidate)
        return True

    async def wait_and_rebase(self) -> Sequence[str]:
        """Waits until the task is first, and puts its work on the branch's tip. Returns the paths that conflict."""
        self._queue.join(self._task)
        candidate = await self._queue.candidate_of(self._task)
        while not self._queue.is_first(self._task):
            await self._check_or_wait(candidate)
            candidate = await self._queue.candidate_of(self._task)
        if not (candidate.conflicts or await self._is_own_work(candidate)):
            await self._make_own(await self._load(candidate.work, candidate.layers))
        return candidate.conflicts

    def leave(self) -> None:
        self._queue.leave(self._task)
        if self._loaded:
            self._task.gained_checks = self._own_checks

    async def _is_own_work(self, candidate: Candidate) -> bool:
        """Says whether the slot has the task's own work, and the candidate is no different."""
        return not self._loaded and await self._slot.trees.are_same(self._work.base, candidate.onto)

    async def _check_or_wait(self, candidate: Candidate) -> None:
        task = self._task
        if candidate.state != "unchecked":
            await self._queue.wait_for_a_change(task)
            return
        loaded = self._with_commits_of(await self._load(candidate.work, candidate.layers))
        verdict = loaded.verdict
        if not (verdict and await self._checks.still_holds(task, loaded, self._slot)):
            self._loaded, verdict = await self._checks.verify(task, loaded, self._slot, "queued")
        if verdict.problem:
            candidate.state, self._is_dirty = "failed", True
        else:
            candidate.state = "passed"
            task.work = replace(self._work, stage="approved", verdict=verdict)
            self._journal.save()
        self._queue.note_change()

    async def _load(self, work: Work, layers: Sequence[str]) -> Work:
        """Loads the slot with that work, unless it has it already."""
        task, slot, loaded = self._task, self._slot, self._loaded
        if not loaded:
            self._own_checks = task.gained_checks
        elif not self._is_dirty and loaded.base == work.base and await slot.trees.are_same(loaded.commit, work.commit):
            return loaded
        self._loaded, self._is_dirty, task.gained_checks = work, True, self._own_checks
        await self._workspaces.load(slot, work, task, layers)
        self._is_dirty = False
        return work

    def _with_commits_of(self, loaded: Work) -> Work:
        return replace(self._work, base=loaded.base, commit=loaded.commit, paths=loaded.paths)

    async def _make_own(self, loaded: Work) -> None:
        self._task.work = await self._workspaces.hold(self._with_commits_of(loaded), self._slot.owner)
        self._journal.save()
        self._loaded = None
