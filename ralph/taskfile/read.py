"""Reads a task file of any format into stories with unique ids and safe states, and writes their ticks."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from ..errors import RalphError
from ..state.job import free_ids
from ..system import files
from ..text import one_line, some
from . import beads, json_reader, json_text, ordering
from .entries import Edit, Entry, Marker, TaskFile, apply_edits
from .markdown import reader as markdown_reader
from .vocabulary import state_of


def is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def current_tag(path: Path) -> str:
    """Returns the list that Task Master is working on, if the file is one of its own."""
    state = path.parent.parent / "state.json"
    if not (is_json(path) and state.parent.name == ".taskmaster" and state.is_file()):
        return ""
    stated = json_text.parse(files.read_user_text(state, limit_mb=1), str(state))
    tag = json_text.fields_of(stated).get("currenttag")
    return tag if isinstance(tag, str) else ""


def read_task_file(path: Path, tag: str = "") -> TaskFile:
    return parse_task_file(files.read_user_text(path), path, tag)


def parse_task_file(text: str, path: Path, tag: str = "") -> TaskFile:
    """`tag` chooses among a JSON file's lists. A job keeps the one that it began with."""
    try:
        task_file = _read(text, path, tag)
    except RecursionError:
        raise RalphError("too_large", f"{path} is over the limits: it nests too deeply.") from None
    entries = task_file.entries
    findings: dict[str, list[Entry]] = defaultdict(list)
    stated_ids = [entry.story.id for entry in entries]
    for entry in _assign_ids(entries):
        findings["An id is used twice, so the later story gets a new one"].append(entry)
    ordering.resolve_dependencies(entries, stated_ids)
    for entry in ordering.assign_phases(task_file):
        findings["Moved to the later phase of a task that it depends on"].append(entry)
    for entry in entries:
        if task_file.states_dependencies:
            entry.revise(wave=None)
        if finding := _read_markers(entry):
            findings[finding].append(entry)
    for finding, found in findings.items():
        places = [f"{entry.story.id} (line {entry.line})" for entry in found]
        task_file.notices.append(f"{finding}: {some(places, 5)}.")

    finished_ids = {entry.story.id for entry in entries if entry.finished}
    if problem := ordering.find_flaw([entry.story for entry in entries], list(task_file.phases), finished_ids):
        raise RalphError("bad_task_file", f"In {path}, {problem}; correct the dependencies.")
    return task_file


def with_ticks(task_file: TaskFile, keys: Iterable[str]) -> str:
    """Returns the file's text with the stories of these keys marked as done."""
    ticked = set(keys)
    edits = (edit for entry in task_file.entries if entry.story.key in ticked for edit in entry.ticks)
    return apply_edits(task_file.text, edits)


def without_ticks(task_file: TaskFile, keys: Iterable[str]) -> str:
    """Returns the file's text with the stories of these keys marked as open."""
    unticked = set(keys)
    entries = (entry for entry in task_file.entries if entry.story.key in unticked)
    done = (marker for entry in entries for marker in entry.markers if marker.state == "done")
    return apply_edits(task_file.text, (marker.tick._replace(text=marker.untick) for marker in done))


def adding(task_file: TaskFile, sources: dict[str, str]) -> Edit:
    """Returns the edit that puts these stories, given as text by id, after the last one."""
    adders = {"json": json_reader.adding, "json lines": beads.adding, "markdown": markdown_reader.adding}
    return adders[task_file.form](task_file, sources)


def _read(text: str, path: Path, tag: str) -> TaskFile:
    if is_json(path):
        return json_reader.read(text, str(path), tag)
    if path.suffix.lower() == ".jsonl":
        return beads.read(text, str(path))
    return markdown_reader.read(text, str(path))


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


def _read_markers(entry: Entry) -> str:
    """Takes the safe reading of a story's markers. Returns what the user should be told about it, if anything."""
    # A word that Ralph does not know, next to a marker that it does, is about something else.
    markers = [marker for marker in entry.markers if marker.state or marker.is_box] or entry.markers
    entry.ticks = [marker.tick for marker in markers if marker.state != "done"] if markers else [entry.new_marker]
    if not entry.ticks:
        entry.state = "done"
        entry.revise(hold="")
        return ""
    if hold := next((marker.word for marker in markers if marker.state in ("skipped", "held")), entry.story.hold):
        entry.state = "held" if state_of(hold) == "held" else "skipped"
        entry.revise(hold=hold)
        return f"Marked as {hold}, so not worked"
    return _why_unclear(markers)


def _why_unclear(markers: list[Marker]) -> str:
    if unknown := [marker.word for marker in markers if not marker.state]:
        return f"The status '{unknown[0]}' is unknown, so it counts as not done"
    boxes = {marker.state for marker in markers if marker.is_box}
    if boxes == {"done"} or any(marker.state == "done" for marker in markers if not marker.is_box):
        return "Done markers disagree, so the story counts as not done"
    return ""
