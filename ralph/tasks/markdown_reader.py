"""Reads the Markdown forms: stories or `Task N` sections under headings, and checklists."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..model.story import Story
from ..model.text import one_line, some
from . import markdown_commands, markdown_lines, vocabulary
from .entries import Edit, Entry, Marker, NoTasks, TaskFile, apply_edits, check_count, newline_of
from .markdown_lines import BULLET, HEADING, Line

_NUMBER = r"\d+(?:\.\d+)*[a-z]?"
# Headings that are tasks as they stand; those that need a box, a status or criteria; those that need a status.
STORY_IDS = (
    rf"(?:US|STORY|TASK)(?:-[A-Z]+){{0,8}}-?{_NUMBER}|(?:User )?Story #?{_NUMBER}|(?:Task|Iteration) #?{_NUMBER}"
)
OTHER_IDS = rf"(?-i:(?!PHASE|STAGE|STEP|AC-)[A-Z]{{1,12}}(?:-[A-Z]+){{0,8}}-{_NUMBER})"
STAGE_IDS = rf"(?:Stage|Phase|Step|Milestone) {_NUMBER}"
BOX_STATES = {"x": "done", "X": "done", " ": "open", "": "open", "-": "open", "~": "open", "/": "open"}

_SPEC_KIT = re.compile(r"\**(T\d{2,}[a-z]?)\**[:.]?\s+(.*)")
_NUMBERED = re.compile(r"\**(\d+(?:\.\d+)+|\d+(?=\.))\.?\**\s+(.*)")
_PREFIXED = re.compile(rf"\**({STORY_IDS}|{OTHER_IDS})\**[:.]?\**\s+(.*)", re.IGNORECASE)


def _box_marker(line: Line, mark: str) -> Marker:
    start = line.start + line.text.index("[") + 1
    inside = line.text[start - line.start : line.text.index("]")]
    return Marker(f"[{inside}]", BOX_STATES.get(mark), Edit(start, start + len(inside), "x"), is_box=True)


def _heading_with(ids: str) -> re.Pattern[str]:
    return re.compile(rf"[\W_]{{0,6}}({ids})(?![\w-]|\.\d)[\]*_]*\s*[:.\-\u2013\u2014)]?[\s*]*(.*)", re.IGNORECASE)


def _is_story_id(name: str) -> bool:
    return bool(re.fullmatch(STORY_IDS, name, re.IGNORECASE))


def _sections(lines: list[Line], ids: str) -> Iterator[tuple[re.Match[str], list[Line]]]:
    pattern = _heading_with(ids)
    current: tuple[re.Match[str], list[Line]] | None = None
    for line in lines:
        found = pattern.match(line.heading) if line.level else None
        nested = found and current and line.level > current[1][0].level
        if found and current and nested and _is_story_id(current[0][1]) and not _is_story_id(found[1]):
            found = None  # a numbered requirement within a story
        if current and (found or 0 < line.level <= current[1][0].level):
            # A heading with tasks below it is a group, unless it has boxes of its own.
            if not nested or any(own.box for own in current[1]):
                yield current
            current = None
        if found:
            current = found, []
        if current:
            current[1].append(line)
    if current:
        yield current


def _status_word(value: str) -> str:
    return re.split(r"\s[-\u2013\u2014(]|[,;|]", value)[0].strip("*_` ")


def _dependencies(value: str, own_id: str) -> tuple[str, ...]:
    """Ids, and in a plain list such as "Tasks 1 and 2" also bare numbers, which take the form of the story's id."""
    ids = re.compile(rf"\b(?:{STORY_IDS}|{OTHER_IDS}|{STAGE_IDS})", re.IGNORECASE)
    rest, own = ids.sub("", value), re.fullmatch(rf"(.*?)({_NUMBER})", own_id, re.IGNORECASE)
    is_list = not re.sub(rf"(?i){_NUMBER}|tasks|stories|stages|and|[\s,;&#.]", "", rest)
    numbers = re.findall(_NUMBER, rest) if is_list else []
    width = len(own[2]) if own and own[2].startswith("0") else 0
    return (*ids.findall(value), *(own[1] + number.zfill(width) for number in numbers if own))


