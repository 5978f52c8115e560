"""Which tasks can run next, and what the others wait for."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from ..text import some
from .job import Job, Phase
from .task import Task


def chosen(job: Job, ids: Sequence[str]) -> list[Task]:
    """For --only: these tasks, and all that has to be done before they are. Without ids, every task."""
    if not ids:
        return job.tasks
    by_id, phase_numbers = {task.id: task for task in job.tasks}, {each.id: n for n, each in enumerate(job.phases)}
    follow_ups: dict[str | None, list[Task]] = defaultdict(list)
    for task in job.tasks:
        follow_ups[task.story.parent_id].append(task)
    waiting = [job.task(name) for name in ids]
    last_phase = max(phase_numbers[task.story.phase_id] for task in waiting)
    waiting += [task for task in job.tasks if phase_numbers[task.story.phase_id] < last_phase]
    found = {task for task in job.tasks if task.story.origin == "repair"}
    while waiting:
        if (task := waiting.pop()) not in found:
            found.add(task)
            needed = [] if task.finished else [by_id[name] for name in task.story.depends_on if name in by_id]
            waiting += [*needed, *follow_ups[task.id]]
    return [task for task in job.tasks if task in found]


def dependents(job: Job, task: Task) -> list[Task]:
    """Those that build on it, directly or not, and have not been dropped."""
    found, ids = [], {task.id}
    while more := [each for each in job.tasks if each.id not in ids and _needs_one_of(each, ids)]:
        found += more
        ids.update(each.id for each in more)
    return [each for each in found if each.status != "cancelled"]


def _needs_one_of(task: Task, ids: set[str]) -> bool:
    return task.story.parent_id in ids or not ids.isdisjoint(task.story.depends_on)


def ready(job: Job, phase: Phase, parallel: bool = False, only: Sequence[str] = ()) -> list[Task]:
    """The tasks that could start now, best first. A `partial` one is ready once its follow-ups are finished."""
    unfinished = [task for task in job.tasks if not task.finished and task.story.phase_id == phase.id]
    satisfied = _satisfied(job)
    parents = {task.story.parent_id for task in unfinished}
    idle = [task for task in unfinished if task.status == "pending" or _is_closable(task, parents)]
    found = [task for task in idle if satisfied.issuperset(task.story.depends_on)]
    if only:
        wanted = set(chosen(job, only))
        found = [task for task in found if task in wanted]
    if parallel:
        found = _of_first_wave(found, running=[task for task in unfinished if task.status == "running"])
    return sorted(found, key=_rank)


def _is_closable(task: Task, parents: set[str | None]) -> bool:
    return task.status == "partial" and task.id not in parents


def _satisfied(job: Job) -> set[str]:
    """What the user skips frees its dependents. What the file only puts off does not."""
    return {task.id for task in job.tasks if task.finished and (task.story.hold != "deferred" or task.settled_by)}


def _of_first_wave(found: list[Task], running: list[Task]) -> list[Task]:
    first = min((task.story.wave for task in (*found, *running) if task.story.wave is not None), default=0)
    return [task for task in found if task.story.wave is None or task.story.wave <= first or task.is_under_way]


def _rank(task: Task) -> tuple[bool, float]:
    # Work that has begun goes on first, while its slot still has what it built.
    return not task.is_under_way, math.inf if task.story.priority is None else task.story.priority


def next_task(job: Job) -> Task | None:
    """For display: looks past a gate that has yet to run."""
    with_work = {task.story.phase_id for task in job.tasks if not task.finished}
    phase = next((phase for phase in job.phases if phase.id in with_work), None)
    if job.over or not phase:
        return None
    return next(iter(ready(job, phase)), None)


def waiting_for(job: Job) -> dict[str, str]:
    """For each unfinished task that waits for others, by its id: their names."""
    satisfied = _satisfied(job)
    unfinished = [task for task in job.tasks if not task.finished]
    follow_ups: dict[str | None, list[str]] = defaultdict(list)
    for task in unfinished:
        follow_ups[task.story.parent_id].append(task.id)
    found = {}
    for task in unfinished:
        if names := [name for name in task.story.depends_on if name not in satisfied] + follow_ups[task.id]:
            found[task.id] = some(names)
    return found
