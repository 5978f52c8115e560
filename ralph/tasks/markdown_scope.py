"""What a Markdown file has on its lists but does not ask for: optional work, and the boxes of an issue form."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from .markdown_lines import Line, box_marker

# The word that Ralph uses, and the ways in which files say it.
_RULED_OUT = {
    "optional": r"optional|stretch|nice.to.haves?|bonus",
    "future": r"future|post.mvp|someday|icebox|wish.?list",
    "out of scope": r"out.of.scope|not.in.scope|non.goals?|not.planned|won.?t.(?:do|have|fix)",
    "deferred": r"deferred|postponed",
}
_ANY = "|".join(f"(?P<w{number}>{ways})" for number, ways in enumerate(_RULED_OUT.values()))
# These name a thing to build.
_A_FEATURE = r"(?:param|arg|field|chain|type|dep|flag|prop|value|date|event|payment|proof|image|to\b|load)"
_IN_A_HEADING = re.compile(
    rf"(?:^|[(\[:/|,\u2013\u2014]|\s-\s)[\W\d_]{{0,12}}(?:(?:possible|potential) )?(?:{_ANY})\b(?![ -]{_A_FEATURE})",
    re.IGNORECASE,
)
_TAG = rf"[*_]*(?:{_ANY})(?: (?:goal|task|work|enhancement|feature|step))?[*_]*"
_REASON = r"(?:\s*[-:\u2013\u2014][^()]*)?"
_IN_A_TITLE = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"^(?:\[\w+\]\s*)*[*_]*[(\[]{_TAG}{_REASON}[)\]]",
        rf"^(?:\[\w+\]\s*)*{_TAG}(?::|\s[-\u2013\u2014])",
        rf"(?<!field )(?<!parameter )(?<!argument )(?<!` )[(\[]{_TAG}{_REASON}[)\]][*_.\s]*(?:$|:|[-\u2013\u2014])",
        rf"\s[-\u2013\u2014]\s{_TAG}$",
    )
]
_CAPTION = re.compile(r"(\*\*[^*]{1,80}\*\*:?|\w[^.:]{0,40}:)\s*")

_PLEDGE = re.compile(
    r"\W*(?:yes, )?I(?:.ve|.m|.d)\b|\W*I (?:have|am|agree|confirm|understand|read|did|will|would|use|\w+ed)\b"
    r"|.{0,40}\b(?:searched|checked)\b.{0,60}\b(?:issues|duplicates?)\b",
    re.IGNORECASE,
)
_OF_A_REPORT = re.compile(
    r"\?\W*$|reproduc|(?:expected|actual|current) (?:behavio|result)|describe the"
    r"|(?:bug|problem|issue) (?:desc|report)",
    re.IGNORECASE,
)
_OF_A_FORM = re.compile(
    r"check.?list|pre-?flight|prerequisites|before (?:you|submit|fil)|conduct|confirm|validations|terms", re.IGNORECASE
)
_OF_TASKS = re.compile(r"(?i:\b(?:tasks?|to.?dos?|plan|phase|stor(?:y|ies)|implementation)\b)|\b[A-Z]+-\d")
_OF_CRITERIA = re.compile(r"acceptance|criteria|\bdone\b", re.IGNORECASE)


def with_headings(lines: Sequence[Line]) -> Iterator[tuple[Line, tuple[str, ...]]]:
    """Each line with the headings above it, outermost first. A caption such as **Optional:** counts as one."""
    above: dict[int, str] = {}
    title = next((line for line in lines if line.level), None)
    for line in lines:
        level = line.level or (7 if not line.literal and _CAPTION.fullmatch(line.text) else 0)
        if level:
            above = {each: heading for each, heading in above.items() if each < level}
        yield line, tuple(above.values())
        # Whoever hands over a file called "Future work" wants that done.
        if level and not (line is title and level == 1):
            above[level] = (line.heading or line.text)[:300]


def ruled_out(lines: Sequence[Line]) -> dict[int, str]:
    """For the number of each line that stands under a heading such as "Optional": Ralph's word for it."""
    words: dict[tuple[str, ...], str] = {}
    found = {}
    for line, headings in with_headings(lines):
        if headings not in words:
            words[headings] = next(filter(None, (_word(_IN_A_HEADING.search(each)) for each in headings)), "")
        if words[headings]:
            found[line.number] = words[headings]
    return found


def ruled_out_by_title(title: str) -> str:
    """Only a tag counts, because "Add optional parameters" is work like any other."""
    ends = title if len(title) < 600 else f"{title[:300]} {title[-300:]}"
    return next(filter(None, (_word(pattern.search(ends)) for pattern in _IN_A_TITLE)), "")


def _word(found: re.Match[str] | None) -> str:
    return list(_RULED_OUT)[int(found.lastgroup[1:])] if found and found.lastgroup else ""


def form_boxes(lines: Sequence[Line]) -> list[Line]:
    """If the file is an issue that was filed with a form: its boxes, except those on a list of tasks."""
    boxes = [(line, " ".join(headings)) for line, headings in with_headings(lines) if line.box]
    candidates = {line: above for line, above in boxes if not _OF_TASKS.search(above)}
    statements = (line for line, above in candidates.items() if not _OF_CRITERIA.search(above))
    pledges = [line for line in statements if line.box and _PLEDGE.match(line.box[4])]
    first_headings = [line.heading or line.text for line in lines if line.level > 1 or line.text.startswith("**")][:20]
    if any(_OF_A_REPORT.search(heading[:300]) for heading in first_headings):
        # A form has the reporter tick its boxes before they describe anything.
        opens_with_a_form = bool(boxes) and _OF_A_FORM.search(first_headings[0]) and _is_ticked(boxes[0][0])
        is_form = bool(pledges or opens_with_a_form)
    else:
        is_form = len(pledges) == len(boxes) and any(map(_is_ticked, pledges))
    return list(candidates) if is_form else []


def _is_ticked(line: Line) -> bool:
    return box_marker(line).state == "done"
