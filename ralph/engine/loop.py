"""The loop. Sequential work is this loop with one slot."""

from __future__ import annotations

import time
from collections.abc import Iterator

from ..checks.detection import detect_new
from ..model import order
from ..model.errors import Interrupted, JobBlocked, RalphError
from ..model.job import Task
from ..model.text import one_line
from ..state import requests
from ..system.git import GitError
from ..system.scheduler import TICK_SECONDS, Step
from . import gates, readonly, recovery, steering, transitions, worktrees
from .attempt import Attempt
from .session import Session

MOST_HOPELESS_IN_A_ROW = 3
_WAITING = "agent"


class Loop:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.job = session.job
        self._working: dict[str, Task] = {}
        self._limit = ""
        self._detected = False
        self._announced = ""
        self._looked_at = 0.0

    def work(self) -> None:
        session = self.session
        while True:
            if self._obey() and not session.stop_reason:
                self._start_steps()
            if not session.steps:
                session.halt(self._limit)
                return
            session.scheduler.turn()
            if time.monotonic() - self._looked_at >= TICK_SECONDS / 2:
                self._looked_at = time.monotonic()
                session.store.repair()
                session.publish()

    def _obey(self) -> bool:
        """Signals, the clock, and requests from other processes. False while a request has to wait."""
        session = self.session
        if session.scheduler.signal:
            session.halt("interrupted", at_once=True)
        if session.call.max_time and time.time() - session.runner.started_at >= session.call.max_time:
            session.halt("max_time", at_once=True)
        if session.hopeless_in_a_row >= MOST_HOPELESS_IN_A_ROW:
            session.halt("too_many_failures")
        for request in requests.receive(session.folder):
            if request.action in ("stop", "cancel"):
                session.halt("stopped" if request.action == "stop" else "cancelled", at_once=request.action == "cancel")
            # These take effect once the work that they concern has ended. Until then the request stays on disk.
            skips = request.action in ("skip", "accept")
            busy = [
                step
                for step in session.steps
                if request.action == "cancel" or (skips and step.subject == request.task_id)
            ]
            for step in busy:
                step.interrupted = True
            if busy or (skips and session.is_landing):
                return False
            steering.apply(self.job, request)
            session.say(
                f"Got {request.action} {request.task_id or ''} {one_line(request.text, 100)}".rstrip(), "notice"
            )
            recovery.tidy(session)
            session.save()
        return True

    def _start_steps(self) -> None:
        session, job = self.session, self.job
        idle = not session.steps
        if len(session.steps) > len(self._working) or len(self._working) >= session.options.parallel:
            return None
        if idle:
            self._read_task_file()
        if not job.tasks:
            return self._start(readonly.make_plan(session), "plan")
        if session.call.plan_only:
            return session.halt("plan_only")
        if not self._detected and (step := self._detection()):
            return self._start(step, "checks")
        if not (phase := job.current_phase):
            return None
        self._limit = ""
        for task in self._startable(order.ready(job, phase, parallel=session.options.parallel > 1)):
            agent = None if task.status == "partial" else session.availability.pick(session.workers)
            if task.status != "partial" and (limit := self._reached_limit()):
                self._limit = limit
            elif task.status != "partial" and not agent:
                return None if session.steps else self._start(self._wait(), _WAITING)
            else:
                session.iterations += bool(agent)
                self._announce(task)
                transitions.start(task)
                self._working[task.id] = task
                self._start(Attempt(session, task, agent).run(), task.id)
        if not session.steps and gates.is_due(session, phase):
            self._start(gates.run_gate(session, phase), "gate")
        return None

    def _startable(self, ready: list[Task]) -> Iterator[Task]:
        session = self.session
        # With commits off, a task that fell short has left its work in the tree, so nothing may build on it.
        if not session.options.commit and any(t.stuck and t.attempts for t in self.job.tasks):
            return
        for task in ready:
            working = list(self._working.values())
            if len(working) >= session.options.parallel or self._limit:
                return
            if working and not all(worktrees.is_isolated(session, each) for each in (task, *working)):
                return
            # Tasks that were sent back go one at a time, or they would only collide with each other again.
            if not (task.returns and any(other.returns for other in working)):
                yield task

    def _reached_limit(self) -> str:
        session, most = self.session, self.session.call.max_iterations
        if most is not None and session.iterations - session.refused_iterations >= most:
            return "max_iterations"
        return "max_cost" if session.budget_spent else ""

    def _read_task_file(self) -> None:
        try:
            self.session.paperwork.honour_edits()
        except RalphError:
            self.session.paperwork.sift_edits(None)  # unreadable just now: go on with the last good version
        recovery.tidy(self.session)

    def _detection(self) -> Step | None:
        self._detected, job = True, self.job
        if (
            not job.options.detects
            or not job.remaining_task_count
            or any(task.changes and task.baseline for task in job.tasks)
        ):
            return None
        found = detect_new(self.session.workspace, job.detected_checks or ())
        return gates.try_detected(self.session, found) if found else None

    async def _wait(self) -> None:
        await self.session.agent_from(self.session.workers)

    def _announce(self, task: Task) -> None:
        if self._announced != task.id and task.id not in self.session.worktrees:
            number = sum([other.status not in ("pending", "partial") for other in self.job.tasks]) + 1
            self.session.say(f"Task {number} of {len(self.job.tasks)}: {task.label}", "heading")
        self._announced = task.id

    def _start(self, step: Step, subject: str) -> None:
        self.session.scheduler.start(self._guarded(step, subject), subject)

    async def _guarded(self, step: Step, subject: str) -> None:
        try:
            await step
        except Interrupted:
            pass
        except (JobBlocked, GitError) as obstacle:
            self.job.blocked_reason = str(obstacle)
            self.session.halt("blocked")
        if task := self._working.pop(subject, None):
            transitions.pause(task)
        if subject != _WAITING:  # checks run the agent's code, so only in a wait is the file the user's alone
            self.session.paperwork.sift_edits(task)
        # The next run's own save usually follows within milliseconds, and recovery can redo this step's ending.
        self.session.unsaved = True
