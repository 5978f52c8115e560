"""Markdown line by line: which are headings, boxes and labels, and which are only quoted."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from ...errors import RalphError
from ...text import printable, some
from .. import vocabulary
from ..entries import Edit, Marker, check_count, refusal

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
# A heading or a box between the dashes shows that they are only rules.
_FRONT_MATTER = re.compile(
    r"(?:# [^\r\n]*[\r\n])?\s*(---\s*[\r\n](?=\w[\w-]*:)(?:(?!#|[-*+] \[.\] )[^\r\n]*[\r\n]){1,400}?---)"
)
_LABEL_OF = {name: field for field, names in LABELS.items() for name in names}
_LABEL = re.compile(r"\s*(?:[-*+]\s+)?[*_]{0,2}([A-Za-z ]{4,20})[*_]{0,2}\s?:[*_]{0,2}\s*(.*)")
_CAPTION = re.compile(r"(?:<details>\s*)?(?:<summary>)?[*_]*([\w '-]{1,40})(?:[:*_\s]*$|</summary>)")
_PARAGRAPH_LEVEL, _ITEM_LEVEL = 7, 8  # below that of any heading

# Other words in brackets, such as [API] or [P], are tags, which a tick must not write over.
_STATUS_MARK = r"(?i:wip|done|doing|todo|open|pending|blocked|deferred|skip(?:ped)?|cancell?ed|in.?progress)"
_WORD_MARK = rf"(?:[a-zO]|{_STATUS_MARK})(?!\]\S)"
_MARK = rf"\[\s{{0,4}}(?:[^\w\s\[\]]{{0,3}}|[xX_]+|{_WORD_MARK})\s{{0,4}}\](?!\()"
_BOX = re.compile(rf"(?P<indent>\s*){_ITEM}{_MARK}(?P<star>\\?\*(?=\s))?\s*(?P<text>\S.*)")
# The tags that spec-kit explains in a list are not worth a notice.
ALMOST_A_BOX = re.compile(rf"[\s>]*(?:[-*+]\s*)?\[ \]\s*\S|\s*{_ITEM}\[(?!P\]|Story\]|[A-Z]+\d)[^\[\]]{{1,16}}\]\s")
_BOX_STATES = dict.fromkeys("xX\u2713\u2714\u2611\u2705\u221a", "done") | dict.fromkeys(["", *"-~/"], "open")


@dataclass(eq=False)
class Line:
    number: int
    start: int
    text: str
    literal: bool = False  # in a code fence, a comment or front matter
    level: int = 0  # of a heading
    heading: str = ""
    box: re.Match[str] | None = None
    above: tuple[str, ...] = ()  # the headings that it stands under, outermost first

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def label(self) -> tuple[str, str]:
        """Returns the field and the value of a line such as `**Status:** done`. A heading has no value."""
        found = None if self.literal or self.box else _LABEL.match(self.text)
        name, value = found.groups() if found else (self.heading, "")
        return _LABEL_OF.get(vocabulary.normalise(name), "") if name else "", value.strip()


def split(text: str, name: str, notices: list[str]) -> list[Line]:
    if max(text.count("\n"), text.count("\r")) > _MAX_LINES:
        raise RalphError("too_large", f"{name} is over the limit of {_MAX_LINES:,} lines; split it.")
    lines, front, boxes_under_heading = [], front_matter(text), 0
    closer, opened_at = "", 0  # `closer` ends the code fence or comment that is open
    for number, found in enumerate(_LINE.finditer(text, 1 if text.startswith("\ufeff") else 0), 1):
        line = Line(number, found.start(), found[1], literal=bool(closer) or found.start() in front)
        if closer:
            closer = "" if _closes(line.text, closer) else closer
        elif closer := _closer_for(line.text):
            opened_at, line.literal = number, True
        if not line.literal:
            _classify(line, name)
        boxes_under_heading = 0 if line.level else boxes_under_heading + bool(line.box)
        check_count(name, boxes_under_heading // 2)  # refuses a huge checklist without reading all of it
        lines.append(line)
    if closer:
        notices.append(f"Line {opened_at}: this code fence or comment is never closed, so nothing after it is a task.")
    _note_headings_above(lines)
    return lines


def front_matter(text: str) -> range:
    """Returns the offsets of the YAML between the dashes at the top of the text."""
    found = _FRONT_MATTER.match(text, 1 if text.startswith("\ufeff") else 0)
    return range(*found.span(1)) if found else range(0)


def box_marker(line: Line) -> Marker:
    """Reads the box of a list item or a heading."""
    start, end = line.text.index("[") + 1, line.text.index("]")
    inside = line.text[start:end]
    mark = inside.strip().rstrip("\ufe0f")
    state = _BOX_STATES.get(mark) or vocabulary.state_of(mark)
    word = vocabulary.normalise(mark) if state in ("held", "skipped") else f"[{printable(inside)}]"
    return Marker(word, state, Edit(line.start + start, line.start + end, "x"), untick=" ", is_box=True)


def hold_of_headings(headings: Iterable[str]) -> str:
    return next(filter(None, map(vocabulary.hold_in_heading, headings)), "")


def hold_of_box(box: re.Match[str], title: str) -> str:
    """Returns why a box rules itself out. Kiro marks an optional one with a star after it, or after its number."""
    is_starred = box["star"] or re.match(r"[\d.]+\\?\*\s", box["text"])
    return "optional" if is_starred else vocabulary.hold_in_title(title)


def name_lines(problem: str, lines: Iterable[Line]) -> list[str]:
    """Returns one notice that names all these lines, or none if there are none."""
    numbers = [str(line.number) for line in lines]
    return [f"{problem}: line {some(numbers)}."] if numbers else []


def _closer_for(text: str) -> str:
    if fence := FENCE.match(text):
        return fence[1]
    return "-->" if text.lstrip().startswith("<!--") and "-->" not in text else ""


def _closes(text: str, closer: str) -> bool:
    if closer == "-->":
        return closer in text
    fence = FENCE.match(text)
    return bool(fence and fence[1].startswith(closer) and not fence[2].strip())


def _classify(line: Line, file_name: str) -> None:
    if heading := HEADING.match(line.text):
        line.level, line.heading = len(heading[1]), heading[3].rstrip("# \t")
    elif box := _BOX.match(line.text):
        line.box = box
    elif "\x1b" in line.text and any(form.match(printable(line.text)) for form in (_BOX, HEADING)):
        raise refusal(file_name, line.number, "terminal colour codes hide this checkbox or heading; remove them")


def _note_headings_above(lines: list[Line]) -> None:
    """A caption such as `**Optional:**` holds until the next paragraph, and `- Optional:` until the next item."""
    headings: dict[int, str] = {}  # by level
    has_title = False
    for line in lines:
        level, text = _level_and_text(line)
        if level:
            headings = {each: heading for each, heading in headings.items() if each < level}
        line.above = tuple(headings.values())
        if line.level:
            # The title counts as blank: whoever hands over a file called "Future work" wants that done.
            headings[level] = line.heading[:300] if has_title or level > 1 else ""
            has_title = True
        elif caption := _CAPTION.match(text):
            headings[level] = caption[1]


def _level_and_text(line: Line) -> tuple[int, str]:
    if line.level or line.literal or line.text[:1].isspace():
        return line.level, ""
    if bullet := BULLET.match(line.text):
        return _ITEM_LEVEL, bullet[1]
    return (_PARAGRAPH_LEVEL, line.text) if re.match(r"[*_<]*\w", line.text) else (0, "")
