"""JSON with each value's place in the text, so that a tick changes only its own bytes."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..errors import RalphError
from . import vocabulary
from .entries import refusal

# Counted before parsing, because ten megabytes of tiny values would take hundreds once parsed.
_MOST = {"{": 150_000, "[": 150_000, ",": 800_000}
# What people and models put in JSON, by what stands where the parser gives up.
_MISTAKES = {
    r"//|/\*|#": "JSON allows no comments",
    "```": "a Markdown code fence is around it",
    "['\u2018\u2019\u201c\u201d]": "quotes must be straight double ones",
    r"(,\s*)?[\]}]": "a comma too many, or a missing value, before a closing bracket",
}
_SPACE = re.compile(r"[ \t\r\n]*")
_DECODER = json.JSONDecoder()


class Node(NamedTuple):
    """A value, with its key if it is a member of an object, and their offsets in the text."""

    key: str
    key_start: int
    start: int
    end: int
    value: Any


def parse(text: str, name: str) -> Any:
    _check_size(text, name)
    return _decode(text.removeprefix("\ufeff"), name, first_line=1)


def as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def fields_of(value: Any) -> dict[str, Any]:
    """Returns the members of an object by their normalised keys. Any other value has none."""
    return {vocabulary.normalise(key): item for key, item in value.items()} if isinstance(value, dict) else {}


def _check_size(text: str, name: str) -> None:
    if any(text.count(character) > most for character, most in _MOST.items()):
        raise RalphError("too_large", f"{name} is over the limits: it has too many values, or nests too deeply.")


def _decode(text: str, name: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        rest = error.doc[error.pos : error.pos + 200]
        causes = (cause for pattern, cause in _MISTAKES.items() if re.match(pattern, rest))
        cause = next(causes, error.msg.removesuffix(" at"))
        problem = f"not valid JSON at column {error.colno} ({cause}); correct it there"
        raise refusal(name, first_line + error.lineno - 1, problem if text.strip() else "the file is empty") from None
    except (RecursionError, ValueError):
        raise RalphError(
            "too_large", f"{name} is over the limits: it nests too deeply, or has a huge number."
        ) from None


class Document:
    def __init__(self, text: str, name: str) -> None:
        self.text = text
        self.name = name
        self._start = 1 if text.startswith("\ufeff") else 0
        self._counted = (0, 1)

    def root(self) -> Node:
        return Node("", 0, self._skip(self._start), len(self.text), parse(self.text, self.name))

    def lines(self) -> Iterator[Node]:
        """Yields the values of a file that has one on each line."""
        _check_size(self.text, self.name)
        for found in re.compile(r"\S(?:[^\n]*\S)?").finditer(self.text, self._start):
            yield Node("", 0, *found.span(), _decode(found[0], self.name, self.line(found.start())))

    def refusal(self, node: Node, problem: str) -> RalphError:
        return refusal(self.name, self.line(node.start), problem)

    def line(self, offset: int) -> int:
        """Counts on from the previous call, which keeps a pass over the file linear."""
        start, line = self._counted if offset >= self._counted[0] else (0, 1)
        self._counted = offset, line + self.text.count("\n", start, offset)
        return self._counted[1]

    def _skip(self, offset: int) -> int:
        space = _SPACE.match(self.text, offset)
        return space.end() if space else offset

    def children(self, parent: Node) -> Iterator[Node]:
        """Yields the members of an object or a list, with their place in the text."""
        if not isinstance(parent.value, (list, dict)):
            return
        position = self._skip(parent.start + 1)
        while self.text[position] not in "]}":
            key, key_start = "", position
            if isinstance(parent.value, dict):
                key, position = _DECODER.raw_decode(self.text, position)
                position = self._skip(self._skip(position) + 1)
            value, end = _DECODER.raw_decode(self.text, position)
            yield Node(key, key_start, position, end, value)
            position = self._skip(end)
            position = self._skip(position + 1) if self.text[position] == "," else position

    def members(self, parent: Node, unambiguous: tuple[str, ...]) -> dict[str, Node]:
        """Returns an object's members by their normalised keys. A second use of an `unambiguous` key is refused."""
        found: dict[str, Node] = {}
        for node in self.children(parent):
            key = vocabulary.normalise(node.key)
            if key in found and key in unambiguous:
                raise self.refusal(node, f"the key {node.key} appears twice; keep one")
            found[node.key + "\0" if key in found else key] = node
        return found
