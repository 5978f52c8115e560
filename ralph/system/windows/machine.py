"""The user, their console and their machine."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
from collections.abc import Iterator
from ctypes.wintypes import DWORD
from pathlib import Path
from typing import Callable, TextIO

from . import api

assert sys.platform == "win32"

NAME = "windows"
EDITOR = "notepad"

_CONTINUOUS, _SYSTEM_REQUIRED = 0x80000000, 0x1
_VIRTUAL_TERMINAL_PROCESSING = 0x4
_OFFSET_OF_FLAGS, _IS_LONG_PATH_AWARE = 3, 0x80


@contextlib.contextmanager
def staying_awake() -> Iterator[None]:
    api.SetThreadExecutionState(_CONTINUOUS | _SYSTEM_REQUIRED)
    try:
        yield
    finally:
        api.SetThreadExecutionState(_CONTINUOUS)


def prepare_process() -> None:
    """Lifts the limit of 260 characters on a path, for this process alone, as every Go program does.

    The documented way needs an administrator. Without it, a file deep in a project would look deleted.
    """
    ctypes.c_ubyte.from_address(api.GetProcessEnvironmentBlock() + _OFFSET_OF_FLAGS).value |= _IS_LONG_PATH_AWARE


def on_interrupt(handler: Callable[[int], None]) -> None:
    for number in (signal.SIGINT, signal.SIGBREAK):
        signal.signal(number, lambda *_: handler(signal.SIGINT))


def understands_escapes(stream: TextIO) -> bool:
    """A console has to be asked to."""
    import msvcrt

    if not stream.isatty():
        return False
    console, mode = msvcrt.get_osfhandle(stream.fileno()), DWORD()
    is_console = api.GetConsoleMode(console, ctypes.byref(mode))
    return bool(is_console and api.SetConsoleMode(console, mode.value | _VIRTUAL_TERMINAL_PROCESSING))


def is_root() -> bool:
    return False


def state_folders() -> tuple[Path, Path]:
    import tempfile

    usual = os.environ.get("LOCALAPPDATA") or os.path.expanduser("~/AppData/Local")
    return Path(usual), Path(tempfile.gettempdir(), "ralph")


def is_users(path: Path) -> bool:
    """Both of `state_folders` are in the user's profile."""
    return True
