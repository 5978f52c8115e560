"""A lock that is waited for, on a folder of Ralph's own."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from .host import locks


class FolderLock:
    """Waits its turn, and then holds the lock until `release`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self._lock = locks.wait_for_lock(folder)

    @property
    def folder_id(self) -> str:
        return self._lock.folder_id

    def renew(self) -> None:
        """If the folder was deleted, makes it again and locks the new one."""
        if not self._folder.exists():
            self._folder.mkdir(parents=True, exist_ok=True)
        if locks.folder_id(self._folder) != self.folder_id:
            old, self._lock = self._lock, locks.wait_for_lock(self._folder)
            old.release()

    def release(self) -> None:
        self._lock.release()


@contextlib.contextmanager
def holding(folder: Path) -> Iterator[None]:
    """For short sections only."""
    lock = FolderLock(folder)
    try:
        yield
    finally:
        lock.release()
