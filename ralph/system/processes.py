"""Starting children, and making sure that neither they nor anything they start outlives its turn."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Callable, NamedTuple

from ..model.records import ProcessId
from . import proctable
from .scheduler import Scheduler, pause

SHELL = "/bin/sh"
GRACE_SECONDS = 2
_SWEEP_POLL_SECONDS = 0.02
_CENSUS_SECONDS = 5
_PR_SET_CHILD_SUBREAPER = 36
# Set when Ralph is called from a git hook or alias. They would point every git command at the wrong repository.
_GIT_LOCATION = ("DIR", "WORK_TREE", "INDEX_FILE", "COMMON_DIR", "OBJECT_DIRECTORY", "PREFIX", "NAMESPACE")


class Exit(NamedTuple):
    code: int | None = None
    signal: str | None = None
    ended_for: str = ""  # "timeout", "interrupted" or the watcher's reason; empty if it ended by itself


def environment() -> dict[str, str]:
    dropped = {f"GIT_{name}" for name in _GIT_LOCATION}
    return {name: value for name, value in os.environ.items() if name not in dropped}


def _marker(token: str) -> str:
    # The token is in the name, so that a Ralph started by an agent adds its own marker and keeps ours.
    return f"RALPH_OWNER_{token}"


def _family(marker: str, known: set[ProcessId], group: int = 0, orphans: bool = False) -> set[ProcessId]:
    """Processes that carry the marker, are known or are in the group, with all their descendants."""
    table = [process for process in proctable.processes() if process.id.pid != os.getpid()]
    found = {
        process.id.pid
        for process in table
        if process.id in known
        or (group and process.group == group)
        or marker.encode() in process.environment
        or (orphans and process.parent == os.getpid())
    }
    while more := {p.id.pid for p in table if p.id.pid not in found and (p.parent in found or p.group in found)}:
        found |= more
    return {process.id for process in table if process.id.pid in found}


def _ending(
    find: Callable[[set[ProcessId]], set[ProcessId]], known: Iterable[ProcessId], grace: float
) -> Iterator[None]:
    """TERM, a grace period, then KILL, until none is left. Yields whenever the caller should wait a moment."""
    seen, asked = set(known), set[ProcessId]()
    deadline = time.monotonic() + grace
    # The second period ends the wait for a process that even KILL cannot end, such as one of another user.
    while (alive := find(seen)) and time.monotonic() < deadline + GRACE_SECONDS:
        seen |= alive
        late = time.monotonic() > deadline
        for process in alive if late else alive - asked:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(process.pid, signal.SIGKILL if late else signal.SIGTERM)
        asked |= alive
        yield


def end_all(token: str, known: Iterable[ProcessId], grace: float = GRACE_SECONDS) -> None:
    """Ends whatever the runner with this token has started, whether that runner is alive or dead."""
    for _ in _ending(lambda seen: _family(_marker(token) + "=", seen), known, grace):
        time.sleep(_SWEEP_POLL_SECONDS)


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _adopt_orphans() -> bool:
    """On Linux, has orphaned descendants become our children, so that not even `env -i setsid` hides one."""
    # As pid 1, or with children from before an exec, not every child would be one that Ralph started.
    if not proctable.has_proc() or os.getpid() == 1 or _has_children():
        return False
    try:
        import ctypes

        return bool(ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0)
    except (ImportError, OSError, AttributeError):
        return False


class Supervisor:
    def __init__(self, scheduler: Scheduler, token: str) -> None:
        self._scheduler = scheduler
        self._token = token
        self.started = 0
        self._families: dict[int, set[ProcessId]] = {}
        self._adopts = _adopt_orphans()
        self.environment = {**environment(), _marker(token): "git"}

    @property
    def known(self) -> tuple[ProcessId, ...]:
        return tuple(sorted(process for family in self._families.values() for process in family))

    async def run(
        self,
        argv: Sequence[str],
        folder: Path,
        env: Mapping[str, str],
        streams: tuple[IO[bytes] | None, IO[bytes], IO[bytes]],
        timeout: float,
        watch: Callable[[], str] = str,
    ) -> Exit:
        """Runs a child to its end, or until `watch` names a reason to end it. The streams are files, never pipes."""
        if self._scheduler.current.interrupted:
            return Exit(ended_for="interrupted")
        self.started += 1
        name, value = _marker(self._token), f"{self.started}."
        try:
            child = subprocess.Popen(
                argv,
                cwd=folder,
                env={**self.environment, "PWD": str(folder), **env, name: value},
                stdin=streams[0] or subprocess.DEVNULL,
                stdout=streams[1],
                stderr=streams[2],
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            os.write(streams[2].fileno(), f"cannot start {argv[0]}: {error}\n".encode(errors="replace"))
            return Exit(127 if isinstance(error, (FileNotFoundError, PermissionError)) else 1)
        root = proctable.identify(child.pid)
        self._families[child.pid] = {root} if root else set()
        ended_for = await self._wait(child, f"{name}={value}", timeout, watch)
        await self._sweep(child, f"{name}={value}")
        code = child.poll()
        if code is None or code >= 0:
            return Exit(code, None, ended_for)
        return Exit(None, next((s.name for s in signal.Signals if s == -code), str(-code)), ended_for)

    async def _wait(self, child: subprocess.Popen[bytes], marker: str, timeout: float, watch: Callable[[], str]) -> str:
        started = time.monotonic()
        census_at = started + 1
        while True:
            await pause()
            if child.poll() is not None:
                return ""
            if self._scheduler.current.interrupted:
                return "interrupted"
            if timeout and time.monotonic() - started > timeout:
                return "timeout"
            if reason := watch():
                return reason
            if time.monotonic() > census_at:
                # Remembers descendants while their ancestry still shows, for those that drop the marker.
                began = time.monotonic()
                self._families[child.pid] = _family(marker, self._families[child.pid], child.pid)
                self._reap()
                census_at = began + max(_CENSUS_SECONDS, (time.monotonic() - began) * 300)

    async def _sweep(self, child: subprocess.Popen[bytes], marker: str) -> None:
        def find(seen: set[ProcessId]) -> set[ProcessId]:
            child.poll()
            if self._adopts and not self._has_children_besides(self._families.keys() - {child.pid}):
                return set()  # whatever it had left would be our child by now
            # An orphan without a marker could be another slot's, so the last one out ends it.
            return _family(marker, seen, child.pid, orphans=self._adopts and len(self._families) == 1)

        for _ in _ending(find, self._families[child.pid], GRACE_SECONDS):
            await pause(_SWEEP_POLL_SECONDS)
        child.poll()
        del self._families[child.pid]
        self._reap()

    @staticmethod
    def _has_children_besides(others: set[int]) -> bool:
        listed = proctable.own_children() if others else set()
        return bool(listed - others) if listed else _has_children()

    def _reap(self) -> None:
        """Collects adopted orphans that have ended, and leaves the exit status of our own children to them."""
        with contextlib.suppress(ChildProcessError):
            while self._adopts and (dead := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
                if dead.si_pid in self._families:
                    return
                os.waitpid(dead.si_pid, 0)

    def end_everything(self) -> None:
        end_all(self._token, self.known)
