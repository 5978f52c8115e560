"""What Ralph holds against a piece of work, and whether its author has declared that."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable
from typing import NamedTuple

from ..text import one_line
from .results import is_group, short_name

# In a commit's message, this declares a change to tests to `ralph verify`.
DECLARING_TRAILER = "Test-Change"


class Objection(NamedTuple):
    path: str
    deed: str
    tests: tuple[str, ...] = ()  # that it concerns, where a runner has named them
    other_paths: tuple[str, ...] = ()  # edited files that may be the cause instead
    detail: str = ""  # for the agent: what the old test printed

    def __str__(self) -> str:
        return f"{one_line(self.path, 1000)}: {self.deed}"


def is_declared(objection: Objection, declared: Iterable[str]) -> bool:
    """By a file that is to blame, or by each of its tests."""
    said = "\n".join(declared)
    if any(_names_file(said, path) for path in (objection.path, *objection.other_paths)):
        return True
    return bool(objection.tests) and all(_names_test(said, test) for test in objection.tests)


def _names_file(said: str, file: str) -> bool:
    """By its name, with as much of its path as the agent cares to give."""
    name, path = re.escape(posixpath.basename(file)), f"/{file}"
    spellings = rf"{re.escape(file)}|(?:[\w./-]*/)?{name}"
    mentions = re.findall(rf"(?<![\w./-])(?:{spellings})(?![\w-]|\.\w|::)", said)
    return any(path.endswith(f"/{each.removeprefix('./')}") or each.endswith(path) for each in mentions)


def _names_test(said: str, test: str) -> bool:
    if is_group(test):
        return _names_file(said, test)
    name = short_name(test)
    return any(re.search(rf"(?<!\w){re.escape(each)}(?!\w)", said) for each in {name, name.partition("/")[0]} if each)


def for_protected(paths: Iterable[str]) -> list[Objection]:
    return [Objection(path, "this path is protected, so the change was undone") for path in paths]
