"""Tasks that are checkboxes: plain checklists, and the numbered ones of spec-kit and Kiro."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ...errors import RalphError
from ...state.task import Story
from ...text import some, unique
from ..entries import Entry, check_count
from .lines import Line, box_marker, hold_of_box
from .sections import OTHER_IDS, STORY_IDS

SPEC_KIT = re.compile(r"\**(T\d{2,}[a-z]?)\**[:.]?\s+(.*)")
_NUMBERED = re.compile(r"\**(\d+(?:\.\d+)+|\d+(?=\.))\.?\**\s+(.*)")
_PREFIXED = re.compile(rf"\**({STORY_IDS}|{OTHER_IDS})\**[:.]?\**\s+(.*)", re.IGNORECASE)

# A bare number is an id unless a word follows it, as in "3 services".
_ID = rf"(?:T\d+[a-z]?\b|{STORY_IDS}|{OTHER_IDS}|\d+(?:\.\d+)+|\d+\b(?!\s+(?!and\b)[a-z]))"
_RANGE = re.compile(rf"({_ID})(?:\s*(?:[-\u2013\u2014]|to|through)\s*({_ID}))?", re.IGNORECASE)
_DEPENDS = re.compile(
    rf"(?:\bdepends(?: on)?|\bblocked by|\bdeps:|\(after)[\s:*_]+((?:{_RANGE.pattern}[\s,&]*(?:and\s+)?){{1,200}})",
    re.IGNORECASE,
)
_MOST_DEPENDENCIES = 500_000


class _Item(NamedTuple):
    entry: Entry
    indent: int
    heading: str
    below: list[Line]  # what is indented below a box describes it


def read(lines: list[Line], name: str, ids: re.Pattern[str] | None, notices: list[str]) -> list[Entry]:
    """Makes a task of every box, or with `ids` only of those that carry one."""
    items = _items(lines, name, ids)
    _describe_and_nest(items)
    groups = _groups(items)
    for group, members in groups.items():
        for member in members:
            member.revise(hold=member.story.hold or group.story.hold)
            if member.story.id.rpartition(".")[0] == group.story.id:
                member.revise(description=f"{member.story.description}\nPart of: {group.story.title}".lstrip("\n"))
    # A group is not a task, unless all of its members are optional.
    dissolved = {group for group in groups if group.story.hold or not all(each.story.hold for each in groups[group])}
    notices += _name_open_groups(groups, dissolved)
    entries = [item.entry for item in items if item.entry not in dissolved]
    notices += _assign_dependencies(entries, name)
    return entries


def _items(lines: list[Line], name: str, ids: re.Pattern[str] | None) -> list[_Item]:
    items: list[_Item] = []
    heading, in_item = "", False
    for line in lines:
        if line.box and (not ids or ids.match(line.box["text"])):
            items.append(_item(line, line.box, ids or _NUMBERED, heading))
            check_count(name, len(items) // 2)  # up to half may be groups, which are not tasks
            in_item = True
        elif in_item and (line.text[:1].isspace() or not line.text or (line.literal and items[-1].below)):
            items[-1].below.append(line)
        else:
            heading, in_item = line.heading or heading, False
    return items


def _item(line: Line, box: re.Match[str], ids: re.Pattern[str], heading: str) -> _Item:
    named = ids.match(box["text"]) or _PREFIXED.match(box["text"])
    story_id, title = named.group(1, 2) if named else ("", box["text"])
    description = f"Listed under: {heading}" if heading else ""
    story = Story(story_id, title.strip(), description=description, hold=hold_of_box(box, title.strip()))
    marker = box_marker(line)
    entry = Entry(story, line.number, (line.start, line.end), [marker], marker.tick)
    return _Item(entry, len(box["indent"].expandtabs(4)), heading, [])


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
            entry.parent = ancestors[-1].entry
            entry.parent.has_nested = True
            entry.revise(hold=entry.story.hold or entry.parent.story.hold)
        ancestors.append(item)


def _groups(items: list[_Item]) -> dict[Entry, list[Entry]]:
    """Finds the members of each group: 2.1 is one of 2 where it follows under the same heading, at any indent."""
    members: dict[Entry, list[Entry]] = {}
    above: list[_Item] = []
    for item in (item for item in items if item.entry.story.id):
        name = item.entry.story.id
        above = [each for each in above if name.startswith(f"{each.entry.story.id}.") and each.heading == item.heading]
        for group in above:
            members.setdefault(group.entry, []).append(item.entry)
        above.append(item)
    return members


def _name_open_groups(groups: dict[Entry, list[Entry]], dissolved: set[Entry]) -> list[str]:
    def is_open(entry: Entry) -> bool:
        return entry.markers[0].state != "done" and not entry.story.hold

    names = [
        f"{group.story.id} (line {group.line})"
        for group, members in groups.items()
        if group in dissolved and is_open(group) and not any(is_open(each) for each in members if each not in groups)
    ]
    return [f"An open group counts as done, because its members are: {some(names, 5)}."] if names else []


def _assign_dependencies(entries: list[Entry], name: str) -> list[str]:
    """Reads clauses such as "(depends on T001, T003-T005)". Returns notices."""
    positions: dict[str, list[int]] = defaultdict(list)
    for position, entry in enumerate(entries):
        parts = entry.story.id.lower().split(".")
        for length in range(1, min(len(parts), 9) + 1):  # a group stands for its members
            positions[".".join(parts[:length])].append(position)
    unknown, total = [], 0
    for entry in entries:
        needed: list[Entry] = []
        for first, last in _stated_ranges(entry.story):
            starts, ends = positions.get(first.lower()), positions.get(last.lower())
            if not (starts and ends):
                unknown.append(f"{last if starts else first} (line {entry.line})")
                continue
            found = [entries[position] for position in starts] if first == last else entries[starts[0] : ends[-1] + 1]
            needed += found
            total += len(found)
            if total > _MOST_DEPENDENCIES:
                raise RalphError("too_large", f"{name} is over the limit of {_MOST_DEPENDENCIES:,} dependencies.")
        _depend_on(entry, needed)
    return [f"Nothing waits for ids that are not in the file: {some(unknown)}."] if unknown else []


def _stated_ranges(story: Story) -> Iterator[tuple[str, str]]:
    own_text = re.sub(r"(?m)^(?:Listed under|Part of): .*", "", f"{story.title}\n{story.description}")
    for clause in _DEPENDS.finditer(own_text.replace("`", "")):
        for first, last in _RANGE.findall(re.sub(r"(?i)\btask (?=\d)", "", clause[1])):
            if not story.id.startswith(f"{first}."):  # a member does not wait for its own group
                yield first, last or first


def _depend_on(entry: Entry, needed: list[Entry]) -> None:
    """The boxes that an entry is nested in wait for it, so it cannot wait for them."""
    if needed:
        waiting = {entry, *entry.ancestors}
        entry.revise(depends_on=unique(each.story.id for each in needed if each not in waiting))
