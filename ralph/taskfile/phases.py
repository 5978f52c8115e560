"""A file's phases, from its sections and its groups for parallel work."""

from __future__ import annotations

import contextlib
from graphlib import CycleError, TopologicalSorter

from .entries import Entry, Place, TaskFile


def divide(task_file: TaskFile) -> list[Entry]:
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
