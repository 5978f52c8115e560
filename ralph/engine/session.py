"""One call of `run` or `resume`: what all of its steps share."""

from __future__ import annotations

import itertools
import json
import time
from collections.abc import Sequence
from pathlib import Path

from ..adapters import Agent, parse_agents
from ..checks.running import run_check
from ..model.codec import encode
from ..model.errors import Interrupted
from ..model.job import Job, Task, Tone, Watcher, validation_name
from ..model.records import Activity, Baseline, Check, CheckResult, Runner, Validation, Wait
from ..model.settings import Call
from ..model.text import duration, local_time, one_line, timestamp
from ..reporting import announcements, documents
from ..state.store import Store
from ..system import files
from ..system.git import Git
from ..system.processes import Supervisor
from ..system.scheduler import Fiber, Scheduler, pause
from ..system.snapshots import Tree
from .agents import Availability
from .notifications import SUBJECT as NOTIFYING
from .notifications import Notifier
from .paperwork import Paperwork

_PLAN_REFRESH_SECONDS = 1
_BEFORE_ANY_WORK = ("baseline", "before", "setup")
_RANKS = {"": 0, "interrupted": 2, "cancelled": 3}


class Session:
    def __init__(self, job: Job, store: Store, git: Git | None, runner: Runner, call: Call, watcher: Watcher) -> None:
        self.job = job
        self.options = job.options
        self.store = store
        self.folder = store.folder
        self.workspace = Path(job.workspace_path)
        self.runner = runner
        self.call = call
        self.watcher = watcher
        self.scheduler = Scheduler()
        self.supervisor = Supervisor(self.scheduler, runner.token)
        self.git = git
        if git:
            git.env = self.supervisor.environment
        self.paperwork = Paperwork(job, store, git, self.say)
        self.tree = self.tree_in(git) if git else None
        self.worktrees: dict[str, Tree] = {}
        self.worktree_numbers = itertools.count(1)
        self.availability = Availability(self.options.max_wait)
        self.notifier = Notifier(job, self.folder.path / "notify.log", self.scheduler, self.supervisor, self.say)
        self.workers = parse_agents(job.agent)
        self.reviewers = parse_agents(self.options.review or job.agent)
        self.stop_reason = ""
        self.iterations = 0
        self.refused_iterations = 0  # work runs that a limit or a sign-in turned away
        self.hopeless_in_a_row = 0
        self.has_begun = False
        self.has_committed = False
        self.last_commit = ""
        self.built_on: set[str] = set()  # the parents of this call's commits
        self.unsaved = False
        self.after_commit: tuple[Baseline, int, float] | None = None
        self.is_landing = False
        self.gates_rerun: set[str] = set()
        self.waiting_until: float | None = None
        self._published: Runner | None = None
        self._plan_due: float | None = None
        self._plan_written = 0.0

    def tree_in(self, git: Git, name: str = "task") -> Tree:
        return Tree(git, self.paperwork.own_files_in(self.git.root if self.git else self.workspace), name)

    def just_committed(self) -> Baseline | None:
        """The tree as the last commit left it, if that was a moment ago and nothing has run since."""
        (baseline, children, at), self.after_commit = self.after_commit or (None, 0, 0), None
        return baseline if children == self.supervisor.started and time.monotonic() - at < 0.1 else None

    def say(self, text: str, tone: Tone = "plain") -> None:
        self.watcher.line(text, tone)

    def doing(self, text: str) -> None:
        self.scheduler.current.doing = one_line(text)

    def save(self) -> None:
        self.store.save(self.job)
        self.unsaved = False
        self._plan_due = self._plan_written + _PLAN_REFRESH_SECONDS
        self._refresh_plan()

    def _refresh_plan(self) -> None:
        # It lists every task, so writing it at each save would make a long job quadratic.
        if self._plan_due is not None and time.monotonic() >= self._plan_due:
            self.store.hold(self.folder.path / "plan.md", documents.plan(self.job))
            self._plan_due, self._plan_written = None, time.monotonic()

    def publish(self) -> None:
        """Tells watchers, here and in other processes, what is going on."""
        if self.unsaved:
            self.save()
        activities = tuple(Activity(fiber.subject, fiber.doing) for fiber in self.scheduler.fibers if fiber.doing)
        now = self.runner._replace(
            children=self.supervisor.known, activities=activities, waiting_until=self.waiting_until
        )
        if now != self._published:
            self._published = now
            self.store.hold(self.folder.path / "runner.json", json.dumps(encode(now)))
        self._refresh_plan()
        if self.has_begun:
            self.watcher.tick(self.job, now)

    def halt(self, reason: str, at_once: bool = False) -> None:
        """Starts nothing new. `at_once` also ends what is in flight."""
        # The first reason stands, unless a later one outranks it.
        self.stop_reason = max(self.stop_reason, reason, key=lambda name: _RANKS.get(name, 1))
        for step in self.steps if at_once else ():
            step.interrupted = True

    @property
    def budget_left(self) -> float | None:
        return (
            None if self.options.max_cost is None else round(self.options.max_cost - (self.job.usage.cost_usd or 0), 8)
        )

    @property
    def budget_spent(self) -> bool:
        return self.budget_left is not None and self.budget_left <= 0

    async def agent_from(self, agents: Sequence[Agent]) -> Agent:
        """The first that can work, waiting for one if need be."""
        if self.budget_spent:
            self.halt("max_cost")
            raise Interrupted
        while not (agent := self.availability.pick(agents)):
            until, reason = self.availability.plan_wait(agents)
            self.say(f"Waiting {duration(until - time.time())}, until {local_time(until)}. {reason}", "notice")
            self.doing(f"waiting until {local_time(until)}")
            self.notifier.send("waiting", waiting_until=timestamp(until), reason=reason)
            wait = Wait(timestamp(), timestamp(until), reason)
            self.job.waits += (wait,)
            self.waiting_until = until
            self.save()
            # By the wall clock and in short naps, so that a laptop that slept wakes on time.
            while time.time() < until and not (self.stop_reason or self.scheduler.current.interrupted):
                await pause()
            self.waiting_until = None
            if time.time() < until:
                self.job.waits = tuple(w._replace(until=timestamp()) if w is wait else w for w in self.job.waits)
                raise Interrupted
        return agent

    async def validate(
        self, stage: str, checks: Sequence[Check], folder: Path, task: Task | None = None
    ) -> list[CheckResult]:
        """Runs all the checks and records them."""
        if not checks:
            return []
        name = self._next_validation()
        path = self.folder.validation(name).with_suffix(".log")
        path.parent.mkdir(parents=True, exist_ok=True)
        results = []
        with open(path, "a+b", buffering=0) as log:
            self.store.keep(path)
            for check in checks:
                self.doing(f"check: {check.label}")
                result = await run_check(self.supervisor, check, folder, log, self.options.check_timeout)
                self.scheduler.raise_if_interrupted()
                results.append(result)
                self.say(*announcements.check_line(stage, task, result))
        self.record(stage, results, task, name)
        return results

    def _next_validation(self) -> str:
        self.job.validation_count += 1
        return validation_name(self.job.validation_count)

    def record(self, stage: str, results: Sequence[CheckResult], task: Task | None, name: str = "") -> None:
        passed = all(result.passed or not result.enforced for result in results)
        run_id = task.runs[-1] if task and task.runs else None
        name = name or self._next_validation()
        record = Validation(
            name,
            stage,
            "passed" if passed else "failed",
            task.id if task else None,
            run_id,
            timestamp(),
            tuple(results),
        )
        self.store.record(self.folder.validation(name), files.to_json(encode(record)))
        if stage not in _BEFORE_ANY_WORK:
            self.job.last_validation_status = record.status
        if task:
            task.validations += (name,)

    @property
    def steps(self) -> list[Fiber]:
        return [fiber for fiber in self.scheduler.fibers if fiber.subject != NOTIFYING]
