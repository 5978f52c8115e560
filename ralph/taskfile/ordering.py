"""Turns the order that a task file states into dependencies and phases, and checks that it can be kept."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Container, Sequence
from graphlib import CycleError, TopologicalSorter

from ..state.task import Story
from ..text import some, unique
from .entries import Entry, Place, TaskFile


def resolve_dependencies(entries: list[Entry], stated_ids: list[str]) -> None:
    """A name stands for every story that the file gives it to. Letter case counts only where it tells two apart."""
    ids_by_name: dict[str, list[str]] = defaultdict(list)
    for entry, stated in zip(entries, stated_ids):
        for spelling in {stated, stated.lower()}:
            ids_by_name[spelling].append(entry.story.id)
    nested: dict[Entry | None, list[str]] = defaultdict(list)
    for entry in entries:
        nested[entry.parent].append(entry.story.id)
    for entry in entries:
        ids = []
        for name in filter(None, entry.story.depends_on):
            ids += ids_by_name.get(name) or ids_by_name.get(name.lower(), [name])
        ids += nested[entry] if entry.has_nested else []
        if ids or entry.story.depends_on:
            entry.revise(depends_on=unique(ids))


def assign_phases(task_file: TaskFile) -> list[Entry]:
    """Gives each story its phase. Returns those that had to go to a later one, to follow what they depend on."""
    entries = task_file.entries
    for entry in entries:
        _join_group(entry)
    has_groups = any(entry.group is not None for entry in entries)
    # A JSON file that contradicts its own list of phases is refused instead.
    moved = _follow_dependencies(entries) if has_groups or task_file.form == "markdown" else []
    ids = {place: f"PHASE-{number}" for number, place in enumerate(sorted({entry.place for entry in entries}), 1)}
    task_file.phases = {phase_id: place.title or "Tasks" for place, phase_id in ids.items()}
    for entry in entries:
        entry.revise(phase_id=ids[entry.place])
    return moved


def find_flaw(stories: Sequence[Story], phase_ids: Sequence[str], finished_ids: Container[str] = ()) -> str:
    """Returns why these stories could never all be worked, or nothing if they can."""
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


def _join_group(entry: Entry) -> None:
    """A story without a group comes before the first one."""
    if entry.group is not None:
        title = ", ".join(filter(None, [entry.place.title, f"Group {entry.group:g}"]))
        entry.place = Place(entry.place.section, entry.group, title)
        entry.revise(wave=None)


def _follow_dependencies(entries: list[Entry]) -> list[Entry]:
    by_id, moved = {entry.story.id: entry for entry in entries}, []
    needs = {entry: [by_id[name] for name in entry.story.depends_on if name in by_id] for entry in entries}
    with contextlib.suppress(CycleError):  # that is refused, with its names, once the phases are known
        for entry in TopologicalSorter(needs).static_order():
            latest = max(each.place for each in (entry, *needs[entry]))
            if latest != entry.place:
                entry.place = latest
                moved.append(entry)
    return moved
