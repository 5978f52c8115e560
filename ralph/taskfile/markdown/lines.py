"""Markdown line by line: which are headings, boxes and labels, and which are only quoted."""

from __future__ import annotations

import itertools
import re
from typing import NamedTuple

from ...errors import RalphError
from ...text import printable
from .. import vocabulary
from ..entries import MAX_TASKS, Edit, Marker, check_count, refusal

LABELS = {
    "status": ("status",),
    "priority": ("priority",),
    "depends": ("dependson", "dependencies", "blockedby"),
    "notes": ("notes", "note"),
    "criteria": ("acceptancecriteria", "acceptance", "successcriteria", "criteria", "donewhen"),
    "commands": ("validationcommands", "validatecommands"),
    "description": ("description",),
    "model": ("model",),
}

_ITEM = r"(?:[-*+]|\d{1,9}[.)])\s+"
HEADING = re.compile(r" {0,3}(#{1,6})\s+(?:\[([ xX])\]\s+)?(.*)")
BULLET = re.compile(rf"\s*{_ITEM}(.*)")
FENCE = re.compile(rf"\s*(?:{_ITEM})?(`{{3,}}(?!.*`)|~{{3,}})(.*)")

_MAX_LINES = 250_000
_LINE = re.compile(r"([^\r\n]*)(?:\r\n|\n|\r|$)")
# A heading or a box shows that the dashes are only rules.
_FRONT_MATTER = re.compile(
    r"(?:# [^\r\n]*[\r\n])?\s*(---\s*[\r\n](?=\w[\w-]*:)(?:(?!#|[-*+] \[.\] )[^\r\n]*[\r\n]){1,400}?---)"
)
_LABEL_OF = {name: field for field, names in LABELS.items() for name in names}
_BEFORE_A_MARK = rf"(?P<indent>\s*){_ITEM}\["
_BOX = re.compile(rf"{_BEFORE_A_MARK}\s?(?P<mark>[ xX~/!?>-]?)\s?\](?!\()(?P<star>\\?\*(?=\s))?\s*(?P<text>\S.*)")
_ODD_BOX = re.compile(rf"{_BEFORE_A_MARK}(?P<mark>[^\[\]]{{1,16}})\](?P<star>\\?\*)?\s+(?P<text>\S.*)")
_ALMOST_A_BOX = re.compile(r"[\s>]*(?:[-*+]\s*)?\[ \]\s*\w")
_PLAINLY_A_MARK = re.compile(r"[\W_]+|[ov]|xx+|wip|done|doing|todo|blocked|in.?progress", re.IGNORECASE)
_TASK_NUMBER = re.compile(r"\**(T\d{2,}|\d+\.\d+)\b")
_BOX_STATES = dict.fromkeys("xX\u2713\u2714\u2611\u2705\u221a", "done") | dict.fromkeys(["", *"-~/"], "open")
_LABEL = re.compile(r"\s*(?:[-*+]\s+)?[*_]{0,2}([A-Za-z ]{4,20})[*_]{0,2}\s?:[*_]{0,2}\s*(.*)")


class Line(NamedTuple):
    number: int
    start: int
    text: str
    literal: bool  # in a code fence, a comment or front matter
    level: int  # of a heading, else 0
    heading: str
    box: re.Match[str] | None
    is_almost_a_box: bool = False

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
    front = front_matter(text)
    for number, found in enumerate(_LINE.finditer(text, start), 1):
        literal = bool(closer) or found.start() in front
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
    _admit_odd_boxes(lines)
    return lines


def front_matter(text: str) -> range:
    """Its offsets in the text."""
    found = _FRONT_MATTER.match(text, 1 if text.startswith("\ufeff") else 0)
    return range(*found.span(1)) if found else range(0)


def box_marker(line: Line) -> Marker:
    """For a box, or for a heading that has one."""
    start, end = line.text.index("[") + 1, line.text.index("]")
    inside = line.text[start:end]
    mark = inside.strip().rstrip("\ufe0f")
    state = _BOX_STATES.get(mark) or vocabulary.state_of(mark)
    word = vocabulary.normalise(mark) if state in ("held", "skipped") else f"[{printable(inside)}]"
    return Marker(word, state, Edit(line.start + start, line.start + end, "x"), untick=" ", is_box=True)


def _admit_odd_boxes(lines: list[Line]) -> None:
    """A word in brackets may be a tag, which a tick would write over. So in doubt it is only almost a box."""
    for is_a_list, group in itertools.groupby(list(lines), key=_is_in_a_list):
        items = list(group) if is_a_list else []
        indents = {line.box["indent"] for line in items if line.box}
        for line in items:
            if not (odd := None if line.box or line.literal else _ODD_BOX.match(line.text)):
                continue
            mark = odd["mark"].strip()
            is_among_boxes = odd["indent"] in indents and mark != "P"  # spec-kit explains that tag in a list
            is_likely = len(mark) == 1 or vocabulary.state_of(mark) or _TASK_NUMBER.match(odd["text"])
            if _PLAINLY_A_MARK.fullmatch(mark) or (is_among_boxes and is_likely):
                lines[line.number - 1] = line._replace(box=odd)
            elif is_among_boxes:
                lines[line.number - 1] = line._replace(is_almost_a_box=True)


def _is_in_a_list(line: Line) -> bool:
    return not line.level and bool(line.text[:1] in ("", " ", "\t") or BULLET.match(line.text))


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
    return Line(number, start, text, False, 0, "", box, not box and bool(_ALMOST_A_BOX.match(text)))
