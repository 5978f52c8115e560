"""Tasks that are checkboxes: plain checklists, and the numbered ones of spec-kit and Kiro."""

from __future__ import annotations

import re
from typing import NamedTuple

from ..model.story import Story
from . import markdown_scope
from .entries import Entry, check_count
from .markdown_lines import Line, box_marker
from .markdown_sections import OTHER_IDS, STORY_IDS
from .vocabulary import is_deferred

SPEC_KIT = re.compile(r"\**(T\d{2,}[a-z]?)\**[:.]?\s+(.*)")
_NUMBERED = re.compile(r"\**(\d+(?:\.\d+)+|\d+(?=\.))\.?\**\s+(.*)")
_STARRED_NUMBER = re.compile(r"[\d.]+\\?\*\s")
_PREFIXED = re.compile(rf"\**({STORY_IDS}|{OTHER_IDS})\**[:.]?\**\s+(.*)", re.IGNORECASE)


class _Item(NamedTuple):
    entry: Entry
    indent: int
    heading: str
    below: list[Line]  # what is indented below a box describes it


def entries(lines: list[Line], name: str, ids: re.Pattern[str] | None) -> list[Entry]:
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
    return _without_groups(items)


def _item(line: Line, box: re.Match[str], ids: re.Pattern[str], heading: str) -> _Item:
    named = ids.match(box[4]) or _PREFIXED.match(box[4])
    story_id, title = named.group(1, 2) if named else ("", box[4])
    description = f"Listed under: {heading}" if heading else ""
    hold = "optional" if box[3] or _STARRED_NUMBER.match(box[4]) else markdown_scope.ruled_out_by_title(title.strip())
    story = Story(story_id, title.strip(), description=description, hold=hold)
    marker = box_marker(line)
    entry = Entry(story, line.number, (line.start, line.end), [marker], marker.tick)
    return _Item(entry, len(box[1].expandtabs(4)), heading, [])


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
    if hold := entry.story.hold or parent.story.hold or ("deferred" if is_deferred(parent.story.title) else ""):
        entry.revise(hold=hold)


def _without_groups(items: list[_Item]) -> list[Entry]:
    """2 is only a group where 2.1 comes next under the same heading, however they are indented."""
    numbered = [item for item in items if item.entry.story.id]
    groups = {
        item.entry
        for item, following in zip(numbered, numbered[1:])
        if following.entry.story.id.startswith(f"{item.entry.story.id}.") and following.heading == item.heading
    }
    latest: dict[str, Entry] = {}
    for entry in (item.entry for item in numbered):
        if group := latest.get(entry.story.id.rpartition(".")[0]):
            entry.revise(description=f"{entry.story.description}\nPart of: {group.story.title}".lstrip("\n"))
            _inherit_hold(entry, group)
        if entry in groups:
            latest[entry.story.id] = entry
    return [item.entry for item in items if item.entry not in groups]
