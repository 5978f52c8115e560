"""`Validation Commands` in Markdown. What is found here gets executed, so a sentence is never taken for a command."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from textwrap import dedent

from .lines import BULLET, FENCE, Line

_CODE = re.compile("`([^`]+)`")
_ONLY_CODE = re.compile(r"`[^`]+`(?:(?:[\s,;&]|and|then)*`[^`]+`)*[\s.]*")
# One command after "Run" or a caption, or before a remark.
_WITH_WORDS = re.compile(r"(?:[^`]*:[*_]*\s*|(?i:run)\s+)?`([^`]+)`(?:[^`]*|\s*[-:(#\u2013\u2014].*)")
_SENTENCE = re.compile(r"[*_(]*(?:[A-Z][a-z]+|TBD|TODO|N/A|n/a|none)\b(?!=)|[-*_]{3}")
_NEEDS_ONE_SHELL = re.compile(r"(?m)^[ \t]*(?:(?:cd|export|source|\.|set) [^&;\n]*$|(?:for|if|while|case) )")
# A whole top-level command whose failure does not end a script: `a && b`, or `! a`.
_UNSEEN_BY_SET_E = re.compile(r"(?m)^(?!(?:if|elif|while|until|for|case)\b|\s)(?=! |.*&&).*[^&|({\s] *$")


def blocks(lines: Sequence[Line], task_heading: re.Pattern[str]) -> Iterator[Sequence[Line]]:
    """Each label with the lines that belong to it."""
    end = 0
    for start, first in enumerate(lines):
        if start >= end and "ommands" in first.text.lower() and first.label[0] == "commands":
            end = start + 1
            while not first.label[1] and end < len(lines) and _continues(first, lines[end], task_heading):
                end += 1
            yield lines[start:end]


def _continues(first: Line, line: Line, task_heading: re.Pattern[str]) -> bool:
    if line.box:
        return bool(_ONLY_CODE.fullmatch(line.box["text"]))
    if line.label[0] and not line.level:  # in a story it begins the next field
        return first.level in (1, 2) and line.label[0] != "commands"
    if line.level:
        return 0 < first.level < line.level and not (line.label[0] or task_heading.match(line.heading))
    listed = line.literal or BULLET.match(line.text) or line.text[:1] in ("", " ", "\t", "`")
    return bool(listed or first.level)


def commands(block: Sequence[Line], notices: list[str]) -> list[str]:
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


def _commands_on(line: Line, is_label: bool, notices: list[str]) -> list[str]:
    text = (line.label[1] if is_label else _item_text(line)).strip()
    listed = bool(is_label or BULLET.match(line.text) or line.text.startswith(("    ", "\t")))
    is_remark = not is_label and line.label[0]
    stated = [] if is_remark else _commands_in(text, listed)
    if text and not stated and (listed or "`" in text):
        notices.append(f"Line {line.number} is not run: write a command as a list item of its own, in backticks.")
    return stated


def _item_text(line: Line) -> str:
    if line.box:
        return line.box["text"]
    bullet = BULLET.match(line.text)
    return bullet[1] if bullet else line.text


def _commands_in(text: str, listed: bool) -> list[str]:
    if _ONLY_CODE.fullmatch(text):
        return _CODE.findall(text)
    if worded := _WITH_WORDS.fullmatch(text):
        return [worded[1]]
    return [text] if listed and "`" not in text and not _SENTENCE.match(text) and not text.endswith(":") else []


def _script(lines: list[str]) -> list[str]:
    """A command a line, unless they share a folder, a variable or a loop."""
    kept = (re.sub(r"^(\s*)\$ ", r"\1", line) for line in lines if not line.lstrip().startswith("#"))
    text = dedent("\n".join(kept)).replace("\\\n", " ").strip()
    if not _NEEDS_ONE_SHELL.search(text):
        return text.split("\n")
    return ["set -e\n" + _UNSEEN_BY_SET_E.sub(r"\g<0>\n[ $? = 0 ]", text)]
