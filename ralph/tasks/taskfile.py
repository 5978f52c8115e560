"""A task file of either format: its stories with safe ids and states, and their ticks."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from ..model.errors import RalphError
from ..model.job import free_ids
from ..model.text import one_line, some, unique
from ..system import files
from . import graph, json_reader, markdown_reader
from .entries import Entry, Marker, TaskFile, apply_edits
from .vocabulary import is_deferred, state_of


def is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def read_task_file(path: Path) -> TaskFile:
    return parse_task_file(files.read_user_text(path), path)


def parse_task_file(text: str, path: Path) -> TaskFile:
    reader = json_reader.read if is_json(path) else markdown_reader.read
    try:
        task_file = reader(text, str(path))
    except RecursionError:
        raise RalphError("too_large", f"{path} is over the limits: it nests too deeply.") from None
    entries = task_file.entries
    findings: dict[str, list[Entry]] = defaultdict(list)
    stated_ids = [entry.story.id for entry in entries]
    for entry in _assign_ids(entries):
        findings["An id is used twice, so the later story gets a new one"].append(entry)
    _resolve_dependencies(entries, stated_ids)

    phase_titles = unique(entry.phase_title for entry in entries)
    phase_ids = {title: f"PHASE-{number}" for number, title in enumerate(phase_titles, 1)}
    for entry in entries:
        wave = None if task_file.states_dependencies else entry.story.wave
        entry.revise(phase_id=phase_ids[entry.phase_title], wave=wave)
        if finding := _read_markers(entry):
            findings[finding].append(entry)
    for finding, found in findings.items():
        places = [f"{entry.story.id} (line {entry.line})" for entry in found]
        task_file.notices.append(f"{finding}: {some(places, 5)}.")

    finished_ids = {entry.story.id for entry in entries if entry.finished}
    if problem := graph.flaw([entry.story for entry in entries], list(phase_ids.values()), finished_ids):
        raise RalphError("bad_task_file", f"In {path}, {problem}; correct the dependencies.")
    return task_file


def _assign_ids(entries: list[Entry]) -> list[Entry]:
    """Gives each story a key that survives edits to the file, and an id of its own. Returns those it had to rename."""
    taken = {entry.story.id for entry in entries}
    spare_ids = free_ids(taken)
    uses = Counter[str]()
    renamed = []
    for entry in entries:
        story_id = entry.story.id
        name = f"id:{story_id}" if story_id else f"title:{one_line(entry.story.title, 300)}"
        uses[name] += 1
        if not story_id:
            story_id = next(spare_ids)
        elif uses[name] > 1:
            story_id = f"{story_id}-{uses[name]}"
            while story_id in taken:
                story_id += "b"
            taken.add(story_id)
            renamed.append(entry)
        entry.revise(id=story_id, key=f"{name}#{uses[name]}")
    return renamed


def _resolve_dependencies(entries: list[Entry], stated_ids: list[str]) -> None:
    """A name stands for every story that the file gives it to. Letter case counts only where it tells two apart."""
    ids_by_name: dict[str, list[str]] = defaultdict(list)
    for entry, stated in zip(entries, stated_ids):
        for spelling in {stated, stated.lower()}:
            ids_by_name[spelling].append(entry.story.id)
    worked = set(entries)
    for entry in entries:
        ids = []
        for name in filter(None, entry.story.depends_on):
            ids += ids_by_name.get(name) or ids_by_name.get(name.lower(), [name])
        ids += [child.story.id for child in entry.nested if child in worked]
        if ids or entry.story.depends_on:
            entry.revise(depends_on=unique(ids))


def _read_markers(entry: Entry) -> str:
    """Takes the safe reading of a story's markers. Returns what the user should be told about it, if anything."""
    # A word that Ralph does not know, next to a marker that it does, is about something else.
    markers = [marker for marker in entry.markers if marker.state or marker.is_box] or entry.markers
    states = {marker.state for marker in markers}
    entry.ticks = [marker.tick for marker in markers if marker.state != "done"] if markers else [entry.new_marker]
    if states == {"done"}:
        entry.state = "done"
        entry.revise(hold="")
        return ""
    if hold := _hold(entry, markers):
        entry.state = "held" if state_of(hold) == "held" else "skipped"
        entry.revise(hold=hold)
        return f"Marked as {hold}, so not worked"
    if None in states:
        unknown = next(marker.word for marker in markers if not marker.state)
        return f"The status '{unknown}' is unknown, so it counts as not done"
    if "done" in states and not all(marker.is_box for marker in markers):
        return "Done markers disagree, so the story counts as not done"
    return ""


def _hold(entry: Entry, markers: list[Marker]) -> str:
    for marker in markers:
        if marker.state in ("skipped", "held"):
            return marker.word
    return entry.story.hold or ("deferred" if is_deferred(entry.story.title) else "")


def with_ticks(task_file: TaskFile, keys: Iterable[str]) -> str:
    """The file's text with the stories of these keys marked as done."""
    ticked = set(keys)
    edits = (edit for entry in task_file.entries if entry.story.key in ticked for edit in entry.ticks)
    return apply_edits(task_file.text, edits)


def without_ticks(task_file: TaskFile, keys: Iterable[str]) -> str:
    """The file's text with the stories of these keys marked as open."""
    unticked = set(keys)
    entries = (entry for entry in task_file.entries if entry.story.key in unticked)
    done = ((entry, marker) for entry in entries for marker in entry.markers if marker.state == "done")
    edits = (marker.tick._replace(text=_open_word(task_file, entry, marker)) for entry, marker in done)
    return apply_edits(task_file.text, edits)


def _open_word(task_file: TaskFile, entry: Entry, marker: Marker) -> str:
    if not task_file.is_json:
        return " " if marker.is_box else "todo"
    if marker.tick.text == "true":
        return "false"
    return '"OPEN"' if entry.story.issue else '"pending"'
