"""One attempt at a task: an agent works, the checks and any review judge the work, and it lands or falls short.

The attempt goes through the stages of the task's `Work`, and saves each before the next begins. So after a kill, the
next attempt goes on from the stage that was saved last.
"""

from __future__ import annotations

from dataclasses import replace

from ..agents.clis import Agent
from ..agents.roles import Agents
from ..checks.job_checks import Checks
from ..errors import JobBlocked
from ..git.commit import Passed, Refused
from ..state import transitions
from ..state.journal import Journal
from ..state.records import CheckResult, Flag, Occasion, WorkResult
from ..state.task import Task
from ..state.transitions import Outcome
from ..state.work import Work
from ..text import some
from ..verify.results import failures
from ..workspace.slot import Slot
from ..workspace.workspace import Workspace, owner_of
from .land import Lander

# A task that ends this way goes back to the loop, which chooses an agent for it. No retry is spent.
_NEEDS_AN_AGENT = Outcome()
_MOST_TRIES_TO_LAND = 30
_MOST_FIXES_BY_HOOK = 3


class _FellShort(Exception):
    def __init__(self, outcome: Outcome) -> None:
        super().__init__()
        self.outcome = outcome


def _blocked(why: str) -> _FellShort:
    """Ends the attempt on something that only the user can mend. The work later goes on without a new agent run."""
    return _FellShort(Outcome(WorkResult("blocked", "", blockers=(why,)), keeps_stage=True))


