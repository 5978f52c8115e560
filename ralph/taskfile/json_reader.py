"""Finds the stories of a JSON file, under any of the keys in the tables below."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..text import one_line, some, unique
from . import vocabulary
from .entries import Edit, Entry, NoTasks, Place, TaskFile, apply_edits, check_count, refusal
from .json_stories import FIELDS, FLAGS, LIKE_CHECKS, StoryReader, held_by, name_unused
from .json_text import Document, Node, as_list, fields_of

_USUAL_LISTS = ("userstories", "stories", "tasks")
LISTS = (*_USUAL_LISTS, "features", "items", "todos", "issues", "tickets", "backlog")
PHASES = ("phases", "epics", "milestones", "sprints", "stages")
PROJECT = {
    "title": ("projectname", "project", "name", "title", "feature"),
    "description": ("description", "projectdescription"),
    "branch": ("branchname", "branch"),
}
_DEFAULT_TAG = "master"  # Task Master's
_EXPECTED = 'a list of stories, at the top or under a key such as "userStories" or "tasks"'


def read(text: str, name: str, wanted_tag: str) -> TaskFile:
    document, notices = Document(text, name), list[str]()
    root, tag = document.root(), ""
    found = _find_stories(document, root, notices)
    if not found and isinstance(root.value, dict):
        tag, found = _find_in_a_wrapper(document, root, wanted_tag, notices)
    if not found:
        raise NoTasks(name, _EXPECTED)
    check_count(name, len(found))
    reader = StoryReader(document, [story.node for story in found])
    entries = [reader.entry(story.node) for story in found]
    for entry, story in zip(entries, found):
        entry.place = story.place
        entry.revise(hold=story.hold or entry.story.hold)
    top = fields_of(root.value)
    # The title names the branch, and each of Task Master's tags needs one of its own.
    tags_title = tag if tag == wanted_tag != _DEFAULT_TAG else ""
    return TaskFile(
        text,
        entries,
        [*notices, *unique([*reader.notices, *_name_unused_checks(document, entries)])],
        form="json",
        title=_first_text(top, PROJECT["title"]) or tags_title,
        description=_first_text(top, PROJECT["description"]),
        branch=_first_text(top, PROJECT["branch"]),
        tag=tag,
        checks=_checks(top, name),
        states_dependencies=reader.states_dependencies,
    )


def adding(task_file: TaskFile, sources: dict[str, str]) -> Edit:
    start, end = task_file.entries[-1].span
    before = task_file.text[:start].rstrip()
    if before.endswith(":"):  # a map by id
        return Edit(end, end, "".join(f", {json.dumps(name)}: {source}" for name, source in sources.items()))
    return Edit(end, end, "".join(f",{task_file.text[len(before) : start]}{source}" for source in sources.values()))


class _Found(NamedTuple):
    node: Node
    place: Place = Place()
    hold: str = ""  # that of its phase


def _find_stories(document: Document, node: Node, notices: list[str]) -> list[_Found]:
    if isinstance(node.value, list):
        are_phases = all(map(_is_a_phase, node.value))
        return _find_in_phases(document, node, notices) if are_phases else _items(document, node)
    if not isinstance(node.value, dict):
        return []
    for key, value in fields_of(node.value).items():  # `members` parses each list again, so a huge one is refused first
        if key in _USUAL_LISTS and isinstance(value, list):
            check_count(document.name, len(value))
    members = document.members(node, LISTS)
    lists = [(members[key].key, found) for key in LISTS if key in members and (found := _items(document, members[key]))]
    if lists:
        notices += [f"Only {lists[0][0]} is read as tasks, not {key}." for key, _ in lists[1:]]
        return lists[0][1]
    notices += _name_plain_lists(document, members)
    in_phases = (_find_in_phases(document, members[key], notices) for key in PHASES if key in members)
    return next(filter(None, in_phases), [])


def _name_plain_lists(document: Document, members: dict[str, Node]) -> list[str]:
    plain = [members[key] for key in _USUAL_LISTS if key in members and members[key].value]
    return [f"Line {document.line(node.start)}: {node.key} holds no objects, so it is not worked." for node in plain]


def _is_a_phase(item: Any) -> bool:
    """An item of a top-level list is a phase if it has stories of its own, and no done marker."""
    keys = fields_of(item).keys()
    return not keys.isdisjoint(_USUAL_LISTS) and keys.isdisjoint(FLAGS)


def _find_in_phases(document: Document, node: Node, notices: list[str]) -> list[_Found]:
    found = []
    for number, phase in enumerate(document.children(node), 1):
        if isinstance(phase.value, dict):
            fields = fields_of(phase.value)
            title = _first_text(fields, ("title", "name", "id")) or phase.key
            place, hold = Place(number, title=f"{number}. {title}".rstrip(". ")), _hold_of_phase(fields, title)
            found += [_Found(each.node, place, each.hold or hold) for each in _find_stories(document, phase, notices)]
            check_count(document.name, len(found))
    return found


def _hold_of_phase(fields: dict[str, Any], title: str) -> str:
    if vocabulary.state_of(fields.get("status")) == "skipped":
        return vocabulary.normalise(fields["status"])
    hold = held_by(fields) or vocabulary.hold_in_heading(title)
    return "" if hold == "blocked" else hold  # that only says that it waits for the phase before it


def _find_in_a_wrapper(document: Document, root: Node, wanted: str, notices: list[str]) -> tuple[str, list[_Found]]:
    """Returns the key of an object that holds the stories, which Task Master calls a tag, and those stories."""
    wrappers = (node for node in document.children(root) if isinstance(node.value, dict))
    lists = {node.key: _find_stories(document, node, notices) for node in wrappers}
    filled = [tag for tag in lists if lists[tag]]
    if len(filled) > 1 and not wanted and _DEFAULT_TAG not in filled:
        problem = f"there are task lists under {' and '.join(map(one_line, filled))}; keep one in this file"
        raise document.refusal(root, f"{problem}, or make one the current tag with `task-master use-tag`")
    tag = wanted or (_DEFAULT_TAG if _DEFAULT_TAG in filled else next(iter(filled), ""))
    if others := [one_line(other) for other in filled if other != tag]:
        if tag not in filled:
            raise NoTasks(f"The current tag {one_line(tag)} of {document.name}", _EXPECTED)
        notices.append(f"Only the tag {one_line(tag)} is worked, not {some(others)}.")
    return tag, lists.get(tag, [])


def _items(document: Document, node: Node, is_a_category: bool = False) -> list[_Found]:
    """Reads a list of stories, or a map of them by id, which may be divided into categories."""
    values = list(node.value.values()) if isinstance(node.value, dict) else node.value
    if not isinstance(values, list) or not any(isinstance(value, (dict, list)) for value in values):
        return []
    check_count(document.name, len(values))
    found = []
    for child in document.children(node):
        has_text = isinstance(child.value, dict) and any(isinstance(value, str) for value in child.value.values())
        if child.key and not has_text and not is_a_category:
            found += _items(document, child, is_a_category=True)
        elif isinstance(child.value, dict):
            found.append(_Found(child))
        else:
            raise document.refusal(child, "a story must be an object")
    return found


def _checks(top: dict[str, Any], name: str) -> tuple[str, ...]:
    checks = [check for key in FIELDS["commands"] for check in as_list(top.get(key) or None)]
    if not all(isinstance(check, str) and check.strip() for check in checks):
        raise refusal(name, 1, "the file's validateCommands must be a list of strings")
    return tuple(checks)


def _name_unused_checks(document: Document, entries: list[Entry]) -> Iterator[str]:
    around = json.loads(apply_edits(document.text, [Edit(*entry.span, "null") for entry in entries]).lstrip("\ufeff"))
    if isinstance(around, dict):
        around = {key: item for key, item in around.items() if vocabulary.normalise(key) not in FIELDS["commands"]}
    return name_unused(around, LIKE_CHECKS)


def _first_text(fields: dict[str, Any], keys: tuple[str, ...]) -> str:
    return next((fields[key].strip() for key in keys if isinstance(fields.get(key), str)), "")
