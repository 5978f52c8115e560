"""Finding all that a child has started, and ending it. A process is known by pid and start time, never by name."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections.abc import Container, Iterable, Iterator
from typing import Callable

from ..model.records import ProcessId
from . import proctable

SHELL = "/bin/sh"
GRACE_SECONDS = 2
POLL_SECONDS = 0.02
_PR_SET_CHILD_SUBREAPER = 36
# Set when Ralph is called from a git hook or alias. They would point every git command at the wrong repository.
_GIT_LOCATION = ("DIR", "WORK_TREE", "INDEX_FILE", "COMMON_DIR", "OBJECT_DIRECTORY", "PREFIX", "NAMESPACE")


def environment() -> dict[str, str]:
    dropped = {f"GIT_{name}" for name in _GIT_LOCATION}
    return {name: value for name, value in os.environ.items() if name not in dropped}


def marker_name(token: str) -> str:
    """The variable that all descendants of a runner inherit."""
    # The token is in the name, so that a Ralph started by an agent adds its own marker and keeps ours.
    return f"RALPH_OWNER_{token}"


def family(marker: str, known: Container[ProcessId], group: int | None = None) -> set[ProcessId]:
    """The processes that carry the marker, are known or are in the group, with all their descendants."""
    table = [process for process in proctable.processes() if process.id.pid != os.getpid()]
    found = {
        process.id.pid
        for process in table
        if process.id in known or process.group == group or marker.encode() in process.environment
    }
    while True:
        descendants = {process.id.pid for process in table if process.parent in found or process.group in found}
        if descendants <= found:
            return {process.id for process in table if process.id.pid in found}
        found |= descendants


def ending(
    find: Callable[[set[ProcessId]], set[ProcessId]],
    known: Iterable[ProcessId],
    grace: float = GRACE_SECONDS,
    spared: int | None = None,
) -> Iterator[None]:
    """TERM, a grace period, then KILL, until `find` finds none. Yields whenever the caller should wait a moment.

    The `spared` pid gets no TERM.
    """
    seen, asked = set(known), set[ProcessId]()
    deadline = time.monotonic() + grace
    # The second period ends the wait for a process that even KILL cannot end, such as one of another user.
    while (alive := find(seen)) and time.monotonic() < deadline + GRACE_SECONDS:
        seen |= alive
        if time.monotonic() > deadline:
            _send(signal.SIGKILL, alive)
        else:
            _send(signal.SIGTERM, (process for process in alive - asked if process.pid != spared))
        asked |= alive
        yield


def _send(number: int, processes: Iterable[ProcessId]) -> None:
    for process in processes:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(process.pid, number)


def end_all(token: str, known: Iterable[ProcessId], grace: float = GRACE_SECONDS) -> None:
    """Ends whatever the runner with this token has started, whether that runner is alive or dead."""
    for _ in ending(lambda seen: family(marker_name(token) + "=", seen), known, grace):
        time.sleep(POLL_SECONDS)


@contextlib.contextmanager
def suspended(members: Iterable[ProcessId]) -> Iterator[None]:
    """By their groups, so that none gets away by forking."""
    groups = set()
    for process in members:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            groups.add(group := os.getpgid(process.pid))
            os.killpg(group, signal.SIGSTOP)
    try:
        yield
    finally:
        for group in groups:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(group, signal.SIGCONT)


def adopt_orphans() -> bool:
    """On Linux, has orphaned descendants become our children, so that not even `env -i setsid` hides one."""
    # As pid 1, or with children from before an exec, not every child would be one that Ralph started.
    if not proctable.has_proc() or os.getpid() == 1 or proctable.own_children():
        return False
    try:
        import ctypes

        return bool(ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0)
    except (ImportError, OSError, AttributeError):
        return False


def orphans(started: Container[int]) -> set[ProcessId]:
    """The living children that this process has adopted rather than started. Collects those that have ended."""
    found = set()
    for pid in proctable.own_children():
        if pid in started:
            continue
        if process := proctable.identify(pid):
            found.add(process)
        else:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)
    return found
