"""The order that a Markdown file gives its tasks: phases, groups and [P]."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence

from ...system import files
from ...text import one_line
from ..entries import Entry, Place
from .lines import FENCE, Line

_SIDE_BY_SIDE = re.compile(r"[\W_]{0,6}(?:Wave|Parallel (?:Group|Batch))\s(?:\d+|[A-Z]\b)", re.IGNORECASE)
_SEVERAL_WAVES = re.compile(r"\D*\d+[-\u2013]\d")
_PHASE = re.compile(r"[\W\d_]{0,8}(?:Phase|Stage)\s(?:\d+|(?-i:[A-Z]|[IVX]+)\b)|.{0,12}\bFinal Phase\b", re.IGNORECASE)
_GROUP = re.compile(r"<!--\s*(?:parallel[ _-])?group\s*:\s*(\d{1,9})\s*-->", re.IGNORECASE)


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