class _Section:
    """Reads the lines under a story's heading."""

    def __init__(self, heading: re.Match[str], lines: list[Line], done_words: list[str], newline: str) -> None:
        head = lines[0]
        end = next(line.end for line in reversed(lines) if line.text.strip())
        story = Story(heading[1], heading[2].strip("* ") or heading[1])
        new_marker = Edit(head.end, head.end, f"{newline}**Status:** done")
        self.entry = Entry(story, head.number, (head.start, end), [], new_marker)
        self.entry.notes_edit = Edit(end, end, ""), f"{newline}{newline}**Notes:** "
        if (own := HEADING.match(head.text)) and own[2]:
            self.entry.markers.append(_box_marker(head, own[2]))
        self._done_words = done_words
        self._body: list[str] = []
        self._criteria: list[str] = []
        self._under = ""  # the label that the lines so far stand under
        for line in lines[1:]:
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
        if label or line.level or (line.text.startswith("**") and not line.literal):
            self._under = label
        if line.box:
            self.entry.markers.append(_box_marker(line, line.box[2]))
            self._criteria.append(line.box[4].rstrip())
        elif not (value and self._read_field(line, label, value)):
            self._read_text(line, label, value, bullet)

    def _describes_the_feature(self, item: str, label: str) -> bool:
        """In a list, "status: completed" is more likely a field of the feature than of the story."""
        if item.startswith(("*", "_")) or not (self._body or self._under == "criteria"):
            return False
        return item[0].islower() or (self._under, label) == ("criteria", "status")

    def _read_field(self, line: Line, label: str, value: str) -> bool:
        """Returns whether the line is one of the story's own fields."""
        entry, start = self.entry, line.start + line.text.rfind(value)
        if label == "status":
            word = _status_word(value)
            start += value.index(word)
            tick = Edit(start, start + len(word), vocabulary.done_word(self._done_words, word))
            entry.markers.append(Marker(one_line(word, 40).lower(), vocabulary.state_of(word), tick))
        elif label == "priority" and vocabulary.priority_of(value) is not None:
            entry.revise(priority=vocabulary.priority_of(value))
        elif label == "depends":
            entry.revise(depends_on=entry.story.depends_on + _dependencies(value, entry.story.id))
            if not entry.story.depends_on:
                self._body.append(line.text)
        elif label == "notes" and not entry.story.notes:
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


def _headed_entries(lines: list[Line], name: str, newline: str) -> list[Entry]:
    statuses = [_status_word(value) for label, value in (line.label for line in lines) if label == "status"]
    done_words = [word for word in statuses if vocabulary.state_of(word) == "done"][:1]
    entries: list[Entry] = []
    for heading, section in _sections(lines, f"{STORY_IDS}|{OTHER_IDS}"):
        entry = _Section(heading, section, done_words, newline).entry
        # The document's own title may carry a ticket's number.
        looks_like_a_story = section[0].level > 1 and (entry.markers or entry.story.acceptance_criteria)
        if _is_story_id(heading[1]) or looks_like_a_story:
            entries.append(entry)
            check_count(name, len(entries))
    return entries or _stages(lines, done_words, newline)


def _stages(lines: list[Line], done_words: list[str], newline: str) -> list[Entry]:
    """Stages are tasks only if each has a status."""
    sections = list(_sections(lines, STAGE_IDS))
    if not all(any(line.label[0] == "status" for line in section) for _, section in sections):
        return []
    return [_Section(heading, section, done_words, newline).entry for heading, section in sections]


class _Item(NamedTuple):
    entry: Entry
    indent: int
    below: list[Line]  # what is indented below a box describes it


