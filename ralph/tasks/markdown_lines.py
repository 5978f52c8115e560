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
_LINE = re.compile(r"([^\r\n]*)(?:\r\n|\n|\r|$)")
_FRONT_MATTER = re.compile(r"---\s*[\r\n](?=\w[\w-]*:)(?:[^#\r\n]*[\r\n]){1,200}?---")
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
    lines = []
    closer, opened_at, box_count = "", 0, 0  # `closer` ends the code fence or comment that is open
    start = 1 if text.startswith("\ufeff") else 0
    front_matter = _FRONT_MATTER.match(text, start)
    body_start = front_matter.end() if front_matter else 0
    for number, found in enumerate(_LINE.finditer(text, start), 1):
        literal = bool(closer) or found.start() < body_start
        if closer:
            closer = "" if _closes(found[1], closer) else closer
        elif closer := _closer_for(found[1]):
            opened_at, literal = number, True
        lines.append(_line(number, found.start(), found[1], literal, name))
        if lines[-1].box:
            box_count += 1
        if box_count > 10 * MAX_TASKS:
            check_count(name, box_count)
    if closer:
        notices.append(f"Line {opened_at}: this code fence or comment is never closed, so nothing after it is a task.")
    return lines


def _closer_for(text: str) -> str:
    if fence := FENCE.match(text):
        return fence[1]
    return "-->" if text.lstrip().startswith("<!--") and "-->" not in text else ""


def _closes(text: str, closer: str) -> bool:
    if closer == "-->":
        return closer in text
    fence = FENCE.match(text)
    return bool(fence and fence[1].startswith(closer) and not fence[2].strip())


def _line(number: int, start: int, text: str, literal: bool, file_name: str) -> Line:
    if literal:
        return Line(number, start, text, True, 0, "", None)
    if heading := HEADING.match(text):
        return Line(number, start, text, False, len(heading[1]), heading[3].rstrip("# \t"), None)
    box = _BOX.match(text)
    if not box and "\x1b" in text and any(form.match(printable(text)) for form in (_BOX, HEADING)):
        raise refusal(file_name, number, "terminal colour codes hide this checkbox or heading; remove them")
    return Line(number, start, text, False, 0, "", box)
