"""Reads the JSON dialects. A dialect is an entry in the tables below, in any letter case or word style."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ..model.errors import RalphError
from ..model.story import Story
from ..model.text import one_line
from . import issues, vocabulary
from .entries import Edit, Entry, Marker, NoTasks, TaskFile, check_count, refusal

LISTS = ("userstories", "stories", "tasks", "features", "items", "todos", "issues", "tickets", "backlog")
GROUPS = ("phases", "epics", "milestones", "sprints", "stages")
PROJECT = {
    "title": ("projectname", "project", "name", "title", "feature"),
    "description": ("description", "projectdescription"),
    "branch": ("branchname", "branch"),
}
FIELDS = {
    "id": ("id", "storyid", "taskid", "key"),
    "title": ("title", "name", "summary", "task"),
    "description": ("description", "details", "prompt", "story", "text", "content", "scope"),
    "criteria": ("acceptancecriteria", "acceptance", "criteria", "stepstoverify", "steps", "tests", "teststrategy"),
    "notes": ("notes",),
    "priority": ("priority",),
    "depends": ("dependson", "dependencies", "deps", "blockedby", "depends"),
    "commands": ("validatecommands",),
    "files": ("expectfiles",),
}
FLAGS = ("passes", "done", "complete", "completed", "passed", "passing", "isdone", "iscomplete", "iscompleted")
STATUSES = ("status", "state")
# A flag with this value keeps a story from being worked.
GATES = {"approved": (False, "unapproved"), "deferred": (True, "deferred"), "skip": (True, "skipped")}
GATES |= {"skipped": (True, "skipped"), "cancelled": (True, "cancelled"), "blocked": (True, "blocked")}

_NEAR_MISSES = {
    "validateCommands": re.compile(r"(validat|verif|check|test)[a-z]*(command|cmd)s?$"),
    "expectFiles": re.compile(r"expect(ed)?files?$"),
    "dependsOn": re.compile(r"depend(s|ent|ency)?(on|upon)?$"),
}

# Counted before parsing, because ten megabytes of tiny values would take hundreds once parsed.
_MOST = {"{": 150_000, "[": 150_000, ",": 800_000}
# What people and models put in JSON, by what stands where the parser gives up.
_MISTAKES = {
    r"//|/\*|#": "JSON allows no comments",
    "```": "a Markdown code fence is around it",
    "['\u2018\u2019\u201c\u201d]": "quotes must be straight double ones",
    r"(,\s*)?[\]}]": "a comma too many, or a missing value, before a closing bracket",
}
_LAST_WAVE = 1e12  # for a story without a priority
_SPACE = re.compile(r"[ \t\r\n]*")
_DECODER = json.JSONDecoder()


class _Node(NamedTuple):
    key: str
    key_start: int
    start: int
    end: int
    value: Any


def parse(text: str, name: str) -> Any:
    if any(text.count(character) > most for character, most in _MOST.items()):
        raise RalphError("too_large", f"{name} is over the limits: it has too many values, or nests too deeply.")
    try:
        return json.loads(text.removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        rest = error.doc[error.pos : error.pos + 200]
        causes = (cause for pattern, cause in _MISTAKES.items() if re.match(pattern, rest))
        cause = next(causes, error.msg.removesuffix(" at"))
        problem = f"not valid JSON at column {error.colno} ({cause}); correct it there"
        raise refusal(name, error.lineno, problem if text.strip() else "the file is empty") from None
    except (RecursionError, ValueError):
        raise RalphError(
            "too_large", f"{name} is over the limits: it nests too deeply, or has a huge number."
        ) from None


class _Reader:
    def __init__(self, text: str, name: str) -> None:
        self.text = text
        self.name = name
        self.notices: list[str] = []
        self.misspelt: dict[str, str] = {}
        self.states_dependencies = False
        self._counted = (0, 1)

    def line(self, offset: int) -> int:
        """Counts on from the previous call, which keeps a pass over the file linear."""
        start, line = self._counted if offset >= self._counted[0] else (0, 1)
        self._counted = offset, line + self.text.count("\n", start, offset)
        return self._counted[1]

    def skip(self, offset: int) -> int:
        space = _SPACE.match(self.text, offset)
        return space.end() if space else offset

    def children(self, parent: _Node) -> Iterator[_Node]:
        """The members of an object or a list, with their place in the text."""
        position = self.skip(parent.start + 1)
        while self.text[position] not in "]}":
            key, key_start = "", position
            if isinstance(parent.value, dict):
                key, position = _DECODER.raw_decode(self.text, position)
                position = self.skip(self.skip(position) + 1)
            value, end = _DECODER.raw_decode(self.text, position)
            yield _Node(key, key_start, position, end, value)
            position = self.skip(end)
            position = self.skip(position + 1) if self.text[position] == "," else position

    def members(self, parent: _Node, unambiguous: tuple[str, ...]) -> dict[str, _Node]:
        found: dict[str, _Node] = {}
        for node in self.children(parent):
            key = vocabulary.normalise(node.key)
            if key in found and key in unambiguous:
                raise refusal(self.name, self.line(node.start), f"the key {node.key} appears twice; keep one")
            found[node.key + "\0" if key in found else key] = node
        return found

    def find(self, node: _Node, depth: int = 0) -> list[tuple[str, _Node]]:
        """The story nodes under an object, each with the title of its phase."""
        for key, value in node.value.items():  # before the work of locating each one
            check_count(self.name, len(value) if isinstance(value, list) and vocabulary.normalise(key) in LISTS else 0)
        members = self.members(node, LISTS)
        lists = {key: stories for key in LISTS if key in members and (stories := self.items(members[key]))}
        for key in list(lists)[1:]:
            self.notices.append(f"Only {members[next(iter(lists))].key} is read as tasks, not {members[key].key}.")
        if lists:
            return next(iter(lists.values()))
        for plain in (members[key] for key in LISTS[:3] if key in members and members[key].value):
            self.notices.append(f"Line {self.line(plain.start)}: {plain.key} holds no objects, so it is not worked.")
        for key in GROUPS:
            if key in members and (grouped := self.grouped(members[key])):
                return grouped
        return [] if depth else self.wrapped(node, members)

    def wrapped(self, node: _Node, members: dict[str, _Node]) -> list[tuple[str, _Node]]:
        """The stories inside one wrapper, such as Taskmaster's tag."""
        inner = [member for member in members.values() if isinstance(member.value, dict)]
        wrapped = {member.key: found for member in inner if (found := self.find(member, depth=1))}
        if len(wrapped) > 1:
            problem = f"there are task lists under {' and '.join(map(one_line, wrapped))}; keep one in this file"
            raise refusal(self.name, self.line(node.start), problem)
        return next(iter(wrapped.values()), [])

    def grouped(self, node: _Node) -> list[tuple[str, _Node]]:
        groups = list(self.children(node)) if isinstance(node.value, (list, dict)) else []
        found = []
        for number, group in enumerate(groups, 1):
            if isinstance(group.value, dict):
                names = [group.value.get(key) for key in ("title", "name", "id")]
                title = next((name for name in names if isinstance(name, str)), group.key)
                found += [(f"{number}. {title}".rstrip(". "), story) for _, story in self.find(group, 1)]
                check_count(self.name, len(found))
        return found

    def items(self, node: _Node, depth: int = 0) -> list[tuple[str, _Node]]:
        """A list of stories, or a map of them by id, which may be divided into categories."""
        values = list(node.value.values()) if isinstance(node.value, dict) else node.value
        if not isinstance(values, list) or not any(isinstance(value, (dict, list)) for value in values):
            return []
        check_count(self.name, len(values))
        found = []
        for child in self.children(node):
            named = isinstance(child.value, dict) and any(isinstance(value, str) for value in child.value.values())
            if child.key and not named and not depth:
                found += self.items(child, 1)
            elif isinstance(child.value, dict):
                found.append(("", child))
            else:
                raise refusal(self.name, self.line(child.start), "a story must be an object")
        return found

    def entry(self, phase_title: str, node: _Node, done_words: list[str]) -> Entry:
        line = self.line(node.start)
        members = self.members(node, (*FLAGS, *STATUSES, *(key for keys in FIELDS.values() for key in keys)))
        if not members:
            raise refusal(self.name, line, "this story is empty; fill it in or remove it")
        first, last = next(iter(members.values())), list(members.values())[-1]
        # A new member copies the layout of the first one.
        space = " " if self.text[first.start - 1] == " " else ""
        lead = "," + (self.text[node.start + 1 : first.key_start] or space)
        colon = ":" + space
        notes_edit = (Edit(last.end, last.end, ""), f'{lead}"notes"{colon}')
        if "notes" in members:
            notes_edit = (Edit(members["notes"].start, members["notes"].end, ""), "")
        number = issues.number_of({key: member.value for key, member in members.items()})
        markers = self.markers(members, ["CLOSED"] if number else done_words)
        self.states_dependencies |= any(key in members for key in FIELDS["depends"])
        story = self.issue(members, number, line) if number else self.story(members, node.key, line)
        new_marker = Edit(last.end, last.end, f'{lead}"passes"{colon}true')
        return Entry(story, line, (node.start, node.end), markers, new_marker, phase_title, notes_edit=notes_edit)

    def markers(self, members: dict[str, _Node], done_words: list[str]) -> list[Marker]:
        markers = []
        for key in [key for key in (*FLAGS, *STATUSES) if key in members]:
            if isinstance(members[key].value, (list, dict)):
                continue
            _, _, start, end, value = members.pop(key)
            said = _marker_word(value)
            is_word = key in STATUSES and not isinstance(value, (bool, int))
            tick = json.dumps(vocabulary.done_word(done_words, str(value or ""))) if is_word else "true"
            markers.append(Marker(one_line(said, 40).lower(), vocabulary.state_of(said), Edit(start, end, tick)))
        return markers

    def issue(self, members: dict[str, _Node], number: int, line: int) -> Story:
        """Its body is only ever text. Issues are worked oldest first, and none waits for another."""
        body, labels = members.pop("body").value, members.pop("labels", None)
        for key in ("number", "id"):
            members.pop(key, None)
        story = self.story(members, f"GH-{number}", line)
        names = issues.label_names(labels.value if labels else None)
        return replace(
            story,
            issue=number,
            description=_prose(body),
            notes=story.notes or (names and f"Labels: {names}"),
            priority=number if story.priority is None else story.priority,
            wave=None,
        )

    def story(self, members: dict[str, _Node], map_key: str, line: int) -> Story:
        """Takes the fields that Ralph knows out of `members`. The rest reach the agent as text."""
        stated_id = _take(members, "id")
        story_id = one_line(map_key if stated_id is None else _id(stated_id))
        description = _prose(_take(members, "description"))
        title = _prose(_take(members, "title")) or one_line(description, 300)
        criteria = tuple(filter(None, map(_criterion, _as_list(_take(members, "criteria")))))
        notes = _prose(_take(members, "notes"))
        priority = self.priority(_take(members, "priority"), line)
        depends_on = _take_dependencies(members)
        commands = self.strings(_take(members, "commands"), line)
        expected_files = self.strings(_take(members, "files"), line)
        other_fields = self.other_fields(members)
        if not (title or criteria or other_fields):
            raise refusal(self.name, line, "this story has no title or description; fill it in or remove it")
        holds = (word for key, (value, word) in GATES.items() if key in members and members[key].value is value)
        return Story(
            id=story_id,
            title=title or one_line(next(iter(criteria), story_id or other_fields)),
            description="" if description == title else description,
            acceptance_criteria=criteria,
            notes=notes,
            other_fields=other_fields,
            validate_commands=commands,
            expect_files=expected_files,
            priority=priority,
            depends_on=depends_on,
            wave=_LAST_WAVE if priority is None else priority,
            hold=next(holds, ""),
        )

    def priority(self, value: Any, line: int) -> float | None:
        if value is None:
            return None
        priority = vocabulary.priority_of(value)
        if priority is None:
            self.notices.append(f"Line {line}: the priority {one_line(str(value), 40)} is unknown, so it goes last.")
        return priority

    def strings(self, value: Any, line: int) -> tuple[str, ...]:
        items = _as_list(value)
        if not all(isinstance(item, str) and "\0" not in item for item in items):
            raise refusal(self.name, line, "validateCommands and expectFiles must be lists of strings")
        return tuple(item for item in items if item.strip())

    def other_fields(self, members: dict[str, _Node]) -> str:
        for key, node in members.items():
            for meant, near_miss in _NEAR_MISSES.items():
                if near_miss.match(key):
                    self.misspelt.setdefault(node.key, meant)
        others = {node.key: node.value for node in members.values() if node.value not in (None, "", [], {})}
        return json.dumps(others, ensure_ascii=False, sort_keys=True) if others else ""


