"""Stories that stand under headings: `US-001`, `Task 1`, or a stage with a status."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator

from ...state.task import Story
from ...text import one_line
from .. import vocabulary
from ..entries import Edit, Entry, Marker, check_count
from .lines import BULLET, HEADING, Line, box_marker, hold_of_box, hold_of_headings, name_lines

NUMBER = r"\d+(?:\.\d+)*[a-z]?"
# Headings that are tasks as they stand; those that need a box, a status or criteria; those that need a status.
STORY_IDS = (
    rf"(?:US|STORY|TASK)(?:-[A-Z]+){{0,8}}-?{NUMBER}|(?:User\s)?Story\s#?{NUMBER}|(?:Task|Iteration)\s#?{NUMBER}"
)
OTHER_IDS = rf"(?-i:(?!PHASE|STAGE|STEP|AC-)[A-Z]{{1,12}}(?:-[A-Z]+){{0,8}}-{NUMBER})"
STAGE_IDS = rf"(?:Stage|Phase|Step|Milestone)\s{NUMBER}"


def read(lines: list[Line], name: str, newline: str, notices: list[str]) -> list[Entry]:
    done_words = _done_words(lines)
    found: list[Section] = []
    for heading, own_lines in _split_at(lines, f"{STORY_IDS}|{OTHER_IDS}"):
        section = Section(story_of(heading), own_lines, done_words, newline)
        # The document's own title may carry a ticket's number.
        has_signs = own_lines[0].level > 1 and (section.entry.markers or section.entry.story.acceptance_criteria)
        if _is_story_id(heading[1]) or has_signs:
            found.append(section)
            check_count(name, len(found))
    found = found or _stages(lines, done_words, newline)
    left_out = [box for section in found for box in section.boxes_left_out]
    notices += name_open_boxes("A story rules some of its checkboxes out", left_out)
    return [section.entry for section in found]


def name_open_boxes(why: str, lines: list[Line]) -> list[str]:
    open_boxes = [line for line in lines if line.box and box_marker(line).state != "done"]
    return name_lines(f"{why}. These are not worked", open_boxes)


def heading_with(ids: str) -> re.Pattern[str]:
    return re.compile(rf"[\W_]{{0,6}}({ids})(?![\w-]|\.\d)[\]*_]*\s*[:.\-\u2013\u2014)]?[\s*]*(.*)", re.IGNORECASE)


def status_word(value: str) -> str:
    said = re.split(r"\s[-\u2013\u2014(]|[,;|]", value)[0]
    emphasised = re.match(r"[^\w*`]*[*`]{1,3}([^*`]+)[*`]", said)
    return (emphasised[1] if emphasised else said).strip("*_` ")


def status_marker(line: Line, value: str, done_words: list[str], untick: str) -> Marker:
    """`value` is the part of the line that begins with the status."""
    word = status_word(value)
    start = line.start + line.text.rfind(value) + value.index(word)
    tick = Edit(start, start + len(word), vocabulary.done_word(done_words, word))
    return Marker(one_line(word, 40).lower(), vocabulary.state_of(word), tick, untick)


def story_of(heading: re.Match[str]) -> Story:
    title = heading[2].strip("* ") or heading[1]
    return Story(one_line(heading[1]), title, hold=vocabulary.hold_in_title(title))


class Section:
    """Reads the lines under a story's heading into its `entry`."""

    def __init__(
        self, story: Story, lines: list[Line], done_words: list[str], newline: str, asides: Container[int] = ()
    ) -> None:
        """`asides` are the numbers of lines whose boxes and labels are only text."""
        head = lines[0]
        end = next(line.end for line in reversed(lines) if line.text.strip())
        new_marker = Edit(head.end, head.end, f"{newline}**Status:** done")
        self.entry = Entry(story, head.number, (head.start, end), [], new_marker)
        self.entry.notes_edit = Edit(end, end, ""), f"{newline}{newline}**Notes:** "
        if (own := HEADING.match(head.text)) and own[2]:
            self.entry.markers.append(box_marker(head))
        self._done_words = done_words
        self._body: list[str] = []
        self._criteria: list[str] = []
        self._under = ""  # the label that the lines so far stand under
        self.boxes_left_out: list[Line] = []
        for line in lines[1:]:
            if line.number in asides or _is_ruled_out(line, head):
                self._body.append(line.text.rstrip())
                self.boxes_left_out += [line] if line.box else []
            else:
                self._read(line)
        self.entry.revise(
            description="\n".join(self._body).strip().removesuffix("---").strip(),
            acceptance_criteria=tuple(filter(None, self._criteria)),
        )

    def _read(self, line: Line) -> None:
        label, value = line.label
        bullet = None if line.literal else BULLET.match(line.text)
        if bullet and value and self._describes_the_feature(bullet[1], label):
            label = ""
        if label not in ("", "model") or line.level or (line.text.startswith("**") and not line.literal):
            self._under = label
        if line.box:
            self.entry.markers.append(box_marker(line))
            self._criteria.append(line.box["text"].rstrip())
        elif not (value and self._read_field(line, label, value)):
            self._read_text(line, label, value, bullet)

    def _describes_the_feature(self, item: str, label: str) -> bool:
        """In a list, "status: completed" is more likely a field of the feature than of the story."""
        if item.startswith(("*", "_")) or not (self._body or self._under == "criteria"):
            return False
        return item[0].islower() or (self._under, label) == ("criteria", "status")

    def _read_field(self, line: Line, label: str, value: str) -> bool:
        """Reads a line such as `**Priority:** 1`. Returns False if it belongs in the description too."""
        entry = self.entry
        if label == "status":
            entry.markers.append(status_marker(line, value, self._done_words, untick="todo"))
        elif label == "model":
            # A name with a capital, or that of a file, is more likely a data model's.
            name = status_word(value)
            if vocabulary.is_model_name(name) and name.islower() and not re.search(r"\.[a-z]+$", name):
                entry.revise(model=name)
            return False
        elif label == "priority" and vocabulary.priority_of(value) is not None:
            entry.revise(priority=vocabulary.priority_of(value))
        elif label == "depends":
            entry.revise(depends_on=entry.story.depends_on + _dependencies(value, entry.story.id))
            if not entry.story.depends_on:
                self._body.append(line.text)
        elif label == "notes" and not entry.story.notes:
            start = line.start + line.text.rfind(value)
            entry.revise(notes=value)
            entry.notes_edit = Edit(start, start + len(value), ""), ""
        else:
            return False
        return True

    def _read_text(self, line: Line, label: str, value: str, bullet: re.Match[str] | None) -> None:
        if label == "criteria":
            self._criteria.append(value)
        elif self._under == "criteria" and bullet:
            self._criteria.append(bullet[1].rstrip())
        elif self._body or line.text.strip():
            self._body.append(value if label == "description" else line.text.rstrip())


