"""The checks that close a phase. The last gate also makes sure of the branch as it has ended up."""

from __future__ import annotations

from ..errors import JobBlocked
from ..state import transitions
from ..state.job import Job, Phase
from ..state.journal import Journal
from ..state.records import Check, Flag
from ..state.task import Story, Task
from ..state.work import Work
from ..text import one_line, some
from ..verify.ratchet import Tolerance, judge
from ..verify.results import failures
from ..verify.run_checks import Checker
from ..verify.spare import Spare
from ..workspace.slot import Slot
from ..workspace.workspace import Workspace, WorkTree
from ..workspace.workspaces import Workspaces
from .applicable import distinct, gate_checks
from .known_tests import KnownTests

_REPAIR = (
    "Checks that must hold at this point of the job are failing, most likely because later work broke "
    "earlier work. Find the cause and fix it, keeping the behaviour that both were meant to have."
)
_REVERTED = (
    "The user has taken out the work of these tasks on purpose: {}. Do not bring it back. If the checks cannot pass "
    "without it, answer `blocked` and say which tasks need it."
)


class Gates:
    def __init__(self, journal: Journal, checker: Checker, known: KnownTests, workspaces: Workspaces) -> None:
        self._journal = journal
        self._job = journal.job
        self._checker = checker
        self._known = known
        self._workspaces = workspaces
        self._judged_repairs: set[str] = set()  # the ids of repair tasks after which their gate has run again

    def is_due(self, phase: Phase) -> bool:
        """A gate runs when its tasks are finished, and again after its one repair. A second failure fails the job."""
        if not all(task.finished for task in self._job.tasks if task.story.phase_id == phase.id):
            return False
        return phase.gate == "pending" or phase.repair_task_id not in self._judged_repairs

    async def run(self, phase: Phase) -> None:
        """Passes or fails the phase's gate. The first failure adds a task that is to repair it."""
        job, is_last = self._job, phase is self._job.phases[-1]
        if phase.repair_task_id:
            self._judged_repairs.add(phase.repair_task_id)
        transitions.reopen_gate(phase)
        problem = await self._run_checks(phase, with_shared=is_last and job.run_count > 0)
        if is_last:
            problem = "\n\n".join([*_tests_left_red(job), problem]).strip()
        transitions.close_gate(phase, passed=not problem)
        if problem and not phase.repair_task_id:
            phase.repair_task_id = _add_repair_task(job, phase, problem)

    async def _run_checks(self, phase: Phase, with_shared: bool) -> str:
        """Returns what fails."""
        job, own = self._job, gate_checks(self._job, phase)
        if not (own or (with_shared and self._shared)):
            return ""
        async with self._workspaces.workspace_for(None) as (workspace, found):
            if with_shared:
                await self._known.refresh(found, workspace)
            may_need_their_output = own and (job.options.parallel > 1 or not workspace.is_warm)
            is_unchecked = with_shared and not await self._have_shared_passed(workspace, found)
            shared = self._shared if may_need_their_output or is_unchecked else []
            if shared or own:
                self._announce(phase)
            problem = await self._run_in(workspace, found, shared, own)
            if with_shared and not problem:
                await self._flag_a_red_branch(workspace)
            return problem

    @property
    def _shared(self) -> list[Check]:
        return [check for check in self._job.shared_checks if check.enforced]

    def _announce(self, phase: Phase) -> None:
        self._journal.say(f"Gate of {phase.title if len(self._job.phases) > 1 else 'the job'}", "heading")

    async def _run_in(self, workspace: Workspace, found: Work, shared: list[Check], own: list[Check]) -> str:
        tolerance = Tolerance(self._known.by_check)
        runs = await self._checker.run_all("gate", distinct([*shared, *own]), workspace, tolerance)
        if problem := failures([run.result for run in runs]):
            return problem
        if labels := {check.label for check in shared}:
            self._known.adopt_runs([run for run in runs if run.check.label in labels], found)
        if isinstance(workspace, Slot):
            await Spare(self._workspaces.slots, workspace, self._checker).refuse_servers(runs, found.commit)
        return ""

    async def _flag_a_red_branch(self, workspace: Workspace) -> None:
        """Flags each shared check that has passed beside the user's uncommitted files, and fails without them."""
        if not (workspace.uncommitted and self._job.options.commit and isinstance(workspace, WorkTree)):
            return
        spare = Spare(self._workspaces.slots, workspace, self._checker, with_untracked=False)
        for check in self._shared:
            run = await spare.run("The branch, without your uncommitted files", check, self._workspaces.target.tip)
            if not judge(run, Tolerance(self._known.by_check)).result.passed:
                text = f"`{one_line(check.label)}` fails on the branch without your uncommitted files."
                self._journal.flag(None, Flag(f"{text} Commit what it needs of: {some(workspace.uncommitted)}."))

    async def _have_shared_passed(self, workspace: Workspace, found: Work) -> bool:
        """Says whether the shared checks have accepted this very tree."""
        baseline = self._job.baseline
        if not (baseline and {check.label for check in self._shared} <= set(baseline.checks)):
            return False
        return await workspace.trees.are_same(baseline.commit, found.commit)


def _tests_left_red(job: Job) -> list[str]:
    """Returns a sentence for each kind of red test that tasks may leave behind, and the job may not."""
    problems = []
    if job.tests_to_repair:
        problems.append(f"These tests have passed in this job, and fail now: {some(job.tests_to_repair, 20)}.")
    if job.owed_tests:
        owed = f"Tests that earlier tasks added still fail: {some(job.owed_tests, 20)}."
        if any(task.status == "cancelled" for task in job.tasks):
            # A repair would build what the user has dropped.
            raise JobBlocked(f"{owed} A task was skipped, so make them pass or delete them, then resume.")
        problems.append(owed)
    return problems


def _add_repair_task(job: Job, phase: Phase, problem: str) -> str:
    reverted = [task.label for task in job.tasks if task.is_reverted]
    description = f"{_REPAIR}\n\n{_REVERTED.format(some(reverted))}" if reverted else _REPAIR
    story = Story(job.free_task_id(), "Repair the failing gate", phase.id, origin="repair", description=description)
    job.tasks.append(Task(story, last_failure=problem))
    return story.id
