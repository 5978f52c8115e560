"""Which tasks can run next, and what the others wait for."""

from __future__ import annotations

import math

from .job import Job, Phase, Task
from .text import some


def satisfied(job: Job) -> set[str]:
    """What the user skips frees its dependents. What the file only puts off does not."""
    return {task.id for task in job.tasks if task.finished and (task.hold != "deferred" or task.settled_by)}


def ready(job: Job, phase: Phase, parallel: bool = False) -> list[Task]:
    """The tasks that could start now, best first. A `partial` one is ready once its follow-ups are finished."""
    unfinished = [task for task in job.tasks if not task.finished and task.phase_id == phase.id]
    done = satisfied(job) if any(task.depends_on for task in unfinished) else set()
    parents = {task.parent_id for task in unfinished}
    found = [
        task
        for task in unfinished
        if (task.status == "pending" or (task.status == "partial" and task.id not in parents))
        and done.issuperset(task.depends_on)
    ]
    if parallel:
        waves = [
            task.wave for task in (*found, *(t for t in unfinished if t.status == "running")) if task.wave is not None
        ]
        first = min(waves, default=0)
        found = [task for task in found if task.wave is None or task.wave <= first or task.baseline]
    # Work that is already in a tree goes on first, so that no other task builds on it unverified.
    return sorted(found, key=lambda task: (not task.baseline, math.inf if task.priority is None else task.priority))


def next_task(job: Job) -> Task | None:
    """For display: looks past a gate that has yet to run."""
    unfinished = {task.phase_id for task in job.tasks if not task.finished and not job.over}
    phase = next((phase for phase in job.phases if phase.id in unfinished), None)
    return next(iter(ready(job, phase)), None) if phase else None


def obstacle(job: Job, task: Task) -> str:
    """What an unfinished task waits for."""
    done = satisfied(job)
    names = [name for name in task.depends_on if name not in done]
    return some(names + [child.id for child in job.tasks if child.parent_id == task.id and not child.finished])
