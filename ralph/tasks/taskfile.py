"""A task file of either format: its stories with safe ids and states, and their ticks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from ..model.errors import RalphError
from ..model.job import free_ids, unique
from ..model.text import one_line, some
from ..system import files
from . import document as doc
from . import graph, json_reader, markdown_reader
from .document import Document, Story


def is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def load(path: Path) -> Document:
    return read(files.read_user_text(path), path)


def read(text: str, path: Path) -> Document:
    name = str(path)
    try:
        document = (json_reader.read if is_json(path) else markdown_reader.read)(text, name)
    except RecursionError:
        raise RalphError("too_large", f"{name} is over the limits: it nests too deeply.") from None
    findings: dict[str, list[str]] = {}
    _identify(document, findings)
    phases = {title: f"PHASE-{n}" for n, title in enumerate(unique(s.phase_title for s in document.stories), 1)}
    for story in document.stories:
        story.task.phase_id = phases[story.phase_title]
        story.task.wave = None if document.states_dependencies else story.task.wave
        if finding := _settle(story):
            findings.setdefault(finding, []).append(f"{story.task.id} (line {story.line})")
    document.notices += [f"{finding}: {some(places, 5)}." for finding, places in findings.items()]
    if problem := graph.flaw([story.task for story in document.stories], list(phases.values())):
        raise RalphError("bad_task_file", f"In {name}, {problem}; correct the dependencies.")
    return document


def _identify(document: Document, findings: dict[str, list[str]]) -> None:
    """Gives each story a key that survives edits to the file, and an id that no other has."""
    taken = {story.task.id for story in document.stories}
    numbers, seen = free_ids(taken), Counter[str]()
    ids_of: dict[str, list[str]] = {}
    for story in document.stories:
        task = story.task
        stated, name = task.id, f"id:{task.id}" if task.id else f"title:{one_line(task.title, 300)}"
        seen[name] += 1
        task.key = f"{name}#{seen[name]}"
        if not stated:
            task.id = next(numbers)
        elif seen[name] > 1:
            task.id = f"{stated}-{seen[name]}"
            while task.id in taken:
                task.id += "b"
            taken.add(task.id)
            findings.setdefault("An id is used twice, so the later story gets a new one", []).append(
                f"{task.id} (line {story.line})"
            )
        for spelling in {stated, stated.lower()}:
            ids_of.setdefault(spelling, []).append(task.id)
    worked = set(map(id, document.stories))
    for story in document.stories:
        named = (ids_of.get(name) or ids_of.get(name.lower(), [name]) for name in story.task.depends_on if name)
        nested = (child.task.id for child in story.waits_for if id(child) in worked)
        story.task.depends_on = unique([*(name for names in named for name in names), *nested])


def _settle(story: Story) -> str:
    """Takes the safe reading of a story's markers. Returns what the user should be told about it, if anything."""
    task = story.task
    # A word that Ralph does not know, next to a marker that it does, is about something else.
    markers = [marker for marker in story.markers if marker.state or marker.is_box] or story.markers
    states = {marker.state for marker in markers}
    story.ticks = [marker.tick for marker in markers if marker.state != "done"] if markers else [story.new_marker]
    if states == {"done"}:
        task.status, task.settled_by, task.ticked, task.hold = "completed", "file", True, ""
        return ""
    stated = next((marker.word for marker in markers if marker.state in ("skipped", "held")), "")
    task.hold = stated or task.hold or ("deferred" if doc.is_deferred(task.title) else "")
    if task.hold:
        task.status = "blocked" if doc.state_of(task.hold) == "held" else "cancelled"
        task.reason = f"the task file marks it as {task.hold}"
        return f"Marked as {task.hold}, so not worked"
    if None in states:
        unknown = next(marker.word for marker in markers if not marker.state)
        return f"The status '{unknown}' is unknown, so it counts as not done"
    if "done" in states and not all(marker.is_box for marker in markers):
        return "Done markers disagree, so the story counts as not done"
    return ""


def with_ticks(document: Document, keys: Iterable[str]) -> str:
    ticked = set(keys)
    return doc.apply_edits(document.text, (edit for s in document.stories if s.task.key in ticked for edit in s.ticks))
