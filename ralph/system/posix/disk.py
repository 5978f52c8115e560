"""Files, links and locks, where operating systems differ."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import shutil
import sys
from pathlib import Path
from typing import Callable, NamedTuple, TypeVar

assert sys.platform != "win32"

OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT)
IN_USE: tuple[type[OSError], ...] = ()  # what `patiently` raises when it gives up
NAMES_MAY_HAVE_COLONS = True
_FICLONE = 0x40049409

T = TypeVar("T")


def patiently(action: Callable[[], T], doomed: Path | None = None) -> T:
    """Does an action that, on Windows, fails while another process has the file open. It may delete `doomed`."""
    return action()


def sync(path: Path) -> None:
    """Flushes a file or a folder to the disk itself."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        if hasattr(fcntl, "F_FULLFSYNC"):  # on macOS, fsync leaves the data in the drive's cache
            with contextlib.suppress(OSError):  # not every file system has it
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)


def clone(source: str, target: str) -> None:
    """Copies the content, and shares its blocks where the file system has copy-on-write."""
    if sys.platform == "darwin":
        import ctypes

        if ctypes.CDLL(None).clonefile(os.fsencode(source), os.fsencode(target), 0):
            shutil.copyfile(source, target)
    else:
        # It is opened only once, since ext4 writes a file out at once if it has been truncated.
        with open(source, "rb") as original, open(target, "wb") as copy:
            try:
                fcntl.ioctl(copy, _FICLONE, original.fileno())
            except OSError:
                shutil.copyfileobj(original, copy)


def remove_stubborn_folder(folder: Path) -> None:
    """Tries harder to delete a folder that `shutil.rmtree` has left, as when a tool has made it read-only."""
    for parent, _, _ in os.walk(folder):
        with contextlib.suppress(OSError):
            os.chmod(parent, 0o700)
    shutil.rmtree(folder, ignore_errors=True)


def is_link(path: str | os.PathLike[str]) -> bool:
    return os.path.islink(path)


def make_link(destination: str, path: str) -> None:
    os.symlink(destination, path)


def changed_at(status: os.stat_result) -> int:
    """When the file last changed, in nanoseconds. Package managers set the time of modification as they please."""
    return status.st_ctime_ns


def free_bytes(folder: Path) -> float:
    disk = os.statvfs(folder)
    # A file system that does not count its blocks or its files reports a total of 0.
    if disk.f_files and not disk.f_ffree:
        return 0
    return (disk.f_bfree if os.geteuid() == 0 else disk.f_bavail) * disk.f_frsize if disk.f_blocks else float("inf")


def is_reserved(slug: str) -> bool:
    """Whether the system forbids files of that name."""
    return False


def allow_long_paths() -> None:
    """Lifts the system's limit on the length of a path. Called once, before Ralph touches a file."""


def state_folders() -> tuple[Path, Path]:
    """Where programs keep the user's state, and a folder for Ralph's if that cannot be used."""
    return Path(os.path.expanduser("~/.local/state")), Path(f"/var/tmp/ralph-{os.getuid()}")


def is_users(path: Path) -> bool:
    """Whether the user owns that path."""
    return path.stat().st_uid == os.getuid()


class Lock(NamedTuple):
    """A lock on a folder. The system frees it when its holder dies, and it works across containers.

    A lock file would not do: it can be deleted under its holder, as `git clean -fdx` would.
    """

    number: int  # its descriptor

    @property
    def folder_id(self) -> str:
        return folder_id(self.number)

    def release(self) -> None:
        os.close(self.number)


def try_lock(folder: Path) -> Lock | None:
    """Takes the lock, or returns None if someone else has it."""
    return _take(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)


def wait_for_lock(folder: Path) -> Lock:
    lock = _take(folder, fcntl.LOCK_EX)
    assert lock
    return lock


def inherited_lock(number: int, folder: Path) -> Lock:
    """Takes over the lock of the parent process, which has to hold it until this returns."""
    return Lock(number)


def is_locked(folder: Path) -> bool:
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
    """Identifies a folder. The id survives a rename while the folder is locked, and differs for a copy."""
    status = os.stat(folder)
    return f"{status.st_dev}:{status.st_ino}"
