"""Finding programs, and spelling commands."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence

SH = "/bin/sh"
DOES_NOTHING = ("true",)
PYTHON = "python3"
VIRTUALENV_FOLDER = "bin"


def find(name: str, search_path: str | None = None) -> str | None:
    """On that path, else on the user's. A name with a folder is not searched for."""
    return shutil.which(name, path=search_path)


def find_shell(name: str) -> str | None:
    """By the value of --shell, which is empty for the usual one."""
    return SH if name in ("", "sh") else find(name)


def command_line(argv: Sequence[str], env: Mapping[str, str]) -> tuple[Sequence[str], Mapping[str, str]]:
    """What `subprocess` needs for each word to arrive as it is. Raises OSError or ValueError if there is none."""
    return argv, env


def quoted(path: str) -> str:
    """A path as one word of a command, in any of this system's shells."""
    return shlex.quote(path)


def quoted_word(word: str) -> str:
    """Any other word, such as a task's id, in a command that the user is shown."""
    return shlex.quote(word)


def own_python() -> str:
    """What the user types for the Python that runs Ralph."""
    return os.path.basename(sys.executable)
