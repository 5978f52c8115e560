"""The order that a Markdown file gives its tasks: phases, groups, [P], and "depends on" in a checkbox."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ..model.errors import RalphError
from ..model.text import one_line, some, unique
from ..system import files
from .entries import Entry, Place
from .markdown_lines import FENCE, Line
from .markdown_sections import OTHER_IDS, STORY_IDS

_SIDE_BY_SIDE = re.compile(r"[\W_]{0,6}(?:Wave|Parallel (?:Group|Batch))\s(?:\d+|[A-Z]\b)", re.IGNORECASE)
_SEVERAL_WAVES = re.compile(r"\D*\d+[-\u2013]\d")
_PHASE = re.compile(r"[\W\d_]{0,8}(?:Phase|Stage)\s(?:\d+|(?:[A-Z]|[IVX]+)\b)|.{0,12}\bFinal Phase\b", re.IGNORECASE)
_GROUP = re.compile(r"<!--\s*(?:parallel[ _-])?group\s*:\s*(\d{1,9})\s*-->", re.IGNORECASE)

_BARE_NUMBER = r"\d+(?!\d|\.\s+\w|\s+(?!and\b)[a-z])"  # neither an item of a list nor "3 services"
_ID = rf"(?:T\d+[a-z]?\b|{STORY_IDS}|{OTHER_IDS}|\d+(?:\.\d+)+|{_BARE_NUMBER})"
_UP_TO = r"\s*(?:[-\u2013\u2014~]|\.\.+|to\b|through\b)\s*"
_NAMED = re.compile(rf"({_ID})(?:{_UP_TO}({_ID}))?", re.IGNORECASE)
_LEAD = r"(?<!not )(?<!n't )(?<!no longer )\b(?:depends?(?:\s+on)?|blocked by)|\((?:after|requires)"
_LEAD += r"|[(\[*_;,-]\s?(?:deps|dependencies)"
_BETWEEN = rf"{_UP_TO}|(?: [a-z]{{1,20}}(?=,))?[\s,;&+/*]*(?:and\s+)?"
_DEPENDS = re.compile(rf"(?:{_LEAD})[\s:*_]+(?:tasks )?((?:{_ID}(?:{_BETWEEN})){{1,200}})", re.IGNORECASE)
_REMARK = re.compile(r"(?<=\d) \((?!dep|after|requires|blocked)[^()]{1,80}\)(?=\s*[,;)]|\s+and\b)", re.IGNORECASE)
_MOST_DEPENDENCIES = 500_000


def arrange(lines: Sequence[Line], entries: list[Entry], are_boxes: bool) -> None:
    """Stories under headings say what they depend on, so a `## Phase` above them does not order them."""
    _assign_places(lines, entries, (_SIDE_BY_SIDE, _PHASE) if are_boxes else (_SIDE_BY_SIDE,))
    _assign_waves(entries)
    if not _group_by_waves(lines, entries):
        _group_by_comments(lines, entries)


def _assign_places(lines: Sequence[Line], entries: list[Entry], phases: Sequence[re.Pattern[str]]) -> None:
    """A phase ends at the next heading of its rank, which begins another."""
    by_line, place, level = {entry.line: entry for entry in entries}, Place(), 0
    for line in lines:
        if line.number in by_line:
            by_line[line.number].place = place
        elif line.level and (line.level <= level or any(phase.match(line.heading) for phase in phases)):
            place, level = Place(line.number, title=one_line(line.heading)), line.level


def _assign_waves(entries: list[Entry]) -> None:
    """Each story is a wave of its own, except that neighbours in a phase share one if both are marked [P]."""
    uses_marks = any("[P]" in entry.story.title for entry in entries)
    wave, shared_in = 0, None
    for entry in entries:
        is_a_wave = _SIDE_BY_SIDE.match(entry.place.title) and not _SEVERAL_WAVES.match(entry.place.title)
        is_marked = "[P]" in entry.story.title if uses_marks else is_a_wave
        if not (is_marked and shared_in == entry.place):
            wave += 1
        entry.revise(wave=wave)
        shared_in = entry.place if is_marked else None


def _group_by_comments(lines: Sequence[Line], entries: list[Entry]) -> None:
    """`<!-- group: 1 -->` on a task's line. Those without one come last."""
    found = {entry: _GROUP.search(lines[entry.line - 1].text) for entry in entries}
    if any(found.values()):
        for entry, comment in found.items():
            entry.group = int(comment[1]) if comment else None
            entry.place = Place() if comment else Place(group=math.inf)


