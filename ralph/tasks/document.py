"""What both task-file readers produce, and the vocabulary that they share."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..model.errors import RalphError
from ..model.job import Task
from ..model.plain import record

MAX_TASKS = 10_000

# What a done marker can say. `skipped` and `held` are neither done nor to be worked.
_STATES = {
    "done": "done complete completed passed passing finished closed true yes",
    "open": "todo open pending notstarted inprogress started doing backlog partial new ready planned failed failing"
    " incomplete notdone false no",
    "skipped": "cancelled canceled skipped skip wontdo wontfix obsolete dropped deferred postponed optional",
    "held": "blocked onhold paused unapproved",
}
_STATE_OF = {word: state for state, words in _STATES.items() for word in words.split()}
_PRIORITY_WORDS = {"critical": 0, "urgent": 0, "highest": 0, "high": 1, "medium": 2, "normal": 2, "low": 3, "lowest": 4}
_DEFERRED = re.compile(r"\bDEFERRED\b|[(\[]\W{0,8}(?i:deferred)\b")


class Edit(NamedTuple):
    start: int
    end: int
    text: str


class Marker(NamedTuple):
    word: str
    state: str | None  # None for a word that Ralph does not know
    tick: Edit
    is_box: bool = False


@record
class Story:
    """One task as the file states it. Offsets are into the file's text."""

    task: Task
    line: int
    span: tuple[int, int]
    markers: list[Marker]
    new_marker: Edit  # the tick where there is no marker to change
    phase_title: str = ""
    waits_for: tuple[Story, ...] = ()  # by nesting, where the file gives no ids
    notes_edit: tuple[Edit, str] | None = None  # where notes go, and the text that they follow
    ticks: Sequence[Edit] = ()


@record
class Document:
    text: str
    stories: list[Story]
    notices: list[str]
    is_json: bool
    title: str = ""
    description: str = ""
    branch: str = ""
    checks: tuple[str, ...] = ()
    states_dependencies: bool = False


class NoTasks(RalphError):
    def __init__(self, name: str, expected: str) -> None:
        super().__init__("no_tasks", f"{name} holds no tasks: Ralph looks for {expected}.")


def refusal(name: str, line: int, problem: str) -> RalphError:
    return RalphError("bad_task_file", f"{name}, line {line}: {problem}.")


def check_count(name: str, tasks: int) -> None:
    if tasks > MAX_TASKS:
        raise RalphError("too_large", f"{name} is over the limit of {MAX_TASKS:,} tasks; split it.")


def normalise(word: object) -> str:
    """Letter case, spaces, dashes and decoration make no difference to a key or a status."""
    return re.sub(r"[\W_]", "", str(word)[:60].lower())


def state_of(word: object) -> str | None:
    return _STATE_OF.get(normalise(word))


def is_deferred(title: str) -> bool:
    return bool(_DEFERRED.search(title))


def priority_of(value: object) -> float | None:
    text = str(value).strip().lower()
    if number := re.match(r"p?\s?(-?\d{1,12}(\.\d+)?)(?![\d,])", text):
        return float(number[1]) if number[2] else int(number[1])
    return next((_PRIORITY_WORDS[word] for word in re.findall("[a-z]+", text[:40]) if word in _PRIORITY_WORDS), None)


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    parts, position = [], 0
    for start, end, replacement in sorted(edits):
        parts += [text[position:start], replacement]
        position = end
    return "".join([*parts, text[position:]])


def newline_of(text: str) -> str:
    found = re.search(r"\r\n|\n|\r", text)
    return found[0] if found else "\n"


def done_word(words: Sequence[str], like: str) -> str:
    """The file's own word for done, else "done" in the letter case of the word that it replaces."""
    own = next((word for word in words if word.isalpha() and normalise(word) not in ("true", "yes")), None)
    return own or ("DONE" if like.isupper() else "Done" if like[:1].isupper() else "done")
