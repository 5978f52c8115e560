"""What has to differ in a slot for a command to use the slot's code, and to change nothing in the checkout."""

from __future__ import annotations

import itertools
import os
import re
from pathlib import Path

from ..system import shell
from ..system.host import programs
from ..system.install import OUTSIDE_VIRTUALENV
from ..system.paths import relative_path, spellings
from ..text import relocated, unique
from .virtualenv import outer_programs

# An agent's CLI keeps its sign-in and its settings in such places.
_OF_THE_AGENTS_CLI = re.compile(r"HOME$|CONFIG|CREDENTIALS|^RALPH_")


def slot_environment(checkout: Path, root: Path, folder: Path, for_agent: bool) -> dict[str, str]:
    """`root` is the slot's, and `folder` the workspace in it."""
    moves = spellings(checkout, root)
    env = {
        name: relocated(value, moves)
        for name, value in shell.environment().items()
        if any(old in value for old in moves)
        and name not in ("HOME", "PWD")
        and not (for_agent and _OF_THE_AGENTS_CLI.search(name))
    }
    if outer := outer_programs(folder):
        stand_in = str(folder / OUTSIDE_VIRTUALENV / programs.VIRTUALENV_FOLDER)
        env["PATH"] = _joined(stand_in, outer, env.get("PATH", os.environ.get("PATH", os.defpath)))
    if not any(folder.glob("*/pyvenv.cfg")) and (code := _python_code_in(folder)):
        # An editable install in an environment elsewhere leads to the checkout.
        env["PYTHONPATH"] = _joined(env.get("PYTHONPATH", os.environ.get("PYTHONPATH", "")), str(code))
    # Slots must not share one, whatever the user's settings say.
    env["CARGO_TARGET_DIR"] = env["CARGO_BUILD_BUILD_DIR"] = str(root / cargo_target(root, folder))
    return env


def cargo_target(root: Path, folder: Path) -> str:
    """From `root`: the folder beside the outermost manifest."""
    manifests = itertools.chain(root.glob("Cargo.toml"), folder.glob("Cargo.toml"), folder.glob("*/Cargo.toml"))
    return relative_path(next(manifests, folder / "Cargo.toml").with_name("target"), root) + "/"


def _joined(*search_paths: str) -> str:
    return os.pathsep.join(unique(entry for each in search_paths for entry in each.split(os.pathsep) if entry))


def _python_code_in(folder: Path) -> Path | None:
    if any(folder.glob("src/*/__init__.py")):
        return folder / "src"
    if not any((folder / name).exists() for name in ("pyproject.toml", "setup.py")):
        return None
    return folder / "src" if (folder / "src").is_dir() else folder
