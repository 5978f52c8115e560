"""Files that hold both code and tests, or both a project's settings and those of its tests.

Each function takes two versions of a file, and returns the first with the tests' part of the second.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from ..system import files
from .scripts import package_scripts, package_scripts_run

_RUNNER_KEYS = (
    "jest",
    "mocha",
    "ava",
    "tap",
    "c8",
    "nyc",
    "eslintConfig",
    "eslintIgnore",
    "standard",
    "xo",
    "prettier",
)
_TEST_SECTION = re.compile(
    r"\[+\s*(tool[.:](pytest|tox|coverage|ruff|mypy|pyright|pylint|black|isort)|coverage:|tox:|testenv|mypy|flake8)"
)
_SECTION_START = re.compile(r"^(?=\[+[\w.:\"' -]+\]+[ \t]*(?:#.*)?\r?$)", re.MULTILINE)
_RUST_TESTS = re.compile(r"^#\[(cfg\((all\()?test\b.*\)|(\w+::)?test\b.*)\]", re.MULTILINE)
_NO_TESTS = re.compile(r"^[ \t]*(?:test|doctest|autotests)\s*=\s*false", re.MULTILINE)
_VITE_TESTS = re.compile(r"\btest\s*:\s*(?=\{)")
# Strings, characters and comments may hold a brace that closes nothing.
_RUST_TOKEN = re.compile(r"""\br(#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'|//[^\n]*|/\*.*?\*/|[{};]""", re.DOTALL)
_SCRIPT_TOKEN = re.compile(r"""(["'`])(?:\\.|(?!\1)[^\\])*\1|//[^\n]*|/\*.*?\*/|[{}]""", re.DOTALL)


def package_json(code: str, tests: str, commands: Sequence[str]) -> str:
    """The scripts that the commands run, and the settings of test runners and linters. A script that is new stays."""
    package, other = (files.json_or_none(text.removeprefix("\ufeff")) for text in (code, tests))
    if not (isinstance(package, dict) and isinstance(other, dict)):
        return code
    ours, theirs = package_scripts(code), package_scripts(tests)
    around = {f"{when}{key}": "" for key in theirs for when in ("pre", "post")}
    scripts: dict[str, Any] = dict(ours)
    for key in package_scripts_run(commands, {**around, **theirs}):
        scripts[key] = theirs.get(key)
    spliced = {**package, **{key: other.get(key) for key in _RUNNER_KEYS}}
    if _without_nulls(scripts) != ours:
        spliced["scripts"] = _without_nulls(scripts)
    return code if _without_nulls(spliced) == _without_nulls(package) else json.dumps(_without_nulls(spliced), indent=2)


def _without_nulls(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def sections(code: str, tests: str) -> str:
    """pyproject.toml or setup.cfg."""
    ours, theirs = (_SECTION_START.split(text) for text in (code, tests))
    wanted = [section.strip() for section in theirs if _TEST_SECTION.match(section)]
    if wanted == [section.strip() for section in ours if _TEST_SECTION.match(section)]:
        return code
    return "\n".join(["".join(section for section in ours if not _TEST_SECTION.match(section)), *wanted, ""])


def rust(code: str, tests: str) -> str:
    """Whatever stands at the margin under #[cfg(test)] or #[test]."""
    ours, theirs = (list(_blocks(text, _RUST_TESTS, _RUST_TOKEN)) for text in (code, tests))
    if ours == theirs:
        return code
    for block in ours:
        code = code.replace(block, "", 1)
    return "\n".join([code, *theirs, ""])


def cargo_manifest(code: str, tests: str) -> str:
    """A line that switches tests off stays only if the other version has as many."""
    return _NO_TESTS.sub("", code) if len(_NO_TESTS.findall(code)) > len(_NO_TESTS.findall(tests)) else code


def vite_config(code: str, tests: str) -> str:
    """Its `test` block."""
    ours, theirs = (next(_blocks(text, _VITE_TESTS, _SCRIPT_TOKEN), "") for text in (code, tests))
    return code.replace(ours, theirs or "test: {}", 1) if ours else code


def _blocks(text: str, opening: re.Pattern[str], tokens: re.Pattern[str]) -> Iterator[str]:
    """From each opening to its closing brace, or to a semicolon that comes before any brace."""
    position = 0
    while start := opening.search(text, position):
        depth, position = 0, len(text)
        for token in tokens.finditer(text, start.end()):
            depth += {"{": 1, "}": -1}.get(token[0], 0)
            if depth <= 0 and token[0] in ("}", ";"):
                position = token.end()
                break
        yield text[start.start() : position]
