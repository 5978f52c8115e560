"""`Checks` is all that the loop needs of a job's checks, from the rehearsal to the last gate."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ..state.control import Control
from ..state.job import Phase
from ..state.journal import Journal
from ..state.records import Check, Occasion, Standing
from ..state.task import Task
from ..state.work import Verdict, Work
from ..system.executor import Executor
from ..taskfile.project_files import ProjectFiles
from ..text import one_line, unique
from ..verify import other_code
from ..verify.claim import for_protected
from ..verify.one_check import CheckRun
from ..verify.run_checks import Checker
from ..verify.spare import Spare
from ..workspace.slot import Slot
from ..workspace.workspace import Workspace
from ..workspace.workspaces import Workspaces
from .baseline import StartingPoint
from .gates import Gates
from .known_tests import KnownTests, Red
from .recorder import JobRecorder
from .rehearsal import Rehearsal
from .verifier import Verifier


class Checks:
    def __init__(
        self, journal: Journal, control: Control, executor: Executor, files: ProjectFiles, workspaces: Workspaces
    ) -> None:
        self.journal = journal
        self.files = files
        self.workspaces = workspaces
        self._job = job = journal.job
        self.checker = Checker(executor, job.options, Path(job.workspace_path), JobRecorder(journal, control))
        workspaces.run_setup = self.run_setup
        self.known_tests = KnownTests(journal)
        self.starting_point = StartingPoint(journal, workspaces, self.checker, self.known_tests)
        self._verifier = Verifier(journal, self.checker, workspaces.slots, self.known_tests)
        self._gates = Gates(self)

    # Before any agent is paid

    def is_rehearsal_due(self) -> bool:
        return Rehearsal(self).is_due

    async def rehearse(self) -> None:
        """Finds out how the shared checks stand, and blocks the job if they cannot be believed in a slot."""
        await Rehearsal(self).run()

    async def run_setup(self, slot: Slot, task_id: str) -> str:
        """Runs --setup-cmd in the slot. Returns how it failed, or nothing if it passed."""
        [run] = await self.checker.run_round("setup", [Check(self._job.options.setup_cmd)], slot, subject=task_id)
        return "" if run.result.passed else one_line(run.result.output_tail[-400:], 400) or "(no output)"

    async def before_attempt(self, work: Work, workspace: Workspace) -> bool:
        """Measures the tests again if the project has changed. Returns whether any check ran in the workspace."""
        return await self.starting_point.refresh(work, workspace)

    async def before_task(self, task: Task, work: Work, workspace: Workspace) -> bool:
        """Runs the task's own checks once before any work. Returns whether any check ran in the workspace."""
        is_due = bool(task.story.own_checks) and not (task.prechecked or task.attempts or task.is_under_way)
        if is_due:
            await self.refuse_servers(await self.starting_point.try_own_checks(task, workspace), workspace, work)
        task.prechecked = True
        return is_due

    def already_red(self) -> Red:
        """Returns what fails before the work, so that an agent can be told."""
        return self.known_tests.red()

    # A task's work

    async def verify(self, task: Task, work: Work, workspace: Workspace, occasion: Occasion) -> tuple[Work, Verdict]:
        """Judges the work that the workspace holds. Also returns the work as the checks have left it."""
        return await self._verifier.verify(task, work, workspace, occasion)

    async def still_holds(self, task: Task, work: Work, workspace: Workspace) -> bool:
        """Says whether the work's verdict is on today's checks, and on a tree that differs in no more than ticks."""
        return await self._verifier.still_holds(task, work, workspace)

    def reject_protected(self, task: Task, paths: Sequence[str]) -> str:
        """Records that an agent has changed protected paths, and returns what to tell it."""
        return self.checker.reject(for_protected(paths), "attempt", task.id)

    def take_over_results(self, task: Task, verdict: Verdict, head: str) -> None:
        """Holds later tasks to the results of the work that has landed as `head`. The caller saves the job."""
        self.known_tests.adopt(Standing(head, verdict.commit, verdict.checks, verdict.results), verdict.owed)
        owed_already = set(self._job.owed_tests)  # in the queue, it was checked with the new tests of those ahead
        task.owed_tests += tuple(test for test in verdict.owed if test not in owed_already)
        task.proof, task.shown = verdict.proof or task.proof, verdict.criteria
        task.gone_tests = unique((*task.gone_tests, *verdict.gone_tests))

    # Gates

    def is_gate_due(self, phase: Phase) -> bool:
        return self._gates.is_due(phase)

    async def run_gate(self, phase: Phase) -> None:
        """Passes or fails the phase's gate. The first failure adds a task that is to repair it."""
        await self._gates.run(phase)

    async def refuse_servers(self, runs: Sequence[CheckRun], workspace: Workspace, work: Work) -> None:
        if isinstance(workspace, Slot):
            await other_code.refuse_servers(runs, Spare(self.workspaces.slots, workspace, self.checker), work.commit)
