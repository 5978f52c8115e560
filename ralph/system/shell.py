"""Running a command line of the user's, such as a check."""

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
    """`shell` is the value of --shell. The `arguments` are added to the script's last command, as they are."""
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
    """`subprocess.run`, for a program that is started outside the executor."""
    line, env = programs.command_line(argv, env)
    return subprocess.run(line, env=env, **options)


def environment() -> dict[str, str]:
    dropped = {f"GIT_{name}" for name in _GIT_LOCATION}
    return {name: value for name, value in os.environ.items() if name not in dropped}