class Attempt:
    def __init__(
        self, task: Task, workspace: Workspace, journal: Journal, agents: Agents, checks: Checks, lander: Lander
    ) -> None:
        self._task = task
        self._workspace = workspace
        self._journal = journal
        self._job = journal.job
        self._agents = agents
        self._checks = checks
        self._lander = lander
        # A task that works in the user's own folder works alone, and needs no queue.
        self._queued = lander.queue.entry_for(task, workspace) if isinstance(workspace, Slot) else None
        self._fixes_by_hook = 0
        self._passed_hooks: Passed | None = None  # A hook that stamps or counts each commit must not run twice.

    @property
    def _work(self) -> Work:
        assert self._task.work
        return self._task.work

    async def run(self, agent: Agent | None) -> Outcome | None:
        """Returns None if the work has landed, and otherwise how it fell short."""
        try:
            if await self._checks.before_task(self._task, self._work, self._workspace):
                await self._undo_what_checks_wrote()
            if self._work.stage == "working":
                await self._run_agent(agent)
            # Work goes back a stage if a hook changes it, or if its story is edited.
            while self._task.status == "running":
                if self._work.stage == "claimed":
                    await self._check()
                elif self._work.stage == "working":
                    return _NEEDS_AN_AGENT
                elif self._needs_review:
                    await self._review()
                else:
                    await self._land()
        except _FellShort as end:
            return end.outcome
        finally:
            if self._queued:
                self._queued.leave()
        return None

    async def _undo_what_checks_wrote(self) -> None:
        self._task.work = await self._workspace.open(self._work, owner_of(self._journal, self._task))

    def _save(self, work: Work) -> None:
        self._task.work = work
        self._journal.save()

    # The agent works

    async def _run_agent(self, agent: Agent | None) -> None:
        task, workspace = self._task, self._workspace
        if task.awaits_follow_ups:
            result = WorkResult("completed", "Its follow-ups are finished.")
            self._save(replace(self._work, stage="claimed", result=result))
            return
        if not agent:
            raise _FellShort(_NEEDS_AN_AGENT)
        if await self._checks.known.refresh(self._work, workspace):
            await self._undo_what_checks_wrote()
        outcome = await self._agents.work(agent, task, workspace)
        work, protected_paths, blocker = await workspace.capture(self._work, by_checks=False)
        if outcome.result:
            work = replace(work, conflict_patch="")
        if protected_paths:
            outcome = outcome._replace(problem=self._checks.reject_protected(task, protected_paths))
        if outcome.result and outcome.result.claims_success and not (outcome.problem or blocker):
            work = replace(work, stage="claimed", result=outcome.result)
        self._save(await self._lander.hold(task, work))
        workspace.end_run()
        if self._work.stage == "working":
            raise _blocked(blocker) if blocker else _FellShort(outcome)

    # The checks judge the work

    async def _check(self) -> None:
        """Work that has failed before is checked by itself first, so that it does not hold up the queue again."""
        has_failed = self._task.retries or self._task.failures_on_newer_work
        is_likely_to_land = not (has_failed or self._needs_review or self._has_too_many_follow_ups)
        if not (self._queued and is_likely_to_land and await self._queued.check_behind_the_others()):
            await self._verify("attempt")

    async def _verify(self, occasion: Occasion) -> None:
        work, verdict = await self._checks.verify(self._task, self._work, self._workspace, occasion)
        self._task.work = await self._lander.hold(self._task, replace(work, verdict=verdict))
        if verdict.missing_program:
            self._task.work = self._work.back_to("claimed")
            raise _blocked(verdict.missing_program)
        if verdict.problem:
            raise _FellShort(Outcome(work.result, problem=verdict.problem, fails_on_newer_work=occasion == "combined"))
        self._save(replace(self._work, stage="checked" if self._needs_review else "approved"))

    @property
    def _has_too_many_follow_ups(self) -> bool:
        """At this stage, too many follow-ups are the only reason for which `decide` blocks a task."""
        return transitions.decide(Outcome(self._work.result), self._job, self._task).status == "blocked"

    # A review judges the work

    @property
    def _has_changed_nothing(self) -> bool:
        follow_ups_did = self._task.awaits_follow_ups and self._task.has_changed_files
        return bool(self._job.options.commit) and not (self._work.paths or self._work.merged or follow_ups_did)

    @property
    def _needs_review(self) -> bool:
        """An old green suite says nothing about work that changed nothing, so such work is always reviewed."""
        work = self._work
        if work.reviewed or not (work.result and work.result.status == "completed"):
            return False
        return self._job.options.review is not None or self._has_changed_nothing

    async def _review(self) -> None:
        self._lander.queue.leave(self._task)
        review = await self._agents.review(self._task, self._work, self._workspace)
        if not review.passed:
            raise _FellShort(Outcome(self._work.result, problem=failures([review])))
        if self._has_changed_nothing:
            self._task.flag(Flag("It changed nothing; a review found the task already done."))
        self._save(replace(self._work, stage="approved", reviewed=True))

    # The work lands

    async def _land(self) -> None:
        """Returns once the work has landed, or has gone back a stage."""
        if self._has_too_many_follow_ups:
            raise _FellShort(Outcome(self._work.result))
        self._task.work = replace(self._work, stage="approved")
        for _ in range(_MOST_TRIES_TO_LAND):
            if self._queued and (conflicts := await self._queued.wait_and_rebase()):
                problem = f"It conflicts with work that landed in the meantime, in {some(conflicts)}."
                raise _FellShort(Outcome(self._work.result, problem=problem, conflicts=True))
            if await self._checks.still_holds(self._task, self._work, self._workspace):
                await self._commit()
            else:
                await self._verify("combined")
            if self._task.status != "running" or self._work.stage != "approved":
                return
        raise JobBlocked(f"The branch keeps changing while {self._task.id} is checked. Its work is kept; resume later.")

    async def _commit(self) -> None:
        passed = self._passed_hooks
        if passed and not await self._workspace.trees.are_same(passed.tree, self._work.commit):
            passed = None
        outcome = await self._lander.land(self._task, self._workspace, passed)
        if isinstance(outcome, (Passed, Refused)):
            await self._answer_hooks(outcome)

    async def _answer_hooks(self, by_hook: Passed | Refused) -> None:
        has_changed = await self._take_in_what_a_hook_wrote()
        if isinstance(by_hook, Passed):
            self._passed_hooks = by_hook._replace(tree=self._work.commit)
        elif has_changed and self._fixes_by_hook < _MOST_FIXES_BY_HOOK:
            self._fixes_by_hook += 1  # A formatter refuses the commit that it has just mended.
        else:
            raise self._refused_by_hook(by_hook)

    async def _take_in_what_a_hook_wrote(self) -> bool:
        """Returns whether the hook has changed the work, which then goes back to be checked."""
        before = self._work
        captured = await self._workspace.capture(before, by_checks=True)
        self._save(await self._lander.hold(self._task, captured.work))
        if has_changed := self._work.commit != before.commit:
            self._journal.say(f"  {self._task.id} was changed by a hook, so it is checked again")
        return has_changed

    def _refused_by_hook(self, refusal: Refused) -> _FellShort:
        result = CheckResult("pre-commit hook", False, refusal.output, refusal.exit_code)
        self._journal.record("commit", [result], self._task)
        return _FellShort(Outcome(self._work.result, problem=failures([result])))
