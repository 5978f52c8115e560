"""An edit through `ralph edit`, merged with what the task file has gained while the editor was open."""

from __future__ import annotations

import re
from pathlib import Path

from ..errors import RalphError
from ..text import some
from .edits import definition, notes_edits
from .entries import Edit, TaskFile, apply_edits
from .read import adding, parse_task_file, with_ticks, without_ticks


def merge_edit(original_text: str, edited_text: str, current_text: str, path: Path, tag: str) -> str:
    """Notes, ticks and new stories are taken along. With any other change meanwhile, the edit is refused."""
    if current_text in (original_text, edited_text):
        return edited_text
    texts = original_text, edited_text, current_text
    original, merged, current = (parse_task_file(text, path, tag) for text in texts)
    if changed := _changed_by_others(original, merged, current):
        raise RalphError("edit_refused", f"Someone else has changed or added {some(changed)} in {path.name} meanwhile.")
    for take_along in (_with_new_notes, _with_new_ticks, _without_old_ticks, _with_new_stories):
        merged = parse_task_file(take_along(original, merged, current), path, tag)
    return merged.text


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
    """Where the user has left the notes alone."""
    before = {(key, entry.story.notes) for key, entry in original.by_key().items()}
    untouched = {key for key, entry in edited.by_key().items() if (key, entry.story.notes) in before}
    now = {key: entry for key, entry in current.by_key().items() if key in untouched}
    return apply_edits(edited.text, notes_edits(edited, now))


def _with_new_ticks(original: TaskFile, edited: TaskFile, current: TaskFile) -> str:
    return with_ticks(edited, current.done_keys() - original.done_keys())


def _without_old_ticks(original: TaskFile, edited: TaskFile, current: TaskFile) -> str:
    return without_ticks(edited, (original.done_keys() - current.done_keys()) & current.by_key().keys())


def _with_new_stories(original: TaskFile, edited: TaskFile, current: TaskFile) -> str:
    known = {*original.by_key(), *edited.by_key()}
    sources = {
        each.story.id: current.text[slice(*each.span)] for each in current.entries if each.story.key not in known
    }
    return apply_edits(edited.text, [adding(edited, sources)])