def _take(members: dict[str, _Node], field: str) -> Any:
    """Removes and returns the first member that fills this field. Empty ones are removed too."""
    present = [key for key in FIELDS[field] if key in members]
    filled = [key for key in present if members[key].value not in (None, "", [])]
    for key in set(present) - set(filled):
        del members[key]
    return members.pop(filled[0]).value if filled else None


def _take_dependencies(members: dict[str, _Node]) -> tuple[str, ...]:
    names: list[Any] = []
    while (stated := _take(members, "depends")) is not None:
        names += stated.split(",") if isinstance(stated, str) else _as_list(stated)
    return tuple(map(_id, names))


def _marker_word(value: Any) -> str:
    if value in (None, "", 0):
        return "false"
    return "true" if value == 1 else str(value)


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _id(value: Any) -> str:
    value = value.get("id", value) if isinstance(value, dict) else value
    return one_line(str(int(value) if isinstance(value, float) and value.is_integer() else value))


def _prose(value: Any) -> str:
    parts = (part if isinstance(part, str) else json.dumps(part, ensure_ascii=False) for part in _as_list(value))
    return "\n".join(parts).strip()


def _criterion(value: Any) -> str:
    if not isinstance(value, dict):
        return _prose(value)
    fields = {key: part for key, part in value.items() if vocabulary.normalise(key) not in FLAGS}
    return _prose(next(iter(fields.values())) if len(fields) == 1 else fields)