def _group_by_waves(lines: Sequence[Line], entries: list[Entry]) -> bool:
    """Kiro lists waves of task numbers in a block of JSON. A task that is in none follows those above it."""
    groups = {str(name): number for number, wave in enumerate(_kiro_waves(lines), 1) for name in wave}
    if not any(entry.story.id in groups for entry in entries):
        return False
    latest = 0
    for entry in entries:
        entry.group = groups.get(entry.story.id, groups.get(entry.story.id.partition(".")[0]))
        latest = max(latest, entry.group or 0)
        between_waves = latest + 0.5
        entry.place = Place() if entry.group else Place(group=between_waves)
    return True


def _kiro_waves(lines: Sequence[Line]) -> Iterator[list[object]]:
    fences = [index for index, line in enumerate(lines) if line.literal and FENCE.match(line.text)]
    for start, end in zip(fences, fences[1:]):
        text = "\n".join(line.text for line in lines[start + 1 : end])
        block = files.json_or_none(text) if '"waves"' in text else None
        if isinstance(block, dict) and isinstance(block.get("waves"), list):
            waves = (wave.get("tasks") if isinstance(wave, dict) else wave for wave in block["waves"])
            yield from (wave for wave in waves if isinstance(wave, list))
            return


def read_dependencies(entries: list[Entry], name: str) -> list[str]:
    """Those that checkboxes state in their text. Returns notices."""
    positions: dict[str, list[int]] = defaultdict(list)
    for position, entry in enumerate(entries):
        parts = entry.story.id.lower().split(".")
        for length in range(1, min(len(parts), 9) + 1):  # a group stands for its members
            positions[".".join(parts[:length])].append(position)
    parents = {child: entry for entry in entries for child in entry.nested}
    unknown, total = [], 0
    for entry in entries:
        needed: list[Entry] = []
        for first, last in _stated_ranges(entry.story.title + "\n" + entry.story.description):
            starts, ends = positions.get(first.lower()), positions.get(last.lower())
            if not (starts and ends):
                unknown.append(f"{last if starts else first} (line {entry.line})")
            elif entry.story.id.startswith(f"{first}."):
                continue  # its own group
            elif first == last:
                needed += [entries[position] for position in starts]
            else:
                needed += entries[starts[0] : ends[-1] + 1]
            if total + len(needed) > _MOST_DEPENDENCIES:
                raise RalphError("too_large", f"{name} is over the limit of {_MOST_DEPENDENCIES:,} dependencies.")
        total += len(needed)
        if needed:
            waiting_for_it = _with_ancestors(entry, parents)
            entry.revise(depends_on=unique(each.story.id for each in needed if each not in waiting_for_it))
    return [f"Nothing waits for ids that are not in the file: {some(unknown)}."] if unknown else []


def _with_ancestors(entry: Entry, parents: dict[Entry, Entry]) -> set[Entry]:
    found = {entry}
    while entry in parents:
        found.add(entry := parents[entry])
    return found


def _stated_ranges(text: str) -> Iterator[tuple[str, str]]:
    own_text = re.sub(r"(?m)^(?:Listed under|Part of): .*", "", text)
    for stated in _DEPENDS.findall(_REMARK.sub("", own_text.replace("`", ""))):
        for first, last in _NAMED.findall(re.sub(r"(?i)\btask (?=\d)", "", stated)):
            if last.isdigit() and first[0] in "Tt":
                last = first[: -len(last)] + last  # T010-12
            yield first, last or first
