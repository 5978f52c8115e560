"""Dependencies that checkboxes state in their text, as in "(depends on T001, T003-T005)"."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from ...errors import RalphError
from ...text import some, unique
from ..entries import Entry
from .sections import OTHER_IDS, STORY_IDS

_BARE_NUMBER = r"\d+(?!\d|\.\s+\w|\s+(?!and\b)[a-z])"  # neither an item of a list nor "3 services"
_ID = rf"(?:T\d+[a-z]?\b|{STORY_IDS}|{OTHER_IDS}|\d+(?:\.\d+)+|{_BARE_NUMBER})"
_UP_TO = r"\s*(?:[-\u2013\u2014~]|\.\.+|to\b|through\b)\s*"
_NAMED = re.compile(rf"({_ID})(?:{_UP_TO}({_ID}))?", re.IGNORECASE)
# What stands before the ids, and what between them: a range, or a comma with perhaps a word before it.
_LEAD = r"(?<!not )(?<!n't )(?<!no longer )\b(?:depends?(?:\s+on)?|blocked by)|\((?:after|requires)"
_LEAD += r"|[(\[*_;,-]\s?(?:deps|dependencies)"
_BETWEEN = rf"{_UP_TO}|(?: [a-z]{{1,20}}(?=,))?[\s,;&+/*]*(?:and\s+)?"
_DEPENDS = re.compile(rf"(?:{_LEAD})[\s:*_]+(?:tasks )?((?:{_ID}(?:{_BETWEEN})){{1,200}})", re.IGNORECASE)
# As in "T001 (schema), T003".
_REMARK = re.compile(r"(?<=\d) \((?!dep|after|requires|blocked)[^()]{1,80}\)(?=\s*[,;)]|\s+and\b)", re.IGNORECASE)
_MOST_DEPENDENCIES = 500_000


def assign(entries: list[Entry], name: str) -> list[str]:
    """Returns notices."""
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