def _checklist(lines: list[Line], name: str, ids: re.Pattern[str] | None) -> list[Entry]:
    """Every box, or with `ids` only those that carry one."""
    items: list[_Item] = []
    heading, in_item = "", False
    for line in lines:
        if line.box and (not ids or ids.match(line.box[4])):
            items.append(_item(line, line.box, ids or _NUMBERED, heading))
            check_count(name, len(items) // 2)  # groups are not tasks; the exact count comes later
            in_item = True
        elif in_item and (line.text[:1].isspace() or not line.text or (line.literal and items[-1].below)):
            items[-1].below.append(line)
        else:
            heading, in_item = line.heading or heading, False
    _describe_and_nest(items)
    return _without_groups([item.entry for item in items])


def _item(line: Line, box: re.Match[str], ids: re.Pattern[str], heading: str) -> _Item:
    named = ids.match(box[4]) or _PREFIXED.match(box[4])
    story_id, title = named.group(1, 2) if named else ("", box[4])
    description = f"Listed under: {heading}" if heading else ""
    story = Story(story_id, title.strip(), description=description, hold="optional" if box[3] else "")
    marker = _box_marker(line, box[2])
    return _Item(
        Entry(story, line.number, (line.start, line.end), [marker], marker.tick), len(box[1].expandtabs(4)), []
    )


def _describe_and_nest(items: list[_Item]) -> None:
    ancestors: list[_Item] = []
    for item in items:
        entry = item.entry
        if details := [line for line in item.below if line.text.strip()]:
            entry.span = entry.span[0], details[-1].end
            text = [*(line.text.rstrip() for line in details), entry.story.description]
            entry.revise(description="\n".join(text).rstrip())
        ancestors = [ancestor for ancestor in ancestors if ancestor.indent < item.indent]
        if ancestors:
            ancestors[-1].entry.nested += (entry,)
        ancestors.append(item)


def _without_groups(entries: list[Entry]) -> list[Entry]:
    """2 is only a group where 2.1 exists, however they are indented."""
    group_ids = {entry.story.id.rpartition(".")[0] for entry in entries} - {""}
    titles = {entry.story.id: entry.story.title for entry in entries if entry.story.id in group_ids}
    leaves = [entry for entry in entries if entry.story.id not in group_ids]
    for entry in leaves:
        if group := titles.get(entry.story.id.rpartition(".")[0]):
            entry.revise(description=f"{entry.story.description}\nPart of: {group}".lstrip("\n"))
    return leaves


def _entries(lines: list[Line], name: str, newline: str, notices: list[str]) -> list[Entry]:
    boxes = [line for line in lines if line.box]
    spec_kit_boxes = [line for line in boxes if line.box and _SPEC_KIT.match(line.box[4])]
    if 2 * len(spec_kit_boxes) > len(boxes):
        entries = _checklist(lines, name, _SPEC_KIT)
    elif not (entries := _headed_entries(lines, name, newline)):
        entries = _checklist(lines, name, None)
        if _is_mostly_prose(lines, entries):
            notices.append("Only the checkboxes of this file are tasks. If it is a spec to be planned, add --plan.")
        return entries
    if outside := [str(line.number) for line, owner in zip(boxes, _owners(entries, boxes)) if not owner]:
        notices.append(f"Checkboxes outside every task are not worked: line {some(outside)}.")
    return entries


def _is_mostly_prose(lines: list[Line], entries: list[Entry]) -> bool:
    below_headings = sum(len(line.text) for line in lines if not line.level)
    in_entries = sum(entry.span[1] - entry.span[0] for entry in entries)
    return below_headings - in_entries > sum(len(line.text) for line in lines if line.box)


def _owners(entries: list[Entry], lines: Sequence[Line]) -> Iterator[Entry | None]:
    """The entry in which each line stands."""
    ends = [entry.span[1] for entry in entries]
    for line in lines:
        index = bisect_right(ends, line.start)
        yield entries[index] if index < len(entries) and entries[index].span[0] <= line.start else None


def _assign_commands(blocks: list[Sequence[Line]], entries: list[Entry], notices: list[str]) -> list[str]:
    """Gives each story those that stand in it. Returns those for the whole file."""
    loose, checks = [], []
    for block, entry in zip(blocks, _owners(entries, [block[0] for block in blocks])):
        if entry:
            commands = markdown_commands.commands(block, notices)
            entry.revise(validate_commands=(*entry.story.validate_commands, *commands))
        else:
            loose.append(block)
    for block in loose:
        if len(loose) == 1 or block[0].level in (1, 2):
            checks += markdown_commands.commands(block, notices)
        else:
            notices.append(f"Line {block[0].number}: these commands belong to no task, so they are not run.")
    return checks


def _assign_waves(entries: list[Entry]) -> None:
    """Each story is a wave of its own, except that neighbours marked [P] share one."""
    wave, previous_is_marked = 0, False
    for entry in entries:
        is_marked = "[P]" in entry.story.title
        if not (is_marked and previous_is_marked):
            wave += 1
        entry.revise(wave=wave)
        previous_is_marked = is_marked


def _command_blocks(lines: list[Line]) -> list[Sequence[Line]]:
    return list(markdown_commands.blocks(lines, _heading_with(f"{STORY_IDS}|{OTHER_IDS}|{STAGE_IDS}")))


def without_commands(source: str) -> str:
    blocks = _command_blocks(markdown_lines.split(source, "a story", []))
    return (
        apply_edits(source, [Edit(block[0].start, block[-1].end, "") for block in blocks]).rstrip()
        if blocks
        else source
    )


def read(text: str, name: str) -> TaskFile:
    notices: list[str] = []
    lines = markdown_lines.split(text, name, notices)
    blocks = _command_blocks(lines)
    for block in blocks:
        for line in block:
            lines[line.number - 1] = line._replace(literal=True, box=None)
    entries = _entries(lines, name, newline_of(text), notices)
    if not entries:
        raise NoTasks(name, "headings such as `### US-001: Title` or `### Task 1: Title`, or `- [ ]` checkboxes")
    check_count(name, len(entries))
    _assign_waves(entries)
    checks = _assign_commands(blocks, entries, notices)
    title = next((line.heading for line in lines if line.level == 1), "")
    return TaskFile(
        text,
        entries,
        is_json=False,
        title=re.sub(r"^(PRD|Plan|Tasks)\s*:\s*", "", title, flags=re.IGNORECASE),
        checks=tuple(checks),
        states_dependencies=any(entry.story.depends_on for entry in entries),
        notices=notices,
    )


def adding(task_file: TaskFile, sources: dict[str, str]) -> Edit:
    """The edit that puts these stories, given as text by id, after the last one."""
    end, newline = task_file.entries[-1].span[1], newline_of(task_file.text)
    text = ""
    for source in sources.values():
        blank_line = newline if source.startswith("#") else ""
        text += newline + blank_line + source
    return Edit(end, end, text)
