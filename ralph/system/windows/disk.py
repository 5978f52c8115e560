"""Files, links and locks.

Windows neither replaces nor deletes a file that is read-only, or that a reader or a virus scanner has open.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import hashlib
import os
import re
import shutil
import stat
import sys
import time
from pathlib import Path
from typing import Callable, NamedTuple, TypeVar

from ..command import POLL_SECONDS
from . import api

assert sys.platform == "win32"

OUT_OF_SPACE = (errno.ENOSPC,)
IN_USE = (PermissionError,)
NAMES_MAY_HAVE_COLONS = False
PATIENCE_SECONDS = 10
_PATIENCE_WITH_FOLDERS_SECONDS = 2
_POLL_SECONDS = 0.05
_OFFSET_OF_FLAGS, _IS_LONG_PATH_AWARE = 3, 0x80

T = TypeVar("T")


def patiently(action: Callable[[], T], doomed: Path | None = None) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(PermissionError):
            return action()
        if doomed:
            _make_writable(doomed)
        time.sleep(_POLL_SECONDS)
    return action()


def _make_writable(path: str | Path) -> None:
    with contextlib.suppress(OSError):
        os.chmod(path, stat.S_IWRITE)


def sync(path: Path) -> None:
    """Only a file that is open for writing can be synced, and a folder needs none."""
    mode = path.stat().st_mode
    if stat.S_ISREG(mode):
        _make_writable(path)
        with patiently(lambda: open(path, "r+b")) as file:
            os.fsync(file.fileno())
        os.chmod(path, mode)


def clone(source: str, target: str) -> None:
    shutil.copyfile(source, target)


def remove_stubborn_folder(folder: Path) -> None:
    deadline = time.monotonic() + _PATIENCE_WITH_FOLDERS_SECONDS
    while folder.is_dir():
        shutil.rmtree(folder, onerror=lambda _function, path, _error: _make_writable(path))
        if time.monotonic() > deadline:
            shutil.rmtree(folder, ignore_errors=True)
            return
        time.sleep(_POLL_SECONDS)


def is_link(path: str | os.PathLike[str]) -> bool:
    """A junction counts as a link too, since npm and pnpm link packages that way."""
    try:
        return os.lstat(path).st_reparse_tag in (stat.IO_REPARSE_TAG_SYMLINK, stat.IO_REPARSE_TAG_MOUNT_POINT)
    except OSError:
        return False


def make_link(destination: str, path: str) -> None:
    """Few users may make symbolic links. So a folder gets a junction, and a file a copy."""
    import _winapi

    real = os.path.normpath(os.path.join(os.path.dirname(path), destination))
    if os.path.isfile(real):
        clone(real, path)
    else:
        os.makedirs(real, exist_ok=True)  # it may be yet to be copied
        _winapi.CreateJunction(real, path)


def changed_at(status: os.stat_result) -> int:
    """On Windows, st_ctime is when the file was made, so the later of the two times counts."""
    return max(status.st_ctime_ns, status.st_mtime_ns)


def free_bytes(folder: Path) -> float:
    return shutil.disk_usage(folder).free


def is_reserved(slug: str) -> bool:
    return bool(re.fullmatch(r"con|prn|aux|nul|(com|lpt)\d", slug))


def allow_long_paths() -> None:
    """Lifts the limit of 260 characters on a path, for this process alone, as every Go program does.

    The documented way needs an administrator. Without it, a file deep in a project would look deleted.
    """
    ctypes.c_ubyte.from_address(api.GetProcessEnvironmentBlock() + _OFFSET_OF_FLAGS).value |= _IS_LONG_PATH_AWARE


def state_folders() -> tuple[Path, Path]:
    import tempfile

    usual = os.environ.get("LOCALAPPDATA") or os.path.expanduser("~/AppData/Local")
    return Path(usual), Path(tempfile.gettempdir(), "ralph")


def is_users(path: Path) -> bool:
    """Both of `state_folders` are in the user's profile."""
    return True


_ACCESS_DENIED = 5  # it is another user's
_ALREADY_EXISTS = 183


class Lock(NamedTuple):
    """An event that is named after its folder, and exists only while someone has it open.

    A lock file would have to lie in the user's project, and would keep `git clean` from finishing.
    """

    number: int  # its handle
    folder_id: str

    def release(self) -> None:
        api.CloseHandle(self.number)


def try_lock(folder: Path) -> Lock | None:
    name = folder_id(folder)
    ctypes.set_last_error(0)
    event = api.CreateEvent(None, False, False, _event_name(name))
    if ctypes.get_last_error() not in (_ALREADY_EXISTS, _ACCESS_DENIED):
        return Lock(api.checked(event), name)
    if event:
        api.CloseHandle(event)
    return None


def wait_for_lock(folder: Path) -> Lock:
    while not (lock := try_lock(folder)):
        time.sleep(POLL_SECONDS)
    return lock


def inherited_lock(number: int, folder: Path) -> Lock:
    """Opens it by name, since a virtualenv's python.exe would keep an inherited handle open until Ralph has exited."""
    return Lock(api.checked(_open(folder)), folder_id(folder))


def is_locked(folder: Path) -> bool:
    if event := _open(folder):
        return bool(api.CloseHandle(event))
    return ctypes.get_last_error() == _ACCESS_DENIED


def _open(folder: Path) -> int:
    return api.OpenEvent(api.SYNCHRONIZE, False, _event_name(folder_id(folder))) or 0


def _event_name(folder_id: str) -> str:
    return f"Global\\ralph-{folder_id}"  # for all sessions, such as one over ssh


def folder_id(folder: Path) -> str:
    """The path serves as the id, since Windows does not rename a folder that is in use."""
    return hashlib.sha256(os.fsencode(os.path.normcase(os.path.realpath(folder)))).hexdigest()[:32]
