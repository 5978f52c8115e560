"""The project's own programs, which come before the machine's for checks and for the commands that an agent runs."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path

from ..system.host import programs
from ..system.install import OUTSIDE_VIRTUALENV
from .scripts import read_script

_VIRTUALENVS = (".venv", "venv", "env", ".env", OUTSIDE_VIRTUALENV)
_NOT_FOUND = re.compile(
    r"^(?:\S*(?:sh(?:\.exe)?|make(?:\[\d+\])?|env)|\S+\.sh|Makefile):"
    r"(?: line)?(?: \d+:)?(?: exec:)? ['‘]?([\w.+-]+)['’]?: "  # noqa: RUF001
    r"(?:(?:[cC]ommand )?not found|No such file or directory)",
    re.MULTILINE,
)
_NOT_FOUND_BY_CMD = re.compile(r"'([\w.+-]+)[^'\n]*' (?:is not recognized )?as an internal or external command")
_MANIFESTS = ("package.json", "pyproject.toml", "setup.cfg", "setup.py", "requirements.txt", "requirements-dev.txt")
_PACKAGES = {"tsc": "typescript", "py.test": "pytest"}


def virtualenv_in(folder: Path) -> str:
    """Returns the name of the folder's virtualenv, or nothing."""
    return next((name for name in _VIRTUALENVS if os.path.isfile(folder / name / "pyvenv.cfg")), "")


def program_folders(folder: Path) -> list[str]:
    virtualenv = virtualenv_in(folder)
    folders = [folder / virtualenv / programs.VIRTUALENV_FOLDER] if virtualenv else []
    # The folder need not exist yet, since the agent may be about to run `npm install`.
    if os.path.isfile(folder / "package.json") or os.path.isdir(folder / "node_modules"):
        folders.append(folder / "node_modules/.bin")
    return [str(each) for each in folders if os.pathsep not in str(each)]


def project_environment(folder: Path, of_workspace: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables that the workspace sets, with the project's programs on top."""
    env = {"RALPH_SLOT": "0", **of_workspace}
    env["PATH"] = os.pathsep.join([*program_folders(folder), env.get("PATH", os.environ.get("PATH", os.defpath))])
    if virtualenv := virtualenv_in(folder):
        env["VIRTUAL_ENV"] = str(folder / virtualenv)
    return env


def users_program(name: str, folder: Path) -> str:
    """Returns what to call so as to get the user's own program, even if the project has one of the same name."""
    if os.path.dirname(name) or not programs.find(name, os.pathsep.join(program_folders(folder))):
        return name
    return programs.find(name) or name


def missing_program(output: str, folder: Path, commands: str) -> str:
    """Returns the program that a failed check did not find, if the machine lacks it and the project does not bring it.

    `commands` is all that the check ran before the task, so a name that the agent mistyped is not in it.
    """
    manifests = "\n".join(read_script(folder / name) for name in _MANIFESTS)
    for name in (*_NOT_FOUND.findall(output), *_NOT_FOUND_BY_CMD.findall(output)):
        is_called = re.search(rf"(?<![\w./-]){re.escape(name)}(?![\w./-])", commands)
        package = re.escape(_PACKAGES.get(name, name))
        is_dependency = re.search(rf"""(^\s*|["'/]){package}("\s*:|[\"',=<>~\[]| [=<>~]|$)""", manifests, re.MULTILINE)
        if is_called and not is_dependency and not programs.find(name, project_environment(folder, {})["PATH"]):
            return str(name)
    return ""
