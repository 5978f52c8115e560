"""A planning run's answer, checked and turned into phases and tasks."""

from __future__ import annotations

from collections import Counter
from typing import Any

from ..model.answers import BadAnswer, strings
from ..model.job import Phase, Task, free_ids, unique
from ..model.text import one_line, some
from . import graph
from .document import MAX_TASKS


def _objects(holder: dict[str, Any], key: str) -> list[dict[str, Any]]:
    items = holder.get(key)
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise BadAnswer(f"`{key}` must be a list of objects")
    return items


def _task(entry: dict[str, Any], phase: Phase) -> Task:
    title, description = entry.get("title"), entry.get("description") or ""
    if not isinstance(title, str) or not title.strip() or not isinstance(description, str):
        raise BadAnswer("every task needs a `title`, and a `description` that is a string")
    commands = strings(entry, "validate_commands")
    if any("\0" in command for command in commands):
        raise BadAnswer("a command holds a NUL character")
    return Task(
        one_line(str(entry.get("id") or "")),
        title.strip(),
        phase_id=phase.id,
        origin="plan",
        description=description.strip(),
        acceptance_criteria=strings(entry, "acceptance_criteria"),
        depends_on=unique(map(one_line, strings(entry, "depends_on"))),
        validate_commands=commands,
    )


def read_plan(answer: dict[str, Any]) -> tuple[list[Phase], list[Task]]:
    phases: list[Phase] = []
    tasks: list[Task] = []
    for entry in _objects(answer, "phases"):
        if items := _objects(entry, "tasks"):
            number = len(phases) + 1
            phases.append(Phase(f"PHASE-{number}", one_line(str(entry.get("title") or f"Phase {number}"))))
            tasks += [_task(item, phases[-1]) for item in items]
    if not 0 < len(tasks) <= MAX_TASKS:
        raise BadAnswer(f"the plan has {len(tasks) or 'no'} tasks")
    numbers = free_ids(task.id for task in tasks)
    for task in tasks:
        task.id = task.id or next(numbers)
    if repeated := [name for name, uses in Counter(task.id for task in tasks).items() if uses > 1]:
        raise BadAnswer(f"these ids are used twice: {some(repeated)}")
    if problem := graph.flaw(tasks, [phase.id for phase in phases]):
        raise BadAnswer(problem)
    return phases, tasks
