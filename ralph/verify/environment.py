"""The project's own programs, which come before the machine's for checks and for the commands that an agent runs."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from ..system.host import programs
from ..system.install import OUTSIDE_VIRTUALENV

_VIRTUALENVS = (".venv", "venv", "env", ".env", OUTSIDE_VIRTUALENV)


def virtualenv_in(folder: Path) -> str:
    """Its name, or nothing."""
    return next((name for name in _VIRTUALENVS if os.path.isfile(folder / name / "pyvenv.cfg")), "")


def program_folders(folder: Path) -> list[str]:
    virtualenv = virtualenv_in(folder)
    folders = [folder / virtualenv / programs.VIRTUALENV_FOLDER] if virtualenv else []
    # Also where there is none yet: the agent may be about to run `npm install`.
    if os.path.isfile(folder / "package.json") or os.path.isdir(folder / "node_modules"):
        folders.append(folder / "node_modules/.bin")
    return [str(each) for each in folders if os.pathsep not in str(each)]


def project_environment(folder: Path, of_workspace: Mapping[str, str]) -> dict[str, str]:
    """What the workspace sets, with the project's programs on top."""
    env = {"RALPH_SLOT": "0", **of_workspace}
    env["PATH"] = os.pathsep.join([*program_folders(folder), env.get("PATH", os.environ.get("PATH", os.defpath))])
    if virtualenv := virtualenv_in(folder):
        env["VIRTUAL_ENV"] = str(folder / virtualenv)
    return env


def users_program(name: str, folder: Path) -> str:
    """What to call so as to get the user's own program, even if the project has one of the same name."""
    if os.path.dirname(name) or not programs.find(name, os.pathsep.join(program_folders(folder))):
        return name
    return programs.find(name) or name
