"""The user, their terminal and their machine."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Callable, TextIO

from . import lifeline

assert sys.platform != "win32"

NAME = "macos" if sys.platform == "darwin" else "linux"
EDITOR = "vi"

# Each holds the machine awake until `cat` has read to the end of its pipe. Over SSH, systemd often allows only the
# weaker of its two locks.
_INHIBIT = "systemd-inhibit --what={} --who=Ralph --why='A job is running' cat"
_COMMANDS = {
    "caffeinate": "caffeinate -i -s cat",
    "systemd-inhibit": f"{_INHIBIT.format('idle:sleep')} || {_INHIBIT.format('idle')}",
}


@contextlib.contextmanager
def staying_awake() -> Iterator[None]:
    """Keeps the machine from going to sleep, where it has a program for that and allows it."""
    command = next((command for program, command in _COMMANDS.items() if shutil.which(program)), None)
    if not command:
        yield
        return
    pipe = lifeline.start(command)
    try:
        yield
    finally:
        os.close(pipe)


def prepare_process() -> None:
    """Called once, before Ralph touches a file."""


def on_interrupt(handler: Callable[[int], None]) -> None:
    """The handler gets the signal's number. To be called in a running loop."""
    import asyncio

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        numbers.append(signal.SIGHUP)
    for number in numbers:
        asyncio.get_running_loop().add_signal_handler(number, handler, number)


def understands_escapes(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def is_root() -> bool:
    return os.geteuid() == 0


def state_folders() -> tuple[Path, Path]:
    """Where programs keep the user's state, and a folder for Ralph's if that cannot be used."""
    return Path(os.path.expanduser("~/.local/state")), Path(f"/var/tmp/ralph-{os.getuid()}")


def is_users(path: Path) -> bool:
    return path.stat().st_uid == os.getuid()
