"""Tasks that are checkboxes: plain checklists, and the numbered ones of spec-kit and Kiro."""

from __future__ import annotations

import re
from typing import NamedTuple

from ...state.story import Story
from ...text import some
from ..entries import Entry, check_count
from . import scope as markdown_scope
from .lines import Line, box_marker
from .sections import OTHER_IDS, STORY_IDS

SPEC_KIT = re.compile(r"\**(T\d{2,}[a-z]?)\**[:.]?\s+(.*)")
_NUMBERED = re.compile(r"\**(\d+(?:\.\d+)+|\d+(?=\.))\.?\**\s+(.*)")
_PREFIXED = re.compile(rf"\**({STORY_IDS}|{OTHER_IDS})\**[:.]?\**\s+(.*)", re.IGNORECASE)


class _Item(NamedTuple):
    entry: Entry
    indent: int
    heading: str
    below: list[Line]  # what is indented below a box describes it


def entries(lines: list[Line], name: str, ids: re.Pattern[str] | None, notices: list[str]) -> list[Entry]:
    """Every box, or with `ids` only those that carry one."""
    items: list[_Item] = []
    heading, in_item = "", False
    for line in lines:
        if line.box and (not ids or ids.match(line.box["text"])):
            items.append(_item(line, line.box, ids or _NUMBERED, heading))
            check_count(name, len(items) // 2)  # groups are not tasks; the exact count comes later
            in_item = True
        elif in_item and (line.text[:1].isspace() or not line.text or (line.literal and items[-1].below)):
            items[-1].below.append(line)
        else:
            heading, in_item = line.heading or heading, False
    _describe_and_nest(items)
    return _without_groups(items, notices)


def _item(line: Line, box: re.Match[str], ids: re.Pattern[str], heading: str) -> _Item:
    named = ids.match(box["text"]) or _PREFIXED.match(box["text"])
    story_id, title = named.group(1, 2) if named else ("", box["text"])
    description = f"Listed under: {heading}" if heading else ""
    hold = markdown_scope.tag_of(box, title.strip())
    story = Story(story_id, title.strip(), description=description, hold=hold)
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
            ancestors[-1].entry.nested += (entry,)
            _inherit_hold(entry, ancestors[-1].entry)
        ancestors.append(item)


def _inherit_hold(entry: Entry, parent: Entry) -> None:
    if hold := entry.story.hold or parent.stated_hold:
        entry.revise(hold=hold)


def _without_groups(items: list[_Item], notices: list[str]) -> list[Entry]:
    members = _members(items)
    for group, own in members.items():
        group.revise(hold=group.stated_hold)
        for entry in own:
            _inherit_hold(entry, group)
            if entry.story.id.rpartition(".")[0] == group.story.id:
                entry.revise(description=f"{entry.story.description}\nPart of: {group.story.title}".lstrip("\n"))
    # With nothing but optional members, it is the work itself.
    groups = [group for group in members if group.story.hold or not all(each.story.hold for each in members[group])]
    unticked = [
        f"{group.story.id} (line {group.line})"
        for group in groups
        if not (_is_ticked(group) or group.story.hold)
        and all(_is_ticked(each) or each.story.hold or each in members for each in members[group])
    ]
    if unticked:
        notices.append(f"An open group counts as done, because its members are: {some(unticked, 5)}.")
    left_out = set(groups)
    return [item.entry for item in items if item.entry not in left_out]


def _members(items: list[_Item]) -> dict[Entry, list[Entry]]:
    """2.1 is a member of 2 only where it follows under the same heading, however they are indented."""
    members: dict[Entry, list[Entry]] = {}
    above: list[_Item] = []
    for item in (item for item in items if item.entry.story.id):
        name = item.entry.story.id
        above = [each for each in above if name.startswith(f"{each.entry.story.id}.") and each.heading == item.heading]
        for group in above:
            members.setdefault(group.entry, []).append(item.entry)
        above.append(item)
    return members


def _is_ticked(entry: Entry) -> bool:
    return entry.markers[0].state == "done"
