"""A task file of any format: its stories with safe ids and states, and their ticks."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ..errors import RalphError
from ..state.job import free_ids
from ..system import files
from ..text import one_line, some, unique
from . import beads, graph, json_reader, json_text, phases
from .entries import Edit, Entry, Marker, TaskFile, apply_edits
from .markdown import reader as markdown_reader
from .vocabulary import normalise, state_of


def is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def current_tag(path: Path) -> str:
    """The list that Task Master is working on, if the file is one of its own."""
    state = path.parent.parent / "state.json"
    if not (is_json(path) and state.parent.name == ".taskmaster" and state.is_file()):
        return ""
    stated = json_text.parse(files.read_user_text(state, limit_mb=1), str(state))
    tags = (tag for key, tag in stated.items() if normalise(key) == "currenttag") if isinstance(stated, dict) else ()
    return next((tag for tag in tags if isinstance(tag, str)), "")


def read_task_file(path: Path, tag: str = "") -> TaskFile:
    return parse_task_file(files.read_user_text(path), path, tag)


def _read(text: str, path: Path, tag: str) -> TaskFile:
    if is_json(path):
        return json_reader.read(text, str(path), tag)
    if path.suffix.lower() == ".jsonl":
        return beads.read(text, str(path))
    return markdown_reader.read(text, str(path))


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
    _resolve_dependencies(entries, stated_ids)
    for entry in phases.divide(task_file):
        findings["Moved to the later phase of a task that it depends on"].append(entry)
    _wait_for_what_subtasks_need(task_file)
    for entry in entries:
        if task_file.states_dependencies:
            entry.revise(wave=None)
        if finding := _read_markers(entry):
            findings[finding].append(entry)
    for finding, found in findings.items():
        places = [f"{entry.story.id} (line {entry.line})" for entry in found]
        task_file.notices.append(f"{finding}: {some(places, 5)}.")

    finished_ids = {entry.story.id for entry in entries if entry.finished}
    if problem := graph.flaw([entry.story for entry in entries], list(task_file.phases), finished_ids):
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


def _wait_for_what_subtasks_need(task_file: TaskFile) -> None:
    """A story is worked whole, so subtasks in a sound order can still make a cycle of stories. That is no refusal."""
    if not any(entry.needs_of_subtasks for entry in task_file.entries):
        return
    stories = [
        replace(entry.story, depends_on=unique([*entry.story.depends_on, *entry.needs_of_subtasks]))
        for entry in task_file.entries
    ]
    if problem := graph.flaw(stories, list(task_file.phases)):
        task_file.notices.append(f"The dependencies of subtasks order nothing, because with them {problem}.")
        return
    task_file.states_dependencies = True
    for entry, story in zip(task_file.entries, stories):
        entry.story = story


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
    boxes = {marker.state for marker in markers if marker.is_box}
    if boxes == {"done"} or any(marker.state == "done" for marker in markers if not marker.is_box):
        return "Done markers disagree, so the story counts as not done"
    return ""


def _hold(entry: Entry, markers: list[Marker]) -> str:
    for marker in markers:
        if marker.state in ("skipped", "held"):
            return marker.word
    return entry.stated_hold


def with_ticks(task_file: TaskFile, keys: Iterable[str]) -> str:
    """The file's text with the stories of these keys marked as done."""
    ticked = set(keys)
    edits = (edit for entry in task_file.entries if entry.story.key in ticked for edit in entry.ticks)
    return apply_edits(task_file.text, edits)


def without_ticks(task_file: TaskFile, keys: Iterable[str]) -> str:
    """The file's text with the stories of these keys marked as open."""
    unticked = set(keys)
    entries = (entry for entry in task_file.entries if entry.story.key in unticked)
    done = (marker for entry in entries for marker in entry.markers if marker.state == "done")
    return apply_edits(task_file.text, (marker.tick._replace(text=marker.untick) for marker in done))


def adding(task_file: TaskFile, sources: dict[str, str]) -> Edit:
    """The edit that puts these stories, given as text by id, after the last one."""
    adders = {"json": json_reader.adding, "json lines": beads.adding, "markdown": markdown_reader.adding}
    return adders[task_file.form](task_file, sources)
