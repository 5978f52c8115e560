"""Compares versions of a task file story by story: to filter an agent's edit, and to merge two edits."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..errors import RalphError
from ..text import one_line, some
from . import json_stories
from .entries import Edit, Entry, TaskFile, apply_edits
from .markdown import reader as markdown_reader
from .read import adding, parse_task_file, with_ticks, without_ticks


class Accepted(NamedTuple):
    """The file as it is to be, and how that differs from what was written."""

    text: str
    undone: Sequence[str] = ()
    added_count: int = 0
    refused_titles: Sequence[str] = ()


def accept_edits(trusted_text: str, edited_text: str, path: Path, tag: str, most_new: int, own_key: str) -> Accepted:
    """Keeps only the notes and the new stories of an agent's edit, the stories without ticks, commands and models.

    `own_key` is that of the story that the agent was working.
    """
    trusted = parse_task_file(trusted_text, path, tag)
    try:
        edited = parse_task_file(edited_text, path, trusted.tag)
    except RalphError:
        return Accepted(trusted_text, ["it was deleted or made unreadable"])
    edited_by_key = edited.by_key()
    new = _new_entries(trusted, edited)
    added, refused = new[:most_new], new[most_new:]
    sources = {entry.story.id: _without_ticks_or_commands(edited, entry) for entry in added}

    undone = _forbidden_edits(trusted, edited, own_key)
    for entry in added:
        if not _is_harmless(entry) or sources[entry.story.id] != edited.text[slice(*entry.span)]:
            undone.append(f"the new story {entry.story.id} came with a tick or commands")
    # Agents that are used to other loops tick their own story. That is undone too, but is not worth a flag.
    if not (undone or refused or _forbidden_edits(trusted, edited, own_key="")):
        return Accepted(edited_text, added_count=len(added))

    notes = _notes_edits(trusted, edited_by_key)
    text = apply_edits(apply_edits(trusted_text, [adding(trusted, sources)]), notes)
    if not _adds_only_harmless_stories(trusted, text, path):
        return Accepted(apply_edits(trusted_text, notes), undone, 0, [entry.story.title for entry in new])
    return Accepted(text, undone, len(added), [one_line(entry.story.title) for entry in refused])


def merge_edit(original_text: str, edited_text: str, current_text: str, path: Path, tag: str) -> str:
    """Returns the edit with the notes, ticks and stories that the file has gained since. Refuses other changes."""
    if current_text in (original_text, edited_text):
        return edited_text

    def parse(text: str) -> TaskFile:
        return parse_task_file(text, path, tag)

    original, merged, current = parse(original_text), parse(edited_text), parse(current_text)
    if changed := _changed_by_others(original, merged, current):
        raise RalphError("edit_refused", f"Someone else has changed or added {some(changed)} in {path.name} meanwhile.")
    merged = parse(_with_new_notes(original, merged, current))
    merged = parse(with_ticks(merged, current.done_keys() - original.done_keys()))
    merged = parse(without_ticks(merged, (original.done_keys() - current.done_keys()) & current.by_key().keys()))
    return parse(_with_new_stories(original, merged, current)).text


def definition(entry: Entry) -> tuple[object, ...]:
    """Returns all that the file says of a story, except its notes and its tick."""
    story = entry.story
    stated_dependencies = () if entry.has_nested else story.depends_on
    return story.demands, story.priority, story.model, story.hold, stated_dependencies


def _forbidden_edits(trusted: TaskFile, edited: TaskFile, own_key: str) -> list[str]:
    found = []
    if (trusted.checks, trusted.branch, trusted.tag) != (edited.checks, edited.branch, edited.tag):
        found.append("its checks or branch were changed")
    edited_by_key = edited.by_key()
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
            notes = other.story.notes
            notes = notes if trusted.form == "markdown" else json.dumps(notes, ensure_ascii=False)
            edits.append(place._replace(text=lead + notes))
    return edits


def _without_ticks_or_commands(task_file: TaskFile, entry: Entry) -> str:
    start, end = entry.span
    source = task_file.text[start:end]
    if task_file.form != "markdown":
        return json_stories.without_commands(source)
    unticked = without_ticks(replace(task_file, entries=[entry]), [entry.story.key])
    return markdown_reader.without_commands(unticked[start : len(unticked) - len(task_file.text) + end])


def _adds_only_harmless_stories(trusted: TaskFile, text: str, path: Path) -> bool:
    try:
        result = parse_task_file(text, path, trusted.tag)
    except RalphError:
        return False
    old_keys = {entry.story.key for entry in trusted.entries}
    new = [entry for entry in result.entries if entry.story.key not in old_keys]
    return all(map(_is_harmless, new))


def _is_harmless(entry: Entry) -> bool:
    return entry.state != "done" and not entry.story.own_checks


def _changed_by_others(original: TaskFile, edited: TaskFile, current: TaskFile) -> list[str]:
    versions, changed = (original.by_key(), edited.by_key()), []
    for key, entry in current.by_key().items():
        known = [definition(version[key]) for version in versions if key in version]
        if known and definition(entry) not in known:
            changed.append(entry.story.id)
    if _around_the_stories(current) not in map(_around_the_stories, (original, edited)):
        changed.append("the text around the stories")
    return changed


def _around_the_stories(task_file: TaskFile) -> str:
    rest = apply_edits(task_file.text, (Edit(*entry.span, "") for entry in task_file.entries))
    return re.sub(r"[\s,]", "", rest)


def _with_new_notes(original: TaskFile, edited: TaskFile, current: TaskFile) -> str:
    """A note that the edit has changed wins over one that came meanwhile."""
    before = {(key, entry.story.notes) for key, entry in original.by_key().items()}
    untouched = {key for key, entry in edited.by_key().items() if (key, entry.story.notes) in before}
    now = {key: entry for key, entry in current.by_key().items() if key in untouched}
    return apply_edits(edited.text, _notes_edits(edited, now))


def _with_new_stories(original: TaskFile, edited: TaskFile, current: TaskFile) -> str:
    known = {*original.by_key(), *edited.by_key()}
    sources = {
        each.story.id: current.text[slice(*each.span)] for each in current.entries if each.story.key not in known
    }
    return apply_edits(edited.text, [adding(edited, sources)])
