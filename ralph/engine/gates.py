"""The checks that close a phase. The last gate also makes sure of the branch as it has ended up."""

from __future__ import annotations

from ..checks.applicable import distinct, gate_checks
from ..checks.running import CheckRun
from ..model.errors import JobBlocked
from ..model.job import Job, Phase, Task
from ..model.records import Check, Standing
from ..model.story import Story
from ..model.text import one_line, some
from ..model.work import Work
from ..reporting.announcements import failures
from ..workspace.base import Workspace
from . import transitions
from .parts import Parts
from .side_by_side import pass_side_by_side

_REPAIR = (
    "Checks that must hold at this point of the job are failing, most likely because later work broke "
    "earlier work. Find the cause and fix it, keeping the behaviour that both were meant to have."
)
_REVERTED = (
    "The user has taken out the work of these tasks on purpose: {}. Do not bring it back. If the checks cannot pass "
    "without it, answer `blocked` and say which tasks need it."
)


class Gates:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._journal = parts.journal
        self._job = parts.journal.job
        self._rounds = parts.rounds
        self._trials = parts.trials
        self._known = parts.known_tests
        self._workspace = parts.workspaces.main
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
        if (checks or shared) and job.options.uses_slots:
            problem = await self._check_in_slots(phase, checks, shared)
        elif checks or shared:
            async with self._rounds.between_attempts(self._workspace) as found:
                problem = await self._check_in_checkout(phase, checks, shared, found)
        await self._workspace.raise_if_obstructed()
        if is_last and job.owed_tests:
            problem = self._problem_with_owed_tests(problem)
        transitions.close_gate(phase, passed=not problem)
        if problem and not phase.repair_task_id:
            phase.repair_task_id = _add_repair_task(job, phase, problem)

    async def _check_in_checkout(self, phase: Phase, checks: list[Check], shared: list[Check], found: Work) -> str:
        """Returns what fails."""
        job, workspace = self._job, self._workspace
        shared = await self._begin(phase, checks, shared, found)
        red_on_the_tip: list[CheckRun] = []
        if shared and job.options.commit and workspace.users_files and not job.owed_tests:
            red_on_the_tip, shared = await self._try_the_tip(shared, found)
        runs = await self._run_in_order(shared, checks, workspace, found)
        if not (problem := _problem_with(runs)):
            await self._flag_a_red_tip(red_on_the_tip, runs, found)
        return problem

    async def _check_in_slots(self, phase: Phase, checks: list[Check], shared: list[Check]) -> str:
        """Returns what fails. Without --worktree, the checks for the end of the job run in the checkout."""
        job, tip = self._job, await self._parts.workspaces.required_checkout.existing_tip()
        final = job.final_checks if phase is job.phases[-1] else []
        own = [check for check in checks if check not in final]
        shared = await self._begin(phase, checks, shared, Work(tip, tip, tip))
        in_order = [] if await pass_side_by_side(self._parts, own) else own
        in_order += final if job.options.worktree else []
        if in_order:  # a check may need what an earlier one builds
            shared = [check for check in job.shared_checks if check.enforced]
        runs = []
        if shared or in_order:
            async with self._parts.slots.borrowed() as slot, self._rounds.between_attempts(slot) as found:
                runs += await self._run_in_order(shared, in_order, slot, found)
        if final and not job.options.worktree:
            await self._parts.slots.install_in_checkout()
            async with self._rounds.between_attempts(self._workspace):
                runs += await self._rounds.run("gate", final, self._workspace, None)
        return _problem_with(runs)

    async def _begin(self, phase: Phase, checks: list[Check], shared: list[Check], found: Work) -> list[Check]:
        """Returns the shared checks, unless there is no need to run them."""
        job = self._job
        if not job.owed_tests and await self._has_passed(shared, found):
            shared = []
        if checks or shared:
            self._journal.say(f"Gate of {phase.title if len(job.phases) > 1 else 'the job'}", "heading")
        return shared

    async def _run_in_order(
        self, shared: list[Check], others: list[Check], workspace: Workspace, found: Work
    ) -> list[CheckRun]:
        runs = await self._rounds.run("gate", distinct([*shared, *others]), workspace, None)
        if shared and not _problem_with(runs):
            labels = tuple(check.label for check in shared)
            results = self._known.write(run for run in runs if run.check.label in labels)
            self._known.adopt(Standing(found.head, found.commit, labels, results, tuple(workspace.users_files)))
        return runs

    async def _has_passed(self, shared: list[Check], found: Work) -> bool:
        """Whether they have accepted that very tree, apart from what checks leave behind."""
        standing, workspace = self._job.standing, self._workspace
        if not (shared and standing and {check.label for check in shared} <= set(standing.checks)):
            return not shared
        if not self._job.options.commit:
            return await workspace.is_same_tree(standing.commit, found.commit)
        if standing.head != found.head or standing.users_files:
            return await workspace.is_same_tree(standing.commit, found.head)
        return await workspace.has_commit(standing.commit) and not any(
            change.new for change in await workspace.changes(standing.commit, found.head)
        )

    async def _try_the_tip(self, shared: list[Check], found: Work) -> tuple[list[CheckRun], list[Check]]:
        """In the slot, without the user's files. Returns what fails there, and what has to run in the checkout."""
        checks = [check for check in shared if self._trials.can_run(check)]
        title = "The branch, without your uncommitted files"
        runs = await self._trials.run(title, checks, self._workspace, found.head, tolerance=self._rounds.old_failures)
        if runs:
            self._journal.say(f"  The shared checks ran on {self._job.options.branch} without your uncommitted files")
        red = [run for run in runs if not run.result.passed]
        return red, shared if red or len(runs) < len(shared) else []

    async def _flag_a_red_tip(self, red: list[CheckRun], in_checkout: list[CheckRun], found: Work) -> None:
        for run in (run for run in in_checkout if run.check.label in {each.check.label for each in red}):
            await self._trials.compare(run, self._workspace, found.commit)
            if not self._trials.is_distrusted(run.check):
                self._journal.flag(
                    None,
                    f"`{one_line(run.check.label)}` passes only with your uncommitted files, and fails on the branch "
                    f"itself. Commit what it needs of: {some(self._workspace.users_files)}.",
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
