"""A plan as JSON: a planning run's answer or the user's edit of it, checked and turned into phases and stories."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..errors import BadAnswer, RalphError
from ..state.job import Phase, free_ids
from ..state.task import Story
from ..text import one_line, some, unique
from . import json_text, ordering
from .entries import MAX_TASKS

_MOST_LINES = 40
_TASK_KEYS = ("id", "title", "description", "acceptance_criteria", "depends_on", "validate_commands")


class Plan(NamedTuple):
    phases: list[Phase]
    stories: list[Story]
    conventions: tuple[str, ...]
    assumptions: tuple[str, ...]


def read_plan(answer: dict[str, Any]) -> Plan:
    phases: list[Phase] = []
    stories: list[Story] = []
    for entry in objects(answer, "phases"):
        if items := objects(entry, "tasks"):
            number = len(phases) + 1
            phases.append(Phase(f"PHASE-{number}", one_line(str(entry.get("title") or f"Phase {number}"))))
            stories += [read_story(item, phases[-1]) for item in items]
    if not 0 < len(stories) <= MAX_TASKS:
        raise BadAnswer(f"the plan has {len(stories) or 'no'} tasks")
    stories = _with_sound_ids(stories, phases)
    return Plan(phases, stories, short_lines(answer, "conventions"), short_lines(answer, "assumptions"))


def as_document(phases: Sequence[Phase], stories: Sequence[Story], conventions: Sequence[str]) -> dict[str, Any]:
    """Returns the JSON that `ralph edit` shows for a planned job."""
    tasks: dict[str, list[dict[str, Any]]] = {phase.id: [] for phase in phases}
    for story in stories:
        tasks[story.phase_id].append({key: getattr(story, key) for key in _TASK_KEYS})
    return {"conventions": conventions, "phases": [{"title": each.title, "tasks": tasks[each.id]} for each in phases]}


def read_edited(text: str, name: str) -> Plan:
    """Reads the user's edit. A misspelt key is refused, since it could mean a task without its checks."""
    document = json_text.parse(text, name)
    try:
        if not isinstance(document, dict):
            raise BadAnswer("it must hold an object with `phases`")
        plan = read_plan(document)
        keys = {key for phase in document["phases"] for task in phase["tasks"] for key in task}
        if unknown := sorted(keys.difference(_TASK_KEYS)):
            raise BadAnswer(f"a task has {some(unknown)}, and its keys are {', '.join(_TASK_KEYS)}")
    except BadAnswer as problem:
        raise RalphError("bad_task_file", f"In {name}, {problem}.") from None
    return plan


def read_story(entry: dict[str, Any], phase: Phase) -> Story:
    title, description = entry.get("title"), entry.get("description") or ""
    if not isinstance(title, str) or not title.strip() or not isinstance(description, str):
        raise BadAnswer("every task needs a `title`, and a `description` that is a string")
    commands = strings(entry, "validate_commands")
    if any("\0" in command for command in commands):
        raise BadAnswer("a command holds a NUL character")
    return Story(
        one_line(str(entry.get("id") or "")),
        title.strip(),
        phase_id=phase.id,
        origin="plan",
        description=description.strip(),
        acceptance_criteria=strings(entry, "acceptance_criteria"),
        depends_on=unique(map(one_line, strings(entry, "depends_on"))),
        validate_commands=commands,
    )


def objects(holder: dict[str, Any], key: str) -> list[dict[str, Any]]:
    items = holder.get(key)
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise BadAnswer(f"`{key}` must be a list of objects")
    return items


def strings(holder: dict[str, Any], key: str) -> tuple[str, ...]:
    """Reads an optional list of strings, without the blank ones."""
    items = holder.get(key)
    if items is not None and not (isinstance(items, list) and all(isinstance(item, str) for item in items)):
        raise BadAnswer(f"`{key}` must be a list of strings")
    return tuple(item.strip() for item in items or () if item.strip())


def short_lines(holder: dict[str, Any], key: str) -> tuple[str, ...]:
    """Reads a list that goes into prompts or the report, and must therefore stay short."""
    if len(lines := strings(holder, key)) > _MOST_LINES:
        raise BadAnswer(f"`{key}` has over {_MOST_LINES} entries; keep those that matter most")
    return tuple(one_line(line, 1000) for line in lines)


def _with_sound_ids(stories: list[Story], phases: list[Phase]) -> list[Story]:
    spare_ids = free_ids([story.id for story in stories])
    stories = [replace(story, id=story.id or next(spare_ids)) for story in stories]
    if repeated := [name for name, uses in Counter(story.id for story in stories).items() if uses > 1]:
        raise BadAnswer(f"these ids are used twice: {some(repeated)}")
    if problem := ordering.find_flaw(stories, [phase.id for phase in phases]):
        raise BadAnswer(problem)
    return stories
