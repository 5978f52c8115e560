"""The checkboxes of the form that an issue was filed with. Ticks play no part, as Ralph makes some itself."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .lines import Line
from .scope import with_headings


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE)


_I_HAVE = r"\W*(?:yes, )?I(?:.ve|.m|.d| have(?! to)| am| agree| confirm| understand| read| did| \w{3,}ed)\b"
_STATEMENT = _pattern(_I_HAVE)
_PLEDGE = _pattern(
    rf"{_I_HAVE}.{{0,80}}(?:searched|existing (?:issue|report)|duplicate issue|conduct|guidelines"
    r"|(?:latest|newest) (?:version|release))"
    r"|\W*(?:searched|checked)\b.{0,60}\b(?:issues|duplicates)\b"
)
_REPORT_HEADING = _pattern(
    r"to reproduce|reproduction|(?:expected|actual|current) (?:behavio|result)|describe the (?:bug|problem|feature)"
    r"|(?:bug|problem|issue) (?:desc|report)|what (?:happened|went wrong|should happen|did you)|feature request"
)
_FORM_HEADING = _pattern(r"check.?list|pre-?flight|prerequisites|before (?:you|submit|fil)|conduct|confirm|validations")
_CRITERIA_HEADING = _pattern(r"acceptance|criteria|\bdone\b")
_TASKS_HEADING = _pattern(
    r"\b(?:tasks?|to.?dos?|plan|phase|stor(?:y|ies)|implementation|steps$|fix$|(?-i:[A-Z]+)-\d+)\b"
)


def own_boxes(lines: Sequence[Line]) -> list[Line]:
    """Those with which the reporter confirms something. Empty if the file is no issue."""
    is_a_report = any(_REPORT_HEADING.search(line.text[:300]) for line in lines if line.level or line.text[:2] == "**")
    boxes = {line: above for line, above in _boxes_beside_tasks(lines).items() if not _CRITERIA_HEADING.search(above)}
    sign = _STATEMENT if is_a_report else _PLEDGE
    lists = {above for line, above in boxes.items() if line.box and sign.match(line.box["text"])}
    if is_a_report:
        lists.update(filter(_FORM_HEADING.search, boxes.values()))
    return [line for line, above in boxes.items() if above in lists]


def lists_tasks(lines: Sequence[Line]) -> bool:
    """Its other boxes are choices or criteria, unless their heading says that they are tasks."""
    return len(_boxes_beside_tasks(lines)) < sum(bool(line.box) for line in lines)


def _boxes_beside_tasks(lines: Sequence[Line]) -> dict[Line, str]:
    """Each with its headings."""
    boxes = {line: " ".join(headings) for line, headings in with_headings(lines) if line.box}
    return {line: above for line, above in boxes.items() if not _TASKS_HEADING.search(above)}
