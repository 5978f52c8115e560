"""The checks that close a phase. The last gate also makes sure of the branch as it has ended up."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..errors import JobBlocked
from ..state import transitions
from ..state.job import Job, Phase
from ..state.records import Check, Flag, Standing
from ..state.task import Story, Task
from ..state.work import Work
from ..text import one_line, some
from ..verify.one_check import CheckRun
from ..verify.results import failures
from ..verify.spare import Spare
from ..workspace.workspace import Workspace, WorkTree
from .applicable import distinct, gate_checks
from .side_by_side import pass_side_by_side

if TYPE_CHECKING:
    from .job_checks import Checks


_REPAIR = (
    "Checks that must hold at this point of the job are failing, most likely because later work broke "
    "earlier work. Find the cause and fix it, keeping the behaviour that both were meant to have."
)
_REVERTED = (
    "The user has taken out the work of these tasks on purpose: {}. Do not bring it back. If the checks cannot pass "
    "without it, answer `blocked` and say which tasks need it."
)


class Gates:
    def __init__(self, parts: Checks) -> None:
        self._parts = parts
        self._journal = parts.journal
        self._job = parts.journal.job
        self._known = parts.known_tests
        self._repaired_phase_ids: set[str] = set()

    def is_due(self, phase: Phase) -> bool:
        """A gate runs again after its one repair. If it fails then too, the job has failed."""
        if not all(task.finished for task in self._job.tasks if task.story.phase_id == phase.id):
            return False
        return phase.gate == "pending" or phase.id not in self._repaired_phase_ids

    async def run(self, phase: Phase) -> None:
        job = self._job
        if phase.repair_task_id:
            self._repaired_phase_ids.add(phase.id)
        transitions.reopen_gate(phase)
        checks, problem = gate_checks(job, phase), ""
        is_last = phase is job.phases[-1]
        shared = [check for check in job.shared_checks if check.enforced] if is_last and job.run_count else []
        if checks or shared:
            problem = await self._check(phase, checks, shared)
        if is_last and job.owed_tests:
            problem = self._problem_with_owed_tests(problem)
        if is_last and job.tests_to_repair:
            red = f"These tests have passed in this job, and fail now: {some(job.tests_to_repair, 20)}."
            problem = f"{red}\n\n{problem}".strip()
        transitions.close_gate(phase, passed=not problem)
        if problem and not phase.repair_task_id:
            phase.repair_task_id = _add_repair_task(job, phase, problem)

    async def _check(self, phase: Phase, checks: list[Check], shared: list[Check]) -> str:
        """Returns what fails."""
        job, name = self._job, phase.title if len(self._job.phases) > 1 else "the job"
        if checks:
            self._journal.say(f"Gate of {name}", "heading")
        own = [check for check in checks if check not in job.final_checks]
        if job.options.parallel > 1 and await pass_side_by_side(self._parts, own):
            checks = [check for check in checks if check not in own]
        async with self._parts.workspaces.workspace_for(None) as (workspace, found):
            if shared:
                await self._parts.starting_point.refresh(found, workspace)
            due = [] if await self._has_passed(shared, workspace, found) else shared
            if due and not (checks or own):
                self._journal.say(f"Gate of {name}", "heading")
            if checks and (job.options.parallel > 1 or not workspace.is_warm):
                due = [check for check in job.shared_checks if check.enforced]  # the others may need what these build
            runs = await self._run_in_order(due, checks, workspace, found)
            if not (problem := _problem_with(runs)):
                await self._parts.refuse_servers(runs, workspace, found)
                await self._flag_a_red_branch(shared, workspace, found)
        return problem

    async def _run_in_order(
        self, shared: list[Check], others: list[Check], workspace: Workspace, found: Work
    ) -> list[CheckRun]:
        runs = await self._parts.checker.run_round(
            "gate", distinct([*shared, *others]), workspace, self._known.tolerated
        )
        if shared and not _problem_with(runs):
            labels = tuple(check.label for check in shared)
            results = self._known.write(run for run in runs if run.check.label in labels)
            self._known.adopt(Standing(found.base, found.commit, labels, results))
        return runs

    async def _has_passed(self, shared: list[Check], workspace: Workspace, found: Work) -> bool:
        """Whether they have accepted that very tree."""
        standing = self._job.standing
        if not (standing and {check.label for check in shared} <= set(standing.checks)):
            return False
        return await workspace.is_same_tree(standing.commit, found.commit)

    async def _flag_a_red_branch(self, shared: list[Check], workspace: Workspace, found: Work) -> None:
        """The checks pass in the workspace, which has uncommitted files of the user's."""
        if not (shared and workspace.uncommitted and self._job.options.commit and isinstance(workspace, WorkTree)):
            return
        spare, tolerance = Spare(self._parts.workspaces.slots, workspace, self._parts.checker), self._known.tolerated
        title, tip = "The branch, without your uncommitted files", self._parts.workspaces.target.tip
        runs = [await spare.run(title, check, tip, tolerance=tolerance, with_untracked=False) for check in shared]
        self._journal.say(f"  The shared checks ran on {self._job.options.branch} without your uncommitted files")
        for check in (run.check for run in runs if not run.result.passed):
            if (await spare.run("With them", check, found.commit, tolerance=tolerance)).result.passed:
                self._journal.flag(
                    None,
                    Flag(
                        "checks",
                        f"`{one_line(check.label)}` passes only with your uncommitted files, and fails on the branch "
                        f"itself. Commit what it needs of: {some(workspace.uncommitted)}.",
                    ),
                )

    def _problem_with_owed_tests(self, other_problem: str) -> str:
        owed = f"Tests that earlier tasks added still fail: {some(self._job.owed_tests, 20)}."
        if any(task.status == "cancelled" for task in self._job.tasks):
            # A repair would build what the user has dropped.
            raise JobBlocked(f"{owed} A task was skipped, so make them pass or delete them, then resume.")
        return f"{owed}\n\n{other_problem}".strip()


def _problem_with(runs: list[CheckRun]) -> str:
    return failures([run.result for run in runs])


def _add_repair_task(job: Job, phase: Phase, problem: str) -> str:
    reverted = [task.label for task in job.tasks if task.is_reverted]
    description = f"{_REPAIR}\n\n{_REVERTED.format(some(reverted))}" if reverted else _REPAIR
    story = Story(job.free_task_id(), "Repair the failing gate", phase.id, origin="repair", description=description)
    job.tasks.append(Task(story, last_failure=problem, prechecked=True))
    return story.id
