"""A Markdown PRD as prd.json, without a model."""

from __future__ import annotations

import math
from typing import Any

from ..text import slug
from .entries import Entry, Place, TaskFile

_MOST_CRITERIA = 10
_LONGEST_TEXT = 3000


def as_prd(task_file: TaskFile, fallback_name: str) -> dict[str, Any]:
    name = task_file.title or fallback_name
    stories: list[dict[str, Any]] = []
    ranks = _ranks(task_file)
    for entry in task_file.entries:
        story = entry.story
        optional = {
            "dependsOn": story.depends_on,
            "validateCommands": story.validate_commands,
            "model": story.model,
            "status": story.hold,
        }
        stories.append(
            {
                "id": story.id,
                "title": story.title,
                "description": story.description,
                "acceptanceCriteria": story.acceptance_criteria,
                "priority": ranks[entry] if story.priority is None or len(task_file.phases) > 1 else story.priority,
                "passes": entry.state == "done",
                "notes": story.notes,
                **{key: value for key, value in optional.items() if value},
            }
        )
    checks = {"validateCommands": task_file.checks} if task_file.checks else {}
    about = {"projectName": name, "branchName": f"ralph/{slug(name)}", "description": task_file.description}
    return {**about, **checks, "userStories": stories}


def warnings(task_file: TaskFile) -> list[str]:
    found = []
    if len(task_file.phases) > 1:
        found.append("prd.json has no phases, so priorities keep the order, and a blocked story holds back no other.")
    for story in (entry.story for entry in task_file.entries if not entry.finished):
        length = len(story.description) + sum(map(len, story.acceptance_criteria))
        if len(story.acceptance_criteria) > _MOST_CRITERIA or length > _LONGEST_TEXT:
            found.append(f"{story.id} may be too big for one context. Consider splitting it.")
    return found


def _ranks(task_file: TaskFile) -> dict[Entry, int]:
    """Numbers the stories in the order of work. Stories that can run side by side get the same number."""
    keys = {entry: _sort_key(entry) for entry in task_file.entries}
    numbers = {key: number for number, key in enumerate(sorted(set(keys.values())), 1)}
    return {entry: numbers[key] for entry, key in keys.items()}


def _sort_key(entry: Entry) -> tuple[Place, float, float]:
    story = entry.story
    wave = 0 if entry.group is not None else story.wave or entry.line
    return entry.place, math.inf if story.priority is None else story.priority, wave