def _done_words(lines: list[Line]) -> list[str]:
    statuses = [status_word(value) for label, value in (line.label for line in lines) if label == "status"]
    return [word for word in statuses if vocabulary.state_of(word) == "done"][:1]


def _split_at(lines: list[Line], ids: str) -> Iterator[tuple[re.Match[str], list[Line]]]:
    """Yields each heading that has one of these ids, with its lines."""
    pattern = heading_with(ids)
    heading, section = None, list[Line]()
    for line in lines:
        found = pattern.match(line.heading)
        if heading and line.level:
            is_below = line.level > section[0].level
            if is_below and not (found and _can_be_nested(found[1], heading[1])):
                found = None
            else:
                # A heading with tasks below it is a group, unless it has boxes of its own.
                if not is_below or any(own.box for own in section):
                    yield heading, section
                heading = None
        if found:
            heading, section = found, []
        section.append(line)
    if heading:
        yield heading, section


def _can_be_nested(inner_id: str, outer_id: str) -> bool:
    """Within a story, a heading such as `FR-1` is a numbered requirement, and no task."""
    return _is_story_id(inner_id) or not _is_story_id(outer_id)


def _is_story_id(name: str) -> bool:
    return bool(re.fullmatch(STORY_IDS, name, re.IGNORECASE))


def _stages(lines: list[Line], done_words: list[str], newline: str) -> list[Section]:
    """Stages are tasks only if each has a status."""
    sections = list(_split_at(lines, STAGE_IDS))
    if not all(any(line.label[0] == "status" for line in section) for _, section in sections):
        return []
    return [Section(story_of(heading), section, done_words, newline) for heading, section in sections]


def _is_ruled_out(line: Line, head: Line) -> bool:
    """Says whether a box is no criterion of its story, by its own tag or by a heading within the story."""
    if not line.box:
        return False
    within = line.above[len(head.above) + bool(head.level) :]
    hold = hold_of_headings(within) or hold_of_box(line.box, line.box["text"].strip())
    return bool(hold) or box_marker(line).state == "skipped"


def _dependencies(value: str, own_id: str) -> tuple[str, ...]:
    """Returns the ids in `value`. In a plain list such as "Tasks 1 and 2", numbers take the form of `own_id`."""
    ids = re.compile(rf"\b(?:{STORY_IDS}|{OTHER_IDS}|{STAGE_IDS})", re.IGNORECASE)
    rest, own = ids.sub("", value), re.fullmatch(rf"(.*?)({NUMBER})", own_id, re.IGNORECASE)
    is_list = not re.sub(rf"(?i){NUMBER}|tasks|stories|stages|and|[\s,;&#.]", "", rest)
    numbers = re.findall(NUMBER, rest) if is_list else []
    width = len(own[2]) if own and own[2].startswith("0") else 0
    return (*map(one_line, ids.findall(value)), *(own[1] + number.zfill(width) for number in numbers if own))
