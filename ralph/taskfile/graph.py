"""Whether a dependency graph is sound."""

from __future__ import annotations

from collections.abc import Container, Sequence
from graphlib import CycleError, TopologicalSorter

from ..state.story import Story
from ..text import some


def flaw(stories: Sequence[Story], phase_ids: Sequence[str], finished_ids: Container[str] = ()) -> str:
    """Why these stories could never all be worked. Empty if they can."""
    phase_numbers = {phase_id: number for number, phase_id in enumerate(phase_ids)}
    phase_of = {story.id: phase_numbers[story.phase_id] for story in stories}
    for story in stories:
        for name in story.depends_on:
            if name not in phase_of:
                return f"{story.id} depends on {name}, which is not a task's id"
            both_are_open = story.id not in finished_ids and name not in finished_ids
            if both_are_open and phase_of[name] > phase_of[story.id]:
                return f"{story.id} depends on {name}, which is in a later phase"
    try:
        TopologicalSorter({story.id: story.depends_on for story in stories}).prepare()
    except CycleError as error:
        cycle = list(reversed(error.args[1]))
        return f"these tasks depend on each other in a cycle: {some(cycle, 12)}"
    return ""
