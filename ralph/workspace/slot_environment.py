"""What has to differ in a slot for a command to use the slot's code, and to change nothing in the checkout."""

from __future__ import annotations

import itertools
import json
import os
import re
from functools import cache
from pathlib import Path
from subprocess import DEVNULL

from ..errors import JobBlocked
from ..system import files, shell
from ..system.command import Command
from ..system.executor import Executor
from ..system.host import programs
from ..system.install import OUTSIDE_VIRTUALENV, asset
from ..system.paths import decoded, encoded, relative_path, spellings
from ..system.steps import raise_if_interrupted
from ..text import one_line, relocated, unique
from .mirror import Mirror

# An agent's CLI keeps its sign-in and its settings in such places.
_OF_THE_AGENTS_CLI = re.compile(r"HOME$|CONFIG|CREDENTIALS|^RALPH_")
_PROGRAMS_NOTE = "outer-programs"
_OF_EDITABLE_INSTALLS = ("*.pth", "*.egg-link", "_*.py")


def slot_environment(checkout: Path, root: Path, folder: Path, for_agent: bool) -> dict[str, str]:
    """Returns the variables that lead into the slot at `root`, whose workspace is `folder`, and not the checkout."""
    moves = spellings(checkout, root)
    env = {
        name: relocated(value, moves)
        for name, value in shell.environment().items()
        if any(old in value for old in moves)
        and name not in ("HOME", "PWD")
        and not (for_agent and _OF_THE_AGENTS_CLI.search(name))
    }
    if outer := _outer_programs(folder):
        stand_in = str(folder / OUTSIDE_VIRTUALENV / programs.VIRTUALENV_FOLDER)
        env["PATH"] = _joined(stand_in, outer, env.get("PATH", os.environ.get("PATH", os.defpath)))
    if not any(folder.glob("*/pyvenv.cfg")) and (code := _python_code_in(folder)):
        # An editable install in an environment elsewhere leads to the checkout.
        env["PYTHONPATH"] = _joined(env.get("PYTHONPATH", os.environ.get("PYTHONPATH", "")), str(code))
    # Slots must not share one, whatever the user's settings say.
    env["CARGO_TARGET_DIR"] = env["CARGO_BUILD_BUILD_DIR"] = str(root / cargo_target(root, folder))
    return env


def cargo_target(root: Path, folder: Path) -> str:
    """The path from `root` of Cargo's target folder, which is beside the outermost manifest."""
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


async def stand_in_for_virtualenv(executor: Executor, checkout: Path, root: Path, folder: Path) -> None:
    """Makes a virtualenv that sees the packages of one outside the project, so that installs stay in the slot."""
    own = folder / OUTSIDE_VIRTUALENV
    if (own / _PROGRAMS_NOTE).exists():
        return
    if not (python := outside_python(checkout, checkout / folder.relative_to(root))):
        return
    argv = [str(python), "-I", "-c", asset("stand-in-virtualenv.py.txt"), str(own)]
    ended, printed, errors = await executor.output(Command(argv, root, timeout=120), b"")
    raise_if_interrupted()
    if ended.code != 0:
        why = one_line(decoded(errors)[-300:], 300)
        raise JobBlocked(f"{python} cannot make a virtualenv for a slot: {why} Mend that, or resume with --in-place.")
    outer, outer_scripts, outer_packages, own_packages = map(Path, json.loads(printed))
    moves = {**spellings(checkout, root), **spellings(outer, own)}
    scripts = [path.name for path in outer_scripts.iterdir() if _is_script_of(path, outer)]
    own_programs = own / programs.VIRTUALENV_FOLDER
    Mirror(outer_scripts, own_programs, scripts, executor.wrapper.can_read, moves).update()
    editable = [
        path.name for name in _OF_EDITABLE_INSTALLS for path in outer_packages.glob(name) if _names(path, checkout)
    ]
    Mirror(outer_packages, own_packages, editable, executor.wrapper.can_read, moves).update()
    files.write(own / ".gitignore", "*\n", synced=False)
    files.write(own / _PROGRAMS_NOTE, encoded(str(outer_scripts)), synced=False)


@cache
def outside_python(checkout: Path, folder: Path) -> Path | None:
    """Finds the Python of an environment outside the project: the active one, or Poetry's."""
    on_path = programs.find(programs.PYTHON)
    prefixes = [os.environ.get("VIRTUAL_ENV", ""), _poetrys_environment(folder)]
    if on_path and os.path.isfile(Path(on_path).parent.parent / "pyvenv.cfg"):
        prefixes.append(str(Path(on_path).parent.parent))
    for prefix in (Path(each) for each in (*prefixes, os.environ.get("CONDA_PREFIX", "")) if each):
        search_path = os.pathsep.join([str(prefix / programs.VIRTUALENV_FOLDER), str(prefix)])
        if (python := programs.find("python", search_path)) and not prefix.is_relative_to(checkout):
            return Path(python)
    return None


def _poetrys_environment(folder: Path) -> str:
    if not ((folder / "poetry.lock").exists() and programs.find("poetry")):
        return ""
    done = shell.run_program(["poetry", "env", "info", "--path"], cwd=folder, stdin=DEVNULL, capture_output=True)
    return decoded(done.stdout).strip()


def _is_script_of(path: Path, prefix: Path) -> bool:
    """Whether the environment's Python runs that script. conda's do not count, since they find conda by it."""
    if not path.is_file() or path.stem.startswith(("python", "conda", "mamba", "activate")):
        return False
    with open(path, "rb") as file:
        start = file.read(300)
    return path.suffix == ".exe" or (start.startswith(b"#!") and encoded(f"{prefix}/bin/python") in start)


def _names(path: Path, checkout: Path) -> bool:
    text = decoded(path.read_bytes())
    return any(spelling in text for spelling in spellings(checkout, checkout))


def _outer_programs(folder: Path) -> str:
    """The outer environment's folder of programs, for those such as ruff that are no scripts. Empty if none."""
    note = folder / OUTSIDE_VIRTUALENV / _PROGRAMS_NOTE
    return decoded(note.read_bytes()) if note.is_file() else ""
