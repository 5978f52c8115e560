"""Files that hold both code and tests, or both a project's settings and those of its tests.

A *splice* takes two versions of such a file, and returns the first with the tests' part of the second.
"""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Iterator
from functools import partial
from typing import Any, Callable

from ..system import files
from .scripts import package_scripts, package_scripts_run

Splice = Callable[[str, str], str]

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


def splice_for(path: str, commands: str) -> Splice | None:
    """Returns None for a file that does not mix the two. `commands` is all that the checks run."""
    name = posixpath.basename(path)
    if name == "package.json":
        return partial(_package_json, commands=commands)
    if name in ("pyproject.toml", "setup.cfg"):
        return _python_settings
    if name == "Cargo.toml":
        return _cargo_manifest
    if name.startswith("vite.config."):
        return _vite_config
    return _rust if name.endswith(".rs") else None


def _package_json(code: str, tests: str, commands: str) -> str:
    """Swaps the scripts that the commands run, and the settings of test runners and linters. A new script stays."""
    package, other = (files.json_or_none(text.removeprefix("\ufeff")) for text in (code, tests))
    if not (isinstance(package, dict) and isinstance(other, dict)):
        return code
    ours, theirs = package_scripts(code), package_scripts(tests)
    hooks = {f"{when}{key}": "" for key in theirs for when in ("pre", "post")}
    scripts: dict[str, Any] = dict(ours)
    for key in package_scripts_run([commands], {**hooks, **theirs}):
        scripts[key] = theirs.get(key)
    spliced = {**package, **{key: other.get(key) for key in _RUNNER_KEYS}}
    if _without_nulls(scripts) != ours:
        spliced["scripts"] = _without_nulls(scripts)
    return code if _without_nulls(spliced) == _without_nulls(package) else json.dumps(_without_nulls(spliced), indent=2)


def _without_nulls(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _python_settings(code: str, tests: str) -> str:
    """Swaps the sections for test runners and linters."""
    ours, theirs = (_SECTION_START.split(text) for text in (code, tests))
    wanted = [section.strip() for section in theirs if _TEST_SECTION.match(section)]
    if wanted == [section.strip() for section in ours if _TEST_SECTION.match(section)]:
        return code
    return "\n".join(["".join(section for section in ours if not _TEST_SECTION.match(section)), *wanted, ""])


def _rust(code: str, tests: str) -> str:
    """Swaps whatever stands at the margin under #[cfg(test)] or #[test]."""
    ours, theirs = (list(_blocks(text, _RUST_TESTS, _RUST_TOKEN)) for text in (code, tests))
    if ours == theirs:
        return code
    for block in ours:
        code = code.replace(block, "", 1)
    return "\n".join([code, *theirs, ""])


def _cargo_manifest(code: str, tests: str) -> str:
    """Drops the lines that switch tests off, unless the other version has as many."""
    return _NO_TESTS.sub("", code) if len(_NO_TESTS.findall(code)) > len(_NO_TESTS.findall(tests)) else code


def _vite_config(code: str, tests: str) -> str:
    """Swaps the `test` block."""
    ours, theirs = (next(_blocks(text, _VITE_TESTS, _SCRIPT_TOKEN), "") for text in (code, tests))
    return code.replace(ours, theirs or "test: {}", 1) if ours else code


def _blocks(text: str, opening: re.Pattern[str], tokens: re.Pattern[str]) -> Iterator[str]:
    """Yields the text from each opening to its closing brace, or to a semicolon that comes before any brace."""
    position = 0
    while start := opening.search(text, position):
        depth, position = 0, len(text)
        for token in tokens.finditer(text, start.end()):
            depth += {"{": 1, "}": -1}.get(token[0], 0)
            if depth <= 0 and token[0] in ("}", ";"):
                position = token.end()
                break
        yield text[start.start() : position]
