"""Writing files so that they survive a kill and a power cut, and reading those that people wrote."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from ..model.codec import decode
from ..model.errors import RalphError

TEMPORARY_SUFFIX = ".ralph-tmp"
_LEAST_FREE_BYTES = 1024 * 1024
_FICLONE = 0x40049409

Signature = tuple[int, ...]
T = TypeVar("T")


def to_bytes(text: str) -> bytes:
    # A lone surrogate becomes \udXXX, which JSON reads back unchanged.
    return text.encode("utf-8", "backslashreplace")


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2) + "\n"


@contextlib.contextmanager
def _replacing(path: Path, synced: bool = True) -> Iterator[Path]:
    """Gives a temporary name beside `path`. What is put there replaces `path` in one step."""
    temporary = path.with_name(f".{os.urandom(6).hex()}{TEMPORARY_SUFFIX}")
    try:
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        if synced and not temporary.is_symlink():
            _sync(temporary)
        os.replace(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            temporary.unlink()
        raise
    if synced:
        with contextlib.suppress(OSError):  # some network file systems cannot sync a folder
            _sync(path.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write(path: Path, content: str | bytes, mode: int | None = None, synced: bool = True) -> None:
    """`synced` has it on the disk itself before this returns."""
    with _replacing(path, synced) as temporary:
        temporary.write_bytes(content if isinstance(content, bytes) else to_bytes(content))
        if mode is not None:
            temporary.chmod(mode)


def copy(source: Path, target: Path) -> None:
    """Byte for byte, with its mode and its time. A link stays a link."""
    with _replacing(target) as temporary:
        shutil.copy2(source, temporary, follow_symlinks=False)


def clone(source: str, target: str) -> None:
    """A copy that shares its blocks where the file system has copy-on-write. Changing one never changes the other."""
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
    shutil.copystat(source, target)


def rewrite(path: Path, content: str | bytes) -> None:
    """Like `write`, for a file of the user's: its permissions stay."""
    write(path, content, path.stat().st_mode & 0o777 if path.exists() else None)


def remove_temporaries(*folders: Path) -> None:
    for folder in folders:
        for path in folder.glob(f".*{TEMPORARY_SUFFIX}"):
            path.unlink(missing_ok=True)


def remove(path: Path) -> None:
    """Whatever is there. A link is not followed."""
    if path.is_dir() and not path.is_symlink():
        remove_folder(path)
    else:
        path.unlink(missing_ok=True)


def remove_folder(folder: Path) -> None:
    """With all that is in it, also where a tool has made folders read-only."""
    shutil.rmtree(folder, ignore_errors=True)
    for parent, _, _ in os.walk(folder):
        with contextlib.suppress(OSError):
            os.chmod(parent, 0o700)
    shutil.rmtree(folder, ignore_errors=True)


def signature(path: Path) -> Signature:
    """Differs after any change to the file. Empty if there is none."""
    try:
        status = os.lstat(path)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def is_file_or_link(path: Path) -> bool:
    return os.path.islink(path) or os.path.isfile(path)


def raise_if_disk_is_full(*folders: Path) -> None:
    """Whatever has just failed on a full disk is not to blame for it."""
    for folder in filter(os.path.isdir, folders):
        disk = os.statvfs(folder)
        free_blocks = disk.f_bfree if os.geteuid() == 0 else disk.f_bavail
        # A file system that does not count its blocks or its files reports a total of 0.
        if (disk.f_blocks and free_blocks * disk.f_frsize < _LEAST_FREE_BYTES) or (disk.f_files and not disk.f_ffree):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))


def read_user_text(path: Path, limit_mb: int = 10) -> str:
    """A file that a person wrote. A BOM stays in the text, so that writing it back changes nothing."""
    if not path.is_file():
        raise RalphError("no_such_file", f"{path} is not a file; check the path.")
    if path.stat().st_size > limit_mb * 1024 * 1024:
        raise RalphError("too_large", f"{path} is over the limit of {limit_mb} MB; split it.")
    try:
        text = path.read_bytes().decode()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise RalphError("bad_encoding", f"{path} is not UTF-8 (line {line}); save it as UTF-8.") from None
    if "\0" in text:
        raise RalphError("bad_encoding", f"{path} holds NUL bytes, as UTF-16 and binary files do; save it as UTF-8.")
    return text


def json_or_none(data: str | bytes | bytearray) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


def read_json(path: Path) -> Any:
    """None if the file is missing or damaged."""
    try:
        return json_or_none(path.read_bytes())
    except OSError:
        return None


def read_record(kind: type[T], path: Path) -> T | None:
    try:
        return decode(kind, read_json(path))
    except ValueError:
        return None
