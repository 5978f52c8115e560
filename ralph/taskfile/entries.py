"""What the task-file readers produce, and how they refuse a file."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from ..errors import RalphError
from ..state.task import FileState, Story

MAX_TASKS = 10_000
_DEEPEST = 20  # also ends a circle of parents


class Edit(NamedTuple):
    """A replacement for a stretch of a file's text."""

    start: int
    end: int
    text: str


class Marker(NamedTuple):
    """A box, flag or status that says whether a story is done."""

    word: str
    state: str | None  # None for a word that Ralph does not know
    tick: Edit
    untick: str  # what goes in the tick's place to open it again
    is_box: bool = False


class Place(NamedTuple):
    """Where a story comes in the order of phases. Those with the same place make a phase."""

    section: int = 0
    group: float = 0
    title: str = ""


@dataclass(eq=False)
class Entry:
    """A story and its place in the file. Offsets are into the file's text."""

    story: Story
    line: int
    span: tuple[int, int]
    markers: list[Marker]
    new_marker: Edit  # the tick where there is no marker to change
    place: Place = field(default_factory=Place)
    group: float | None = None  # of stories that the file says can run side by side
    parent: Entry | None = None  # the checkbox or the epic that it is part of, and that waits for it
    has_nested: bool = False  # checkboxes are indented below it
    notes_edit: tuple[Edit, str] | None = None  # where notes go, and the text that they follow
    state: FileState = "open"
    ticks: Sequence[Edit] = ()  # the edits that mark it as done

    @property
    def finished(self) -> bool:
        return self.state in ("done", "skipped")

    @property
    def ancestors(self) -> list[Entry]:
        found, entry = list[Entry](), self
        while entry.parent and len(found) < _DEEPEST:
            found.append(entry := entry.parent)
        return found

    def revise(self, **fields: Any) -> None:
        self.story = replace(self.story, **fields)


@dataclass
class TaskFile:
    text: str
    entries: list[Entry]
    notices: list[str]
    form: Literal["json", "json lines", "markdown"]
    title: str = ""
    description: str = ""
    branch: str = ""
    tag: str = ""  # which of a JSON file's lists was read
    phases: dict[str, str] = field(default_factory=dict)  # their titles by id, first to last
    checks: tuple[str, ...] = ()
    states_dependencies: bool = False
    is_issue_form: bool = False  # its boxes are those of the form that it was filed with

    def by_key(self) -> dict[str, Entry]:
        return {entry.story.key: entry for entry in self.entries}

    def done_keys(self) -> set[str]:
        return {entry.story.key for entry in self.entries if entry.state == "done"}


class NoTasks(RalphError):
    def __init__(self, name: str, expected: str) -> None:
        super().__init__("no_tasks", f"{name} holds no tasks: Ralph looks for {expected}.")


def refusal(name: str, line: int, problem: str) -> RalphError:
    return RalphError("bad_task_file", f"{name}, line {line}: {problem}.")


def check_count(name: str, tasks: int) -> None:
    if tasks > MAX_TASKS:
        raise RalphError("too_large", f"{name} is over the limit of {MAX_TASKS:,} tasks; split it.")


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    parts, position = [], 0
    for start, end, replacement in sorted(edits):
        parts += [text[position:start], replacement]
        position = end
    return "".join([*parts, text[position:]])


def newline_of(text: str) -> str:
    found = re.search(r"\r\n|\n|\r", text)
    return found[0] if found else "\n"