def read(text: str, name: str) -> TaskFile:
    reader, value = _Reader(text, name), parse(text, name)
    after_bom = 1 if text.startswith("\ufeff") else 0
    nodes = _story_nodes(reader, _Node("", 0, reader.skip(after_bom), len(text), value))
    if not nodes:
        raise NoTasks(name, 'a list of stories, at the top or under a key such as "userStories" or "tasks"')
    check_count(name, len(nodes))
    done_words = _done_words([node for _, node in nodes])
    entries = [reader.entry(phase, node, done_words) for phase, node in nodes]
    top = {vocabulary.normalise(key): item for key, item in value.items()} if isinstance(value, dict) else {}
    checks = _as_list(top.get("validatecommands"))
    if not all(isinstance(check, str) and check.strip() for check in checks):
        raise refusal(name, 1, "the file's validateCommands must be a list of strings")
    return TaskFile(
        text,
        entries,
        is_json=True,
        title=_project_text(top, "title"),
        description=_project_text(top, "description"),
        branch=_project_text(top, "branch"),
        checks=tuple(checks),
        states_dependencies=reader.states_dependencies,
        notices=[*reader.notices, *(_unused(key, meant) for key, meant in reader.misspelt.items())],
    )


def _story_nodes(reader: _Reader, root: _Node) -> list[tuple[str, _Node]]:
    if isinstance(root.value, dict):
        return reader.find(root)
    if isinstance(root.value, list):
        return reader.grouped(root) if _holds_phases(root.value) else reader.items(root)
    return []


