"""Reaching a `Verdict` on a task's work: the checks, the old tests on the new code, the new tests on the old."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from ..checks import guard, ratchet, sides
from ..checks.applicable import distinct, later_checks, task_checks
from ..checks.detection import detect_new
from ..checks.missing import missing_program
from ..checks.objections import Objection, is_declared
from ..checks.results import having, is_broken
from ..checks.running import CheckRun
from ..model.errors import JobBlocked
from ..model.job import Task
from ..model.records import Check, CheckResult, Occasion
from ..model.text import one_line, unique
from ..model.work import Verdict, Work
from ..reporting.announcements import failures
from ..workspace.base import Workspace
from .claim import Claim
from .journal import Journal
from .known_tests import KnownTests
from .old_tests import OldTests
from .proof import Proof
from .rounds import Rounds, Tolerance
from .trials import Trials

_HOW_TO_DECLARE = (
    "Undo that, and fix the code instead. If the task really requires it, keep it, and name the file and the reason "
    "in `user_checks`."
)


class Verifier:
    def __init__(self, journal: Journal, rounds: Rounds, trials: Trials, known: KnownTests) -> None:
        self._journal = journal
        self._job = journal.job
        self._rounds = rounds
        self._trials = trials
        self._known = known

    async def verify(self, task: Task, work: Work, workspace: Workspace, occasion: Occasion) -> tuple[Work, Verdict]:
        """In an open workspace. Also returns the work as the checks have left it."""
        self._detect_new_checks(task, workspace)
        checks = self._checks_for(task, work)
        claim, runs, checked, problem = await self._check(task, work, workspace, checks, occasion)
        if not problem and checked.commit != work.commit:
            if occasion == "queued":
                return checked, Verdict(checked.commit, problem="Its checks change it.")
            self._journal.say(f"  {task.id} was changed by its checks, so they run again")
            claim, runs, checked, problem = await self._check(task, checked, workspace, checks, occasion)
        if problem:
            missing = "" if occasion == "queued" else self._missing_program(claim, runs)
            return checked, Verdict(checked.commit, problem=problem, missing_program=missing)
        flags = self._flags_on_runs(task, runs)
        if checked.commit != claim.work.commit:
            flags.append("The checks change its files each time they run, so its commit is not quite what they saw.")
            claim = await self._claim(task, checked, workspace, checks)
        await self._trials.refuse_other_code(runs, workspace, checked.commit)
        verdict = await self._judge_green_work(claim, runs, occasion)
        return checked, verdict._replace(flags=(*flags, *verdict.flags))

    async def still_holds(self, task: Task, work: Work, workspace: Workspace) -> bool:
        """Whether the work's verdict is on today's checks, and on a tree that differs in no more than ticks."""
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

    def _detect_new_checks(self, task: Task, workspace: Workspace) -> None:
        if self._job.options.detects:
            for check in detect_new(workspace.folder, [*self._job.detected_checks, *task.gained_checks]):
                self._journal.say(f"  {task.id} brought a new check: {check.label}", "notice")
                task.gained_checks += (check,)

    async def _claim(self, task: Task, work: Work, workspace: Workspace, checks: Sequence[Check]) -> Claim:
        changes = await workspace.changes(work.base, work.commit)
        commands = [check.target for check in checks if check.kind == "command"]
        with_later = (*commands, *(check.target for check in later_checks(self._job)))
        worth_reading = [
            change
            for change in changes
            if sides.is_worth_reading(change) or guard.is_check_script(change.path, with_later)
        ]
        contents = await workspace.contents(entry for change in worth_reading for entry in (change.old, change.new))
        split = sides.split(changes, commands, workspace.folder, contents)
        standing = self._job.standing
        is_measured = await self._known.are_of(work, workspace)
        return Claim(task, work, workspace, changes, contents, split, standing if is_measured else None)

    # The checks

    async def _check(
        self, task: Task, work: Work, workspace: Workspace, checks: Sequence[Check], occasion: Occasion
    ) -> tuple[Claim, list[CheckRun], Work, str]:
        """Also returns the work as the checks have left it, and what is wrong with it."""
        claim = await self._claim(task, work, workspace, checks)
        tolerance = partial(self._tolerated, claim, occasion)
        appeal = partial(self._without_failures_of_others, claim, tolerance)
        runs = await self._rounds.run(occasion, checks, workspace, task, tolerance, appeal)
        usable = [run.check for run in runs if run.can_be_enforced and not run.check.enforced]
        task.gained_checks = tuple(distinct([*task.gained_checks, *(each._replace(enforced=True) for each in usable)]))
        checked, violations, _ = await workspace.capture(work, by_checks=True)
        problem = failures([run.result for run in runs]) or self.reject_violations(task, violations, occasion)
        return claim, runs, checked, problem

    def _is_behind(self, work: Work, occasion: Occasion) -> bool:
        """Whether other tasks have landed since the work began."""
        standing = self._job.standing
        return occasion == "attempt" and not work.is_in_place and bool(standing and standing.head != work.base)

    def _tolerated(self, claim: Claim, occasion: Occasion, run: CheckRun) -> set[str]:
        job, task = self._job, claim.task
        tolerated = self._rounds.old_failures(run).union(self._owed(claim, run))
        if self._is_behind(claim.work, occasion):
            tolerated |= self._known.once_red(run.check.label)  # its work is checked again on the newer tree
        if task.story.origin == "repair" and task.story.phase_id == job.phases[-1].id:
            tolerated.difference_update(job.owed_tests)
        return tolerated

    async def _without_failures_of_others(self, claim: Claim, tolerance: Tolerance, run: CheckRun) -> CheckRun:
        """If the project has changed under the work, the slot tells which tests fail without the work too."""
        check, work, workspace = run.check, claim.work, claim.workspace
        is_measured = self._known.are_still_of(claim.standing) and self._known.has_results(check.label)
        if is_measured or not (check.ratchet and run.is_per_test) or claim.task.story.origin == "repair":
            return run
        base = await self._trials.run_without(claim, check)
        others = [test for test in having("failed", run.outcomes) if base and is_broken(test, base.outcomes)]
        if not (others and await self._trials.is_trusted(run, workspace, work.commit)):
            return run
        self._known.flag_broken_by_others(check.label, others)
        return ratchet.judge(run, {*tolerance(run), *others}, was_red=False)

    def _owed(self, claim: Claim, run: CheckRun) -> list[str]:
        """The failing tests that a tests-first task adds, for the work that is still to come."""
        result = claim.work.result
        has_more = self._job.remaining_task_count > 1 or bool(result and result.follow_up_tasks)
        if claim.sides.has_code or not (claim.sides.edits and has_more and run.check.ratchet and run.is_per_test):
            return []
        known, old = self._known.of(run.check.label).outcomes, self._rounds.old_failures(run)
        return [test for test in having("failed", run.outcomes) if test not in known and test not in old]

    def _missing_program(self, claim: Claim, runs: Sequence[CheckRun]) -> str:
        """No retry would mend that. If every task has the check, the whole job is blocked."""
        for run in (run for run in runs if run.check.enforced and not run.result.passed):
            commands = sides.reach_before(claim.changes, [run.check.target], claim.workspace.folder, claim.contents)
            if name := missing_program(run, claim.workspace.folder, commands.text):
                why = f"`{one_line(run.check.label)}` needs `{name}`, which is not on PATH. Install it, then resume."
                if run.check.label in {check.label for check in self._job.shared_checks}:
                    raise JobBlocked(why)
                return why
        return ""

    # Once the checks have passed

    def _flags_on_runs(self, task: Task, runs: Sequence[CheckRun]) -> list[str]:
        own, flags = {check.label for check in task.story.own_checks}, []
        for run in runs:
            label = run.check.label
            if run.ran_no_test and label in own:
                flags.append(f"No test ran and passed in `{one_line(label)}`, so that verifies nothing.")
            if run.is_red_otherwise and "failed" in self._known.of(label).outcomes.values():
                flags.append(f"`{one_line(label)}` fails although no test does now. The cause may be this task's.")
        return flags

    async def _judge_green_work(self, claim: Claim, runs: Sequence[CheckRun], occasion: Occasion) -> Verdict:
        task, work = claim.task, claim.work
        known_kinds = {check.detected_as for check in self._job.detected_checks}
        brought = [check.label for check in task.gained_checks if check.detected_as not in ("", *known_kinds)]
        objections = await OldTests(claim, self._journal, self._trials, self._known).objections(runs, brought)
        if undeclared := [each for each in objections if not (each.is_doubt or is_declared(each, task.user_checks))]:
            return Verdict(work.commit, problem=f"{self._reject(task, undeclared, occasion)}\n{_HOW_TO_DECLARE}")
        if occasion != "attempt" and work.verdict and work.verdict.commit:
            proof = work.verdict.proof
        else:
            proof = await Proof(claim, self._journal, self._trials, self._known).find(runs)
        shared = {*brought, *(check.label for check in self._job.shared_checks)}
        return Verdict(
            commit=work.commit,
            checks=tuple(run.check.label for run in runs),
            passed=tuple(run.check.label for run in runs if run.result.passed and not run.ran_no_test),
            flags=tuple(_flag_for(objection, task) for objection in objections),
            results=self._known.write(run for run in runs if run.check.label in shared),
            proof=proof,
            owed=unique(test for run in runs for test in self._owed(claim, run)),
            is_provisional=occasion == "queued" or self._is_behind(work, occasion),
            unenforced=tuple(run.check.label for run in runs if not run.result.passed),
        )

    def reject_violations(self, task: Task, paths: Sequence[str], occasion: Occasion = "attempt") -> str:
        """The problem with having changed these protected paths. Empty if there are none."""
        objections = [Objection(path, "this path is protected, so the change was undone") for path in paths]
        return self._reject(task, objections, occasion) if objections else ""

    def _reject(self, task: Task, objections: Sequence[Objection], occasion: Occasion) -> str:
        details = [objection.detail for objection in objections[:3] if objection.detail]
        result = CheckResult("Ralph's guard", False, "\n".join([*details, *map(str, objections[:20])]))
        if occasion != "queued":
            self._journal.record("guard", [result], task)
            self._journal.say("\n".join(f"  {task.id} rejected: {each}" for each in objections[:10]), "bad")
        return failures([result])


def _flag_for(objection: Objection, task: Task) -> str:
    return f"{objection}, as the agent declared." if is_declared(objection, task.user_checks) else f"{objection}."
