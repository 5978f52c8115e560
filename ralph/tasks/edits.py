"""Edits to a task file during a run. Through `ralph edit` all count; else only notes and new stories do."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..model.errors import RalphError
from ..model.text import one_line, some
from . import json_reader, markdown_reader
from .entries import Edit, Entry, TaskFile, apply_edits
from .taskfile import parse_task_file, with_ticks, without_ticks


class Accepted(NamedTuple):
    """The file as it is to be, and how that differs from what was written."""

    text: str
    undone: Sequence[str] = ()
    added_count: int = 0
    refused_titles: Sequence[str] = ()


def accept_edits(trusted_text: str, edited_text: str, path: Path, most_new: int, own_key: str) -> Accepted:
    """`own_key` is that of the story being worked. New stories lose their ticks and their commands."""
    trusted = parse_task_file(trusted_text, path)
    try:
        edited = parse_task_file(edited_text, path)
    except RalphError:
        return Accepted(trusted_text, ["it was deleted or made unreadable"])
    edited_by_key = {entry.story.key: entry for entry in edited.entries}
    new = _new_entries(trusted, edited)
    added, refused = new[:most_new], new[most_new:]
    sources = {entry.story.id: _without_ticks_or_commands(edited, entry) for entry in added}

    undone = _forbidden_edits(trusted, edited, own_key)
    for entry in added:
        if entry.story.own_checks or sources[entry.story.id] != edited.text[slice(*entry.span)]:
            undone.append(f"the new story {entry.story.id} came with a tick or commands")
    # Agents that are used to other loops tick their own story. That is undone too, but is not worth a flag.
    if not (undone or refused or _forbidden_edits(trusted, edited, own_key="")):
        return Accepted(edited_text, added_count=len(added))

    notes = _notes_edits(trusted, edited_by_key)
    reader = json_reader if trusted.is_json else markdown_reader
    text = apply_edits(apply_edits(trusted_text, [reader.adding(trusted, sources)]), notes)
    if not _adds_only_harmless_stories(trusted, text, path):
        return Accepted(apply_edits(trusted_text, notes), undone, 0, [entry.story.title for entry in new])
    return Accepted(text, undone, len(added), [one_line(entry.story.title) for entry in refused])


def merge_edit(original_text: str, edited_text: str, current_text: str, path: Path) -> str:
    """The user's text, with the ticks and the stories that the file has gained while their editor was open."""
    if current_text in (original_text, edited_text):
        return edited_text
    original, edited, current = (parse_task_file(text, path) for text in (original_text, edited_text, current_text))
    before, wanted = ({entry.story.key: entry for entry in each.entries} for each in (original, edited))
    known = [entry for entry in current.entries if entry.story.key in before]
    changed = [entry.story.id for entry in current.entries if _is_anothers_change(entry, before, wanted)]
    if _around_the_stories(current) not in map(_around_the_stories, (original, edited)):
        changed.append("the text around the stories")
    if changed:
        raise RalphError("edit_refused", f"Someone else has changed or added {some(changed)} in {path.name} meanwhile.")
    noted = {each.story.key: each for each in known if _is_newly_noted(each, before, wanted)}
    edited = parse_task_file(apply_edits(edited_text, _notes_edits(edited, noted)), path)
    moved = [entry for entry in known if (entry.state == "done") != (before[entry.story.key].state == "done")]
    ticked = parse_task_file(with_ticks(edited, [each.story.key for each in moved if each.state == "done"]), path)
    merged = parse_task_file(without_ticks(ticked, [each.story.key for each in moved if each.state != "done"]), path)
    new = [entry for entry in current.entries if entry.story.key not in before and entry.story.key not in wanted]
    sources = {entry.story.id: current.text[slice(*entry.span)] for entry in new}
    reader = json_reader if merged.is_json else markdown_reader
    return parse_task_file(apply_edits(merged.text, [reader.adding(merged, sources)]), path).text


def _is_anothers_change(entry: Entry, *versions: dict[str, Entry]) -> bool:
    alike = [definition(version[entry.story.key]) for version in versions if entry.story.key in version]
    return bool(alike) and definition(entry) not in alike


def _is_newly_noted(entry: Entry, before: dict[str, Entry], wanted: dict[str, Entry]) -> bool:
    """And the user has left its notes alone."""
    old = before[entry.story.key]
    return entry.story.notes != old.story.notes == wanted.get(entry.story.key, old).story.notes


def _around_the_stories(task_file: TaskFile) -> str:
    rest = apply_edits(task_file.text, (Edit(*entry.span, "") for entry in task_file.entries))
    return re.sub(r"[\s,]", "", rest)


def definition(entry: Entry) -> tuple[object, ...]:
    """All that the file says of a story, except its notes and its tick."""
    story = entry.story
    stated_dependencies = () if entry.nested else story.depends_on
    return story.demands, story.priority, story.hold, stated_dependencies


def _forbidden_edits(trusted: TaskFile, edited: TaskFile, own_key: str) -> list[str]:
    found = []
    if (trusted.checks, trusted.branch) != (edited.checks, edited.branch):
        found.append("its checks or branch were changed")
    edited_by_key = {entry.story.key: entry for entry in edited.entries}
    for entry in trusted.entries:
        other = edited_by_key.get(entry.story.key)
        if not other:
            found.append(f"{entry.story.id} was deleted")
        elif definition(entry) != definition(other):
            found.append(f"{entry.story.id} was changed")
        elif _marker_words(entry) != _marker_words(other) and entry.story.key != own_key:
            found.append(f"the done marker of {entry.story.id} was changed")
    return found


def _marker_words(entry: Entry) -> list[str]:
    return [marker.word for marker in entry.markers]


def _new_entries(trusted: TaskFile, edited: TaskFile) -> list[Entry]:
    old_keys = {entry.story.key for entry in trusted.entries}
    new = [entry for entry in edited.entries if entry.story.key not in old_keys]
    if old_keys - {entry.story.key for entry in edited.entries}:
        # A story is gone, so one without an id may be that story in other words.
        return [entry for entry in new if not entry.story.key.startswith("title:")]
    return new


def _notes_edits(trusted: TaskFile, edited_by_key: dict[str, Entry]) -> list[Edit]:
    edits = []
    for entry in trusted.entries:
        other = edited_by_key.get(entry.story.key)
        if other and other.story.notes != entry.story.notes and entry.notes_edit:
            place, lead = entry.notes_edit
            notes = json.dumps(other.story.notes, ensure_ascii=False) if trusted.is_json else other.story.notes
            edits.append(place._replace(text=lead + notes))
    return edits


def _without_ticks_or_commands(task_file: TaskFile, entry: Entry) -> str:
    start, end = entry.span
    source = task_file.text[start:end]
    if task_file.is_json:
        return json_reader.without_commands(source)
    unticked = without_ticks(replace(task_file, entries=[entry]), [entry.story.key])
    return markdown_reader.without_commands(unticked[start : len(unticked) - len(task_file.text) + end])


def _adds_only_harmless_stories(trusted: TaskFile, text: str, path: Path) -> bool:
    try:
        result = parse_task_file(text, path)
    except RalphError:
        return False
    old_keys = {entry.story.key for entry in trusted.entries}
    new = [entry for entry in result.entries if entry.story.key not in old_keys]
    return not any(entry.state == "done" or entry.story.own_checks for entry in new)
