"""The loop: it starts steps until there is nothing to do or a reason to stop. Sequential work is this with one slot."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Coroutine, Sequence
from pathlib import Path
from typing import Any, Callable

from ..errors import Interrupted, JobBlocked, RalphError
from ..git.repository import GitError
from ..state import schedule, transitions
from ..state.records import Request
from ..state.task import Task
from ..system import files
from ..system.steps import TICK_SECONDS, Step, current_step
from ..taskfile import editing
from ..text import one_line
from . import parking, steering
from .acceptance import accept
from .attempt import attempt_task
from .parts import Parts

MOST_FAILURES_IN_A_ROW = 3
_GATE = "gate"


class Loop:
    def __init__(self, parts: Parts, on_tick: Callable[[], None]) -> None:
        self._parts = parts
        self._journal = parts.journal
        self._job = parts.journal.job
        self._control = parts.control
        self._on_tick = on_tick
        self._checks = parts.checks
        self._in_flight: set[asyncio.Task[None]] = set()
        self._working: list[Task] = []
        self._has_tried_detected_checks = False
        self._reached_limit = ""
        self._announced: set[str] = set()

    async def run(self) -> None:
        try:
            await self._go_round()
        finally:
            # One step's error ends the call. The others are cut off as by a kill, and their own errors are no news.
            for step in self._in_flight:
                step.cancel()
            await asyncio.gather(*self._in_flight, return_exceptions=True)

    async def _go_round(self) -> None:
        while True:
            self._look_at_limits()
            is_ready = await self._obey_requests() and await self._follow_task_file()
            if is_ready and not self._control.stop_reason:
                await self._start_steps()
            self._parts.queue.give_up_unused_turn()
            if not (self._in_flight or is_ready or self._control.stop_reason):
                continue  # the task file is changing just now
            if not self._in_flight:
                self._control.halt(self._reached_limit or self._reason_to_stop_early())
                return
            ended, _ = await asyncio.wait(self._in_flight, timeout=TICK_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            for step in ended:
                step.result()  # a full disk or a bug ends the call
            self._in_flight -= ended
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
        return not self._only or all(task.finished for task in schedule.chosen(self._job, self._only))

    def _reason_to_stop_early(self) -> str:
        return "only" if self._has_done_the_chosen and self._job.remaining_task_count else ""

    def _look_at_limits(self) -> None:
        self._control.halt_if_out_of_time()
        if self._control.failures_in_a_row >= MOST_FAILURES_IN_A_ROW:
            self._control.halt("too_many_failures")

    async def _obey_requests(self) -> bool:
        """False while a request has to wait. Until then it stays on disk."""
        for request in self._journal.folder.receive_requests():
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
            if request.action == "skip" and request.task_id:
                parking.announce(self._journal, self._job.task(request.task_id))
            self._journal.save()
        return True

    async def _take_edit(self, request: Request) -> None:
        if request.id != self._job.last_edit_id:
            with steering.answering_edit(self._job, request):
                await self._parts.job_files.apply_edit(request)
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
        return self._end_steps(self._concerned_by(request) if control.steps else [])

    def _end_steps(self, subjects: Sequence[str | None]) -> bool:
        """Returns whether they have ended."""
        concerned = [step for step in self._control.steps if step.subject in subjects]
        for step in concerned:
            step.interrupt()
        return not (concerned or self._parts.lander.is_busy)

    def _concerned_by(self, request: Request) -> list[str | None]:
        if request.action == "redo":
            return [_GATE]
        if request.action == "edit":
            with contextlib.suppress(RalphError):  # it is refused when it is taken
                return [_GATE, *(task.id for task in editing.changed_tasks(self._job, request.original, request.text))]
        return [request.task_id]

    async def _put_away_settled(self) -> None:
        await parking.put_away_settled(self._journal, self._parts.workspaces)
        await self._parts.job_files.write_ticks()

    async def _follow_task_file(self) -> bool:
        """Takes in the user's edits, and gives them Ralph's. False while that has to wait."""
        if self._parts.lander.is_busy or (self._control.steps and self._job.is_in_place):
            return True
        return await self._parts.job_files.follow_user_edits(lambda tasks: self._end_steps([task.id for task in tasks]))

    async def _start_steps(self) -> None:
        job, steps = self._job, self._control.steps
        if len(steps) > len(self._working) or len(self._working) >= job.options.parallel:
            return  # planning, a gate and a wait have the job to themselves
        if not steps:
            await self._put_away_settled()
        if job.tasks and self._control.call.plan_only:
            self._control.halt("plan_only")
        elif self._start_first_checks():
            pass  # the planner is told how they stand, too
        elif not job.tasks:
            self._start("plan", self._make_plan())
        elif phase := job.current_phase:
            if not self._has_done_the_chosen:
                self._start_tasks(schedule.ready(job, phase, job.options.parallel > 1, self._only))
            if not steps and self._checks.is_gate_due(phase):
                self._start(_GATE, self._checks.run_gate(phase))
        elif job.is_acceptance_due and not steps:
            self._start(_GATE, accept(self._parts))

    def _start_first_checks(self) -> bool:
        if self._has_tried_detected_checks:
            return False
        self._has_tried_detected_checks = True
        if is_due := self._checks.is_rehearsal_due():
            self._start("checks", self._checks.rehearse())
        return is_due

    async def _make_plan(self) -> None:
        async with self._parts.workspaces.workspace_for(None) as (workspace, found):
            await self._parts.agents.plan(workspace, found)

    def _start_tasks(self, ready: list[Task]) -> None:
        self._reached_limit, job = "", self._job
        # Unfinished work in the user's folder goes on first, or not at all: nothing may build on it.
        if in_place := [task for task in job.tasks if task.work and task.work.is_in_place and not task.finished]:
            ready = [task for task in ready if task in in_place]
        for task in ready:
            if len(self._working) >= job.options.parallel or not self._start_task(task):
                return

    def _start_task(self, task: Task) -> bool:
        """False if it has to wait for an agent, or the call may start no more runs."""
        agents, agent = self._parts.agents, None
        if task.needs_agent:
            self._reached_limit = self._limit_on_runs()
            if self._reached_limit:
                return False
            agent = agents.available_for(task)
            if not agent:
                if not self._control.steps:
                    self._start("agent", agents.wait_for(task))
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
        if task.id not in self._announced:
            self._journal.say(
                f"Task {self._job.tasks.index(task) + 1} of {len(self._job.tasks)}: {task.label}", "heading"
            )
        self._announced.add(task.id)

    def _start(self, subject: str, work: Coroutine[Any, Any, object], task: Task | None = None) -> None:
        step = Step(subject, interrupted_at=self._control.own_step.interrupted_at)
        self._control.steps.append(step)
        self._in_flight.add(asyncio.create_task(self._run_step(step, work, task)))

    async def _run_step(self, step: Step, work: Coroutine[Any, Any, object], task: Task | None) -> None:
        current_step.set(step)
        await stopping_on_obstacles(self._parts, work)
        # Checks run the agent's code too.
        await stopping_on_obstacles(self._parts, self._parts.job_files.undo_edits_in_place(task))
        self._job.has_unchecked_edits &= not self._parts.job_files.is_as_seen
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