def _done_words(stories: list[_Node]) -> list[str]:
    statuses = (value for story in stories for key, value in story.value.items() if key.lower() in STATUSES)
    return [word for word in statuses if isinstance(word, str) and vocabulary.state_of(word) == "done"]


def _project_text(top: dict[str, Any], field: str) -> str:
    return next((top[key].strip() for key in PROJECT[field] if isinstance(top.get(key), str)), "")


def _unused(key: str, meant: str) -> str:
    return f"Ralph does not act on {one_line(key)}, and only shows it to the agent; did you mean {meant}?"


def _holds_phases(items: list[Any]) -> bool:
    """A top-level list whose items have stories of their own, and no done marker."""

    def is_phase(item: Any) -> bool:
        keys = {vocabulary.normalise(key) for key in item} if isinstance(item, dict) else set()
        return bool(keys & set(LISTS[:3])) and not keys & set(FLAGS)

    return bool(items) and all(map(is_phase, items))


def adding(task_file: TaskFile, sources: dict[str, str]) -> Edit:
    """The edit that puts these stories, given as JSON text by id, after the last one."""
    start, end = task_file.entries[-1].span
    before = task_file.text[:start].rstrip()
    if before.endswith(":"):  # a map by id
        return Edit(end, end, "".join(f", {json.dumps(name)}: {source}" for name, source in sources.items()))
    return Edit(end, end, "".join(f",{task_file.text[len(before) : start]}{source}" for source in sources.values()))


def without_commands(source: str) -> str:
    story = json.loads(source)
    kept = {
        key: value
        for key, value in story.items()
        if vocabulary.normalise(key) not in FIELDS["commands"] + FIELDS["files"]
    }
    for key in kept:
        if vocabulary.normalise(key) in FLAGS:
            kept[key] = False
        elif vocabulary.normalise(key) in STATUSES and vocabulary.state_of(kept[key]) == "done":
            kept[key] = "pending"
    return source if kept == story else json.dumps(kept, ensure_ascii=False)
