"""Finds the stories of a JSON file, under any of the keys in the tables below."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from ..text import one_line, some, unique
from . import scope_words, vocabulary
from .entries import Edit, NoTasks, Place, TaskFile, apply_edits, check_count, refusal
from .json_stories import FIELDS, FLAGS, LIKE_CHECKS, StoryReader, as_list, held_by, unused
from .json_text import Document, Node, parse

LISTS = ("userstories", "stories", "tasks", "features", "items", "todos", "issues", "tickets", "backlog")
PHASES = ("phases", "epics", "milestones", "sprints", "stages")
PROJECT = {
    "title": ("projectname", "project", "name", "title", "feature"),
    "description": ("description", "projectdescription"),
    "branch": ("branchname", "branch"),
}
_DEFAULT_TAG = "master"  # Task Master's
_EXPECTED = 'a list of stories, at the top or under a key such as "userStories" or "tasks"'


class _Found(NamedTuple):
    node: Node
    place: Place = Place()
    hold: str = ""  # its phase's


class _Finder:
    def __init__(self, document: Document, wanted_tag: str) -> None:
        self.notices: list[str] = []
        self.tag = ""
        self._document = document
        self._wanted_tag = wanted_tag

    def stories(self, root: Node) -> list[_Found]:
        if isinstance(root.value, dict):
            return self._under(root)
        if isinstance(root.value, list):
            return self._in_phases(root) if _holds_phases(root.value) else self._items(root)
        return []

    def _under(self, node: Node, depth: int = 0) -> list[_Found]:
        for key, value in node.value.items():  # before the work of locating each one
            if isinstance(value, list) and vocabulary.normalise(key) in LISTS:
                check_count(self._document.name, len(value))
        members = self._document.members(node, LISTS)
        lists = {key: stories for key in LISTS if key in members and (stories := self._items(members[key]))}
        for key in list(lists)[1:]:
            self.notices.append(f"Only {members[next(iter(lists))].key} is read as tasks, not {members[key].key}.")
        if lists:
            return next(iter(lists.values()))
        for plain in (members[key] for key in LISTS[:3] if key in members and members[key].value):
            line = self._document.line(plain.start)
            self.notices.append(f"Line {line}: {plain.key} holds no objects, so it is not worked.")
        for key in PHASES:
            if key in members and (found := self._in_phases(members[key])):
                return found
        return [] if depth else self._tagged(node, members)

    def _tagged(self, node: Node, members: dict[str, Node]) -> list[_Found]:
        """The stories inside one wrapper, which Task Master calls a tag."""
        inner = {member.key: member for member in members.values() if isinstance(member.value, dict)}
        lists = {tag: self._under(member, depth=1) for tag, member in inner.items()}
        filled = [tag for tag, found in lists.items() if found]
        wanted = self._wanted_tag or (_DEFAULT_TAG if _DEFAULT_TAG in filled else None)
        self.tag = wanted if wanted in lists else next(iter(filled), "")
        others = [one_line(tag) for tag in filled if tag != self.tag]
        if others and self.tag != wanted:
            problem = f"there are task lists under {' and '.join(map(one_line, filled))}; keep one in this file"
            raise self._document.refusal(node, f"{problem}, or make one the current tag with `task-master use-tag`")
        if wanted and self.tag != wanted:
            self.notices.append(f"The file has no tag {one_line(wanted)}, so {one_line(self.tag)} is read.")
        if others and not lists[self.tag]:
            raise NoTasks(f"The current tag {one_line(self.tag)} of {self._document.name}", _EXPECTED)
        if others:
            self.notices.append(f"Only the tag {one_line(self.tag)} is worked, not {some(others)}.")
        return lists.get(self.tag, [])

    def _in_phases(self, node: Node) -> list[_Found]:
        phases = list(self._document.children(node)) if isinstance(node.value, (list, dict)) else []
        found = []
        for number, phase in enumerate(phases, 1):
            if isinstance(phase.value, dict):
                names = [phase.value.get(key) for key in ("title", "name", "id")]
                title = next((name for name in names if isinstance(name, str)), phase.key)
                place = Place(number, title=f"{number}. {title}".rstrip(". "))
                hold = _hold_of_phase(phase.value, title)
                found += [_Found(story.node, place, hold) for story in self._under(phase, 1)]
                check_count(self._document.name, len(found))
        return found

    def _items(self, node: Node, depth: int = 0) -> list[_Found]:
        """A list of stories, or a map of them by id, which may be divided into categories."""
        values = list(node.value.values()) if isinstance(node.value, dict) else node.value
        if not isinstance(values, list) or not any(isinstance(value, (dict, list)) for value in values):
            return []
        check_count(self._document.name, len(values))
        found = []
        for child in self._document.children(node):
            named = isinstance(child.value, dict) and any(isinstance(value, str) for value in child.value.values())
            if child.key and not named and not depth:
                found += self._items(child, 1)
            elif isinstance(child.value, dict):
                found.append(_Found(child))
            else:
                raise self._document.refusal(child, "a story must be an object")
        return found


def read(text: str, name: str, tag: str) -> TaskFile:
    document = Document(text, name)
    root, finder = document.root(), _Finder(document, tag)
    if not (found := finder.stories(root)):
        raise NoTasks(name, _EXPECTED)
    check_count(name, len(found))
    reader = StoryReader(document, [story.node for story in found])
    entries = [reader.entry(story.node) for story in found]
    for entry, story in zip(entries, found):
        entry.place = story.place
        if story.hold:
            entry.revise(hold=story.hold)
    top = {vocabulary.normalise(key): item for key, item in root.value.items()} if isinstance(root.value, dict) else {}
    checks = [check for key in FIELDS["commands"] for check in as_list(top.get(key) or None)]
    if not all(isinstance(check, str) and check.strip() for check in checks):
        raise refusal(name, 1, "the file's validateCommands must be a list of strings")
    around = parse(apply_edits(text, [Edit(*entry.span, "null") for entry in entries]), name)
    if isinstance(around, dict):
        around = {key: item for key, item in around.items() if vocabulary.normalise(key) not in FIELDS["commands"]}
    # The title names the branch, and each of Task Master's tags needs one of its own.
    tags_title = tag if tag == finder.tag != _DEFAULT_TAG else ""
    return TaskFile(
        text,
        entries,
        form="json",
        title=_project_text(top, "title") or tags_title,
        description=_project_text(top, "description"),
        branch=_project_text(top, "branch"),
        tag=finder.tag,
        checks=tuple(checks),
        states_dependencies=reader.states_dependencies,
        notices=[*finder.notices, *unique([*reader.notices, *unused(around, LIKE_CHECKS)])],
    )


def _hold_of_phase(phase: dict[str, Any], title: str) -> str:
    fields = {vocabulary.normalise(key): value for key, value in phase.items()}
    status = fields.get("status")
    is_skipped = vocabulary.state_of(status) == "skipped"
    hold = vocabulary.normalise(status) if is_skipped else held_by(fields) or scope_words.in_heading(title[:300])
    return "" if hold == "blocked" else hold  # that only says that it waits for the one before it


def _project_text(top: dict[str, Any], field: str) -> str:
    return next((top[key].strip() for key in PROJECT[field] if isinstance(top.get(key), str)), "")


def _holds_phases(items: list[Any]) -> bool:
    """A top-level list whose items have stories of their own, and no done marker."""

    def is_phase(item: Any) -> bool:
        keys = {vocabulary.normalise(key) for key in item} if isinstance(item, dict) else set()
        return bool(keys & set(LISTS[:3])) and not keys & set(FLAGS)

    return bool(items) and all(map(is_phase, items))


def adding(task_file: TaskFile, sources: dict[str, str]) -> Edit:
    start, end = task_file.entries[-1].span
    before = task_file.text[:start].rstrip()
    if before.endswith(":"):  # a map by id
        return Edit(end, end, "".join(f", {json.dumps(name)}: {source}" for name, source in sources.items()))
    return Edit(end, end, "".join(f",{task_file.text[len(before) : start]}{source}" for source in sources.values()))
