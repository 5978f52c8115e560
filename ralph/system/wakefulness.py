"""Keeps the machine from going to sleep while a job runs, where it has a program for that and allows it."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterator

from .processes import SHELL

# Each holds the machine awake until `cat` has read to the end of a pipe, which closes however Ralph ends. Over SSH,
# systemd often allows only the weaker of its two locks.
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
    reader, writer = os.pipe()
    # It goes into the background at once, so that it is not the runner's child.
    subprocess.run(
        [SHELL, "-c", f"exec 3<&0; ({command}) <&3 &"],
        cwd="/",
        stdin=reader,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    os.close(reader)
    try:
        yield
    finally:
        os.close(writer)
