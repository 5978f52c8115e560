"""Reads a Markdown task file: finds its form, order and commands, and tells the user what is left out."""

from __future__ import annotations

import math
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence

from ...system import files
from ...text import one_line
from .. import vocabulary
from ..entries import Edit, Entry, NoTasks, Place, TaskFile, apply_edits, check_count, newline_of
from . import checklists, sections, story_files, validation_commands
from .lines import ALMOST_A_BOX, FENCE, Line, hold_of_headings, name_lines, split

_WAVE = re.compile(r"[\W_]{0,6}(?:Wave|Parallel (?:Group|Batch))\s(?:\d+\b|[A-Z]\b)(?![-\u2013]\d)", re.IGNORECASE)
_PHASE = re.compile(r"[\W\d_]{0,8}(?:Phase|Stage)\s(?:\d+|(?-i:[A-Z]|[IVX]+)\b)", re.IGNORECASE)
_GROUP_COMMENT = re.compile(r"<!--\s*(?:parallel[ _-])?group\s*:\s*(\d{1,9})\s*-->", re.IGNORECASE)

# The two signs of an issue form: a box with which the reporter confirms something, or the headings of a bug report.
_PLEDGE = re.compile(
    r"\W*(?:yes, )?I\b.{0,80}(?:searched|existing (?:issue|report)|duplicate issue|code of conduct|guidelines)"
    r"|\W*(?:searched|checked)\b.{0,60}\b(?:issues|duplicates)\b",
    re.IGNORECASE,
)
_REPORT_HEADING = re.compile(r"to reproduce|expected behavio|describe the bug|what (?:happened|went)", re.IGNORECASE)
_TASKS_HEADING = re.compile(
    r"\b(?:tasks?|to.?dos?|plan|phase|stor(?:y|ies)|implementation|fix$|US-\d+)\b", re.IGNORECASE
)


def read(text: str, name: str) -> TaskFile:
    notices: list[str] = []
    lines = split(text, name, notices)
    command_blocks = validation_commands.take_blocks(lines)
    single = story_files.read(text, lines, notices)
    entries = [single] if single else _read_tasks(lines, name, newline_of(text), notices)
    check_count(name, len(entries))
    are_boxes = bool(lines[entries[0].line - 1].box)
    for entry in entries:
        entry.revise(hold=hold_of_headings(lines[entry.line - 1].above) or entry.story.hold)
    # Stories under headings say what they depend on, so a `## Phase` above them does not order them.
    _assign_places(lines, entries, [_WAVE, _PHASE] if are_boxes else [_WAVE])
    _assign_waves(entries)
    _assign_groups(lines, entries)
    notices += _name_doubtful_lines(lines, entries)
    checks = _assign_commands(command_blocks, entries, notices)
    title = next((line.heading for line in lines if line.level == 1), single.story.title if single else "")
    return TaskFile(
        text,
        entries,
        notices,
        form="markdown",
        title=re.sub(r"^(PRD|Plan|Tasks)\s*:\s*", "", title, flags=re.IGNORECASE),
        checks=tuple(checks),
        # A checklist states only the dependencies that its order does not show.
        states_dependencies=not are_boxes and any(entry.story.depends_on for entry in entries),
        is_issue_form=not single and (are_boxes or len(entries) == 1) and _is_issue_form(lines),
    )


def without_commands(source: str) -> str:
    """Removes what only the user may choose from the text of a story: its commands and its model."""
    lines = split(source, "a story", [])
    blocks = validation_commands.take_blocks(lines)
    blocks += [[line] for line in lines if line.label[0] == "model" and line.label[1]]
    edits = [Edit(block[0].start, block[-1].end, "") for block in blocks]
    return apply_edits(source, edits).rstrip() if edits else source


def adding(task_file: TaskFile, sources: dict[str, str]) -> Edit:
    """New stories follow the last one that is worked, to stay clear of a heading such as "Out of scope"."""
    worked = [entry for entry in task_file.entries if not entry.story.hold] or task_file.entries
    end, newline = worked[-1].span[1], newline_of(task_file.text)
    text = ""
    for source in sources.values():
        blank_line = newline if source.startswith("#") else ""
        text += newline + blank_line + source
    return Edit(end, end, text)


def _read_tasks(lines: list[Line], name: str, newline: str, notices: list[str]) -> list[Entry]:
    boxes = [line for line in lines if line.box]
    if 2 * sum(bool(line.box and checklists.SPEC_KIT.match(line.box["text"])) for line in boxes) > len(boxes):
        entries = checklists.read(lines, name, checklists.SPEC_KIT, notices)
    elif entries := sections.read(lines, name, newline, notices):
        pass
    elif entries := checklists.read(lines, name, None, notices):
        if _is_mostly_prose(lines, entries):
            notices.append("Only the checkboxes of this file are tasks. If it is a spec to be planned, add --plan.")
        return entries
    else:
        raise NoTasks(name, "headings such as `### US-001: Title` or `### Task 1: Title`, or `- [ ]` checkboxes")
    strays = [line for line, owner in zip(boxes, _owners(entries, boxes)) if not owner]
    notices += name_lines("Checkboxes outside every task are not worked", strays)
    return entries


