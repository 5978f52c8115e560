"""What has to differ in a slot for a command to use the slot's code, and to change nothing in the checkout."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from ..model.text import relocated, unique
from ..system import files, processes
from ..system.install import asset
from ..system.paths import encoded, slashed, spellings
from ..system.repository import git_program

# An agent's CLI keeps its sign-in and its settings in such places.
_OF_THE_AGENTS_CLI = re.compile(r"HOME$|CONFIG|CREDENTIALS|^RALPH_")


def slot_environment(checkout: Path, root: Path, folder: Path, for_agent: bool) -> dict[str, str]:
    """`root` is the slot's, and `folder` the workspace in it."""
    moves = spellings(checkout, root)
    env = {
        name: relocated(value, moves)
        for name, value in processes.environment().items()
        if any(old in value for old in moves)
        and name not in ("HOME", "PWD")
        and not (for_agent and _OF_THE_AGENTS_CLI.search(name))
    }
    if for_agent and "PATH" in env:
        env["PATH"] = _joined(env["PATH"], os.environ["PATH"])  # the CLI itself may be installed in the checkout
    if not any(folder.glob("*/pyvenv.cfg")) and (code := _python_code_in(folder)):
        # An editable install in an environment elsewhere leads to the checkout.
        env["PYTHONPATH"] = _joined(env.get("PYTHONPATH", os.environ.get("PYTHONPATH", "")), str(code))
    return env


def without_stash(env: Mapping[str, str], programs: Path, git_folder: Path) -> dict[str, str]:
    """Puts a `git` in front that refuses to use the stash, which all work trees share."""
    if not (programs / "git").exists():
        values = {"GIT": slashed(git_program() or ""), "GIT_FOLDER": slashed(git_folder.resolve())}
        script = re.sub("@([A-Z_]+)@", lambda name: shlex.quote(values[name[1]]), asset("git-without-stash.sh"))
        files.write(programs / "git", encoded(script), 0o700, synced=False)
    return {**env, "PATH": _joined(str(programs), env.get("PATH", os.environ.get("PATH", os.defpath)))}


def _joined(*search_paths: str) -> str:
    return os.pathsep.join(unique(entry for each in search_paths for entry in each.split(os.pathsep) if entry))


def _python_code_in(folder: Path) -> Path | None:
    if any(folder.glob("src/*/__init__.py")):
        return folder / "src"
    if not any((folder / name).exists() for name in ("pyproject.toml", "setup.py")):
        return None
    return folder / "src" if (folder / "src").is_dir() else folder
