"""One attempt at a task. It goes through the stages of its `Work`, from whichever was saved last."""

from __future__ import annotations

import contextlib
import time
from dataclasses import replace

from ..agents.clis import Agent
from ..errors import JobBlocked
from ..git.commit import Passed, Refused
from ..state import transitions
from ..state.records import CheckResult, Flag, Landing, Occasion, WorkResult
from ..state.settings import DEFAULT_COMMIT_FORMAT
from ..state.task import Task
from ..state.transitions import Outcome
from ..state.work import Work
from ..system import files
from ..system.steps import raise_if_interrupted
from ..text import one_line, some, unique
from ..verify.results import failures
from ..workspace.slot import Slot
from ..workspace.workspace import Workspace, WorkTree, owner_of
from . import parking
from .land import Behind
from .parts import Parts
from .passage import Passage

# Work that an agent had finished is no longer whole: its story has changed, or it conflicts with newer commits.
# The task goes back to the loop, which chooses an agent for it. No retry is spent.
_NEEDS_AN_AGENT = Outcome()
_MOST_TRIES_TO_LAND = 30
_MOST_FIXES_BY_HOOK = 3
_CONVENTIONAL = "Your commit-msg hook refused the usual message, so this job's commits have conventional ones."


class FellShort(Exception):
    """Ends an attempt whose work does not land."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__()
        self.outcome = outcome


def _blocked(why: str) -> Outcome:
    """Only the user can mend it, and the work then goes on without its agent."""
    return Outcome(WorkResult("blocked", "", blockers=(why,)), keeps_stage=True)


async def attempt_task(parts: Parts, task: Task, agent: Agent | None) -> None:
    """`agent` is None where the task needs none."""
    began = time.monotonic()
    try:
        async with parts.workspaces.workspace_for(task) as (workspace, work):
            task.work = work
            await Attempt(parts, task, agent, workspace).run()
    finally:
        task.seconds = round(task.seconds + time.monotonic() - began, 3)


class Attempt:
    def __init__(self, parts: Parts, task: Task, agent: Agent | None, workspace: Workspace) -> None:
        self._parts = parts
        self._journal = parts.journal
        self._job = parts.journal.job
        self._task = task
        self._agent = agent
        self._workspace = workspace
        self._passage = Passage(parts, task, workspace) if isinstance(workspace, Slot) else None
        self._fixes_by_hook = 0
        self._launcher_strikes = 0
        self._tries_a_conventional_message = False
        self._passed: Passed | None = None  # by hooks. One that stamps or counts each commit must not run twice.

    @property
    def _work(self) -> Work:
        assert self._task.work
        return self._task.work

    async def run(self) -> None:
        try:
            with self._passage or contextlib.nullcontext():
                await self._go_through_stages()
        except FellShort as end:
            await self._fall_short(end.outcome)

    async def _go_through_stages(self) -> None:
        await self._try_own_checks_first()
        if self._work.stage == "working":
            await self._run_agent()  # working -> claimed
        # The work goes back a stage if a hook changes it, or if the branch moves under it.
        while self._task.status == "running":
            if self._work.stage == "claimed":
                await self._verify_claim()  # claimed -> checked, or approved if no review is due
            elif self._work.stage == "checked":
                await self._review()  # checked -> approved
            elif self._work.stage == "approved":
                await self._land()  # approved -> on the branch
            else:
                raise FellShort(_NEEDS_AN_AGENT)

    def _save(self, work: Work) -> None:
        self._task.work = work
        self._journal.save()

    async def _hold(self, work: Work) -> Work:
        """For work that has just been captured."""
        if work.commit != self._work.commit:
            return await self._parts.workspaces.hold(work, owner_of(self._journal, self._task))
        return work

    async def _open_again(self) -> None:
        self._task.work = await self._workspace.open(self._work, owner_of(self._journal, self._task))

    async def _try_own_checks_first(self) -> None:
        if await self._parts.checks.before_task(self._task, self._work, self._workspace):
            await self._open_again()

    async def _run_agent(self) -> None:
        if self._task.awaits_follow_ups:
            self._save(
                replace(self._work, stage="claimed", result=WorkResult("completed", "Its follow-ups are finished."))
            )
            return
        if not self._agent:
            raise FellShort(_NEEDS_AN_AGENT)
        if await self._parts.checks.before_attempt(self._work, self._workspace):
            await self._open_again()
        outcome = await self._parts.agents.work(self._agent, self._task, self._workspace)
        work, violations, blocker = await self._workspace.capture(self._work, by_checks=False)
        work = await self._hold(replace(work, conflict_notice="", conflict_patch="") if outcome.result else work)
        if violations:
            outcome = outcome._replace(problem=self._parts.checks.reject_protected(self._task, violations))
        is_claimed = not (outcome.problem or blocker) and outcome.result is not None and outcome.result.claims_success
        self._save(replace(work, stage="claimed", result=outcome.result) if is_claimed else work)
        self._workspace.end_run()
        await self._parts.job_files.undo_edits_in_place(self._task)
        if not is_claimed:
            raise FellShort(_blocked(blocker) if blocker else outcome)

    async def _verify_claim(self) -> None:
        """Work that has failed before is checked by itself first, so that it does not hold others up again."""
        has_failed = self._task.retries or self._task.returns
        is_likely_to_land = not (has_failed or self._needs_review or self._cannot_land)
        if not (self._passage and is_likely_to_land and await self._passage.try_claim()):
            await self._verify()

    async def _verify(self, is_combined: bool = False) -> None:
        """`is_combined`: the work has passed before, and now stands on other people's newer commits or edits."""
        occasion: Occasion = "combined" if is_combined else "attempt"
        work, verdict = await self._parts.checks.verify(self._task, self._work, self._workspace, occasion)
        self._task.work = await self._hold(replace(work, verdict=verdict))
        if verdict.missing_program:
            self._task.work = self._work.back_to("claimed")
            raise FellShort(_blocked(verdict.missing_program))
        if verdict.problem:
            raise FellShort(Outcome(work.result, problem=verdict.problem, returned=is_combined))
        self._save(replace(self._work, stage="checked" if self._needs_review else "approved"))

    @property
    def _has_changed_nothing(self) -> bool:
        follow_ups_did = self._task.awaits_follow_ups and self._task.has_changed_files
        return bool(self._job.options.commit) and not (self._work.paths or self._work.merged or follow_ups_did)

    @property
    def _needs_review(self) -> bool:
        """An old green suite says nothing about work that changed nothing, so that is always reviewed."""
        work = self._work
        if work.reviewed or not (work.result and work.result.status == "completed"):
            return False
        return self._job.options.review is not None or self._has_changed_nothing

    async def _review(self) -> None:
        if not self._needs_review:  # --review was turned off since
            self._save(replace(self._work, stage="approved"))
            return
        self._parts.queue.leave(self._task)
        review = await self._parts.agents.review(self._task, self._work, self._workspace)
        if not review.passed:
            raise FellShort(Outcome(self._work.result, problem=failures([review])))
        if self._has_changed_nothing:
            self._task.flag(Flag("checks", "It changed nothing; a review found the task already done."))
        self._save(replace(self._work, stage="approved", reviewed=True))

    @property
    def _cannot_land(self) -> bool:
        policy = transitions.policy_for(self._job, self._task)
        return transitions.decide(Outcome(self._work.result), policy).status == "blocked"

    async def _land(self) -> None:
        if self._needs_review:  # --review was turned on since
            self._save(replace(self._work, stage="checked"))
            return
        if self._cannot_land:
            raise FellShort(Outcome(self._work.result))
        for _ in range(_MOST_TRIES_TO_LAND):
            await self._try_to_land()
            if self._task.status != "running" or self._work.stage != "approved":
                return
        raise JobBlocked(f"The branch keeps changing while {self._task.id} is checked. Its work is kept; resume later.")

    async def _try_to_land(self) -> None:
        if self._passage and (conflicts := await self._passage.reach_the_tip()):
            problem = f"It conflicts with work that landed in the meantime, in {some(conflicts)}."
            raise FellShort(Outcome(self._work.result, problem=problem, conflicts=True))
        if not await self._parts.checks.still_holds(self._task, self._work, self._workspace):
            await self._verify(is_combined=True)
        else:
            has_passed = self._passed and await self._workspace.is_same_tree(self._passed.tree, self._work.commit)
            await self._act_on(
                await self._parts.lander.land(self._task, self._workspace, self._passed if has_passed else None)
            )

    async def _act_on(self, outcome: Landing | Behind | Refused | Passed) -> None:
        if isinstance(outcome, Landing):
            self._parts.control.failures_in_a_row = 0
            if self._job.has_conventional_commits:
                self._journal.remark(_CONVENTIONAL)
        elif isinstance(outcome, Passed):
            await self._take_in_hooks_changes()
            self._passed = outcome._replace(tree=self._work.commit)
        elif isinstance(outcome, Refused) and outcome.fault:
            self._launcher_strikes += 1
            await self._parts.control.wait_for_launcher(outcome.fault, self._launcher_strikes)
        elif isinstance(outcome, Refused):
            await self._on_refusal(outcome)

    async def _on_refusal(self, refusal: Refused) -> None:
        """Only a pre-commit hook judges the work. Any other refusal leaves it approved, for the next call to land."""
        raise_if_interrupted()
        if (
            refusal.by_pre_commit_hook
            and await self._take_in_hooks_changes()
            and self._fixes_by_hook < _MOST_FIXES_BY_HOOK
        ):
            self._fixes_by_hook += 1
            return  # it is checked again, and then committed again
        if self._try_a_conventional_message(refusal):
            self._passed = Passed("", self._work.commit)
            return
        if not refusal.by_pre_commit_hook:
            raise JobBlocked(
                f"git refused to commit {self._task.id}: {one_line(refusal.output[-500:], 500).rstrip('.')}. "
                "The work is kept. Fix the hook, signing or repository, or give --commit-format, then resume."
            )
        result = CheckResult("pre-commit hook", False, refusal.output, refusal.exit_code)
        self._journal.record("commit", [result], self._task)
        raise FellShort(Outcome(self._work.result, problem=failures([result])))

    def _try_a_conventional_message(self, refusal: Refused) -> bool:
        """Returns whether the commit is worth another try. If that fails too, the message was not the trouble."""
        job, workspace = self._job, self._workspace
        if self._tries_a_conventional_message:
            job.has_conventional_commits = self._tries_a_conventional_message = False
            return False
        is_default = job.options.commit_format == DEFAULT_COMMIT_FORMAT and not job.has_conventional_commits
        may_be_the_message = refusal.exit_code == 1 and not refusal.by_pre_commit_hook
        has_hook = isinstance(workspace, WorkTree) and "commit-msg" in workspace.hooks()
        self._tries_a_conventional_message = may_be_the_message and is_default and has_hook
        job.has_conventional_commits |= self._tries_a_conventional_message
        return self._tries_a_conventional_message

    async def _take_in_hooks_changes(self) -> bool:
        """Returns whether there were any."""
        before = self._work
        self._save(await self._hold((await self._workspace.capture(before, by_checks=True)).work))
        if has_changed := self._work.commit != before.commit:
            self._journal.say(f"  {self._task.id} was changed by a hook, so it is checked again")
        return has_changed

    async def _fall_short(self, outcome: Outcome) -> None:
        task = self._task
        decision = transitions.decide(outcome, transitions.policy_for(self._job, task))
        if decision.status in ("blocked", "failed"):
            decision = decision._replace(reason=self._parts.agents.take_denials(task) + decision.reason)
        if decision.reason:
            files.raise_if_disk_is_full(self._workspace.folder)
            transitions.fall_short(task, outcome, decision)
            self._announce(outcome, decision)
        if task.runs and not outcome.keeps_stage and (decision.reason or (outcome.error and self._work.paths)):
            task.note_setback(
                outcome.result.summary if outcome.result else "", decision.reason or "It was interrupted."
            )
        self._save(self._work if outcome.keeps_stage else self._work.back_to("working"))
        if (outcome.returned or outcome.conflicts) and not task.stuck:
            self._parts.queue.keep_turn_for(task)
        if task.stuck:
            await parking.park(self._journal, self._parts.workspaces, task)
            parking.announce(self._journal, task)

    def _announce(self, outcome: Outcome, decision: transitions.Decision) -> None:
        task, result, control = self._task, outcome.result, self._parts.control
        headline = one_line(decision.reason.partition(":\n")[0] if outcome.problem else decision.reason, 400)
        if not task.stuck:
            retry = f"retry {task.retries} of {self._job.options.max_retries}"
            self._journal.say(
                f"  {task.id} goes again ({retry if decision.spends_retry else 'no retry spent'}): {headline}", "notice"
            )
            return
        if result and result.status == "partial":
            self._job.refused_tasks = unique((*self._job.refused_tasks, *result.follow_up_tasks[:100]))
        has_asked = result is not None and result.status == "blocked"
        control.failures_in_a_row = 0 if has_asked else control.failures_in_a_row + 1
        self._journal.say(f"  {task.id} {task.status}: {headline}", "bad")
        self._parts.job_files.progress.add(task, f"{task.status}: {headline}", result)
        self._journal.notify(f"task_{task.status}", task_id=task.id, reason=task.reason)
