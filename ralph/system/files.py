"""Writing files so that they survive a kill and a power cut, reading them, and locking folders."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from ..errors import RalphError
from .codec import decode
from .host import disk

TEMPORARY_SUFFIX = ".ralph-tmp"
_LEAST_FREE_BYTES = 1024 * 1024

Signature = tuple[int, ...]
T = TypeVar("T")


def write(path: Path, content: str | bytes, mode: int | None = None, synced: bool = True) -> None:
    """Replaces the file in one step. With `synced`, the content is on the disk itself before this returns."""
    with _replacing(path, synced) as temporary:
        temporary.write_bytes(content if isinstance(content, bytes) else to_bytes(content))
        if mode is not None:
            temporary.chmod(mode)


def rewrite(path: Path, content: str | bytes) -> None:
    """Replaces a file of the user's, and keeps its permissions."""
    try:
        write(path, content, path.stat().st_mode & 0o777 if path.exists() else None)
    except disk.IN_USE:  # someone follows it with `tail -f`, which must not end the night
        path.write_bytes(content if isinstance(content, bytes) else to_bytes(content))


def copy(source: Path, target: Path) -> None:
    """Copies a file in one step, with its mode and its time. A link stays a link."""
    with _replacing(target) as temporary:
        shutil.copyfile(source, temporary, follow_symlinks=False)
        shutil.copystat(source, temporary, follow_symlinks=False)


def clone(source: str | Path, target: str | Path) -> None:
    """Copies a file quickly, but not in one step, with its mode and its time."""
    disk.clone(str(source), str(target))
    shutil.copystat(source, target)


def move(source: Path, target: Path) -> None:
    disk.patiently(lambda: os.replace(source, target), doomed=target)


@contextlib.contextmanager
def _replacing(path: Path, synced: bool = True) -> Iterator[Path]:
    """Gives a temporary name beside `path`. What is put there replaces `path` in one step."""
    temporary = path.with_name(f".{os.urandom(6).hex()}{TEMPORARY_SUFFIX}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        if synced and not temporary.is_symlink():
            disk.sync(temporary)
        move(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            temporary.unlink()
        raise
    if synced:
        with contextlib.suppress(OSError):  # some network file systems cannot sync a folder
            disk.sync(path.parent)


def to_bytes(text: str) -> bytes:
    # A lone surrogate becomes \udXXX, which JSON reads back unchanged.
    return text.encode("utf-8", "backslashreplace")


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2) + "\n"


def read(path: Path) -> bytes:
    """Reads a file that another process may be replacing."""
    return disk.patiently(path.read_bytes)


def read_user_text(path: Path, limit_mb: int = 10) -> str:
    """Reads a file that a person wrote. A BOM stays in the text, so that writing it back changes nothing."""
    missing = RalphError("no_such_file", f"{path} is not a file; check the path.")
    if not path.is_file():
        raise missing
    try:
        if path.stat().st_size > limit_mb * 1024 * 1024:
            raise RalphError("too_large", f"{path} is over the limit of {limit_mb} MB; split it.")
        text = path.read_bytes().decode()
    except FileNotFoundError:  # an editor or git is replacing it
        raise missing from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise RalphError("bad_encoding", f"{path} is not UTF-8 (line {line}); save it as UTF-8.") from None
    if "\0" in text:
        raise RalphError("bad_encoding", f"{path} holds NUL bytes, as UTF-16 and binary files do; save it as UTF-8.")
    return text


def read_json(path: Path) -> Any:
    """Returns None if the file is missing or damaged."""
    try:
        return json_or_none(read(path))
    except OSError:
        return None


def read_record(kind: type[T], path: Path) -> T | None:
    try:
        return decode(kind, read_json(path))
    except ValueError:
        return None


def json_or_none(data: str | bytes | bytearray) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


def signature(path: Path) -> Signature:
    """Returns a value that differs after any change to the file, and is empty if there is no file."""
    try:
        status = os.lstat(path)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def is_file_or_link(path: Path) -> bool:
    return os.path.islink(path) or os.path.isfile(path)


def raise_if_disk_is_full(*folders: Path) -> None:
    """Call this after a failure, so that a full disk is not blamed on the agent or the check that met it."""
    for folder in filter(os.path.isdir, folders):
        if disk.free_bytes(folder) < _LEAST_FREE_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))


def remove(path: Path) -> None:
    """Deletes a file, a link or a whole folder. A link is not followed."""
    if path.is_dir() and not disk.is_link(path):
        remove_folder(path)
    else:
        unlink(path)


def unlink(path: Path) -> None:
    """Deletes a file or a link, if there is one."""
    disk.patiently(lambda: path.unlink(missing_ok=True), doomed=path)


def remove_folder(folder: Path) -> None:
    """Deletes a folder with all that is in it, as far as that can be done."""
    shutil.rmtree(folder, ignore_errors=True)
    if os.path.isdir(folder) and not disk.is_link(folder):
        disk.remove_stubborn_folder(folder)


def remove_temporaries(*folders: Path) -> None:
    """Deletes what a `write` that was killed has left in these folders."""
    for folder in folders:
        for path in folder.glob(f".*{TEMPORARY_SUFFIX}"):
            unlink(path)


@contextlib.contextmanager
def temporary_folder(parent: Path) -> Iterator[Path]:
    folder = parent / os.urandom(4).hex()
    folder.mkdir(mode=0o700)
    try:
        yield folder
    finally:
        remove_folder(folder)


class FolderLock:
    """Waits for the lock on a folder of Ralph's own, and holds it until `release`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self._lock = disk.wait_for_lock(folder)

    @property
    def folder_id(self) -> str:
        return self._lock.folder_id

    def renew(self) -> None:
        """If the folder was deleted, makes it again and locks the new one."""
        if not self._folder.exists():
            self._folder.mkdir(parents=True, exist_ok=True)
        if disk.folder_id(self._folder) != self.folder_id:
            old, self._lock = self._lock, disk.wait_for_lock(self._folder)
            old.release()

    def release(self) -> None:
        self._lock.release()


@contextlib.contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Holds a folder's lock during the block. Others wait without a limit, so keep it short."""
    lock = FolderLock(folder)
    try:
        yield
    finally:
        lock.release()
