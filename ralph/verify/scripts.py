"""What a check's command really runs: the package.json scripts, Makefile rules and script files behind it."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Callable, NamedTuple

from ..system import files
from ..system.paths import slashed
from .conventions import SHELL_SCRIPT

MAKEFILES = ("GNUmakefile", "makefile", "Makefile")

_MOST_SCRIPT_BYTES = 1024 * 1024
_RUNS_PACKAGE_SCRIPT = re.compile(r"\b(?:npm|pnpm|yarn|bun|npm-run-all|run-s|run-p)\b([^&|;\n]*)")
_RUNS_MAKE = re.compile(r"(?:\bmake\b|\$[({]MAKE[)}])([^&|;\n]*)")
_INTERPRETER = (
    r'(?<![\w.])(?:sh|bash|python[\d.]*|py|node|ruby|perl|call|pwsh|powershell|/+c|-[Ff]ile)(?:\.exe)?"?(?=\s)'
)
_RUNS_FILE = re.compile(
    rf"""(?:^[ \t@]*|[;&|(]|(?:{_INTERPRETER}|\b(?:exec|source|include)\b)(?: +-\w+)*|(?<!\S)\. )"""
    r"""[ \t]*['"]?(?:\$\w+/|\$\{\w+\}/|\$\(dirname [^)]*\)"?/)?"""
    # The path is only looked at, and not consumed, since it may be an interpreter's: `.venv/bin/python check.py`.
    r"(?=([\w./-]*[./][\w./-]+))",
    re.MULTILINE,
)
_CHANGES_FOLDER = re.compile(r"(?:\bcd|\s-C|--prefix|--dir)[ =]([\w./-]+)")

_LINTERS = (
    r"tsc|vue-tsc|eslint|biome|oxlint|prettier|standard|xo|ruff|flake8|pylint|black|isort|mypy|pyright|shellcheck|gofmt"
    r"|golangci-lint|staticcheck|rubocop|go (vet|build|fmt)|cargo (clippy|fmt|check|build)"
)
# Programs that look at files and run no test, and those that only lead to other commands.
_STATIC = re.compile(rf"(test|\[|true|false|exit|echo|cd|set|ls|cat|wc|head|tail|e?grep|rg|jq|git|{_LINTERS})(\s|$)")
_LEADS_ON = re.compile(r"(npm|pnpm|yarn|bun) run (lint|typecheck|format|build)\b|make (lint|typecheck|format)$")
# What may stand before a program's name: variables, launchers such as npx, and its folder.
_WRAPPERS = re.compile(r"^([\s@!(]|\w+=\S* |npx |(uv|poetry) run |\S*python3? -m |\S*/(?=[\w-]+(\s|$)))+")


class Expansion(NamedTuple):
    text: str  # the commands, and every line that they lead to
    files: dict[str, str]  # the text of each script file and Makefile on the way, by its path


def expand_command(folder: Path, command: str) -> str:
    """Returns the command, and every line that it leads to in this folder as it is now."""
    return expand([command], lambda path: read_script(folder / path)).text


def expand(commands: Iterable[str], read: Callable[[str], str]) -> Expansion:
    """Follows the commands through scripts and rules. `read` gives the text at a path, or "" if there is none."""
    pending = [("", command) for command in commands]
    seen, scripts = set(pending), {}
    for start, text in pending:
        entered = (posixpath.normpath(f"{start or '.'}/{to}") for to in folders_entered(text))
        for folder in {start, *entered}:
            named, lines = _expand_once(text, folder, read)
            scripts.update(named)
            new = {(folder, line) for line in lines} - seen
            seen |= new
            pending += sorted(new)
    return Expansion("\n".join(text for _, text in pending), scripts)


def _expand_once(text: str, folder: str, read: Callable[[str], str]) -> tuple[dict[str, str], list[str]]:
    """Returns the files that this text runs in that folder, and the commands that it leads to."""

    def inside(name: str) -> str:
        path = posixpath.normpath(posixpath.join(folder, name))
        return "" if path.startswith(("/", "..")) else path

    paths = map(inside, _RUNS_FILE.findall(slashed(text)))
    named = {path: script for path in paths if path and (script := read(path))}
    # A program such as .venv/bin/python has a name like a script's.
    lines = [script for path, script in named.items() if is_shell_or_make(path) and "\0" not in script]
    if _RUNS_PACKAGE_SCRIPT.search(text) and inside("package.json"):
        scripts = package_scripts(read(inside("package.json")))
        lines += [scripts[name] for name in package_scripts_run([text], scripts)]
    for path in filter(None, map(inside, MAKEFILES if _RUNS_MAKE.search(text) else ())):
        if makefile := read(path):
            named[path] = makefile
            lines += ["\n".join(rule[1:]) for rule in _make_rules_run([text], makefile).values()]
            lines += re.findall(r"^-?include .*", makefile, re.MULTILINE)
    return named, lines


def is_shell_or_make(path: str) -> bool:
    return bool(SHELL_SCRIPT.search(path)) or path.endswith(".mk")


def folders_entered(commands: str) -> list[str]:
    return _CHANGES_FOLDER.findall(slashed(commands))


def read_script(path: Path) -> str:
    """Returns the file's text, or "" if it is missing or too large to be a script."""
    try:
        is_script = path.is_file() and path.stat().st_size <= _MOST_SCRIPT_BYTES
        return path.read_text("utf-8-sig", "replace") if is_script else ""
    except OSError:  # a word of a command that only looks like a path
        return ""


def package_scripts(text: str) -> dict[str, str]:
    """Returns the scripts of a package.json by name, leaving out the placeholder of `npm init`."""
    package = files.json_or_none(text.removeprefix("\ufeff"))
    scripts = package.get("scripts") if isinstance(package, dict) else None
    stated = scripts.items() if isinstance(scripts, dict) else ()
    return {name: str(script) for name, script in stated if "no test specified" not in str(script)}


def package_scripts_run(commands: Iterable[str], scripts: Mapping[str, str]) -> list[str]:
    """Returns the names of the scripts that the commands run, directly or through others."""
    found: list[str] = []
    pending = list(commands)
    for command in pending:
        words = (word.strip("'\"") for call in _RUNS_PACKAGE_SCRIPT.findall(command) for word in call.split())
        for word in ("test" if word == "t" else word for word in words):
            for key in (key for key in scripts if key in (f"pre{word}", f"post{word}") or fnmatchcase(key, word)):
                if key not in found:
                    found.append(key)
                    pending.append(scripts[key])
    return found


def make_recipe(makefile: str, target: str) -> list[str]:
    """Returns the lines of a target's rule, or none if there is no such rule."""
    rule = rf"^(?:[\w.-]+ +)*{re.escape(target)}(?: +[\w.-]+)* *:(?!=).*(?:\r?\n\t.*)*"
    return [line.strip() for found in re.findall(rule, makefile, re.MULTILINE) for line in found.splitlines()]


def _make_rules_run(commands: Iterable[str], makefile: str) -> dict[str, list[str]]:
    """Returns the rules that the commands run, with their prerequisites, by target."""
    found: dict[str, list[str]] = {}
    pending = [word for command in commands for call in _RUNS_MAKE.findall(command) for word in call.split()]
    for target in pending:
        if target not in found and (rule := make_recipe(makefile, target)):
            found[target] = rule
            pending += rule[0].partition(":")[2].split()
            pending += " ".join(_RUNS_MAKE.findall("\n".join(rule))).split()
    return found


def runs_no_tests(commands: str) -> bool:
    """Says whether the commands only look at files, as a linter or `grep` does."""
    return all(_STATIC.match(call) or _LEADS_ON.match(call) for call in _calls(commands))


def linters_in(commands: str) -> set[str]:
    return {found[1] for call in _calls(commands) if (found := re.match(rf"({_LINTERS})(?! format)(\s|$)", call))}


def _calls(commands: str) -> list[str]:
    """Splits shell text into simple commands, each of which begins with its program's name."""
    unquoted = re.sub(r"""'[^']*'|"[^"$`]*"|\d?>&\d""", "", commands)
    return [call for each in re.split(r"[;&|\n`]|\$\(", unquoted) if (call := _WRAPPERS.sub("", each).strip())]
