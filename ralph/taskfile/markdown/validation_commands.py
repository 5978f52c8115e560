"""`Validation Commands` in Markdown. What is found here gets executed, so a sentence is never taken for a command."""

from __future__ import annotations

import re
from copy import copy
from textwrap import dedent

from .lines import BULLET, FENCE, Line
from .sections import OTHER_IDS, STAGE_IDS, STORY_IDS, heading_with

_TASK_HEADING = heading_with(f"{STORY_IDS}|{OTHER_IDS}|{STAGE_IDS}")
_ONLY_CODE = re.compile(r"`[^`]+`(?:(?:[\s,;&]|and|then)*`[^`]+`)*[\s.]*")
# One command after "Run" or a caption, or before a remark.
_WITH_WORDS = re.compile(r"(?:[^`]*:[*_]*\s*|(?i:run)\s+)?`([^`]+)`(?:[^`]*|\s*[-:(#\u2013\u2014].*)")
_SENTENCE = re.compile(r"[*_(]*(?:[A-Z][a-z]+|TBD|TODO|N/A|n/a|none)\b(?!=)|[-*_]{3}|.*(?:`|:$)")
_NEEDS_ONE_SHELL = re.compile(r"(?m)^[ \t]*(?:(?:cd|export|source|\.|set) [^&;\n]*$|(?:for|if|while|case) )")
# A whole top-level command whose failure does not end a script: `a && b`, or `! a`.
_UNSEEN_BY_SET_E = re.compile(r"(?m)^(?!(?:if|elif|while|until|for|case)\b|\s)(?=! |.*&&).*[^&|({\s] *$")


def take_blocks(lines: list[Line]) -> list[list[Line]]:
    """Returns each label with the lines that belong to it, and makes those lines mere text for the other readers."""
    blocks, end = [], 0
    for start, first in enumerate(lines):
        if start >= end and first.label[0] == "commands":
            end = start + 1
            while not first.label[1] and end < len(lines) and _continues(first, lines[end]):
                end += 1
            blocks.append([copy(line) for line in lines[start:end]])
            for line in lines[start:end]:
                line.literal, line.box = True, None
    return blocks


def read(block: list[Line], notices: list[str]) -> list[str]:
    found: list[str] = []
    fenced: list[str] | None = None
    notices_before = len(notices)
    for line in block:
        if line.literal and FENCE.match(line.text):
            found += _script(fenced or [])
            fenced = [] if fenced is None else None
        elif line.literal and fenced is not None:
            fenced.append(line.text)
        elif not (line.literal or line.level):
            found += _commands_on(line, line is block[0], notices)
    found = [command.strip() for command in found if command.strip()]
    if not found and len(notices) == notices_before:
        notices.append(f"Line {block[0].number}: no command follows directly, so none is run.")
    return found


def _continues(first: Line, line: Line) -> bool:
    if line.box:
        return bool(_ONLY_CODE.fullmatch(line.box["text"]))
    if line.label[0] and not line.level:  # in a story it begins the next field
        return first.level in (1, 2) and line.label[0] != "commands"
    if line.level:
        return 0 < first.level < line.level and not (line.label[0] or _TASK_HEADING.match(line.heading))
    listed = line.literal or BULLET.match(line.text) or line.text[:1] in ("", " ", "\t", "`")
    return bool(listed or first.level)


def _commands_on(line: Line, is_first: bool, notices: list[str]) -> list[str]:
    bullet = BULLET.match(line.text)
    item = line.box["text"] if line.box else bullet[1] if bullet else line.text
    text = line.label[1] if is_first else item.strip()
    is_listed = bool(is_first or bullet or line.text.startswith(("    ", "\t")))
    is_a_remark = not is_first and line.label[0]
    stated = [] if is_a_remark else _commands_in(text, is_listed)
    if text and not stated and (is_listed or "`" in text):
        notices.append(f"Line {line.number} is not run: write a command as a list item of its own, in backticks.")
    return stated


def _commands_in(text: str, is_listed: bool) -> list[str]:
    if _ONLY_CODE.fullmatch(text):
        return re.findall("`([^`]+)`", text)
    if worded := _WITH_WORDS.fullmatch(text):
        return [worded[1]]
    return [text] if is_listed and not _SENTENCE.match(text) else []


def _script(lines: list[str]) -> list[str]:
    """Each line of a code fence is a command, unless they share a folder, a variable or a loop."""
    kept = (re.sub(r"^(\s*)\$ ", r"\1", line) for line in lines if not line.lstrip().startswith("#"))
    text = dedent("\n".join(kept)).replace("\\\n", " ").strip()
    if not _NEEDS_ONE_SHELL.search(text):
        return text.split("\n")
    return ["set -e\n" + _UNSEEN_BY_SET_E.sub(r"\g<0>\n[ $? = 0 ]", text)]
