"""A Markdown PRD as prd.json, without a model."""

from __future__ import annotations

import re
from typing import Any

from ..model.job import Task
from ..model.text import slug
from .document import Document

_MOST_CRITERIA = 10
_LONGEST_TEXT = 3000
_SWEEPING = re.compile(
    r"\b(entire|whole|complete|full) (app|application|system|dashboard|codebase|api|site|ui)\b", re.I
)


def as_prd(document: Document, fallback_name: str) -> dict[str, Any]:
    name = document.title or fallback_name
    stories: list[dict[str, Any]] = []
    for story in document.stories:
        task = story.task
        optional = {"dependsOn": task.depends_on, "validateCommands": task.validate_commands, "status": task.hold}
        stories.append(
            {
                "id": task.id,
                "title": task.title,
                "description": task.description,
                "acceptanceCriteria": task.acceptance_criteria,
                "priority": next(p for p in (task.priority, task.wave, len(stories) + 1) if p is not None),
                "passes": task.ticked,
                "notes": task.notes,
                **{key: value for key, value in optional.items() if value},
            }
        )
    checks = {"validateCommands": document.checks} if document.checks else {}
    about = {"projectName": name, "branchName": f"ralph/{slug(name)}", "description": document.description}
    return {**about, **checks, "userStories": stories}


def size_warning(task: Task) -> str:
    criteria, length = len(task.acceptance_criteria), len(task.description) + sum(map(len, task.acceptance_criteria))
    signs = {
        f"it has {criteria} criteria": criteria > _MOST_CRITERIA,
        f"its text runs to {length:,} characters": length > _LONGEST_TEXT,
        "its title covers a whole system": bool(_SWEEPING.search(task.title)),
    }
    reasons = " and ".join(reason for reason, present in signs.items() if present and not task.finished)
    return reasons and f"{task.id} may be too big for one context: {reasons}. Consider splitting it."
