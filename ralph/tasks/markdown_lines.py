"""Markdown line by line: which are headings, boxes and labels, and which are only quoted."""

from __future__ import annotations

import re
from typing import NamedTuple

from ..model.errors import RalphError
from ..model.text import printable
from . import vocabulary
from .entries import MAX_TASKS, check_count, refusal

LABELS = {
    "status": ("status",),
    "priority": ("priority",),
    "depends": ("dependson", "dependencies", "blockedby"),
    "notes": ("notes", "note"),
    "criteria": ("acceptancecriteria", "acceptance", "successcriteria", "criteria", "donewhen"),
    "commands": ("validationcommands", "validatecommands"),
    "description": ("description",),
}

_ITEM = r"(?:[-*+]|\d{1,9}[.)])\s+"
HEADING = re.compile(r" {0,3}(#{1,6})\s+(?:\[([ xX])\]\s+)?(.*)")
BULLET = re.compile(rf"\s*{_ITEM}(.*)")
FENCE = re.compile(rf"\s*(?:{_ITEM})?(`{{3,}}(?!.*`)|~{{3,}})(.*)")

_MAX_LINES = 250_000
_LABEL_OF = {name: field for field, names in LABELS.items() for name in names}
_BOX = re.compile(rf"(\s*){_ITEM}\[\s?([ xX~/!?>-]?)\s?\](?!\()(\\?\*(?=\s))?\s*(\S.*)")
_LABEL = re.compile(r"\s*(?:[-*+]\s+)?[*_]{0,2}([A-Za-z ]{4,20})[*_]{0,2}\s?:[*_]{0,2}\s*(.*)")


class Line(NamedTuple):
    number: int
    start: int
    text: str
    literal: bool  # in a code fence, a comment or front matter
    level: int  # of a heading, else 0
    heading: str
    box: re.Match[str] | None

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def label(self) -> tuple[str, str]:
        found = None if self.literal or self.box else _LABEL.match(self.text)
        name, value = found.groups() if found else (self.heading, "")
        return _LABEL_OF.get(vocabulary.normalise(name), "") if name else "", value.strip()


def split(text: str, name: str, notices: list[str]) -> list[Line]:
    if max(text.count("\n"), text.count("\r")) > _MAX_LINES:
        raise RalphError("too_large", f"{name} is over the limit of {_MAX_LINES:,} lines; split it.")
    lines, closer, opened, boxes = [], "", 0, 0
    start = int(text.startswith("\ufeff"))
    front = re.compile(r"---\s*[\r\n](?=\w[\w-]*:)(?:[^#\r\n]*[\r\n]){1,200}?---").match(text, start)
    for number, found in enumerate(re.compile(r"([^\r\n]*)(?:\r\n|\n|\r|$)").finditer(text, start), 1):
        line, fence = found[1], FENCE.match(found[1])
        literal = bool(closer) or bool(front and found.start() < front.end())
        if closer:
            ends = closer in line if closer == "-->" else fence and fence[1].startswith(closer) and not fence[2].strip()
            closer = "" if ends else closer
        elif fence or (line.lstrip().startswith("<!--") and "-->" not in line):
            closer, opened, literal = fence[1] if fence else "-->", number, True
        heading, box = (None, None) if literal else (HEADING.match(line), _BOX.match(line))
        hidden = "\x1b" in line and not (literal or heading or box)
        if hidden and any(form.match(printable(line)) for form in (_BOX, HEADING)):
            raise refusal(name, number, "terminal colour codes hide this checkbox or heading; remove them")
        level, title = (len(heading[1]), heading[3].rstrip("# \t")) if heading else (0, "")
        lines.append(Line(number, found.start(), line, literal, level, title, box))
        boxes += bool(box)
        if boxes > 10 * MAX_TASKS:
            check_count(name, boxes)
    if closer:
        notices.append(f"Line {opened}: this code fence or comment is never closed, so nothing after it is a task.")
    return lines
