"""One story of a JSON file. A dialect is an entry in the tables below, in any letter case or word style."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ..state.task import Story
from ..text import one_line, some, unique
from . import vocabulary
from .entries import Edit, Entry, Marker, refusal
from .json_text import Document, Node, as_list, fields_of

FIELDS = {
    "id": ("id", "storyid", "taskid", "key"),
    "title": ("title", "name", "summary", "task"),
    "description": ("description", "details", "prompt", "story", "text", "content", "scope"),
    "criteria": ("acceptancecriteria", "acceptance", "criteria", "stepstoverify", "steps", "tests", "teststrategy"),
    "notes": ("notes",),
    "priority": ("priority",),
    "depends": ("dependson", "dependencies", "deps", "blockedby", "depends"),
    "commands": ("validatecommands", "verifycommand"),
    "files": ("expectfiles",),
}
FIELD_KEYS = tuple(key for keys in FIELDS.values() for key in keys)
FLAGS = ("passes", "done", "complete", "completed", "passed", "passing", "isdone", "iscomplete", "iscompleted")
STATUSES = ("status", "state")
# A flag with this value keeps a story from being worked.
GATES = {"approved": (False, "unapproved"), "deferred": (True, "deferred"), "skip": (True, "skipped")}
GATES |= {"skipped": (True, "skipped"), "cancelled": (True, "cancelled"), "blocked": (True, "blocked")}
GATES |= {"optional": (True, "optional")}
GROUP_KEYS = ("parallelgroup", "wave")

LIKE_CHECKS = {
    "validateCommands": r"(validat|verif|accept|check|test|lint|typecheck)[a-z]*(command|cmd|script)s?"
    r"|verify|verification|validate|validation|checks|qualitygates",
    "expectFiles": r"expect(ed)?files?",
}
_LIKE_DEPENDENCIES = {"dependsOn": r"depend(?!ents)[a-z]*|prereq[a-z]*|requires|needs|after|blockers|waits?for"}

_LAST_WAVE = 1e12  # for a story without a priority


class StoryReader:
    """Reads the stories of one file, and collects notices about them."""

    def __init__(self, document: Document, stories: list[Node]) -> None:
        self.states_dependencies = False
        self._document = document
        self._done_words = _done_words(stories)
        self.notices: list[str] = []

    def entry(self, node: Node, unread: tuple[str, ...] = ()) -> Entry:
        """Reads one story, without the members that are `unread`."""
        text, line = self._document.text, self._document.line(node.start)
        members = self._document.members(node, (*FLAGS, *STATUSES, *FIELD_KEYS))
        if not members:
            raise refusal(self._document.name, line, "this story is empty; fill it in or remove it")
        first, last = next(iter(members.values())), list(members.values())[-1]
        # A new member copies the layout of the first one.
        space = " " if text[first.start - 1] == " " else ""
        lead = "," + (text[node.start + 1 : first.key_start] or space)
        colon = ":" + space
        notes_edit = (Edit(last.end, last.end, ""), f'{lead}"notes"{colon}')
        if "notes" in members:
            notes_edit = (Edit(members["notes"].start, members["notes"].end, ""), "")
        members = {key: member for key, member in members.items() if key not in unread}
        number = issue_number({key: member.value for key, member in members.items()})
        markers = self._markers(members, is_issue=bool(number))
        self.states_dependencies |= any(key in members for key in FIELDS["depends"])
        story = self._issue(members, number, line) if number else self._story(members, node.key, line)
        new_marker = Edit(last.end, last.end, f'{lead}"passes"{colon}true')
        group = self._group(members, line)
        if "subtasks" in members and (needed := _needs_of_subtasks(as_list(members["subtasks"].value), story)):
            self.notices.append(f"Subtasks of {story.id} wait for {some(needed)}. Add that to its own dependencies.")
        return Entry(story, line, (node.start, node.end), markers, new_marker, notes_edit=notes_edit, group=group)

    def _markers(self, members: dict[str, Node], is_issue: bool) -> list[Marker]:
        markers = []
        done_words, open_word = (["CLOSED"], '"OPEN"') if is_issue else (self._done_words, '"pending"')
        for key in [key for key in (*FLAGS, *STATUSES) if key in members]:
            if isinstance(members[key].value, (list, dict)):
                continue
            _, _, start, end, value = members.pop(key)
            said = _marker_word(value)
            is_word = key in STATUSES and not isinstance(value, (bool, int))
            tick = json.dumps(vocabulary.done_word(done_words, str(value or ""))) if is_word else "true"
            word, untick = one_line(said, 40).lower(), open_word if is_word else "false"
            markers.append(Marker(word, vocabulary.state_of(said), Edit(start, end, tick), untick))
        return markers

    def _issue(self, members: dict[str, Node], number: int, line: int) -> Story:
        """Reads a GitHub issue, whose body is only ever text. Issues are worked oldest first, in no waves."""
        body, labels = members.pop("body").value, members.pop("labels", None)
        for key in ("number", "id"):
            members.pop(key, None)
        story = self._story(members, f"GH-{number}", line)
        names = _label_names(labels.value if labels else None)
        return replace(
            story,
            issue=number,
            description=_prose(body),
            notes=story.notes or (names and f"Labels: {names}"),
            priority=number if story.priority is None else story.priority,
            wave=None,
        )

    def _story(self, members: dict[str, Node], map_key: str, line: int) -> Story:
        """Takes the fields that Ralph knows out of `members`. The rest reach the agent as text."""
        stated_id = _take(members, "id")
        story_id = one_line(map_key if stated_id is None else _id(stated_id))
        description = _prose(_take(members, "description"))
        title = _prose(_take(members, "title")) or one_line(description, 300)
        stated_criteria = as_list(_take(members, "criteria"))
        criteria = tuple(filter(None, map(_criterion, stated_criteria)))
        notes = _prose(_take(members, "notes"))
        priority = self._priority(_take(members, "priority"), line)
        depends_on = _take_dependencies(members)
        commands = self._strings(_take(members, "commands"), line)
        expected_files = self._strings(_take(members, "files"), line)
        others = {node.key: node.value for node in members.values() if node.value not in (None, "", [], {})}
        other_fields = json.dumps(others, ensure_ascii=False, sort_keys=True) if others else ""
        self.notices += name_unused([others, stated_criteria], LIKE_CHECKS)
        self.notices += name_unused(dict.fromkeys(others, True), _LIKE_DEPENDENCIES)  # not those of subtasks
        if not (title or criteria or other_fields):
            raise refusal(self._document.name, line, "this story has no title or description; fill it in or remove it")
        hold = held_by({key: member.value for key, member in members.items()})
        return Story(
            id=story_id,
            title=title or one_line(next(iter(criteria), story_id or other_fields)),
            description="" if description == title else description,
            acceptance_criteria=criteria,
            notes=notes,
            other_fields=other_fields,
            validate_commands=commands,
            expect_files=expected_files,
            model=self._model(members, line),
            priority=priority,
            depends_on=depends_on,
            wave=_LAST_WAVE if priority is None else priority,
            hold=hold or vocabulary.hold_in_title(title),
        )

    def _priority(self, value: Any, line: int) -> float | None:
        if value is None:
            return None
        priority = vocabulary.priority_of(value)
        if priority is None:
            self.notices.append(f"Line {line}: the priority {one_line(str(value), 40)} is unknown, so it goes last.")
        return priority

    def _group(self, members: dict[str, Node], line: int) -> float | None:
        stated = next((members[key].value for key in GROUP_KEYS if key in members), None)
        if number := re.fullmatch(r"(?:wave|group)?[ _-]?(\d{1,9}(?:\.\d+)?)", str(stated).strip().lower()):
            return float(number[1])
        if stated:
            self.notices.append(f"Line {line}: this story's group is not a number, so it orders nothing.")
        return None

    def _model(self, members: dict[str, Node], line: int) -> str:
        """The key stays among the other fields too, because a story may be about a model of another kind."""
        value = members["model"].value if "model" in members else None
        if isinstance(value, str) and vocabulary.is_model_name(value.strip()):
            return value.strip()
        if value:
            self.notices.append(f"Line {line}: this story's model is not a model's name, so the job's own is used.")
        return ""

    def _strings(self, value: Any, line: int) -> tuple[str, ...]:
        items = as_list(value)
        if not all(isinstance(item, str) and "\0" not in item for item in items):
            raise refusal(self._document.name, line, "validateCommands and expectFiles must be lists of strings")
        return tuple(item for item in items if item.strip())


def held_by(fields: dict[str, Any]) -> str:
    """Returns the word for the flag that keeps a story or a phase from being worked, if it has one."""
    return next((word for key, (value, word) in GATES.items() if fields.get(key) is value), "")


def issue_number(item: Mapping[str, Any]) -> int | None:
    """Returns the number of an object from `gh issue list`, or None for a story that is no issue."""
    number = re.fullmatch(r"#?([1-9][0-9]{0,9})(\.0)?", str(item.get("number")).strip())
    return int(number[1]) if number and {"title", "body"} <= item.keys() else None


def name_unused(value: Any, patterns: dict[str, str]) -> Iterator[str]:
    """Yields a notice for each key, at any depth, that looks like one which Ralph acts on."""
    if isinstance(value, list):
        for item in value:
            yield from name_unused(item, patterns)
    elif isinstance(value, dict):
        for key, item in value.items():
            for meant, pattern in patterns.items():
                if item and re.fullmatch(pattern, vocabulary.normalise(key)):
                    yield f"Ralph does not act on {one_line(key)} where it stands; did you mean {meant}?"
            yield from name_unused(item, patterns)


def without_commands(source: str) -> str:
    """Removes what only the user may write from the text of a story: its tick, its checks and its model."""
    story = json.loads(source)
    users_alone = (*FIELDS["commands"], *FIELDS["files"], "model")
    kept = {key: value for key, value in story.items() if vocabulary.normalise(key) not in users_alone}
    for key in kept:
        if vocabulary.normalise(key) in FLAGS:
            kept[key] = False
        elif vocabulary.normalise(key) in STATUSES and vocabulary.state_of(kept[key]) == "done":
            kept[key] = "open" if kept[key] == "closed" else "pending"
    return source if kept == story else json.dumps(kept, ensure_ascii=False)


def _take(members: dict[str, Node], field: str) -> Any:
    """Removes and returns the first member that fills this field. Empty ones are removed too."""
    present = [key for key in FIELDS[field] if key in members]
    filled = [key for key in present if members[key].value not in (None, "", [])]
    for key in set(present) - set(filled):
        del members[key]
    return members.pop(filled[0]).value if filled else None


def _take_dependencies(members: dict[str, Node]) -> tuple[str, ...]:
    names: list[Any] = []
    while (stated := _take(members, "depends")) is not None:
        names += stated.split(",") if isinstance(stated, str) else as_list(stated)
    return tuple(map(_id, names))


def _marker_word(value: Any) -> str:
    if value in (None, "", 0):
        return "false"
    return "true" if value == 1 else str(value)


def _id(value: Any) -> str:
    value = value.get("id", value) if isinstance(value, dict) else value
    return one_line(str(int(value) if isinstance(value, float) and value.is_integer() else value))


def _prose(value: Any) -> str:
    parts = (part if isinstance(part, str) else json.dumps(part, ensure_ascii=False) for part in as_list(value))
    return "\n".join(parts).strip()


def _criterion(value: Any) -> str:
    if not isinstance(value, dict):
        return _prose(value)
    fields = {key: part for key, part in value.items() if vocabulary.normalise(key) not in FLAGS}
    return _prose(next(iter(fields.values())) if len(fields) == 1 else fields)


def _label_names(labels: Any) -> str:
    names = [label.get("name") if isinstance(label, dict) else label for label in as_list(labels)]
    return ", ".join(name for name in names if isinstance(name, str))


def _done_words(stories: list[Node]) -> list[str]:
    statuses = (value for story in stories for key, value in story.value.items() if key.lower() in STATUSES)
    return [word for word in statuses if isinstance(word, str) and vocabulary.state_of(word) == "done"]


def _needs_of_subtasks(subtasks: list[Any], story: Story) -> tuple[str, ...]:
    """Returns the stories that only subtasks wait for: "2.1" is a subtask of task 2, and 1 is a sibling."""
    parts = [fields_of(each) for each in subtasks]
    names = [_id(name) for part in parts for key in FIELDS["depends"] for name in as_list(part.get(key))]
    inside = {"", *(_id(part.get("id")) for part in parts)}
    outside = (name.rpartition(".")[0] or name for name in names if name not in inside)
    return unique(name for name in outside if name not in (story.id, *story.depends_on))
