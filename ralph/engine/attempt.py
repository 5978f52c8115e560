"""One attempt at a task. It goes through the stages of its `Work`, from whichever was saved last."""

from __future__ import annotations

import contextlib
import time
from dataclasses import replace

from ..adapters import Agent
from ..model.answers import work_result
from ..model.errors import Interrupted, JobBlocked
from ..model.job import Task
from ..model.records import UNAVAILABLE, AgentError, CheckResult, Occasion, WorkResult
from ..model.settings import DEFAULT_COMMIT_FORMAT
from ..model.text import one_line, some, unique
from ..model.work import Work
from ..reporting.announcements import failures
from ..system import files
from ..system.repository import GitError
from ..system.steps import is_interrupted, raise_if_interrupted
from ..workspace.base import Workspace
from ..workspace.fast_forward import Clash
from ..workspace.git_workspace import GitWorkspace
from ..workspace.hooks import Refused
from ..workspace.landing import Behind, Landed
from ..workspace.slot import Slot
from . import parking, prompts, transitions
from .agent_commands import Assignment
from .parts import Parts
from .passage import Passage
from .readonly import WorkChanged
from .transitions import Outcome
from .verifier import was_rewritten

# Work that an agent had finished is no longer whole: the user discarded some, or it conflicts with newer commits.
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
        async with parts.slots.workspace_for(task) as workspace:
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
        self._passed_by_hook: str | None = None  # a commit that the pre-commit hook has both made and passed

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
        except (Interrupted, JobBlocked, GitError):
            await self._break_off()
            raise

    async def _go_through_stages(self) -> None:
        await self._try_own_checks_first()
        await self._open()
        if self._work.stage == "working":
            await self._run_agent()  # working -> claimed
        # The work goes back a stage if the user changes it, or if the branch moves under it.
        while self._task.status == "running":
            if self._work.stage == "claimed":
                await self._verify_claim()  # claimed -> checked, or approved if no review is due
            elif self._work.stage == "checked":
                await self._review()  # checked -> approved
            elif self._work.stage == "approved":
                await self._land()  # approved -> landed
            else:
                raise FellShort(_NEEDS_AN_AGENT)

    def _save(self, work: Work) -> None:
        self._task.work = work
        self._journal.save()

    async def _open(self) -> None:
        self._task.work = await self._workspace.open(self._task.work, self._journal.owner(self._task))
        self._parts.progress.read()

    async def _try_own_checks_first(self) -> None:
        task = self._task
        if not (task.prechecked or task.attempts or task.work):
            await self._parts.starting_point.try_own_checks(task, self._workspace)
        task.prechecked = True

    async def _run_agent(self) -> None:
        if self._task.awaits_follow_ups:
            self._save(
                replace(self._work, stage="claimed", result=WorkResult("completed", "Its follow-ups are finished."))
            )
            return
        if not self._agent:
            raise FellShort(_NEEDS_AN_AGENT)
        self._task.work = await self._parts.starting_point.refresh(self._task, self._work, self._workspace)
        outcome = await self._ask_agent(self._agent)
        await self._parts.progress.restore_if_deleted()
        work, violations = await self._workspace.collect(self._work, by_checks=False)
        self._task.work = replace(work, conflict_notice="") if outcome.result else work
        await self._parts.task_file.undo_edits(self._task)
        outcome = outcome._replace(problem=self._parts.verifier.reject_violations(self._task, violations))
        is_claimed = not outcome.problem and outcome.result is not None and outcome.result.claims_success
        if is_claimed:
            self._save(replace(self._work, stage="claimed", result=outcome.result))
        await self._workspace.raise_if_obstructed()
        if not is_claimed:
            raise FellShort(outcome)

    async def _ask_agent(self, agent: Agent) -> Outcome:
        task, parts = self._task, self._parts
        async with parts.budget.share() as share:
            task.attempts += 1
            self._journal.say(f"  {task.id} attempt {task.attempts} with {agent}")
            folder, red = self._workspace.folder, parts.known_tests.red()
            prompt = prompts.work(self._job, task, folder, parts.files, parts.workspaces.has_history, red)
            assignment = Assignment(agent, "work", task, task.attempts, prompt, share)
            result, error = await parts.runs.run(
                assignment, self._workspace, lambda answer: work_result(answer, task.id)
            )
        if error and error.code in UNAVAILABLE:
            self._parts.control.iterations -= 1
        else:
            parts.agents.note_choice(task, agent)
        if result:
            task.summary = result.summary[:4000]
            task.user_checks = unique((*task.user_checks, *(text[:2000] for text in result.user_checks[:50])))
            task.hints = tuple(text[:500] for text in result.validation_hints[:20])
        return Outcome(result, error)

    async def _verify_claim(self) -> None:
        """Work that has failed before is checked by itself first, so that it does not hold others up again."""
        has_failed = self._task.retries or self._task.returns
        is_likely_to_land = not (has_failed or self._needs_review or self._cannot_land)
        if not (self._passage and is_likely_to_land and await self._passage.try_claim()):
            await self._verify()

    async def _verify(self, is_combined: bool = False) -> None:
        """`is_combined`: the work has passed before, and now stands on other people's newer commits or edits."""
        occasion: Occasion = "combined" if is_combined else "attempt"
        work, verdict = await self._parts.verifier.verify(self._task, self._work, self._workspace, occasion)
        self._task.work = replace(work, verdict=verdict)
        await self._workspace.raise_if_obstructed()
        if verdict.missing_program:
            self._task.work = self._work.back_to("claimed")
            raise FellShort(_blocked(verdict.missing_program))
        if verdict.problem:
            raise FellShort(Outcome(work.result, problem=verdict.problem, returned=is_combined))
        self._save(replace(self._work, stage="checked" if self._needs_review else "approved"))

    @property
    def _has_changed_nothing(self) -> bool:
        follow_ups_did = self._task.awaits_follow_ups and self._task.has_changed_files
        return bool(self._job.options.commit) and not (self._work.paths or follow_ups_did)

    @property
    def _needs_review(self) -> bool:
        """An old green suite says nothing about work that changed nothing, so that is always reviewed."""
        work = self._work
        if work.reviewed or not (work.result and work.result.status == "completed"):
            return False
        return self._job.options.review is not None or (self._has_changed_nothing and not work.was_committed)

    async def _review(self) -> None:
        if not self._needs_review:  # --review was turned off since
            self._save(replace(self._work, stage="approved"))
            return
        self._parts.queue.leave(self._task)
        try:
            review = await self._parts.read_only_runs.review(self._task, self._work, self._workspace)
        except WorkChanged:
            return
        await self._parts.task_file.undo_edits(self._task)
        if not review.passed:
            raise FellShort(Outcome(self._work.result, problem=failures([review])))
        if self._has_changed_nothing and not self._work.was_committed:
            self._task.flag("It changed nothing; a review found the task already done.")
        self._save(replace(self._work, stage="approved", reviewed=True))
        await self._open()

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
            raise FellShort(Outcome(self._work.result, problem=problem, returned=True))
        if not await self._parts.verifier.still_holds(self._task, self._work, self._workspace):
            await self._verify(is_combined=True)
        else:
            passed = self._passed_by_hook
            skips_hook = passed is not None and await self._workspace.is_same_tree(passed, self._work.commit)
            await self._act_on(await self._parts.lander.land(self._task, self._workspace, skips_hook))

    async def _act_on(self, outcome: Landed | Behind | Refused | Clash) -> None:
        if isinstance(outcome, Landed):
            self._parts.control.failures_in_a_row = 0
            if self._job.has_conventional_commits:
                self._journal.remark(_CONVENTIONAL)
        elif isinstance(outcome, Behind):
            await self._catch_up()
        elif isinstance(outcome, Refused) and outcome.fault:
            await self._wait_for_launcher(outcome.fault)
        elif isinstance(outcome, Refused):
            await self._on_refusal(outcome)
        else:
            why = f"You have uncommitted versions of {some(outcome.paths)}. Commit or move them, then resume."
            raise FellShort(_blocked(why))

    async def _catch_up(self) -> None:
        """Waits until the checkout is free. The work then goes on top of what has been committed since it began."""
        checkout = self._parts.workspaces.required_checkout
        if self._passage:
            await checkout.wait_until_free()
        else:
            self._workspace.close()
            await checkout.wait_until_free()
            await self._open()

    async def _wait_for_launcher(self, fault: AgentError) -> None:
        self._launcher_strikes += 1
        await self._collect_and_close()
        await self._parts.waits.for_launcher(fault, self._launcher_strikes)
        await self._open()

    async def _on_refusal(self, refusal: Refused) -> None:
        """Only a pre-commit hook judges the work. Any other refusal leaves it approved, for the next call to land."""
        has_fixed_files = refusal.by_pre_commit_hook and await self._take_in_hooks_changes(refusal)
        if (has_fixed_files or refusal.checked_tree) and self._fixes_by_hook < _MOST_FIXES_BY_HOOK:
            # A hook that stamps or counts each commit must not run twice.
            self._passed_by_hook = self._work.commit if refusal.checked_tree else None
            self._fixes_by_hook += 1
            return  # it is checked again if it has changed, and then committed again
        if await self._try_a_conventional_message(refusal):
            return
        await self._collect_and_close()
        raise_if_interrupted()
        if not refusal.by_pre_commit_hook:
            raise JobBlocked(
                f"git refused to commit {self._task.id}: {one_line(refusal.output[-500:], 500).rstrip('.')}. "
                "The work is kept. Fix the hook, signing or repository, or give --commit-format, then resume."
            )
        result = CheckResult("pre-commit hook", False, refusal.output, refusal.exit_code)
        self._journal.record("commit", [result], self._task)
        raise FellShort(Outcome(self._work.result, problem=failures([result])))

    async def _try_a_conventional_message(self, refusal: Refused) -> bool:
        """Returns whether the commit is worth another try. If that fails too, the message was not the trouble."""
        job, git = self._job, self._parts.workspaces.required_checkout.git
        if self._tries_a_conventional_message:
            job.has_conventional_commits = self._tries_a_conventional_message = False
            return False
        is_default = job.options.commit_format == DEFAULT_COMMIT_FORMAT and not job.has_conventional_commits
        may_be_the_message = refusal.exit_code == 1 and not (refusal.by_pre_commit_hook or is_interrupted())
        if not (may_be_the_message and is_default and await git.has_hook("commit-msg")):
            return False
        job.has_conventional_commits = self._tries_a_conventional_message = True
        self._passed_by_hook = self._work.commit
        return True

    async def _take_in_hooks_changes(self, refusal: Refused) -> bool:
        """Returns whether there were any."""
        before = self._work
        assert isinstance(self._workspace, GitWorkspace)
        await self._workspace.disk.apply(refusal.rewritten)
        work, _ = await self._workspace.collect(before, by_checks=True)
        self._save(work)
        if has_changed := await was_rewritten(before, work, self._workspace):
            self._journal.say(f"  {self._task.id} was changed by the pre-commit hook, so it is checked again")
        return has_changed

    async def _collect_and_close(self) -> None:
        """Captures the work and closes the workspace, so that what the user does from here on stays theirs."""
        if self._workspace.is_open and self._task.work:
            if self._task.is_in_a_workspace:  # else its slot shows it on top of others in the queue
                work, _ = await self._workspace.collect(self._work, by_checks=self._work.stage != "working")
                self._save(work)
            self._workspace.close()

    async def _break_off(self) -> None:
        # A landing that was cut off may have made its commit, which recovery has to look for first.
        if not self._parts.lander.was_cut_off(self._task):
            with contextlib.suppress(Interrupted, JobBlocked, GitError):  # then it stays open, as after a kill
                await self._collect_and_close()

    async def _fall_short(self, outcome: Outcome) -> None:
        task = self._task
        decision = transitions.decide(outcome, transitions.policy_for(self._job, task))
        if decision.reason:
            files.raise_if_disk_is_full(self._workspace.folder)
            transitions.fall_short(task, outcome, decision)
            self._announce(outcome, decision)
        self._save(self._work if outcome.keeps_stage else self._work.back_to("working"))
        self._workspace.close()
        # Work that has been at the front of the queue starts again on the new tip.
        was_in_front = self._passage is not None and (outcome.returned or self._passage.has_moved)
        if self._job.options.commit and (task.stuck or was_in_front):
            await parking.park(self._journal, self._parts.workspaces, task)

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
        self._parts.records.note_setback(task, f"{task.status}: {headline}", result)
        self._parts.notifier.send(f"task_{task.status}", task_id=task.id, reason=task.reason)
