"""Telling a program that the machine lacks from one that the task should have brought."""

from __future__ import annotations

import re
from pathlib import Path

from ..system.host import programs
from .environment import project_environment
from .one_check import CheckRun
from .scripts import read_script

_NOT_FOUND = re.compile(
    r"^(?:\S*(?:sh(?:\.exe)?|make(?:\[\d+\])?|env)|\S+\.sh|Makefile):"
    r"(?: line)?(?: \d+:)?(?: exec:)? ['‘]?([\w.+-]+)['’]?: "  # noqa: RUF001
    r"(?:(?:[cC]ommand )?not found|No such file or directory)",
    re.MULTILINE,
)
_NOT_FOUND_BY_CMD = re.compile(r"'([\w.+-]+)[^'\n]*' (?:is not recognized )?as an internal or external command")
_MANIFESTS = ("package.json", "pyproject.toml", "setup.cfg", "setup.py", "requirements.txt", "requirements-dev.txt")
_PACKAGES = {"tsc": "typescript", "py.test": "pytest"}


def missing_program(run: CheckRun, folder: Path, commands: str) -> str:
    """`commands` is all that the check ran before the task, so a name that the agent mistyped is not in it."""
    manifests = "\n".join(read_script(folder / name) for name in _MANIFESTS)
    for name in (*_NOT_FOUND.findall(run.result.output_tail), *_NOT_FOUND_BY_CMD.findall(run.result.output_tail)):
        is_called = re.search(rf"(?<![\w./-]){re.escape(name)}(?![\w./-])", commands)
        package = re.escape(_PACKAGES.get(name, name))
        is_dependency = re.search(rf"""(^\s*|["'/]){package}("\s*:|[\"',=<>~\[]| [=<>~]|$)""", manifests, re.MULTILINE)
        if is_called and not is_dependency and not programs.find(name, project_environment(folder, {})["PATH"]):
            return str(name)
    return ""
