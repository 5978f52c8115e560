"""Each child is in a Job Object with all that it starts. Windows ends those when the runner dies, however it dies."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from ctypes.wintypes import DWORD
from typing import Any, Callable

from ..command import GRACE_SECONDS, POLL_SECONDS, ProcessId, Wrapped, marker_name
from . import api, programs

assert sys.platform == "win32"

_CREATE_SUSPENDED = 0x4
_MOST_PROCESSES = 16384
_MAY_TERMINATE, _MAY_JOIN_A_JOB, _MAY_SUSPEND = 0x1, 0x101, 0x800
_PROCESS_ID_LIST, _EXTENDED_LIMITS = 3, 9
_DIE_ON_UNHANDLED_EXCEPTION = 0x400  # rather than show a dialog that nobody answers
_KILL_ON_JOB_CLOSE = 0x2000
_NOT_FOUND_BY_CMD = 9009
_QUERY_LIMITED_INFORMATION = 0x1000
_STILL_RUNS = 0x102


class _Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of which only the flags are used."""

    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", DWORD),
        ("other_basic_limits", ctypes.c_size_t * 4),
        ("classes", DWORD * 2),
        ("io_counters", ctypes.c_uint64 * 6),
        ("memory_limits", ctypes.c_size_t * 4),
    )


class _ProcessList(ctypes.Structure):
    _fields_ = (("assigned", DWORD), ("listed", DWORD), ("pids", ctypes.c_size_t * _MOST_PROCESSES))


class Children:
    known: tuple[ProcessId, ...] = ()  # nobody has to find them later

    def __init__(self, token: str, adopts_orphans: bool) -> None:
        self._token = token
        self.living: set[ProcessTree] = set()
        if adopts_orphans:
            _job_around(os.getpid())  # for a child that is not yet in its own when the runner is killed

    def start(self, wrapped: Wrapped, stdin: Any, stdout: Any, stderr: Any) -> ProcessTree:
        line, env = programs.command_line(wrapped.argv, {**wrapped.env, marker_name(self._token): "1"})
        # Suspended, so that it starts nothing before it is in the job. Its own group keeps Ctrl-C from it.
        flags = _CREATE_SUSPENDED | subprocess.CREATE_NEW_PROCESS_GROUP
        process = subprocess.Popen(
            line, cwd=wrapped.folder, env=env, stdin=stdin, stdout=stdout, stderr=stderr, creationflags=flags
        )
        try:
            tree = ProcessTree(self, process, _job_around(process.pid))
        except OSError:
            process.kill()
            raise
        self.living.add(tree)
        with _opened(process.pid, _MAY_SUSPEND) as handle:
            api.ResumeProcess(handle)
        return tree

    def end_everything(self) -> None:
        for tree in list(self.living):
            for _ in tree.terminate():
                time.sleep(POLL_SECONDS)
            tree.close()


class ProcessTree:
    def __init__(self, children: Children, process: subprocess.Popen[bytes], job: int) -> None:
        self.process = process
        self._children = children
        self._job = job

    @property
    def status(self) -> int | None:
        return 127 if self.process.returncode == _NOT_FOUND_BY_CMD else self.process.returncode

    def track_child(self) -> None:
        """The job knows its members."""

    def track_descendants(self) -> None:
        """The job knows its members."""

    def _members(self) -> list[int]:
        found = _ProcessList()
        api.QueryInformationJobObject(self._job, _PROCESS_ID_LIST, ctypes.byref(found), ctypes.sizeof(found), None)
        return list(found.pids[: found.listed])

    def terminate(self) -> Iterator[None]:
        """Windows has no way to ask a process to end, so there is no grace period."""
        deadline = time.monotonic() + GRACE_SECONDS
        api.TerminateJobObject(self._job, 1)
        while self._members() and time.monotonic() < deadline:
            yield

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for pid in self._members():
                process = stack.enter_context(_opened(pid, _MAY_SUSPEND))
                api.SuspendProcess(process)
                stack.callback(api.ResumeProcess, process)
            yield

    def close(self) -> None:
        self._children.living.remove(self)
        api.CloseHandle(self._job)


def end_all(token: str, known: Iterable[ProcessId], grace: float = 0) -> None:
    """Only a runner can be among the `known`, and its children end with it."""
    for process in known:
        with _opened(process.pid, _MAY_TERMINATE) as handle:
            if handle and is_alive(process):
                api.TerminateProcess(handle, 1)
                api.WaitForSingleObject(handle, GRACE_SECONDS * 1000)


def identify(pid: int) -> ProcessId | None:
    created, unused = ctypes.c_uint64(), ctypes.c_uint64()
    with _opened(pid) as process:
        if not process or api.WaitForSingleObject(process, 0) != _STILL_RUNS:
            return None
        api.GetProcessTimes(process, *map(ctypes.byref, (created, unused, unused, unused)))
    return ProcessId(pid, str(created.value))


def is_alive(process: ProcessId) -> bool:
    return identify(process.pid) == process


def on_interrupt(handler: Callable[[int], None]) -> None:
    for number in (signal.SIGINT, signal.SIGBREAK):
        signal.signal(number, lambda *_: handler(signal.SIGINT))


def is_root() -> bool:
    return False


def _job_around(pid: int) -> int:
    job = api.checked(api.CreateJobObject(None, None))
    limits = _Limits(flags=_KILL_ON_JOB_CLOSE | _DIE_ON_UNHANDLED_EXCEPTION)
    api.checked(api.SetInformationJobObject(job, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits)))
    with _opened(pid, _MAY_JOIN_A_JOB) as process:
        api.checked(api.AssignProcessToJobObject(job, process))
    return job


@contextlib.contextmanager
def _opened(pid: int, rights: int = 0) -> Iterator[int]:
    """Yields a process's handle, or 0 if it is gone or someone else's. Meanwhile no other can get that pid."""
    handle = api.OpenProcess(rights | _QUERY_LIMITED_INFORMATION | api.SYNCHRONIZE, False, pid)
    try:
        yield handle or 0
    finally:
        if handle:
            api.CloseHandle(handle)
