"""The loop starts steps until there is nothing to do, or a reason to stop.

A step is an attempt at a task, or something that has the job to itself: the rehearsal of the checks, planning, a gate,
the acceptance run or a wait. Sequential work is this same loop with one slot.
"""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Coroutine, Sequence
from dataclasses import replace
from typing import Any, Callable

from ..agents.clis import Agent
from ..agents.roles import Agents
from ..checks.job_checks import Checks
from ..errors import RalphError
from ..state import schedule, transitions
from ..state.control import Control
from ..state.journal import Journal
from ..state.records import Acceptance, Request
from ..state.task import Task
from ..state.transitions import Decision, Outcome
from ..state.work import Work
from ..system import files
from ..system.steps import TICK_SECONDS, Step, current_step
from ..taskfile import editing
from ..taskfile.job_files import JobFiles
from ..text import count, one_line
from ..workspace.workspaces import Workspaces
from . import recovery, steering
from .attempt import Attempt
from .land import Lander

_MOST_FAILURES_IN_A_ROW = 3
_MOST_TIMES_TO_MEND_GAPS = 2
_GATE = "gate"  # the subject of a gate's step, and of the acceptance run's


class Loop:
    def __init__(
        self,
        journal: Journal,
        control: Control,
        workspaces: Workspaces,
        job_files: JobFiles,
        agents: Agents,
        checks: Checks,
        lander: Lander,
    ) -> None:
        self._journal = journal
        self._job = journal.job
        self._control = control
        self._workspaces = workspaces
        self._job_files = job_files
        self._agents = agents
        self._checks = checks
        self._lander = lander
        self._in_flight: set[asyncio.Task[None]] = set()
        self._working: list[Task] = []
        self._announced: set[str] = set()
        self._has_rehearsed = False
        self._reached_limit = ""
        self._failures_in_a_row = 0

    async def run(self, on_tick: Callable[[], None]) -> None:
        try:
            while await self._start_what_is_due():
                await self._wait_for_a_step()
                on_tick()
            self._control.halt(self._reached_limit or self._reason_to_stop_early())
        finally:
            # One step's error ends the call. The others are cut off as by a kill, and their own errors are no news.
            for step in self._in_flight:
                step.cancel()
            await asyncio.gather(*self._in_flight, return_exceptions=True)

    async def _start_what_is_due(self) -> bool:
        """Returns False once the call is over."""
        self._control.halt_if_out_of_time()
        is_ready = await self._obey_requests() and await self._follow_task_file()
        if is_ready and not self._control.stop_reason:
            await self._start_steps()
        self._lander.queue.free_unused_first_place()  # A task that was sent back may not have started again.
        return bool(self._in_flight) or not (is_ready or self._control.stop_reason)

    async def _wait_for_a_step(self) -> None:
        if self._in_flight:
            ended, _ = await asyncio.wait(self._in_flight, timeout=TICK_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            for step in ended:
                step.result()  # A full disk or a bug ends the call.
            self._in_flight -= ended

    # What is next

    async def _start_steps(self) -> None:
        job, steps = self._job, self._control.steps
        has_job_wide_step = len(steps) > len(self._working)
        if has_job_wide_step or len(self._working) >= job.options.parallel:
            return
        if not steps:
            await self._put_away_ended_tasks()
        if job.tasks and self._control.call.plan_only:
            self._control.halt("plan_only")
        elif not self._has_rehearsed and self._checks.rehearsal.is_due():
            self._start("checks", self._checks.rehearsal.run())
        elif not job.tasks:
            self._start("plan", self._plan())
        elif phase := job.current_phase:
            if not self._has_done_the_chosen:
                self._start_tasks(schedule.ready(job, phase, job.options.parallel > 1, self._only))
            if not steps and self._checks.gates.is_due(phase):
                self._start(_GATE, self._checks.gates.run(phase))
        elif job.is_acceptance_due and not steps:
            self._start(_GATE, self._accept())
        self._has_rehearsed = True  # Only a call's first step can be the rehearsal.

    def _start_tasks(self, ready: list[Task]) -> None:
        self._reached_limit, job = "", self._job
        # Unfinished work in the user's folder goes on first, or not at all: nothing may build on it.
        if in_place := [task for task in job.tasks if task.work and task.work.is_in_place and not task.finished]:
            ready = [task for task in ready if task in in_place]
        for task in ready[: job.options.parallel - len(self._working)]:
            agent = self._take_agent_for(task) if task.needs_agent else None
            if task.needs_agent and not agent:
                return
            if task.id not in self._announced:
                self._announced.add(task.id)
                self._journal.say(f"Task {job.tasks.index(task) + 1} of {len(job.tasks)}: {task.label}", "heading")
            transitions.start(task)
            self._working.append(task)
            self._start(task.id, self._attempt(task, agent), task)

    def _take_agent_for(self, task: Task) -> Agent | None:
        """Returns None if the call may start no more runs, or has to wait for an agent."""
        control, fallbacks = self._control, self._agents.fallbacks
        if control.call.max_iterations is not None and control.iterations >= control.call.max_iterations:
            self._reached_limit = "max_iterations"
        elif self._job.budget_is_spent:
            self._reached_limit = "max_cost"
        elif agent := fallbacks.pick(fallbacks.for_task(task)):
            control.iterations += 1
            return agent
        elif not control.steps:
            self._start("agent", fallbacks.wait_for_one(fallbacks.for_task(task)))
        return None

    @property
    def _only(self) -> list[str]:
        """Returns the ids of --only, except those that an edit has removed since the call began."""
        ids = {task.id for task in self._job.tasks}
        return [name for name in self._control.call.only if name in ids]

    @property
    def _has_done_the_chosen(self) -> bool:
        if not self._control.call.only:
            return False
        return not self._only or all(task.finished for task in schedule.chosen(self._job, self._only))

    def _reason_to_stop_early(self) -> str:
        return "only" if self._has_done_the_chosen and self._job.remaining_task_count else ""

    # The steps

    def _start(self, subject: str, work: Coroutine[Any, Any, object], task: Task | None = None) -> None:
        step = Step(subject, interrupted_at=self._control.own_step.interrupted_at)
        self._control.steps.append(step)
        self._in_flight.add(asyncio.create_task(self._run_step(step, work, task)))

    async def _run_step(self, step: Step, work: Coroutine[Any, Any, object], task: Task | None) -> None:
        current_step.set(step)
        with self._control.blocking_on_obstacles():
            await work
        with self._control.blocking_on_obstacles():
            await self._job_files.undo_edits_in_place(task)  # Checks run the agent's code too.
        if self._job.has_unchecked_edits and self._job_files.is_as_seen:
            self._job.has_unchecked_edits = False  # No edit of an agent's is left in the task file.
        if task:
            transitions.pause(task)
            self._working.remove(task)
        self._control.steps.remove(step)
        if not (task and task.finished):  # A landing has just saved all that matters.
            self._journal.save()

    async def _plan(self) -> None:
        async with self._workspaces.workspace_for(None) as (workspace, found):
            await self._agents.plan(workspace, found)

    async def _attempt(self, task: Task, agent: Agent | None) -> None:
        began = time.monotonic()
        try:
            async with self._workspaces.workspace_for(task) as (workspace, work):
                task.work = work
                attempt = Attempt(task, workspace, self._journal, self._agents, self._checks, self._lander)
                if outcome := await attempt.run(agent):
                    files.raise_if_disk_is_full(workspace.folder)
                    await self._retry_or_park(task, outcome)
                else:
                    self._failures_in_a_row = 0
        finally:
            task.seconds = round(task.seconds + time.monotonic() - began, 3)

    async def _retry_or_park(self, task: Task, outcome: Outcome) -> None:
        decision = transitions.decide(outcome, self._job, task)
        if decision.status in ("blocked", "failed"):
            decision = decision._replace(reason=self._agents.denials.pop(task.id, "") + decision.reason)
        transitions.fall_short(task, outcome, decision)
        if decision.reason:
            self._announce_shortfall(task, outcome, decision)
        self._journal.save()
        if task.stuck:
            await recovery.park(self._journal, self._workspaces, task)
            recovery.announce_parked(self._journal, task)
        elif outcome.fails_on_newer_work or outcome.conflicts:
            self._lander.queue.keep_first_place_for(task)

    def _announce_shortfall(self, task: Task, outcome: Outcome, decision: Decision) -> None:
        job, result = self._job, outcome.result
        headline = one_line(decision.reason.partition(":\n")[0] if outcome.problem else decision.reason, 400)
        if not task.stuck:
            cost = f"retry {task.retries} of {job.options.max_retries}" if decision.spends_retry else "no retry spent"
            self._journal.say(f"  {task.id} goes again ({cost}): {headline}", "notice")
            return
        if result and result.status == "partial":
            job.note_added(0, refused=result.follow_up_tasks[:100])
        has_asked_a_question = result is not None and result.status == "blocked"
        self._failures_in_a_row = 0 if has_asked_a_question else self._failures_in_a_row + 1
        if self._failures_in_a_row >= _MOST_FAILURES_IN_A_ROW:
            self._control.halt("too_many_failures")
        self._journal.say(f"  {task.id} {task.status}: {headline}", "bad")
        self._job_files.progress.add(task, f"{task.status}: {headline}", result)
        self._journal.notify(f"task_{task.status}", task_id=task.id, reason=task.reason)

    async def _accept(self) -> None:
        """Has a fresh agent try the product against the request, and makes a task of each gap that it finds."""
        job, workspaces = self._job, self._workspaces
        self._journal.say("Trying the product against the request", "heading")
        if not workspaces.sees_changes:
            why_not = "It needs a copy of this folder, for which git is missing or the folder is too large."
            job.acceptance = Acceptance("not_run", why_not)
            return
        tip = await workspaces.target.refresh()
        # It gets a slot even in a job that works in place, since nothing that it does may stay.
        with workspaces.slots.take("") as slot:
            await workspaces.load(slot, Work(tip, tip), None, job.dependency_layers)
            slot.forget_builds()
            tried, why_not = await self._agents.accept(slot, Work(tip, tip))
        if not tried:
            job.acceptance = Acceptance("not_run", why_not)
        elif not tried.gaps:
            job.acceptance = Acceptance("passed", tried.summary, tried.user_checks)
            self._journal.say("  It found no gap", "good")
        else:
            job.acceptance = Acceptance("gaps", tried.summary, tried.user_checks, job.acceptance.times_with_gaps + 1)
            self._journal.say(f"  It found {count(len(tried.gaps), 'gap')}", "notice")
            for story in tried.gaps:
                self._add_gap(Task(replace(story, id=job.free_task_id())))

    def _add_gap(self, task: Task) -> None:
        self._job.tasks.append(task)
        self._journal.say(f"  {task.label}")
        if self._job.acceptance.times_with_gaps > _MOST_TIMES_TO_MEND_GAPS:
            limit = f"Gaps have been worked {_MOST_TIMES_TO_MEND_GAPS} times."
            transitions.hold_back(task, f"{task.story.title}. {limit} {task.story.description}")
        transitions.reopen_gates(self._job)

    # What the user asks for meanwhile

    async def _obey_requests(self) -> bool:
        """Returns False while a request has to wait. Until it is applied, it stays on disk."""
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
                await self._put_away_ended_tasks()
            if request.action == "skip" and request.task_id:
                recovery.announce_parked(self._journal, self._job.task(request.task_id))
            self._journal.save()
        return True

    async def _take_edit(self, request: Request) -> None:
        if request.id != self._job.last_edit_id:
            with steering.answering_edit(self._job, request):
                await self._job_files.apply_edit(request)
            self._journal.say(self._job.edit_refusal or f"Got an edit of {editing.file_name(self._job)}", "notice")

    def _make_way_for(self, request: Request) -> bool:
        """Ends the steps that the request concerns. Returns whether it can take effect now."""
        control = self._control
        if request.action == "cancel":
            control.halt("cancelled", at_once=True)
            return not control.steps
        if request.action == "stop":
            control.halt("stopped")
        if request.action in ("stop", "note"):
            return True
        return self._end_steps(self._subjects_of(request) if control.steps else [])

    def _subjects_of(self, request: Request) -> list[str | None]:
        if request.action == "redo":
            return [_GATE]
        if request.action == "edit":
            with contextlib.suppress(RalphError):  # An invalid edit is refused when it is taken.
                return [_GATE, *(task.id for task in editing.changed_tasks(self._job, request.original, request.text))]
        return [request.task_id]

    def _end_steps(self, subjects: Sequence[str | None]) -> bool:
        """Interrupts the steps with these subjects, and returns whether they have ended."""
        concerned = [step for step in self._control.steps if step.subject in subjects]
        for step in concerned:
            step.interrupt()
        return not (concerned or self._lander.is_busy)

    async def _put_away_ended_tasks(self) -> None:
        await recovery.park_ended_tasks(self._journal, self._workspaces)
        await self._job_files.write_ticks()

    async def _follow_task_file(self) -> bool:
        """Takes in the user's edits of the task file. Returns False while that has to wait."""
        if self._lander.is_busy or (self._control.steps and self._job.is_in_place):
            return True
        return await self._job_files.follow_user_edits(lambda tasks: self._end_steps([task.id for task in tasks]))
