"""What a check runs besides its own command: package.json scripts, Makefile rules and script files."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Callable, NamedTuple

from ..system import files
from ..system.paths import slashed
from .conventions import SHELL_ENDINGS

MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
# What stands before the name of a script, which it runs.
INTERPRETER = (
    r'(?<![\w.])(?:sh|bash|python[\d.]*|py|node|ruby|perl|call|pwsh|powershell|/+c|-[Ff]ile)(?:\.exe)?"?(?=\s)'
)
# It only looks ahead, since the path may be an interpreter's, as in `.venv/bin/python check.py`.
SCRIPT_PATH = r"(?=([\w./-]*[./][\w./-]+))"

_MOST_SCRIPT_BYTES = 1024 * 1024
_RUNS_PACKAGE_SCRIPT = re.compile(r"\b(?:npm|pnpm|yarn|bun|npm-run-all|run-s|run-p)\b([^&|;\n]*)")
_RUNS_MAKE = re.compile(r"(?:\bmake\b|\$[({]MAKE[)}])([^&|;\n]*)")
_RUNS_FILE = re.compile(
    rf"""(?:^[ \t@]*|[;&|(]|(?:{INTERPRETER}|\b(?:exec|source|include)\b)(?: +-\w+)*|(?<!\S)\. )"""
    r"""[ \t]*['"]?(?:\$\w+/|\$\{\w+\}/|\$\(dirname [^)]*\)"?/)?""" + SCRIPT_PATH,
    re.MULTILINE,
)
_CHANGES_FOLDER = re.compile(r"(?:\bcd|\s-C|--prefix|--dir)[ =]([\w./-]+)")
_SHELL_LIKE = re.compile(rf"(^|/)[^./]+$|\.(mk|{SHELL_ENDINGS})$")


def read_script(path: Path) -> str:
    """Empty for anything that cannot be one."""
    try:
        is_script = path.is_file() and path.stat().st_size <= _MOST_SCRIPT_BYTES
        return path.read_text("utf-8-sig", "replace") if is_script else ""
    except OSError:  # a word of a command that only looks like a path
        return ""


def package_scripts(text: str) -> dict[str, str]:
    """Without the placeholder of `npm init`."""
    package = files.json_or_none(text.removeprefix("\ufeff"))
    scripts = package.get("scripts") if isinstance(package, dict) else None
    stated = scripts.items() if isinstance(scripts, dict) else ()
    return {name: str(script) for name, script in stated if "no test specified" not in str(script)}


def package_scripts_run(commands: Iterable[str], scripts: Mapping[str, str]) -> list[str]:
    """The names of those that the commands run, directly or through others."""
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
    """The lines of a target's rule."""
    rule = rf"^(?:[\w.-]+ +)*{re.escape(target)}(?: +[\w.-]+)* *:(?!=).*(?:\r?\n\t.*)*"
    return [line.strip() for found in re.findall(rule, makefile, re.MULTILINE) for line in found.splitlines()]


def make_rules_run(commands: Iterable[str], makefile: str) -> dict[str, list[str]]:
    """The rules that the commands run, with their prerequisites, by target."""
    found: dict[str, list[str]] = {}
    pending = [word for command in commands for call in _RUNS_MAKE.findall(command) for word in call.split()]
    for target in pending:
        if target not in found and (rule := make_recipe(makefile, target)):
            found[target] = rule
            pending += rule[0].partition(":")[2].split()
            pending += " ".join(_RUNS_MAKE.findall("\n".join(rule))).split()
    return found


class Reach(NamedTuple):
    text: str  # the commands, and every line that they lead to
    files: dict[str, str]  # by path: the script files among those, and each Makefile


def reach(commands: Iterable[str], read: Callable[[str], str]) -> Reach:
    """`read` gives the text at a path from the workspace, or nothing."""
    pending = [("", command) for command in commands]
    seen, scripts = set(pending), {}
    for start, text in pending:
        entered = folders_entered(text)
        for folder in {start, *(posixpath.normpath(f"{start or '.'}/{to}") for to in entered)}:
            named, lines = _one_step(text, folder, read)
            scripts.update(named)
            arrived = {(folder, line) for line in lines} - seen
            seen |= arrived
            pending += sorted(arrived)
    return Reach("\n".join(text for _, text in pending), scripts)


def folders_entered(commands: str) -> list[str]:
    return _CHANGES_FOLDER.findall(slashed(commands))


def _one_step(text: str, folder: str, read: Callable[[str], str]) -> tuple[dict[str, str], list[str]]:
    """The files that this text runs in that folder, and the commands that it leads to."""

    def inside(name: str) -> str:
        path = posixpath.normpath(posixpath.join(folder, name))
        return "" if path.startswith(("/", "..")) else path

    paths = map(inside, _RUNS_FILE.findall(slashed(text)))
    named = {path: script for path in paths if path and (script := read(path))}
    # A program such as .venv/bin/python has a name like a script's.
    lines = [script for path, script in named.items() if _SHELL_LIKE.search(path) and "\0" not in script]
    if _RUNS_PACKAGE_SCRIPT.search(text) and inside("package.json"):
        scripts = package_scripts(read(inside("package.json")))
        lines += [scripts[name] for name in package_scripts_run([text], scripts)]
    for path in filter(None, map(inside, MAKEFILES if _RUNS_MAKE.search(text) else ())):
        if makefile := read(path):
            named[path] = makefile
            lines += ["\n".join(rule[1:]) for rule in make_rules_run([text], makefile).values()]
            lines += re.findall(r"^-?include .*", makefile, re.MULTILINE)
    return named, lines


def expand_command(folder: Path, command: str) -> str:
    """The command, and every line that it leads to in this folder as it is now."""
    return reach([command], lambda path: read_script(folder / path)).text
