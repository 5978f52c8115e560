"""Running a user's command line, such as a check, and running a quick program outside the executor."""

from __future__ import annotations

import os
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from .host import programs

# Set when Ralph is called from a git hook or alias. They would point every git command at the wrong repository.
_GIT_LOCATION = ("DIR", "WORK_TREE", "INDEX_FILE", "COMMON_DIR", "OBJECT_DIRECTORY", "PREFIX", "NAMESPACE")


def argv(shell: str, script: str, arguments: Sequence[str] = ()) -> list[str]:
    """Builds the argv for a script, given the value of --shell. `arguments` are added unchanged to its last command."""
    program = programs.find_shell(shell) or shell  # it may be only on the other side of a launcher
    if PurePath(program).stem.lower() == "cmd":
        return [program, "/c", script, *arguments]
    # macOS drops these variables when it starts one of its own programs, such as /bin/sh.
    if dropped := [f"{name}={value}" for name, value in os.environ.items() if name.startswith("DYLD_")]:
        script = f"export {shlex.join(dropped)}; {script}"
    return [program, "-c", f'{script.rstrip()} "$@"', "sh", *arguments] if arguments else [program, "-c", script]


def run_program(
    argv: Sequence[str], env: Mapping[str, str] = os.environ, **options: Any
) -> subprocess.CompletedProcess[bytes]:
    """Calls `subprocess.run` so that each word arrives as it is, on Windows too."""
    line, env = programs.command_line(argv, env)
    return subprocess.run(line, env=env, **options)


def environment() -> dict[str, str]:
    """The environment that every child of Ralph's gets."""
    dropped = {f"GIT_{name}" for name in _GIT_LOCATION}
    return {name: value for name, value in os.environ.items() if name not in dropped}
