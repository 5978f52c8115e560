"""Keeps the machine from going to sleep while a job runs, where it has a program for that and allows it."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator

from . import lifeline

# Each holds the machine awake until `cat` has read to the end of its pipe. Over SSH, systemd often allows only the
# weaker of its two locks.
_INHIBIT = "systemd-inhibit --what={} --who=Ralph --why='A job is running' cat"
_COMMANDS = {
    "caffeinate": "caffeinate -i -s cat",
    "systemd-inhibit": f"{_INHIBIT.format('idle:sleep')} || {_INHIBIT.format('idle')}",
}


@contextlib.contextmanager
def staying_awake() -> Iterator[None]:
    command = next((command for program, command in _COMMANDS.items() if shutil.which(program)), None)
    if not command:
        yield
        return
    pipe = lifeline.start(command)
    try:
        yield
    finally:
        os.close(pipe)
