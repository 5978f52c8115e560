"""The machine's processes."""

from __future__ import annotations

import contextlib
import ctypes
import sys
from collections.abc import Iterator

from ..processes import ProcessId
from . import api

assert sys.platform == "win32"

_QUERY_LIMITED_INFORMATION = 0x1000
_STILL_RUNS = 0x102


@contextlib.contextmanager
def opened(pid: int, rights: int = 0) -> Iterator[int]:
    """Its handle, or 0 if it is gone or someone else's. Meanwhile no other process can get that pid."""
    handle = api.OpenProcess(rights | _QUERY_LIMITED_INFORMATION | api.SYNCHRONIZE, False, pid)
    try:
        yield handle or 0
    finally:
        if handle:
            api.CloseHandle(handle)


def identify(pid: int) -> ProcessId | None:
    created, unused = ctypes.c_uint64(), ctypes.c_uint64()
    with opened(pid) as process:
        if not process or api.WaitForSingleObject(process, 0) != _STILL_RUNS:
            return None
        api.GetProcessTimes(process, *map(ctypes.byref, (created, unused, unused, unused)))
    return ProcessId(pid, str(created.value))


def is_alive(process: ProcessId) -> bool:
    return identify(process.pid) == process
