"""Putting a task's work to `verify`, with all that the job knows of its checks."""

from __future__ import annotations

from ..errors import JobBlocked
from ..state.journal import Journal
from ..state.records import Check, Occasion
from ..state.task import Task
from ..state.work import Verdict, Work
from ..text import one_line
from ..verify.claim import Claim
from ..verify.run_checks import Checker
from ..verify.verify import verify
from ..workspace.slot_pool import SlotPool
from ..workspace.workspace import Workspace
from .applicable import distinct, later_commands, task_checks, undetected
from .known_tests import KnownTests


class Verifier:
    def __init__(self, journal: Journal, checker: Checker, slots: SlotPool | None, known: KnownTests) -> None:
        self._journal = journal
        self._job = journal.job
        self._checker = checker
        self._slots = slots
        self._known = known

    async def verify(self, task: Task, work: Work, workspace: Workspace, occasion: Occasion) -> tuple[Work, Verdict]:
        """The workspace holds the work. Also returns the work as the checks have left it."""
        job = self._job
        for check in undetected(job, workspace.folder, task.gained_checks):
            self._journal.say(f"  {task.id} brought a new check: {check.label}", "notice")
            task.gained_checks += (check,)
        claim = await self._claim(task, work, workspace, occasion)
        checked = await verify(claim, workspace, self._checker, self._slots)
        usable = [run.check for run in checked.runs if run.can_be_enforced and not run.check.enforced]
        task.gained_checks = tuple(distinct([*task.gained_checks, *(each._replace(enforced=True) for each in usable)]))
        shared = {check.label for check in job.shared_checks}
        for label, program in checked.missing_programs.items() if occasion != "queued" else ():
            why = f"`{one_line(label)}` needs `{program}`, which is not on PATH. Install it, then resume."
            if label in shared:
                raise JobBlocked(why)
            return checked.work, checked.verdict._replace(missing_program=why)
        if checked.verdict.problem:
            return checked.work, checked.verdict
        results = self._known.write(run for run in checked.runs if run.check.label in {*shared, *claim.new_checks})
        is_behind = occasion == "attempt" and not work.is_in_place and job.standing and job.standing.head != work.base
        is_provisional = occasion == "queued" or bool(is_behind)
        return checked.work, checked.verdict._replace(results=results, is_provisional=is_provisional)

    async def _claim(self, task: Task, work: Work, workspace: Workspace, occasion: Occasion) -> Claim:
        job, before, standing = self._job, self._known.by_check, self._job.standing
        known_kinds = {"", *(check.detected_as for check in job.detected_checks)}
        own = [check.label for check in task.story.own_checks]
        is_last_repair = task.story.origin == "repair" and task.story.phase_id == job.phases[-1].id
        has_proof = occasion != "attempt" and work.verdict is not None and bool(work.verdict.commit)
        return Claim(
            work=work,
            checks=self._checks_for(task, work),
            before=before,
            is_before_of_base=standing is not None and await workspace.is_same_tree(standing.commit, work.base),
            passed_before={*(standing.checks if standing else ()), *own}.difference(task.failed_before),
            failed_before={*task.failed_before, *task.red_before},
            new_checks=[check.label for check in task.gained_checks if check.detected_as not in known_kinds],
            later_commands=later_commands(job),
            declared=task.user_checks,
            criteria=task.story.acceptance_criteria,
            evidence=task.evidence,
            may_add_red_tests=job.remaining_task_count > 1 or bool(work.result and work.result.follow_up_tasks),
            must_pass=job.must_pass if is_last_repair else (),
            proof=work.verdict.proof if work.verdict and has_proof else None,
            occasion=occasion,
            subject=task.id,
            secrets=self._journal.secrets,
        )

    async def still_holds(self, task: Task, work: Work, workspace: Workspace) -> bool:
        """Says whether the work's verdict is on today's checks, and on a tree that differs in no more than ticks."""
        verdict, checks = work.verdict, self._checks_for(task, work)
        if not verdict or verdict.problem or set(verdict.checks) != {check.label for check in checks}:
            return False
        if any(check.enforced and check.label in verdict.unenforced for check in checks):
            return False
        if verdict.is_provisional and not self._known.allow(verdict):
            return False
        return await workspace.is_same_tree(verdict.commit, work.commit)

    def _checks_for(self, task: Task, work: Work) -> list[Check]:
        is_partial = work.result is not None and work.result.status == "partial"
        return task_checks(self._job, task, with_own=not is_partial)
