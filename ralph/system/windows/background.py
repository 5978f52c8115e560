"""Processes that outlive the one that starts them, and its console."""

from __future__ import annotations

import ctypes
import os
import subprocess
import sys
from collections.abc import Sequence
from ctypes.wintypes import BOOL
from typing import IO, Any

from . import api, locks

assert sys.platform == "win32"


def start_watchdog(argv: Sequence[str]) -> int:
    reader, writer = os.pipe()
    # A folder cannot be deleted while a process is in it.
    _start(argv, cwd=os.environ["SYSTEMROOT"], stdin=reader, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    os.close(reader)
    return writer


def start_runner(argv: Sequence[str], log: IO[bytes], lock: locks.Lock) -> tuple[subprocess.Popen[bytes], bool]:
    child = _start(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log)
    # It may have left only the innermost Job Object, such as that of a virtualenv's python.exe.
    is_held = BOOL()
    api.IsProcessInJob(child._handle, None, ctypes.byref(is_held))  # type: ignore[attr-defined]
    return child, not is_held


def _start(argv: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    """With a hidden console. Without any, each of its children would open a window."""
    flags = subprocess.CREATE_NO_WINDOW
    try:
        return subprocess.Popen(argv, creationflags=flags | subprocess.CREATE_BREAKAWAY_FROM_JOB, **options)
    except PermissionError:  # whoever started Ralph keeps all that it starts in their Job Object
        return subprocess.Popen(argv, creationflags=flags, **options)
