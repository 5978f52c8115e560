"""The words that task files use for states and priorities, in either format."""

from __future__ import annotations

import re
from collections.abc import Sequence

# What a done marker can say. `skipped` and `held` are neither done nor to be worked.
_STATES = {
    "done": "done complete completed passed passing finished closed true yes",
    "open": "todo open pending notstarted inprogress started doing backlog partial new ready planned failed failing"
    " incomplete notdone false no wip",
    "skipped": "cancelled canceled skipped skip wontdo wontfix obsolete dropped deferred postponed optional future"
    " outofscope pinned",
    "held": "blocked onhold paused unapproved",
}
_STATE_OF = {word: state for state, words in _STATES.items() for word in words.split()}
_PRIORITY_WORDS = {"critical": 0, "urgent": 0, "highest": 0, "high": 1, "medium": 2, "normal": 2, "low": 3, "lowest": 4}
_DEFERRED = re.compile(r"\bDEFERRED\b|[(\[]\W{0,8}(?i:deferred)\b")


def normalise(word: object) -> str:
    """Letter case, spaces, dashes and decoration make no difference to a key or a status."""
    return re.sub(r"[\W_]", "", str(word)[:60].lower())


def state_of(word: object) -> str | None:
    return _STATE_OF.get(normalise(word))


def is_deferred(title: str) -> bool:
    return bool(_DEFERRED.search(title))


def is_model_name(text: str) -> bool:
    """It becomes an argument of the agent's CLI, so it must not look like an option."""
    return bool(re.fullmatch(r"[A-Za-z0-9][\w.:/@+\[\]-]{0,200}", text, re.ASCII))


def priority_of(value: object) -> float | None:
    text = str(value).strip().lower()
    if number := re.match(r"p?\s?(-?\d{1,12}(\.\d+)?)(?![\d,])", text):
        return float(number[1]) if number[2] else int(number[1])
    return next((_PRIORITY_WORDS[word] for word in re.findall("[a-z]+", text[:40]) if word in _PRIORITY_WORDS), None)


def done_word(words: Sequence[str], like: str) -> str:
    """The file's own word for done, else "done" in the letter case of the word that it replaces."""
    for word in words:
        if word.isalpha() and normalise(word) not in ("true", "yes"):
            return word
    if like.isupper():
        return "DONE"
    return "Done" if like[:1].isupper() else "done"