def _is_mostly_prose(lines: list[Line], entries: list[Entry]) -> bool:
    below_headings = sum(len(line.text) for line in lines if not (line.level or line.literal))
    in_entries = sum(entry.span[1] - entry.span[0] for entry in entries)
    return below_headings - in_entries > sum(len(line.text) for line in lines if line.box)


def _is_issue_form(lines: list[Line]) -> bool:
    """The ticked boxes of a form would make an issue look done. Ticks are no sign, as Ralph makes some itself."""
    boxes = [line for line in lines if line.box]
    beside_tasks = [line for line in boxes if not any(map(_TASKS_HEADING.search, line.above))]
    if any(line.box and _PLEDGE.match(line.box["text"]) for line in beside_tasks):
        return True
    return bool(boxes) and beside_tasks == boxes and any(_REPORT_HEADING.search(line.heading) for line in lines)


def _name_doubtful_lines(lines: list[Line], entries: list[Entry]) -> list[str]:
    almost = [line for line in lines if not (line.box or line.literal) and ALMOST_A_BOX.match(line.text)]
    worked = [lines[entry.line - 1] for entry in entries if not entry.story.hold]
    maybe_ruled_out = [line for line in worked if any(map(vocabulary.mentions_a_hold, line.above))]
    return [
        *name_lines("A checkbox must begin with `- [ ]`, so these are only text", almost),
        *name_lines("These tasks are worked, though their heading may mean to rule them out", maybe_ruled_out),
    ]


def _owners(entries: list[Entry], lines: Sequence[Line]) -> Iterator[Entry | None]:
    """Yields the entry in which each line stands."""
    ends = [entry.span[1] for entry in entries]
    for line in lines:
        index = bisect_right(ends, line.start)
        yield entries[index] if index < len(entries) and entries[index].span[0] <= line.start else None


def _assign_commands(blocks: list[list[Line]], entries: list[Entry], notices: list[str]) -> list[str]:
    """Gives each story the commands that stand in it, and returns those for the whole file."""
    loose, checks = [], []
    for block, entry in zip(blocks, _owners(entries, [block[0] for block in blocks])):
        if entry:
            commands = validation_commands.read(block, notices)
            entry.revise(validate_commands=(*entry.story.validate_commands, *commands))
        else:
            loose.append(block)
    for block in loose:
        if len(loose) == 1 or block[0].level in (1, 2):
            checks += validation_commands.read(block, notices)
        else:
            notices.append(f"Line {block[0].number}: these commands belong to no task, so they are not run.")
    return checks


def _assign_places(lines: list[Line], entries: list[Entry], phases: list[re.Pattern[str]]) -> None:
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
        is_marked = "[P]" in entry.story.title if uses_marks else _WAVE.match(entry.place.title)
        if not (is_marked and shared_in == entry.place):
            wave += 1
        entry.revise(wave=wave)
        shared_in = entry.place if is_marked else None


def _assign_groups(lines: list[Line], entries: list[Entry]) -> None:
    """Groups come from Kiro's waves, or from `<!-- group: 1 -->` on a task's line. They replace the phases."""
    waves = {str(name): number for number, wave in enumerate(_kiro_waves(lines), 1) for name in wave}
    for entry in entries:
        comment = _GROUP_COMMENT.search(lines[entry.line - 1].text)
        wave = waves.get(entry.story.id, waves.get(entry.story.id.partition(".")[0]))
        entry.group = int(comment[1]) if comment else wave
    if all(entry.group is None for entry in entries):
        return
    # A task that is in no wave follows those above it, and one without a comment comes last.
    latest = 0 if waves else math.inf
    for entry in entries:
        latest = max(latest, entry.group or 0)
        entry.place = Place(group=latest + 0.5) if entry.group is None else Place()


def _kiro_waves(lines: list[Line]) -> list[list[object]]:
    """Kiro lists waves of task numbers in a block of JSON."""
    fences = [index for index, line in enumerate(lines) if line.literal and FENCE.match(line.text)]
    for start, end in zip(fences, fences[1:]):
        text = "\n".join(line.text for line in lines[start + 1 : end])
        block = files.json_or_none(text) if '"waves"' in text else None
        if isinstance(block, dict) and isinstance(block.get("waves"), list):
            waves = (wave.get("tasks") if isinstance(wave, dict) else wave for wave in block["waves"])
            return [wave for wave in waves if isinstance(wave, list)]
    return []
