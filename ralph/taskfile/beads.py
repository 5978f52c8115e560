"""Files with one JSON story on each line, above all the issues.jsonl of beads."""

from __future__ import annotations

import contextlib
import json
import re
from datetime import datetime, timedelta
from typing import Any

from ..text import one_line, some, unique
from . import vocabulary
from .entries import Edit, Entry, Marker, NoTasks, TaskFile, apply_edits, check_count, newline_of
from .json_stories import FIELD_KEYS, FIELDS, FLAGS, GATES, GROUP_KEYS, STATUSES, StoryReader
from .json_text import Document, Node, as_list

# Other members are bookkeeping, which changes whenever an agent runs `bd`.
_READ = {"design", "status", "model", *GATES, *GROUP_KEYS, *FIELD_KEYS}
_BLOCKING = ("blocks", "conditional-blocks", "waits-for")
_NOT_WORK = ("message", "event", "agent", "role", "rig", "convoy")
_EXPECTED = "a JSON object with a title on each line"


def read(text: str, name: str) -> TaskFile:
    document = Document(text, name)
    records, others = [], []
    for node in document.lines():
        if not isinstance(node.value, dict):
            raise NoTasks(name, _EXPECTED)
        if not _is_work(node.value):
            others.append(str(document.line(node.start)))
        elif node.value.get("status") != "tombstone":  # which is what a deleted issue leaves
            records.append(node)
        check_count(name, len(records))
    if not records:
        raise NoTasks(name, _EXPECTED)
    reader = StoryReader(document, records)
    beads = {_bead(document, reader, node): node.value for node in records if _is_bead(node.value)}
    plain = [reader.entry(node) for node in records if not _is_bead(node.value)]
    notices = [*unique(reader.notices), *_link(beads)]
    if others:
        notices.append(f"Records that are not tasks are left out: line {some(others)}.")
    entries = sorted([*beads, *plain], key=lambda entry: entry.line)
    return TaskFile(text, entries, notices, "json lines", states_dependencies=bool(beads) or reader.states_dependencies)


def adding(task_file: TaskFile, sources: dict[str, str]) -> Edit:
    end, newline = task_file.entries[-1].span[1], newline_of(task_file.text)
    return Edit(end, end, "".join(newline + source for source in sources.values()))


def _is_work(record: dict[str, Any]) -> bool:
    keys = set(map(vocabulary.normalise, record))
    has_text = "title" in keys or bool(keys & {*FIELDS["title"], *FIELDS["description"]} and keys & {*FLAGS, *STATUSES})
    is_issue = record.get("_type", "issue") == "issue" and record.get("issue_type") not in _NOT_WORK
    return has_text and is_issue and not record.get("is_template")


def _is_bead(record: dict[str, Any]) -> bool:
    has_its_words = record.get("status") in ("open", "closed") or "issue_type" in record
    has_a_flag = any(vocabulary.normalise(key) in FLAGS for key in record)
    return "id" in record and not has_a_flag and (has_its_words or bool(_links(record)))


def _bead(document: Document, reader: StoryReader, node: Node) -> Entry:
    members = document.members(node, ())
    read = _READ - {"dependencies"} if _links(node.value) else _READ
    entry = reader.entry(node, unread=tuple(key for key in members if key not in read))
    if "priority" not in members:
        entry.revise(priority=0)  # beads leaves out a zero
    if node.value.get("issue_type") == "gate":
        entry.revise(hold="blocked")
    elif node.value.get("pinned") is True:
        entry.revise(hold="pinned")
    word = one_line(str(node.value.get("status") or "open"), 40).lower()
    closed, reopened = (_with_status(document.text, node, members, status) for status in ("closed", "open"))
    entry.markers = [Marker(word, vocabulary.state_of(word), Edit(*entry.span, closed), reopened)]
    return entry


def _with_status(text: str, node: Node, members: dict[str, Node], status: str) -> str:
    """beads takes a record over only if it is newer than its own, and wants `closed_at` on closed ones alone."""
    values: dict[str, str | None] = {"status": status}
    if later := _a_second_after(node.value.get("updated_at")):
        values |= {"updated_at": later, "closed_at": later if status == "closed" else None}
    edits = []
    for key, value in values.items():
        if member := members.get(vocabulary.normalise(key)):
            edits.append(Edit(member.start - node.start, member.end - node.start, json.dumps(value)))
        elif value:
            edits.append(Edit(node.end - node.start - 1, node.end - node.start - 1, f',"{key}":"{value}"'))
    return apply_edits(text[node.start : node.end], edits)


def _a_second_after(stamp: object) -> str:
    """The present time would not do, because the same ticks must always give the same text."""
    if isinstance(stamp, str) and (found := re.fullmatch(r"(.{19})(\.\d+)?(Z|[+-]\d\d:\d\d)", stamp)):
        with contextlib.suppress(ValueError, OverflowError):
            return (datetime.fromisoformat(found[1]) + timedelta(seconds=1)).isoformat() + (found[2] or "") + found[3]
    return ""


def _links(record: dict[str, Any]) -> list[tuple[str, str]]:
    """Returns the type and the target of each dependency."""
    links = [link for link in as_list(record.get("dependencies")) if isinstance(link, dict) and "depends_on_id" in link]
    return [(str(link.get("type") or "blocks"), one_line(str(link.get("depends_on_id")))) for link in links]


def _link(beads: dict[Entry, dict[str, Any]]) -> list[str]:
    """Gives each issue its dependencies. Returns notices."""
    by_id = {entry.story.id: entry for entry in beads}
    blockers, missing = dict[Entry, list[Entry]](), []
    for entry, record in beads.items():
        blockers[entry] = []
        for kind, name in _links(record):
            if kind == "parent-child":
                entry.parent = by_id.get(name)
            elif kind in _BLOCKING and name in by_id:
                blockers[entry].append(by_id[name])
            elif kind in _BLOCKING and entry.markers[0].state != "done":
                missing.append(name)
    for entry, needed in _with_epics(blockers).items():
        entry.revise(depends_on=(*entry.story.depends_on, *(each.story.id for each in needed)))
    return [f"Nothing waits for issues that are not in the file: {some(missing)}."] if missing else []


def _with_epics(blockers: dict[Entry, list[Entry]]) -> dict[Entry, list[Entry]]:
    """An epic comes after its children, and they wait for whatever it waits for."""
    needs = {entry: list(own) for entry, own in blockers.items()}
    for child, own in blockers.items():
        if child.parent and not set(child.ancestors) & set(own):
            needs[child.parent].append(child)
        for ancestor in child.ancestors:
            # An epic may name its own children as its blockers.
            needs[child] += [each for each in blockers[ancestor] if ancestor not in each.ancestors]
            if ancestor.markers[0].word == "deferred":
                child.revise(hold="deferred")
    return needs
