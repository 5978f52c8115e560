"""Checks that belong to the job rather than to one attempt: before any work, and at the end of a phase."""

from __future__ import annotations

from ..checks.detection import detect_new
from ..checks.running import gate_checks
from ..model.job import Job, Phase, Task
from ..model.records import Check
from ..model.story import Story
from ..reporting.announcements import failures
from ..workspace.base import Workspace
from . import transitions
from .journal import Journal
from .verifier import Verifier

_REPAIR = (
    "Checks that must hold at this point of the job are failing, most likely because later work broke "
    "earlier work. Find the cause and fix it, keeping the behaviour that both were meant to have."
)


class Gates:
    def __init__(self, journal: Journal, verifier: Verifier, workspace: Workspace) -> None:
        self._journal = journal
        self._job = journal.job
        self._verifier = verifier
        self._workspace = workspace
        self._repaired_phase_ids: set[str] = set()

    def untried_checks(self) -> list[Check]:
        """The project's own checks that have yet to run before any work. With work in the folder it is too late."""
        job = self._job
        has_work = any(task.work and task.work.paths and task.is_in_a_workspace for task in job.tasks)
        if not job.options.detects or not job.remaining_task_count or has_work:
            return []
        return detect_new(self._workspace.folder, job.detected_checks)

    async def try_before_any_work(self, checks: list[Check]) -> None:
        """A check that is red before any work cannot be held against a task, until the first time it passes."""
        self._journal.say("Running the project's own checks before any work", "heading")
        results = await self._verifier.run_between_attempts("baseline", checks, self._workspace)
        tried = [check._replace(enforced=result.passed) for check, result in zip(checks, results)]
        self._job.detected_checks = (*self._job.detected_checks, *tried)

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
        if checks := gate_checks(job, phase):
            self._journal.say(f"Gate of {phase.title if len(job.phases) > 1 else 'the job'}", "heading")
        problem = failures(await self._verifier.run_between_attempts("gate", checks, self._workspace))
        await self._workspace.raise_if_obstructed()
        transitions.close_gate(phase, passed=not problem)
        if problem and not phase.repair_task_id:
            phase.repair_task_id = _add_repair_task(job, phase, problem)


def _add_repair_task(job: Job, phase: Phase, problem: str) -> str:
    story = Story(job.free_task_id(), "Repair the failing gate", phase.id, origin="repair", description=_REPAIR)
    job.tasks.append(Task(story, last_failure=problem, prechecked=True))
    return story.id
