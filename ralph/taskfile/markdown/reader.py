"""Finds out which Markdown form a file has, and tells the user what that leaves out."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence

from ...text import some
from ..entries import Edit, Entry, NoTasks, TaskFile, apply_edits, check_count, newline_of
from . import checklists, issue_forms
from . import commands as markdown_commands
from . import dependencies as markdown_dependencies
from . import lines as markdown_lines
from . import order as markdown_order
from . import scope as markdown_scope
from . import sections as markdown_sections
from . import story_files as markdown_story_files
from .lines import Line
from .sections import OTHER_IDS, STAGE_IDS, STORY_IDS, heading_with


def read(text: str, name: str) -> TaskFile:
    notices: list[str] = []
    lines = markdown_lines.split(text, name, notices)
    blocks = _command_blocks(lines)
    _make_literal(lines, [line for block in blocks for line in block])
    single = markdown_story_files.entry(text, lines, newline_of(text), notices)
    is_issue_form = not single and _set_form_aside(lines, notices)
    entries = [single] if single else _entries(lines, name, newline_of(text), notices)
    check_count(name, len(entries))
    _hold_what_is_ruled_out(lines, entries)
    are_boxes = bool(lines[entries[0].line - 1].box)
    markdown_order.arrange(lines, entries, are_boxes)
    if are_boxes:
        notices += markdown_dependencies.assign(entries, name)
    almost = [line for line in lines if line.is_almost_a_box]
    _name_strays("A checkbox must begin with `- [ ]`, so these are not worked", almost, entries, notices)
    notices += _unread_models(lines, entries) if not are_boxes else []
    checks = _assign_commands(blocks, entries, notices)
    title = next((line.heading for line in lines if line.level == 1), single.story.title if single else "")
    return TaskFile(
        text,
        entries,
        form="markdown",
        title=re.sub(r"^(PRD|Plan|Tasks)\s*:\s*", "", title, flags=re.IGNORECASE),
        checks=tuple(checks),
        # A checklist states only those that its order does not show.
        states_dependencies=not are_boxes and any(entry.story.depends_on for entry in entries),
        is_issue_form=is_issue_form and (are_boxes or len(entries) == 1),
        notices=notices,
    )


def _make_literal(lines: list[Line], chosen: list[Line]) -> None:
    for line in chosen:
        lines[line.number - 1] = line._replace(literal=True, box=None)


def _entries(lines: list[Line], name: str, newline: str, notices: list[str]) -> list[Entry]:
    boxes = [line for line in lines if line.box]
    if 2 * sum(bool(line.box and checklists.SPEC_KIT.match(line.box["text"])) for line in boxes) > len(boxes):
        entries = checklists.entries(lines, name, checklists.SPEC_KIT, notices)
    elif not (entries := markdown_sections.entries(lines, name, newline, notices)):
        return _plain_checklist(lines, name, notices)
    _name_strays("Checkboxes outside every task are not worked", boxes, entries, notices)
    return entries


def _hold_what_is_ruled_out(lines: list[Line], entries: list[Entry]) -> None:
    ruled_out = markdown_scope.ruled_out(lines)
    for entry in entries:
        if entry.line in ruled_out:
            entry.revise(hold=ruled_out[entry.line])


def _set_form_aside(lines: list[Line], notices: list[str]) -> bool:
    """Returns whether an issue form is all there is. Its boxes then stay, for --tasks."""
    form = issue_forms.own_boxes(lines)
    if form and not issue_forms.lists_tasks(lines):
        return True
    if form:
        _make_literal(lines, form)
        numbers = [str(line.number) for line in form]
        notices.append(f"The checkboxes of an issue form are not tasks: line {some(numbers)}.")
    return False


def _plain_checklist(lines: list[Line], name: str, notices: list[str]) -> list[Entry]:
    if not (entries := checklists.entries(lines, name, None, notices)):
        raise NoTasks(name, "headings such as `### US-001: Title` or `### Task 1: Title`, or `- [ ]` checkboxes")
    if _is_mostly_prose(lines, entries):
        notices.append("Only the checkboxes of this file are tasks. If it is a spec to be planned, add --plan.")
    return entries


def _name_strays(problem: str, lines: list[Line], entries: list[Entry], notices: list[str]) -> None:
    if outside := [str(line.number) for line, owner in zip(lines, _owners(entries, lines)) if not owner]:
        notices.append(f"{problem}: line {some(outside)}.")


def _unread_models(lines: list[Line], entries: list[Entry]) -> Iterator[str]:
    stated = [line for line in lines if "odel" in line.text and line.label[0] == "model" and line.label[1]]
    owned = zip(stated, _owners(entries, stated))
    if unread := [str(line.number) for line, entry in owned if entry and not entry.story.model]:
        yield f"Only a name in lower case chooses a model, so the job's own is used: line {some(unread)}."


def _is_mostly_prose(lines: list[Line], entries: list[Entry]) -> bool:
    below_headings = sum(len(line.text) for line in lines if not (line.level or line.literal))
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


def _command_blocks(lines: list[Line]) -> list[Sequence[Line]]:
    return list(markdown_commands.blocks(lines, heading_with(f"{STORY_IDS}|{OTHER_IDS}|{STAGE_IDS}")))


def without_commands(source: str) -> str:
    """Nor a model, which is as much the user's to choose."""
    lines = markdown_lines.split(source, "a story", [])
    blocks = _command_blocks(lines)
    in_blocks = {line.number for block in blocks for line in block}
    blocks += [[line] for line in lines if line.label[0] == "model" and line.label[1] and line.number not in in_blocks]
    edits = [Edit(block[0].start, block[-1].end, "") for block in blocks]
    return apply_edits(source, edits).rstrip() if edits else source


def adding(task_file: TaskFile, sources: dict[str, str]) -> Edit:
    # Under a heading such as "Out of scope" they would not be worked.
    worked = [entry for entry in task_file.entries if not entry.story.hold] or task_file.entries
    end, newline = worked[-1].span[1], newline_of(task_file.text)
    text = ""
    for source in sources.values():
        blank_line = newline if source.startswith("#") else ""
        text += newline + blank_line + source
    return Edit(end, end, text)
