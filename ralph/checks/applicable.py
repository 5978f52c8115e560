"""Which checks apply to a task, and which to a gate."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from ..state.job import Job, Phase
from ..state.records import Check
from ..state.task import Task
from ..verify.detect import detect


def distinct(checks: Iterable[Check]) -> list[Check]:
    """Returns each check once, and as strict as the strictest mention of it."""
    found: dict[str, Check] = {}
    for check in checks:
        first = found.setdefault(check.label, check)
        found[check.label] = first._replace(
            enforced=first.enforced or check.enforced, ratchet=first.ratchet and check.ratchet
        )
    return list(found.values())


def gate_checks(job: Job, phase: Phase) -> list[Check]:
    """Returns the own checks of all tasks completed so far, and at the last gate --gate-cmd and --expect-file."""
    # What the user ticked or accepted stands on their word, and may never have passed its checks.
    done = (task for task in job.tasks if task.status == "completed" and (task.verified or task.settled_by == "ralph"))
    so_far = {earlier.id for earlier in job.phases[: job.phases.index(phase) + 1]}
    checks = [check for task in done if task.story.phase_id in so_far for check in task.story.own_checks]
    if phase is job.phases[-1]:
        checks += job.final_checks
    return distinct(checks)


def later_commands(job: Job) -> list[str]:
    """Returns what gates and other tasks will run. Weakening those is no better than weakening one's own."""
    return sorted({*job.options.gate_cmd, *(command for task in job.tasks for command in task.story.validate_commands)})


def undetected(job: Job, folder: Path, gained: Sequence[Check] = ()) -> list[Check]:
    """Returns the project's checks of a kind that the job does not have yet."""
    kinds = {check.detected_as for check in (*job.detected_checks, *gained)}
    return [check for check in detect(folder, job.options) if check.detected_as not in kinds]


def add_detected(job: Job, checks: Iterable[Check]) -> None:
    """Makes the detected ones among these checks the job's, each in place of an earlier one of its kind."""
    by_kind = {check.detected_as: check for check in (*job.detected_checks, *checks) if check.detected_as}
    job.detected_checks = tuple(by_kind.values())


def task_checks(job: Job, task: Task, with_own: bool = True) -> list[Check]:
    """Returns the shared checks, those that its work has brought, and its own. A repair's own are its gate's."""
    own = gate_checks(job, job.phase(task.story.phase_id)) if task.story.origin == "repair" else task.story.own_checks
    gained = job.in_force(task.gained_checks)
    return distinct([*job.shared_checks, *gained, *(own if with_own else ())])
