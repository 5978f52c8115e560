"""Files that are one task, with a status that has the last word: those of Backlog.md, and BMAD's stories."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...state.task import Story
from ...text import one_line, some
from .. import vocabulary
from ..entries import Entry, Marker, newline_of
from .lines import Line, front_matter
from .sections import STORY_IDS, Section, heading_with, name_open_boxes, status_marker, status_word, story_of

_BUILT = ("review", "inreview", "readyforreview")
_TASKS_HEADING = re.compile(r"\W*tasks\W+(?:and\W+)?subtasks", re.IGNORECASE)
_RECORDS = re.compile(r"\W*(?:qa\b|dev agent record|senior developer review|change ?log)", re.IGNORECASE)
_STATUS_HEADING = re.compile(r"\W*(?:story )?status\b[*_]*(?:\s*:[*_]*\s*(.*))?", re.IGNORECASE)
_STORY_HEADING = heading_with(STORY_IDS)
_STORY_TITLE = re.compile(r"\W*(?:user\s)?story\s\d", re.IGNORECASE)
_FIELD = re.compile(r"(\w[\w-]*):")


class _Status(NamedTuple):
    label: Line  # that says "Status"
    line: Line  # that has the value
    value: str


def read(text: str, lines: list[Line], notices: list[str]) -> Entry | None:
    """Returns None if the file is of neither kind."""
    front, newline = front_matter(text), newline_of(text)
    header = [line for line in lines if line.start in front]
    body = [line for line in lines if line.start >= front.stop]
    return _backlog_task(header, body, newline, notices) or _bmad_story(body, newline, notices)


def _backlog_task(header: list[Line], body: list[Line], newline: str, notices: list[str]) -> Entry | None:
    fields = _fields(header[1:-1])
    if not {"id", "title", "status"} <= fields.keys() or not _is_from_backlog(fields, body):
        return None
    value = {key: _scalar(lines) for key, lines in fields.items()}
    story = Story(
        one_line(value["id"]),
        value["title"] or one_line(value["id"]),
        hold=vocabulary.hold_in_title(value["title"]),
        priority=vocabulary.priority_of(value.get("priority")),
        model=value["model"] if vocabulary.is_model_name(value.get("model", "")) else "",
    )
    if needed := re.findall(r"\w[\w.-]*", value.get("dependencies", "")):
        notices.append(f"{story.id} depends on {some(needed)}, in other files. Ralph does not wait for them.")
    text = [line for line in body if not re.fullmatch(r"\s*<!-- [A-Z:_]+ -->\s*", line.text)]
    section = Section(story, [header[0], *text], [], newline, _mere_labels(text))
    status = status_marker(fields["status"][0], value["status"], ["Done"], untick="To Do")
    return _under_status(section, status, [*header, *body], notices)


def _is_from_backlog(fields: dict[str, list[Line]], body: list[Line]) -> bool:
    """Tells a Backlog.md task from a PRD or a plan that has the same front matter."""
    if not (status := _scalar(fields["status"])) or status not in fields["status"][0].text:
        return False
    headings = [line for line in body if line.level]
    below_title = [line for line in headings if line.level > 1]
    if any(map(_is_a_story, below_title)):
        return False
    has_own_sections = {line.label[0] for line in headings} & {"description", "criteria"}
    has_tasks = any(_STORY_HEADING.match(line.heading) for line in below_title)
    return "createddate" in fields or bool(has_own_sections and not has_tasks)


def _is_a_story(line: Line) -> bool:
    """A heading such as `Task 1` does not count, since it may be a step within a story."""
    return bool(_STORY_HEADING.match(line.heading)) and not re.match(r"\W*task\s#?\d", line.heading, re.IGNORECASE)


def _fields(header: Sequence[Line]) -> dict[str, list[Line]]:
    """Returns each top-level key of the front matter, with the lines of its value."""
    fields: dict[str, list[Line]] = {}
    current: list[Line] = []
    for line in header:
        if field := _FIELD.match(line.text):
            current = fields[vocabulary.normalise(field[1])] = []
        if line.text.strip():
            current.append(line)
    return fields


def _scalar(lines: list[Line]) -> str:
    first = lines[0].text.partition(":")[2].strip()
    parts = ["" if re.fullmatch(r"[>|][+-]?", first) else first, *(line.text.strip() for line in lines[1:])]
    value = " ".join(parts).strip()
    if quoted := re.fullmatch(r"""(['"])(.*)\1""", value):
        return quoted[2].replace("''", "'") if quoted[1] == "'" else quoted[2].replace('\\"', '"')
    return value


def _mere_labels(lines: Sequence[Line]) -> set[int]:
    """The story has one status, on top. A later "Status:" or "Notes:" is a reviewer's, and only text."""
    return {line.number for line in lines if line.label[0] in ("status", "depends", "priority", "notes")}


def _bmad_story(lines: list[Line], newline: str, notices: list[str]) -> Entry | None:
    headings = [line for line in lines if line.level]
    if not (headings and _is_from_bmad(headings)):
        return None
    lines = lines[lines.index(headings[0]) :]
    if not (status := _status(lines)):
        return None
    text = [line for line in lines if line not in (status.label, status.line)]
    records = {line.number for line in text if any(map(_RECORDS.match, line.above[:2]))}
    named = _STORY_HEADING.match(headings[0].heading)
    story = story_of(named) if named else Story("", headings[0].heading or "Story")
    section = Section(story, text, [], newline, records | _mere_labels(text))
    return _under_status(section, status_marker(status.line, status.value, [], untick="Approved"), lines, notices)


def _is_from_bmad(headings: list[Line]) -> bool:
    title, *others = headings
    if any(_is_a_story(line) or line.level <= title.level for line in others if not _is_of_bmad(line)):
        return False
    has_tasks_heading = any(_TASKS_HEADING.match(line.heading) for line in others)
    if not (title.level == 1 and _STORY_TITLE.match(title.heading)):
        return has_tasks_heading and any("story" in line.heading.lower() for line in headings)
    return any(map(_is_of_bmad, others)) or not any(_STORY_HEADING.match(line.heading) for line in others)


def _is_of_bmad(line: Line) -> bool:
    return bool(
        _TASKS_HEADING.match(line.heading) or _RECORDS.match(line.heading) or _STATUS_HEADING.fullmatch(line.heading)
    )


def _status(lines: list[Line]) -> _Status | None:
    """Finds the story's own status, which stands above every box and every task."""
    filled = [line for line in lines[1:] if line.text.strip() and not (line.literal or line.text.startswith("<!--"))]
    for line, following in zip(filled, [*filled[1:], None]):
        heading = _STATUS_HEADING.fullmatch(line.heading)
        if line.box or _STORY_HEADING.match(line.heading):
            break
        if value := (heading[1] if heading else line.label[0] == "status" and line.label[1]):
            return _Status(line, line, value)
        if heading and following and not (following.level or following.box):
            return _status_below(line, following)
    return None


def _status_below(heading: Line, line: Line) -> _Status | None:
    """A sentence or a table is no status, since the tick would write over it."""
    value = line.label[1] or line.text.lstrip("-> ")
    return _Status(heading, line, value) if 0 < len(status_word(value).split()) <= 4 else None


def _under_status(section: Section, status: Marker, lines: list[Line], notices: list[str]) -> Entry:
    """Makes the whole file one entry, in which the status outranks the boxes."""
    found = section.entry
    found.span = lines[0].start, next(line.end for line in reversed(lines) if line.text.strip())
    found.notes_edit = None
    if status.state == "done":
        found.markers = [status, *(marker for marker in found.markers if marker.state == "done")]
        notices += name_open_boxes("The status says done, though checkboxes are open", lines)
        return found
    notices += name_open_boxes("Some checkboxes are remarks, or ruled out", section.boxes_left_out)
    if vocabulary.normalise(status.word) in _BUILT and {marker.state for marker in found.markers} == {"done"}:
        notices.append(f"The status is '{status.word}' and its tasks are ticked, so it is not worked again.")
        return found
    found.markers.insert(0, status._replace(state=status.state or "open"))
    return found
