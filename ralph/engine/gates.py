"""Checks that belong to the job rather than to one attempt: before any work, and at the end of a phase."""

from __future__ import annotations

from ..checks.running import gate_checks
from ..model.job import Phase, Task
from ..model.records import Check
from ..model.story import Story
from ..reporting.announcements import failures
from . import transitions
from .branch import require_branch
from .session import Session


async def try_detected(session: Session, found: list[Check]) -> None:
    """A check that is red before any work cannot be held against a task, until the first time it passes."""
    session.say("Running the project's own checks before any work", "heading")
    results = await session.validate("baseline", found, session.workspace)
    tried = (check._replace(enforced=result.passed) for check, result in zip(found, results))
    session.job.detected_checks = (*(session.job.detected_checks or ()), *tried)
    session.save()


async def run_gate(session: Session, phase: Phase) -> None:
    job = session.job
    if checks := gate_checks(job, phase):
        if session.git and job.options.commit:
            require_branch(session, session.git.branch())
        session.say(f"Gate of {phase.title if len(job.phases) > 1 else 'the job'}", "heading")
    problem = failures(await session.validate("gate", checks, session.workspace))
    transitions.close_gate(phase, passed=not problem)
    if problem and not phase.repair_task_id:
        description = (
            "Checks that must hold at this point of the job are failing, most likely because later work broke "
            "earlier work. Find the cause and fix it, keeping the behaviour that both were meant to have."
        )
        repair = Task(Story(job.free_task_id(), "Repair the failing gate", phase.id, "repair", description=description))
        job.tasks.append(repair)
        repair.last_failure, repair.prechecked = problem, True
        phase.repair_task_id = repair.id
    session.save()


def is_due(session: Session, phase: Phase) -> bool:
    if not all(task.finished for task in session.job.tasks if task.story.phase_id == phase.id):
        return False
    # A gate runs again after its one repair. If it fails then too, the job has failed.
    if phase.gate == "failed" and phase.id not in session.gates_rerun:
        transitions.reopen_gate(phase)
    if phase.repair_task_id:
        session.gates_rerun.add(phase.id)
    return phase.gate == "pending"
