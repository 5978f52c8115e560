"""Locks on folders. The system frees one when its holder dies, and they work across containers.

A lock file would not do: it can be deleted under its holder, as `git clean -fdx` would.
"""

from __future__ import annotations

import fcntl
import os
import sys
from pathlib import Path
from typing import NamedTuple

assert sys.platform != "win32"


class Lock(NamedTuple):
    number: int  # its descriptor

    @property
    def folder_id(self) -> str:
        return folder_id(self.number)

    def release(self) -> None:
        os.close(self.number)


def try_lock(folder: Path) -> Lock | None:
    """None if someone else has it."""
    return _take(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)


def wait_for_lock(folder: Path) -> Lock:
    lock = _take(folder, fcntl.LOCK_EX)
    assert lock
    return lock


def inherited(number: int, folder: Path) -> Lock:
    """The parent's, which has to hold it until this returns."""
    return Lock(number)


def is_held(folder: Path) -> bool:
    try:
        lock = _take(folder, fcntl.LOCK_SH | fcntl.LOCK_NB)  # shared, so that two who ask do not block each other
    except FileNotFoundError:
        return False
    if lock:
        lock.release()
    return not lock


def _take(folder: Path, kind: int) -> Lock | None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, kind)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return Lock(descriptor)


def folder_id(folder: Path | int) -> str:
    """Stays the same while the folder is locked, even if it is renamed, and differs for a copy of it."""
    status = os.stat(folder)
    return f"{status.st_dev}:{status.st_ino}"
