"""Which headings and captions a line of Markdown stands under, and whether they rule it out."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from .. import scope_words
from .lines import BULLET, Line

_CAPTION = re.compile(r"(?:\*\*[^*]{1,80}\*\*:?|[\w*_][^.:]{0,40}:[*_]*)\s*")
_SUMMARY = re.compile(r"\s*(?:<details>\s*)?<summary>(?:<\w+>)?([^<]{1,80})")
_UNDERLINE = re.compile(r"(?:={3,}|-{3,})\s*")


def with_headings(lines: Sequence[Line]) -> Iterator[tuple[Line, tuple[str, ...]]]:
    """Each line with the headings above it, outermost first, and then the captions of its list."""
    headings: dict[int, str] = {}  # by level
    captions: dict[int, str] = {}  # by the indent that they hold for, and any deeper one
    has_title = False
    for line, following in zip(lines, [*lines[1:], None]):
        level, heading = _heading(line, following)
        indent, bullet = len(line.text) - len(line.text.lstrip()), BULLET.match(line.text)
        if level:
            headings, captions = {each: text for each, text in headings.items() if each < level}, {}
        elif line.text.strip() and not line.literal:
            captions = {each: text for each, text in captions.items() if each <= indent and (indent or bullet)}
        yield line, (*headings.values(), *captions.values())
        # Whoever hands over a file called "Future work" wants that done.
        if level > 1 or (level and has_title):
            headings[level] = heading[:300]
        elif not (level or line.literal or line.box) and (caption := _caption(bullet[1] if bullet else line.text)):
            captions[indent + 1 if bullet else indent] = caption
        has_title = has_title or bool(level)


def _heading(line: Line, following: Line | None) -> tuple[int, str]:
    is_underlined = following and _UNDERLINE.fullmatch(following.text) and line.text[:1].isalpha() and not line.literal
    if following and is_underlined:
        return 1 if following.text[0] == "=" else 2, line.text
    return line.level, line.heading


def _caption(text: str) -> str:
    summary = _SUMMARY.match(text)
    return summary[1] if summary else text if _CAPTION.fullmatch(text) else ""


def ruled_out(lines: Sequence[Line]) -> dict[int, str]:
    """For the number of each box and heading that stands under one such as "Optional": Ralph's word for it."""
    words: dict[str, str] = {}
    found = {}
    for line, headings in with_headings(lines):
        if line.box or line.level:
            words.update((each, scope_words.in_heading(each)) for each in headings if each not in words)
            if word := next(filter(None, map(words.get, headings)), ""):
                found[line.number] = word
    return found


def tag_of(box: re.Match[str], title: str) -> str:
    """Ralph's word for why a box rules itself out. Kiro puts a star after it, or after its number."""
    is_starred = box["star"] or re.match(r"[\d.]+\\?\*\s", box["text"])
    return "optional" if is_starred else scope_words.in_title(title)
