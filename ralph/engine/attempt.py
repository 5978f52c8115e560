"""One attempt at a task: the run, the guard, the checks, the review, the landing, and what follows."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence

from ..adapters import Agent
from ..checks import guard
from ..checks.detection import detect_new
from ..checks.guard import Objection
from ..checks.running import distinct, later_checks, task_checks
from ..model.answers import work_result
from ..model.errors import Interrupted, JobBlocked
from ..model.job import Task
from ..model.records import UNAVAILABLE, Check, CheckResult, Landing, WorkResult
from ..model.text import one_line, some, unique
from ..reporting.announcements import failures
from ..reporting.summary import commit_label
from ..system.git import GitError
from ..system.scheduler import pause
from . import prompts, readonly, shelf, transitions, worktrees
from .branch import require_branch
from .landing import land
from .runs import run_agent
from .session import Session
from .site import Site
from .transitions import Decision, Outcome, Policy, decide


class Attempt:
    """With no agent, it closes a `partial` task whose follow-ups are finished."""

    def __init__(self, session: Session, task: Task, agent: Agent | None) -> None:
        self.session = session
        self.task = task
        self.agent = agent
        self.site: Site
        self.covered = False
        self.reviews = 0
        self.flags: list[str] = []

    async def run(self) -> None:
        session, task, began = self.session, self.task, time.monotonic()
        try:
            self.site = Site(session, task, await worktrees.tree_for(session, task))
            await self._precheck()
            self.site.begin()
            outcome = await self._work()
            if outcome.result and outcome.result.claims_success and not outcome.problem:
                outcome = outcome._replace(problem=await self._verify(outcome.result))
            if outcome.result and self._decide(outcome).status in ("completed", "partial"):
                outcome = await self._land(outcome, outcome.result)
        except Interrupted:
            self._break_off()
            outcome = Outcome()
        except (JobBlocked, GitError):
            with contextlib.suppress(JobBlocked, GitError):  # then it stays in flight, for the next call to recover
                self._break_off()
            raise
        finally:
            task.seconds = round(task.seconds + time.monotonic() - began, 3)
        task.in_flight = False
        if task.status == "running":
            self._fall_short(outcome, self._decide(outcome))
        else:
            self._announce()

    def _break_off(self) -> None:
        """Draws the line under the task's work, so that what the user does from here on stays theirs."""
        if self.task.in_flight and not self.task.landing:  # its commit may exist, and recovery finishes it
            self.site.collect(by_checks=True)
            self.task.in_flight = False

    def _decide(self, outcome: Outcome) -> Decision:
        task, session = self.task, self.session
        return decide(
            outcome, Policy(session.options.max_retries - task.retries, session.job.spare_tasks, task.returns > 0)
        )

    async def _precheck(self) -> None:
        task = self.task
        if not (task.prechecked or task.attempts):
            results = await self.session.validate("before", task.story.own_checks, self.site.folder, task)
            if results and all(result.passed for result in results):
                task.flag("Its own checks passed before any work, so they prove nothing.")
        task.prechecked = True

    async def _work(self) -> Outcome:
        session, task, agent = self.session, self.task, self.agent
        if not agent:
            return Outcome(WorkResult("completed", "Its follow-ups are finished."))
        task.attempts += 1
        session.say(f"  {task.id} attempt {task.attempts} with {agent}")
        result, error = await run_agent(
            session,
            agent,
            "work",
            task,
            self.site.folder,
            task.attempts,
            prompts.work(self.site),
            lambda answer: work_result(answer, task.id),
        )
        session.refused_iterations += bool(error and error.code in UNAVAILABLE)
        if result:
            task.summary = result.summary[:4000]
            task.user_checks = unique((*task.user_checks, *(text[:2000] for text in result.user_checks[:50])))
            task.hints = tuple(text[:500] for text in result.validation_hints[:20])
        session.paperwork.sift_edits(task)
        return Outcome(result, error, self._object(self.site.collect()))

    def _object(self, objections: Sequence[Objection]) -> str:
        if not objections:
            return ""
        result = CheckResult("Ralph's guard", False, "\n".join(map(str, objections[:50])))
        self.session.record("guard", [result], self.task)
        self.session.say("\n".join(f"  {self.task.id} rejected: {each}" for each in objections[:10]), "bad")
        return failures([result])

    async def _verify(self, result: WorkResult) -> str:
        """Returns what is wrong with the work, if anything."""
        session, task, site = self.session, self.task, self.site
        if session.options.detects:
            for check in detect_new(site.folder, task_checks(session.job, task)):
                session.say(f"  {task.id} brought a new check: {check.label}", "notice")
                task.gained_checks += (check,)
        inspected = task.changes
        if problem := self._guard() or await self._check(result, "attempt"):
            return problem
        # The checks run the agent's code, which can do what the agent may not.
        if task.changes != inspected and (problem := self._guard()):
            return problem
        unchanged = session.options.commit and not (task.changes or (task.awaits_follow_ups and task.has_changed_files))
        if result.status == "completed" and (session.options.review is not None or unchanged):
            self.flags += ["It changed nothing; a review found the task already done."] if unchanged else []
            self.covered = True
            return await self._review(result)
        return ""

    def _guard(self) -> str:
        job, task, site = self.session.job, self.task, self.site
        if not (site.tree and task.changes):
            return ""
        objections = guard.inspect(site.local_changes, [*task_checks(job, task), *later_checks(job)], site.tree.read)
        if problem := self._object([each for each in objections if not guard.is_declared(each, task.user_checks)]):
            return f"{problem}\nUndo that. If the task requires it, name the file and the reason in `user_checks`."
        self.flags += [f"{objection}, as the agent declared." for objection in objections]
        return ""

    async def _review(self, result: WorkResult) -> str:
        task, site = self.task, self.site
        head, reviewed = task.baseline and task.baseline.head, task.changes
        self.reviews += 1
        # The reviewer may be hours away, and meanwhile the tree is the user's.
        task.in_flight = False
        problem = failures([await readonly.review(site)])
        site.begin()
        site.collect()
        if not problem and task.changes != reviewed:
            return await self._verify(result) if self.reviews == 1 else "The work changed during each review of it."
        moved = head != (task.baseline and task.baseline.head)
        return problem or (await self._check(result, "combined") if moved else "")

    async def _check(self, result: WorkResult, stage: str) -> str:
        session, task = self.session, self.task
        checks = task_checks(session.job, task, with_own=result.status == "completed")
        results = await session.validate(stage, checks, self.site.folder, task)
        turned_green: list[Check] = [
            check for check, outcome in zip(checks, results) if outcome.passed and not check.enforced
        ]
        task.gained_checks = tuple(
            distinct([*task.gained_checks, *(check._replace(enforced=True) for check in turned_green)])
        )
        self.covered = self.covered or any(outcome.passed for outcome in results)
        objections = self.site.collect(by_checks=True) if results else []
        return failures(results) or self._object(objections)

    async def _land(self, outcome: Outcome, result: WorkResult) -> Outcome:
        session = self.session
        while session.is_landing:
            session.doing("waiting for its turn to land")
            await pause()
            session.scheduler.raise_if_interrupted()
        session.is_landing = True
        try:
            return await self._land_alone(outcome, result)
        finally:
            session.is_landing = False

    async def _land_alone(self, outcome: Outcome, result: WorkResult) -> Outcome:
        session, task, site = self.session, self.task, self.site
        onto = task.baseline if session.options.commit else None
        # Where Ralph itself has moved the branch, there is no need to look at the workspace first.
        tip = session.last_commit if onto and onto.head in session.built_on else ""
        while site.is_worktree and session.tree and task.baseline:
            if tip and (problem := worktrees.catch_up(site, tip) or await self._check(result, "combined")):
                return outcome._replace(problem=problem, returned=True)
            onto = session.tree.begin()
            require_branch(session, onto.branch)
            if (tip := onto.head) == task.baseline.head:
                if clashes := worktrees.clashes(session.tree, onto, task.changes):
                    why = f"You have uncommitted versions of {some(clashes)}. Commit or move them, then resume."
                    return Outcome(result._replace(status="blocked", blockers=(why,)))
                break
        if not (self.agent or task.changes or (task.story.origin == "file" and session.paperwork.committed_files)):
            onto = None  # closing a partial task, with not even a tick to commit
        refusal = await land(site, Landing(result, task.runs[-1], self.covered, tuple(self.flags), onto))
        if not refusal:
            return outcome
        session.record("commit", [refusal], task)
        site.collect(by_checks=True)
        return outcome._replace(problem=failures([refusal]))

    def _announce(self) -> None:
        session, task = self.session, self.task
        session.hopeless_in_a_row = 0
        done = "verified" if task.verified else "done, but unverified"
        state = "partly done, with follow-ups" if task.status == "partial" else done
        commit = f", {commit_label(task)}" if task.commit else ""
        session.say(f"  {task.id} {state}{commit}", "good" if task.verified else "notice")
        if task.status == "completed":
            session.notifier.send("task_completed", task_id=task.id, verified=task.verified, commit=task.commit or None)

    def _fall_short(self, outcome: Outcome, decision: Decision) -> None:
        session, task, result = self.session, self.task, outcome.result
        if not decision.reason:
            return  # the agent was unavailable, or Ralph was stopped
        headline = one_line(decision.reason.partition(":\n")[0] if outcome.problem else decision.reason, 400)
        asked = bool(result and result.status == "blocked")
        transitions.fall_short(task, outcome, decision)
        if decision.status == "pending":
            cost = (
                f"retry {task.retries} of {session.options.max_retries}" if decision.spends_retry else "no retry spent"
            )
            session.say(f"  {task.id} goes again ({cost}): {headline}", "notice")
        else:
            if result and result.status == "partial":
                session.job.refused_tasks = unique((*session.job.refused_tasks, *result.follow_up_tasks[:100]))
            session.hopeless_in_a_row = 0 if asked else session.hopeless_in_a_row + 1
            session.say(f"  {task.id} {task.status}: {headline}", "bad")
            session.paperwork.log_progress(task, f"{task.status}: {headline}", result)
            session.notifier.send(f"task_{task.status}", task_id=task.id, reason=task.reason)
        if session.options.commit and (outcome.returned or decision.status != "pending"):
            shelf.park(session, task)
