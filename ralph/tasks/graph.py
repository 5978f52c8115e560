"""Whether a dependency graph is sound."""

from __future__ import annotations

from collections.abc import Sequence

from ..model.job import Task
from ..model.text import some


def flaw(tasks: Sequence[Task], phase_ids: Sequence[str]) -> str:
    """Why these tasks could never all run. Empty if they can."""
    by_id, order = {task.id: task for task in tasks}, {phase: index for index, phase in enumerate(phase_ids)}
    dependents: dict[str, list[str]] = {task.id: [] for task in tasks}
    for task in tasks:
        for name in task.depends_on:
            if name not in by_id:
                return f"{task.id} depends on {name}, which is not a task's id"
            if order[by_id[name].phase_id] > order[task.phase_id] and not (task.finished or by_id[name].finished):
                return f"{task.id} depends on {name}, which is in a later phase"
            dependents[name].append(task.id)
    waiting = {task.id: len(task.depends_on) for task in tasks}
    free = [name for name, count in waiting.items() if not count]
    for name in free:
        for dependent in dependents[name]:
            waiting[dependent] -= 1
            if not waiting[dependent]:
                free.append(dependent)
    if len(free) == len(tasks):
        return ""
    trail: dict[str, int] = {}
    name = next(name for name, count in waiting.items() if count)
    while name not in trail:
        trail[name] = len(trail)
        name = next(other for other in by_id[name].depends_on if waiting[other])
    return f"these tasks depend on each other in a cycle: {some([*list(trail)[trail[name] :], name], 12)}"
