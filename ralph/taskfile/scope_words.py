"""The words with which a heading or a title rules work out."""

from __future__ import annotations

import re
from typing import NamedTuple


class _Wording(NamedTuple):
    phrases: str  # that rule work out wherever they end a part of a heading
    words: str  # that do so only alone, because "Bonus calculation" is a feature


_KIND_OF_WORK = r"(?:task|item|work|goal|step|idea|plan|extra|feature|enhancement|improvement|consideration|polish)s?"
# By the word that Ralph uses for it.
_WORDINGS = {
    "optional": _Wording(rf"nice.to.haves?|(?:optional|stretch|bonus) {_KIND_OF_WORK}", "optional|stretch|bonus"),
    "future": _Wording(rf"post.mvp|for the future|future {_KIND_OF_WORK}", "future|someday|icebox"),
    "out of scope": _Wording(r"out.of.scope|not.in.scope|non.goals?", r"not (?:planned|doing)|won.?t (?:do|have|fix)"),
    "deferred": _Wording(rf"deferred {_KIND_OF_WORK}", r"(?:deferred|postponed)(?: (?:to|until|for) [\w .]{1,30})?"),
}
# "Optional integrations" is a list of extras, but "Optional parameters" is a thing to build.
_EXTRAS = re.compile(r"(optional|future) (?!param|arg|field|chain|type|dep|flag|prop|value|date|event|pay|proof|of )")
_PARTS = re.compile(r"[()\[\]:/|,\u2013\u2014]|\s-\s")
_DECORATION = re.compile(r"^[\W\d_]+|[\W_]+$")

# Where a title has a tag. What follows a comma, a colon or a dash in the brackets is the reason.
_BRACKETS = r"[(\[]([^()\[\],:]{1,40}?)(?:(?:[,:]|\s[-\u2013\u2014])[^()]*)?[)\]]"
_NOT_AFTER_CODE = r"(?<!field )(?<!parameter )(?<!argument )(?<!` )"
_TAGS = (
    re.compile(rf"^[*_]*{_BRACKETS}"),
    re.compile(r"^([\w *_-]{1,40})(?::|\s[-\u2013\u2014])"),
    re.compile(rf"{_NOT_AFTER_CODE}{_BRACKETS}[*_.\s]*(?=$|[(:\u2013\u2014-])"),
    re.compile(r"\s[-\u2013\u2014]\s([\w *_-]{1,40})$"),
)
_MENTION = re.compile("|".join(way for wording in _WORDINGS.values() for way in wording), re.IGNORECASE)


def in_heading(heading: str) -> str:
    """Ralph's word for why what is below it is not worked. Empty if it is."""
    for part in map(_plain, _PARTS.split(heading)):
        ended = (
            word for word, ways in _WORDINGS.items() if re.search(rf"\b(?:{ways.phrases})(?: {_KIND_OF_WORK})?$", part)
        )
        extras = _EXTRAS.match(part)
        if word := _as_tag(part) or next(ended, "") or (extras[1] if extras else ""):
            return word
    return ""


def in_title(title: str) -> str:
    """Only a tag counts, because "Add optional parameters" is work like any other."""
    ends = title if len(title) < 600 else f"{title[:300]} {title[-300:]}"
    if not _MENTION.search(ends):
        return ""
    without_marks = re.sub(r"^(?:\[(?:P|US\d+)\]\s*)+", "", ends)
    tags = (_plain(tag) for place in _TAGS for tag in place.findall(without_marks))
    return next(filter(None, map(_as_tag, tags)), "")


def _as_tag(text: str) -> str:
    return next((word for word, ways in _WORDINGS.items() if re.fullmatch("|".join(ways), text)), "")


def _plain(text: str) -> str:
    return " ".join(_DECORATION.sub("", text).lower().split())
