"""The loop: it starts steps until there is nothing to do or a reason to stop. Sequential work is this with one slot."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, Callable

from ..model import order
from ..model.errors import Interrupted, JobBlocked, RalphError
from ..model.job import Task
from ..model.records import Request
from ..model.text import one_line
from ..state import requests
from ..system import files
from ..system.repository import GitError
from ..system.steps import TICK_SECONDS, Step, current_step
from . import editing, parking, steering, transitions
from .attempt import attempt_task
from .gates import Gates
from .parts import Parts
from .rehearsal import Rehearsal

MOST_FAILURES_IN_A_ROW = 3
_WAITING = "agent"
_GATE = "gate"


class Loop:
    def __init__(self, parts: Parts, on_tick: Callable[[], None]) -> None:
        self._parts = parts
        self._journal = parts.journal
        self._job = parts.journal.job
        self._control = parts.control
        self._on_tick = on_tick
        self._gates = Gates(parts)
        self._in_flight: set[asyncio.Task[None]] = set()
        self._working: list[Task] = []
        self._has_tried_detected_checks = False
        self._reached_limit = ""
        self._announced_task_id = ""

    async def run(self) -> None:
        while True:
            self._look_at_limits()
            if await self._obey_requests() and not self._control.stop_reason:
                await self._start_steps()
            if not self._in_flight:
                self._control.halt(self._reached_limit or self._reason_to_stop_early())
                return
            ended, self._in_flight = await asyncio.wait(
                self._in_flight, timeout=TICK_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
            for step in ended:
                step.result()  # a full disk or a bug ends the call
            self._on_tick()

    @property
    def _only(self) -> list[str]:
        """Without those that an edit has removed since the call began."""
        ids = {task.id for task in self._job.tasks}
        return [name for name in self._control.only if name in ids]

    @property
    def _has_done_the_chosen(self) -> bool:
        if not self._control.only:
            return False
        return not self._only or all(task.finished for task in order.chosen(self._job, self._only))

    def _reason_to_stop_early(self) -> str:
        return "only" if self._has_done_the_chosen and self._job.remaining_task_count else ""

    def _look_at_limits(self) -> None:
        self._control.look_at_the_clock()
        if self._control.failures_in_a_row >= MOST_FAILURES_IN_A_ROW:
            self._control.halt("too_many_failures")

    async def _obey_requests(self) -> bool:
        """False while a request has to wait. Until then it stays on disk."""
        for request in requests.receive(self._journal.folder):
            if not self._make_way_for(request):
                return False
            if request.action == "edit":
                await self._take_edit(request)
            else:
                steering.apply(self._job, request)
                words = filter(None, ["Got", request.action, request.task_id, one_line(request.text, 100)])
                self._journal.say(" ".join(words), "notice")
            if request.action in ("skip", "accept", "edit"):
                await self._put_away_settled()
            self._journal.save()
        return True

    async def _take_edit(self, request: Request) -> None:
        if request.id != self._job.last_edit_id:
            with steering.answering_edit(self._job, request):
                if self._job.options.tasks:
                    await self._parts.task_file.take_edit(request)
                else:
                    editing.take_plan(self._job, request)
            self._journal.say(self._job.edit_refusal or f"Got an edit of {editing.file_name(self._job)}", "notice")

    def _make_way_for(self, request: Request) -> bool:
        """A request takes effect only once the steps that it concerns have ended."""
        control = self._control
        if request.action == "stop":
            control.halt("stopped")
        if request.action == "cancel":
            control.halt("cancelled", at_once=True)
            return not control.steps
        if request.action in ("stop", "note"):
            return True
        subjects = self._concerned_by(request) if control.steps else []
        concerned = [step for step in control.steps if step.subject in subjects]
        for step in concerned:
            step.interrupt()
        return not (concerned or self._parts.lander.is_busy)

    def _concerned_by(self, request: Request) -> list[str | None]:
        if request.action == "redo":
            return [_GATE]
        if request.action == "edit":
            with contextlib.suppress(RalphError):  # it is refused when it is taken
                return [_GATE, *(task.id for task in editing.changed_tasks(self._job, request))]
        return [request.task_id]

    async def _put_away_settled(self) -> None:
        await parking.put_away_settled(self._journal, self._parts.workspaces)
        await self._parts.task_file.settle_ticks()

    async def _start_steps(self) -> None:
        job, steps = self._job, self._control.steps
        if len(steps) > len(self._working) or len(self._working) >= job.options.parallel:
            return  # planning, a gate and a wait have the job to themselves
        if not steps:
            await self._read_task_file()
        if job.tasks and self._control.call.plan_only:
            self._control.halt("plan_only")
        elif self._start_first_checks():
            pass  # the planner is told how they stand, too
        elif not job.tasks:
            self._start("plan", self._make_plan())
        elif phase := job.current_phase:
            if not self._has_done_the_chosen:
                await self._start_tasks(order.ready(job, phase, job.options.parallel > 1, self._only))
            if not steps and self._gates.is_due(phase):
                self._start(_GATE, self._gates.run(phase))

    async def _read_task_file(self) -> None:
        try:
            await self._parts.task_file.honour_edits()
        except RalphError:
            await self._parts.task_file.undo_edits(None)  # unreadable just now: go on with the last good version
        await self._put_away_settled()

    def _start_first_checks(self) -> bool:
        if self._has_tried_detected_checks:
            return False
        self._has_tried_detected_checks = True
        if self._job.options.uses_slots:
            rehearsal = Rehearsal(self._parts)
            if is_due := rehearsal.is_due:
                self._start("checks", rehearsal.run())
            return is_due
        starting_point, workspace = self._parts.starting_point, self._parts.workspaces.main
        if checks := starting_point.untried_checks(workspace):
            self._start("checks", starting_point.try_before_any_work(checks, workspace))
        return bool(checks)

    async def _make_plan(self) -> None:
        if self._job.options.worktree:
            async with self._parts.slots.borrowed() as slot:
                await self._parts.read_only_runs.make_plan(slot)
        else:
            await self._parts.read_only_runs.make_plan(self._parts.workspaces.main)

    async def _start_tasks(self, ready: list[Task]) -> None:
        self._reached_limit = ""
        if not self._job.options.commit and any(task.stuck and task.attempts for task in self._job.tasks):
            return  # its work cannot be parked, so nothing may build on it
        if ready and not self._working:
            await self._clear_checkout_for(ready[0])
        for task in ready:
            if not self._has_room_for(task):
                return
            # Tasks that were sent back go one at a time, or they would only collide with each other again.
            is_held_back = task.returns and not task.is_in_a_workspace and any(other.returns for other in self._working)
            if not is_held_back and not self._start_task(task):
                return

    async def _clear_checkout_for(self, next_task: Task) -> None:
        """Another task's work is still there if the user has since made it wait for something."""
        for task in self._job.tasks if self._job.options.commit else ():
            if task is not next_task and task.work and task.work.location == "checkout":
                await parking.park(self._journal, self._parts.workspaces, task)

    def _has_room_for(self, task: Task) -> bool:
        job = self._job
        if not self._working:
            return True
        return len(self._working) < job.options.parallel and all(map(job.works_in_a_slot, (task, *self._working)))

    def _start_task(self, task: Task) -> bool:
        """False if it has to wait for an agent, or the call may start no more runs."""
        agents, agent = self._parts.agents, None
        if task.needs_agent:
            self._reached_limit = self._limit_on_runs()
            if self._reached_limit:
                return False
            candidates = agents.for_task(task)
            agent = agents.pick(candidates)
            if not agent:
                if not self._control.steps:
                    self._start(_WAITING, agents.wait_for_one(candidates))
                return False
            self._control.iterations += 1
        self._announce(task)
        transitions.start(task)
        self._working.append(task)
        self._start(task.id, attempt_task(self._parts, task, agent), task)
        return True

    def _limit_on_runs(self) -> str:
        most = self._control.call.max_iterations
        if most is not None and self._control.iterations >= most:
            return "max_iterations"
        return "max_cost" if self._job.budget_is_spent else ""

    def _announce(self, task: Task) -> None:
        goes_on_in_its_slot = task.work is not None and task.work.location == "worktree"
        if self._announced_task_id != task.id and not goes_on_in_its_slot:
            begun = [other for other in self._job.tasks if other.status not in ("pending", "partial")]
            self._journal.say(f"Task {len(begun) + 1} of {len(self._job.tasks)}: {task.label}", "heading")
        self._announced_task_id = task.id

    def _start(self, subject: str, work: Coroutine[Any, Any, object], task: Task | None = None) -> None:
        step = Step(subject, interrupted_at=self._control.own_step.interrupted_at)
        self._control.steps.append(step)
        self._in_flight.add(asyncio.create_task(self._run_step(step, work, task)))

    async def _run_step(self, step: Step, work: Coroutine[Any, Any, object], task: Task | None) -> None:
        current_step.set(step)
        await stopping_on_obstacles(self._parts, work)
        # Checks run the agent's code too, so only after a wait is the task file known to be the user's.
        if task or step.subject != _WAITING:
            await stopping_on_obstacles(self._parts, self._parts.task_file.undo_edits(task))
        if task:
            transitions.pause(task)
            self._working.remove(task)
        self._control.steps.remove(step)
        if not (task and task.finished):  # a landing has just saved all that matters
            self._journal.save()


async def stopping_on_obstacles(parts: Parts, work: Coroutine[Any, Any, object]) -> None:
    """What only the user can mend blocks the job. Steps that are in flight still finish."""
    try:
        await work
    except Interrupted:
        pass
    except (JobBlocked, GitError) as obstacle:
        job = parts.journal.job
        files.raise_if_disk_is_full(Path(job.workspace_path), parts.journal.folder.path)
        job.blocked_reason = job.blocked_reason or str(obstacle)
        parts.control.halt("blocked")
