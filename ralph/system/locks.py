"""Locks on folders. The system frees one when its holder dies, and they work across containers.

A lock file would not do: it can be deleted under its holder, as `git clean -fdx` would.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path


def try_lock(folder: Path) -> int | None:
    """A descriptor that holds the lock until it is closed. None if someone else has it."""
    return _try(folder, fcntl.LOCK_EX)


def is_held(folder: Path) -> bool:
    try:
        descriptor = _try(folder, fcntl.LOCK_SH)  # shared, so that two who ask do not take each other for the holder
    except FileNotFoundError:
        return False
    if descriptor is None:
        return True
    os.close(descriptor)
    return False


def _try(folder: Path, kind: int) -> int | None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def folder_id(folder: Path | int) -> str:
    """Stays the same when the folder is renamed, and differs for a copy of it."""
    status = os.stat(folder)
    return f"{status.st_dev}:{status.st_ino}"


class FolderLock:
    """Waits its turn, and then holds the lock until `release`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._descriptor = self._acquire()

    def _acquire(self) -> int:
        self._folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self._folder, os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        return descriptor

    @property
    def folder_id(self) -> str:
        return folder_id(self._descriptor)

    def renew(self) -> None:
        """If the folder was deleted, makes it again and locks the new one."""
        if not self._folder.exists() or folder_id(self._folder) != self.folder_id:
            old, self._descriptor = self._descriptor, self._acquire()
            os.close(old)

    def release(self) -> None:
        os.close(self._descriptor)


@contextlib.contextmanager
def holding(folder: Path) -> Iterator[None]:
    """For short sections only."""
    lock = FolderLock(folder)
    try:
        yield
    finally:
        lock.release()
