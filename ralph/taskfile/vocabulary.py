"""The words with which task files of any format give states and priorities, and rule work out."""

from __future__ import annotations

import re
from collections.abc import Sequence

# What a done marker can say. `skipped` and `held` are neither done nor to be worked.
_STATES = {
    "done": "done complete completed passed passing finished closed true yes",
    "open": "todo open pending notstarted inprogress started doing backlog partial new ready planned failed failing"
    " incomplete notdone false no wip hooked",
    "skipped": "cancelled canceled skipped skip wontdo wontfix obsolete dropped deferred postponed optional future"
    " outofscope pinned",
    "held": "blocked onhold paused unapproved",
}
_STATE_OF = {word: state for state, words in _STATES.items() for word in words.split()}
_PRIORITY_WORDS = {"critical": 0, "urgent": 0, "highest": 0, "high": 1, "medium": 2, "normal": 2, "low": 3, "lowest": 4}

# The phrases that rule work out, by the word that Ralph reports.
_HOLDS = {
    "optional": r"optional|stretch|bonus|nice.to.haves?",
    "future": r"future|someday|icebox|post.mvp",
    "out of scope": r"(?:what.s |what is )?out.of.scope|not.in.scope|non.goals?|not planned|won.?t (?:do|have|fix)",
    "deferred": r"deferred|postponed",
}
_KIND_OF_WORK = r"(?: (?:task|item|work|goal|step|idea|plan|extra|feature|enhancement|improvement|consideration)s?)?"
_ANY_HOLD = re.compile(rf"\b(?:{'|'.join(_HOLDS.values())})\b", re.IGNORECASE)
_HEADING_PARTS = re.compile(r"[()\[\]:/|,\u2013\u2014]|\s-\s")
_TAGS = (
    re.compile(r"^(?:\[\w{1,8}\] )*[*_]*[(\[]?([\w -]{1,40})[*_]*[)\]:]"),  # "(Optional) Add it", "Optional: add it"
    re.compile(r"(?<!field )(?<!` )[(\[]([\w -]{1,40}?)(?:(?:[,:]| [-\u2013\u2014])[^()]*)?[)\]][*_.\s]*(?=$|\()"),
    re.compile(r" [-\u2013\u2014] ([\w -]{1,40})$"),
)
_DEFERRED = re.compile(r"\bDEFERRED\b|[(\[]\W{0,8}(?i:deferred)\b")


def normalise(word: object) -> str:
    """Letter case, spaces, dashes and decoration make no difference to a key or a status."""
    return re.sub(r"[\W_]", "", str(word)[:60].lower())


def state_of(word: object) -> str | None:
    return _STATE_OF.get(normalise(word))


def done_word(words: Sequence[str], like: str) -> str:
    """Returns the file's own word for done, else "done" in the letter case of the word that it replaces."""
    for word in words:
        if word.isalpha() and normalise(word) not in ("true", "yes"):
            return word
    if like.isupper():
        return "DONE"
    return "Done" if like[:1].isupper() else "done"


def priority_of(value: object) -> float | None:
    text = str(value).strip().lower()
    if number := re.match(r"p?\s?(-?\d{1,12}(\.\d+)?)(?![\d,])", text):
        return float(number[1]) if number[2] else int(number[1])
    return next((_PRIORITY_WORDS[word] for word in re.findall("[a-z]+", text[:40]) if word in _PRIORITY_WORDS), None)


def is_model_name(text: str) -> bool:
    """A model's name becomes an argument of the agent's CLI, so it must not look like an option."""
    return bool(re.fullmatch(r"[A-Za-z0-9][\w.:/@+\[\]-]{0,200}", text, re.ASCII))


def mentions_a_hold(text: str) -> bool:
    return bool(_ANY_HOLD.search(text))


def hold_in_heading(heading: str) -> str:
    """Returns why the tasks under a heading such as "Future work" are not worked, or nothing if they are."""
    return _first_hold(_HEADING_PARTS.split(heading[:300])) if mentions_a_hold(heading) else ""


def hold_in_title(title: str) -> str:
    """Returns why a task is not worked. Only a tag counts, as "Add optional parameters" is work like any other."""
    if not mentions_a_hold(title):
        return ""
    ends = title if len(title) < 600 else f"{title[:300]} {title[-300:]}"
    hold = _first_hold([tag for place in _TAGS for tag in place.findall(ends)])
    return hold or ("deferred" if _DEFERRED.search(title) else "")


def _first_hold(phrases: list[str]) -> str:
    for phrase in phrases:
        plain = " ".join(re.findall(r"[^\W\d_]+", phrase.lower()))
        for word, pattern in _HOLDS.items():
            if re.fullmatch(f"(?:{pattern}){_KIND_OF_WORK}", plain):
                return word
    return ""
