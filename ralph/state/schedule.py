"""Which tasks can run next, and what the others wait for."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from ..text import some
from .job import Job, Phase
from .task import Task


def ready(job: Job, phase: Phase, parallel: bool = False, only: Sequence[str] = ()) -> list[Task]:
    """Returns the tasks that could start now, best first. A `partial` one can once its follow-ups are finished."""
    waiting, wanted = _unmet_needs(job), set(chosen(job, only))
    of_phase = [task for task in job.tasks if task.story.phase_id == phase.id]
    found = [task for task in of_phase if task.status in ("pending", "partial") and task in wanted]
    found = [task for task in found if not waiting[task.id]]
    if parallel:
        found = _of_first_wave(found, running=[task for task in of_phase if task.status == "running"])
    return sorted(found, key=_rank)


def next_task(job: Job, only: Sequence[str] = ()) -> Task | None:
    """Returns the task to show as next, even if a gate has to run before it."""
    with_work = {task.story.phase_id for task in job.tasks if not task.finished}
    phase = next((phase for phase in job.phases if phase.id in with_work), None)
    if job.over or not phase:
        return None
    return next(iter(ready(job, phase, only=only)), None)


def waiting_for(job: Job) -> dict[str, str]:
    """Maps the id of each task that waits for others to their ids, as text."""
    return {task_id: some(others) for task_id, others in _unmet_needs(job).items() if others}


def chosen(job: Job, ids: Sequence[str]) -> list[Task]:
    """Returns the tasks that --only names, with all that has to be done before them. No ids means every task."""
    if not ids:
        return job.tasks
    by_id, follow_ups = {task.id: task for task in job.tasks}, _follow_ups(job.tasks)
    named = [job.task(name) for name in ids]
    to_visit = [*named, *_of_earlier_phases(job, named)]
    found = {task for task in job.tasks if task.story.origin == "repair"}
    while to_visit:
        task = to_visit.pop()
        if task not in found:
            found.add(task)
            needed = () if task.finished else task.story.depends_on
            to_visit += [by_id[name] for name in (*needed, *follow_ups[task.id]) if name in by_id]
    return [task for task in job.tasks if task in found]


def dependents(job: Job, task: Task) -> list[Task]:
    """Returns the tasks that build on this one, directly or not, and have not been skipped."""
    found, ids = [], {task.id}
    while more := [each for each in job.tasks if each.id not in ids and _builds_on(each, ids)]:
        found += more
        ids.update(each.id for each in more)
    return [each for each in found if each.status != "cancelled"]


def _builds_on(task: Task, ids: set[str]) -> bool:
    return task.story.parent_id in ids or not ids.isdisjoint(task.story.depends_on)


def _unmet_needs(job: Job) -> dict[str, list[str]]:
    """Maps the id of each unfinished task to those of its unmet dependencies and its open follow-ups."""
    # A task that the user skips frees its dependents. One that the task file only puts off does not.
    met = {task.id for task in job.tasks if task.finished and (task.story.hold != "deferred" or task.settled_by)}
    unfinished = [task for task in job.tasks if not task.finished]
    follow_ups, needs = _follow_ups(unfinished), {}
    for task in unfinished:
        needs[task.id] = [name for name in task.story.depends_on if name not in met]
        if task.status == "partial":
            needs[task.id] += follow_ups[task.id]
    return needs


def _follow_ups(tasks: Sequence[Task]) -> dict[str | None, list[str]]:
    by_parent = defaultdict(list)
    for task in tasks:
        by_parent[task.story.parent_id].append(task.id)
    return by_parent


def _of_earlier_phases(job: Job, tasks: Sequence[Task]) -> list[Task]:
    numbers = {phase.id: number for number, phase in enumerate(job.phases)}
    last = max(numbers[task.story.phase_id] for task in tasks)
    return [task for task in job.tasks if numbers[task.story.phase_id] < last]


def _of_first_wave(found: list[Task], running: list[Task]) -> list[Task]:
    first = min((task.story.wave for task in (*found, *running) if task.story.wave is not None), default=0)
    return [task for task in found if task.story.wave is None or task.story.wave <= first or task.is_under_way]


def _rank(task: Task) -> tuple[bool, float]:
    # Work that has begun goes on first, while its slot still has what it built.
    return not task.is_under_way, math.inf if task.story.priority is None else task.story.priority
