"""`Checks` is all that the loop needs of a job's checks, from the rehearsal to the last gate."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ..errors import JobBlocked
from ..state.control import Control
from ..state.journal import Journal
from ..state.records import Baseline, Check, CheckResult, Flag, Occasion
from ..state.task import Task
from ..state.work import Verdict, Work
from ..system.executor import Executor
from ..system.logs import Log
from ..taskfile.project_files import ProjectFiles
from ..text import one_line, unique
from ..verify.claim import Claim, for_protected
from ..verify.results import having
from ..verify.run_checks import Checker
from ..verify.spare import Spare
from ..verify.verify import Checked, verify
from ..workspace.slot import Slot
from ..workspace.workspace import Workspace
from ..workspace.workspaces import Workspaces
from .applicable import add_detected, distinct, later_commands, task_checks, undetected
from .gates import Gates
from .known_tests import KnownTests
from .rehearsal import Rehearsal

_MOST_RED_TESTS_NOTED = 100
_HOW_TO_DECLARE = (
    "Undo that, and fix the code instead. If the task really requires it, keep it, and name the file and the reason "
    "in `user_checks`."
)


class Checks:
    def __init__(
        self, journal: Journal, control: Control, executor: Executor, files: ProjectFiles, workspaces: Workspaces
    ) -> None:
        self._journal = journal
        self._job = job = journal.job
        self._workspaces = workspaces
        self._checker = Checker(executor, job.options, Path(job.workspace_path), _JobRecorder(journal, control))
        self.known = KnownTests(journal, self._checker, workspaces)
        self.rehearsal = Rehearsal(journal, self._checker, self.known, workspaces, files)
        self.gates = Gates(journal, self._checker, self.known, workspaces)
        workspaces.run_setup = self.run_setup

    # Before an agent works

    async def run_setup(self, slot: Slot, task_id: str) -> str:
        """Runs --setup-cmd in the slot. Returns how it failed, or nothing if it passed."""
        [run] = await self._checker.run_all("setup", [Check(self._job.options.setup_cmd)], slot, subject=task_id)
        return "" if run.result.passed else one_line(run.result.output_tail[-400:], 400) or "(no output)"

    async def before_task(self, task: Task, work: Work, workspace: Workspace) -> bool:
        """Runs the task's own checks before any work, since what passes then proves nothing. Says if any ran."""
        if not task.story.own_checks or task.attempts or task.is_under_way:
            return False
        runs = await self._checker.run_all("before", task.story.own_checks, workspace, subject=task.id)
        failed = [run for run in runs if not run.result.passed]
        red_tests = [test for run in failed for test in having("failed", run.outcomes)]
        task.failed_before = (*(run.check.label for run in failed), *red_tests[:_MOST_RED_TESTS_NOTED])
        if not failed:
            task.flag(Flag("Its own checks passed before any work, so they prove nothing."))
        if isinstance(workspace, Slot):
            await Spare(self._workspaces.slots, workspace, self._checker).refuse_servers(runs, work.commit)
        return True

    # Judging a task's work

    async def verify(self, task: Task, work: Work, workspace: Workspace, occasion: Occasion) -> tuple[Work, Verdict]:
        """Judges the work that the workspace holds. Also returns the work as the checks have left it."""
        for check in undetected(self._job, workspace.folder, task.gained_checks):
            self._journal.say(f"  {task.id} brought a new check: {check.label}", "notice")
            task.gained_checks += (check,)
        claim = await self._claim(task, work, workspace, occasion)
        checked = await verify(claim, workspace, self._checker, self._workspaces.slots)
        turned_green = [run.check for run in checked.runs if run.can_be_enforced and not run.check.enforced]
        gained = [*task.gained_checks, *(check._replace(enforced=True) for check in turned_green)]
        task.gained_checks = tuple(distinct(gained))

        if not checked.verdict.problem:
            return checked.work, self._with_results(claim, checked)
        if checked.missing_programs and occasion != "queued":
            return checked.work, self._with_missing_program(checked)
        return checked.work, checked.verdict

    def _with_results(self, claim: Claim, checked: Checked) -> Verdict:
        """Stores the results of the shared checks, which become the baseline if the work lands."""
        shared = {*(check.label for check in self._job.shared_checks), *claim.new_checks}
        results = self.known.write(run for run in checked.runs if run.check.label in shared)
        is_behind = claim.occasion == "attempt" and not (claim.work.is_in_place or claim.is_before_of_base)
        return checked.verdict._replace(results=results, is_provisional=claim.occasion == "queued" or is_behind)

    def _with_missing_program(self, checked: Checked) -> Verdict:
        """No agent can mend the machine, so this blocks the task, or the job if the check is shared."""
        label, program = next(iter(checked.missing_programs.items()))
        why = f"`{one_line(label)}` needs `{program}`, which is not on PATH. Install it, then resume."
        if any(check.label == label for check in self._job.shared_checks):
            raise JobBlocked(why)
        return checked.verdict._replace(missing_program=why)

    async def _claim(self, task: Task, work: Work, workspace: Workspace, occasion: Occasion) -> Claim:
        """Gathers all that the job knows about the work, since `verify` knows no job."""
        job, baseline = self._job, self._job.baseline
        known_kinds = {"", *(check.detected_as for check in job.detected_checks)}
        own = [check.label for check in task.story.own_checks]
        is_last_repair = task.story.origin == "repair" and task.story.phase_id == job.phases[-1].id
        has_proof = occasion != "attempt" and work.verdict is not None and bool(work.verdict.commit)
        return Claim(
            work=work,
            checks=self._checks_for(task, work),
            before=self.known.by_check,
            is_before_of_base=baseline is not None and await workspace.trees.are_same(baseline.commit, work.base),
            passed_before={*(baseline.checks if baseline else ()), *own}.difference(task.failed_before),
            failed_before=set(task.failed_before),
            new_checks=[check.label for check in task.gained_checks if check.detected_as not in known_kinds],
            later_commands=later_commands(job),
            declared=task.user_checks,
            how_to_declare=_HOW_TO_DECLARE,
            criteria=task.story.acceptance_criteria,
            evidence=task.evidence,
            may_add_red_tests=job.remaining_task_count > 1 or bool(work.result and work.result.follow_up_tasks),
            must_pass=job.must_pass if is_last_repair else (),
            proof=work.verdict.proof if work.verdict and has_proof else None,
            occasion=occasion,
            subject=task.id,
            secrets=self._journal.secrets,
        )

    def _checks_for(self, task: Task, work: Work) -> list[Check]:
        is_partial = work.result is not None and work.result.status == "partial"
        return task_checks(self._job, task, with_own=not is_partial)

    async def still_holds(self, task: Task, work: Work, workspace: Workspace) -> bool:
        """Says whether the work's verdict is on today's checks, and on a tree that differs in no more than ticks."""
        verdict, checks = work.verdict, self._checks_for(task, work)
        if not verdict or verdict.problem or set(verdict.checks) != {check.label for check in checks}:
            return False
        if any(check.enforced and check.label in verdict.unenforced for check in checks):
            return False
        if verdict.is_provisional and not self.known.allow(verdict):
            return False
        return await workspace.trees.are_same(verdict.commit, work.commit)

    def reject_protected(self, task: Task, paths: Sequence[str]) -> str:
        """Records that an agent has changed protected paths, and returns what to tell it."""
        return self._checker.reject(for_protected(paths), "attempt", task.id)

    def take_over_results(self, task: Task, verdict: Verdict) -> None:
        """Holds later tasks to the checks and results of the work that has landed."""
        self.known.adopt(Baseline(verdict.commit, verdict.checks, verdict.results), verdict.owed)
        add_detected(self._job, task.gained_checks)
        task.gained_checks = ()
        owed_already = set(self._job.owed_tests)  # in the queue, it was checked with the new tests of those ahead
        task.owed_tests += tuple(test for test in verdict.owed if test not in owed_already)
        task.proof, task.shown = verdict.proof or task.proof, verdict.criteria
        task.gone_tests = unique((*task.gone_tests, *verdict.gone_tests))


class _JobRecorder:
    """Keeps the logs and results of checks in the job's folder. A subject is the id of a task."""

    def __init__(self, journal: Journal, control: Control) -> None:
        self._journal = journal
        self.say = journal.say
        self.remark = journal.remark
        self.next_validation_id = journal.next_validation_id
        self.wait_for_launcher = control.wait_for_launcher

    def open_log(self, name: str) -> Log:
        path = self._journal.folder.validation(name).with_suffix(".log")
        log = Log(path)
        self._journal.store.keep(path)
        return log

    def record(self, occasion: Occasion, results: Sequence[CheckResult], subject: str, name: str = "") -> None:
        task = next((task for task in self._journal.job.tasks if task.id == subject), None)
        self._journal.record(occasion, results, task, name)
