"""Locks on folders. Each is an event that is named after its folder, and exists only while someone has it open.

A lock file would have to lie in the user's project, and would keep `git clean` from finishing.
"""

from __future__ import annotations

import ctypes
import hashlib
import os
import sys
import time
from pathlib import Path
from typing import NamedTuple

from ..processes import POLL_SECONDS
from . import api

assert sys.platform == "win32"

_ACCESS_DENIED = 5  # it is another user's
_ALREADY_EXISTS = 183


class Lock(NamedTuple):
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


def inherited(number: int, folder: Path) -> Lock:
    """By name, since a virtualenv's python.exe would keep an inherited handle open until the real one has exited."""
    return Lock(api.checked(_open(folder)), folder_id(folder))


def is_held(folder: Path) -> bool:
    if event := _open(folder):
        return bool(api.CloseHandle(event))
    return ctypes.get_last_error() == _ACCESS_DENIED


def _open(folder: Path) -> int:
    return api.OpenEvent(api.SYNCHRONIZE, False, _event_name(folder_id(folder))) or 0


def _event_name(folder_id: str) -> str:
    return f"Global\\ralph-{folder_id}"  # for all sessions, such as one over ssh


def folder_id(folder: Path) -> str:
    """By its path, since Windows does not rename a folder that is in use."""
    return hashlib.sha256(os.fsencode(os.path.normcase(os.path.realpath(folder)))).hexdigest()[:32]
