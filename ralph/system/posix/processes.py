"""Finding all that a child has started, and ending it. A process is known by pid and start time, never by name."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Container, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, Callable, NamedTuple

from ..command import GRACE_SECONDS, POLL_SECONDS, ProcessId, Wrapped, marker_name

assert sys.platform != "win32"

_PR_SET_CHILD_SUBREAPER = 36
_CENSUS_SECONDS = 5


class Families:
    """Those of one runner's children."""

    def __init__(self, token: str, adopts_orphans: bool) -> None:
        self._token = token
        self._numbers = itertools.count(1)
        self.living: dict[int, Family] = {}
        self.adopts = adopts_orphans and _adopt_orphans()

    @property
    def known(self) -> tuple[ProcessId, ...]:
        """The descendants that have been seen. Others are found by their marker."""
        return tuple(sorted(self.orphans().union(*(family.seen for family in self.living.values()))))

    def start(self, wrapped: Wrapped, stdin: Any, stdout: Any, stderr: Any) -> Family:
        name, value = marker_name(self._token), f"{next(self._numbers)}."
        process = subprocess.Popen(
            wrapped.argv,
            cwd=wrapped.folder,
            env=wrapped.env if wrapped.may_leave_daemons else {**wrapped.env, name: value},
            pass_fds=wrapped.inherited,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,  # keeps Ctrl-C from cutting it off, and makes it a group that can be found
        )
        self.living[process.pid] = Family(self, process, f"{name}={value}", wrapped)
        return self.living[process.pid]

    def orphans(self) -> set[ProcessId]:
        return _orphans(started=self.living) if self.adopts else set()

    def end_everything(self) -> None:
        if self.living or self.orphans() or not self.adopts:
            end_all(self._token, self.known)


class Family:
    """One child, and all that it starts."""

    def __init__(self, families: Families, process: subprocess.Popen[bytes], marker: str, wrapped: Wrapped) -> None:
        self.process = process
        self.seen: set[ProcessId] = set()
        self.slot = wrapped.slot
        self._families = families
        self._marker = marker
        self._spared = process.pid if wrapped.is_spared_sigterm else None
        self._census_at = time.monotonic() + 1

    @property
    def status(self) -> int | None:
        """The child's exit status, or minus the signal that it died of."""
        return self.process.returncode

    def note_child(self) -> None:
        """For one that may run for long."""
        self.seen.update(filter(None, [identify(self.process.pid)]))

    def take_census(self) -> None:
        """Remembers descendants while their ancestry still shows, for those that drop the marker."""
        began = time.monotonic()
        if began > self._census_at:
            self.seen = self._members(self.seen)
            # Where reading the process table is slow, it is read less often.
            self._census_at = began + max(_CENSUS_SECONDS, (time.monotonic() - began) * 300)

    def _members(self, known: set[ProcessId]) -> set[ProcessId]:
        return _find_family(self._marker, known, self.process.pid)

    def ending(self) -> Iterator[None]:
        """Yields whenever the caller should wait a moment."""
        return _ending(self._survivors, self.seen, spared=self._spared)

    def _survivors(self, seen: set[ProcessId]) -> set[ProcessId]:
        orphans = self._families.orphans()
        if self._families.adopts and self.status is not None and not orphans:
            return set()  # whatever it had left would have been adopted by now
        # An orphan without a marker could be another child's, so only the last one out ends those.
        others = [other for other in self._families.living.values() if other is not self]
        if not any(other.seen for other in others):
            seen = seen | orphans
        if self.slot and all(other.slot != self.slot for other in others):
            seen = seen | hidden_orphans_in(self.slot)
        return self._members(seen)

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        """By their groups, so that none gets away by forking."""
        groups = set()
        for process in self._members(self.seen):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                groups.add(group := os.getpgid(abs(process.pid)))
                os.killpg(group, signal.SIGSTOP)
        try:
            yield
        finally:
            for group in groups:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(group, signal.SIGCONT)

    def close(self) -> None:
        del self._families.living[self.process.pid]


def _find_family(marker: str, known: Container[ProcessId], group: int | None = None) -> set[ProcessId]:
    """The processes that carry the marker, are known or are in the group, with all their descendants."""
    table = [process for process in processes() if process.id.pid != os.getpid()]
    if group and not table:
        return _whole_group(group)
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


def _whole_group(group: int) -> set[ProcessId]:
    """For when processes cannot be listed. A signal to a negative pid reaches all of that group."""
    try:
        os.killpg(group, 0)
    except (ProcessLookupError, PermissionError):
        return set()
    return {ProcessId(-group, "")}


def _ending(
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
    for _ in _ending(lambda seen: _find_family(marker_name(token) + "=", seen), known, grace):
        time.sleep(POLL_SECONDS)


def _adopt_orphans() -> bool:
    """On Linux, has orphaned descendants become our children, so that not even `env -i setsid` hides one."""
    # As pid 1, or with children from before an exec, not every child would be one that Ralph started.
    if not has_proc() or os.getpid() == 1 or own_children():
        return False
    try:
        import ctypes

        return bool(ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0)
    except (ImportError, OSError, AttributeError):
        return False


def _orphans(started: Container[int]) -> set[ProcessId]:
    """The living children that this process has adopted rather than started. Collects those that have ended."""
    found = set()
    for pid in own_children():
        if pid in started:
            continue
        if process := identify(pid):
            found.add(process)
        else:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)
    return found


def on_interrupt(handler: Callable[[int], None]) -> None:
    """The handler gets the signal's number. To be called in a running loop."""
    import asyncio

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        numbers.append(signal.SIGHUP)
    for number in numbers:
        asyncio.get_running_loop().add_signal_handler(number, handler, number)


def is_root() -> bool:
    return os.geteuid() == 0


PROC = "/proc"
PS = "/bin/ps"
LSOF = "/usr/sbin/lsof"


class Process(NamedTuple):
    id: ProcessId
    parent: int
    group: int
    environment: bytes  # from ps, the command line comes first


def has_proc() -> bool:
    return os.path.exists(f"{PROC}/self/stat")


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:  # gone, or someone else's
        return b""


@cache
def _boot() -> str:
    return _read(f"{PROC}/sys/kernel/random/boot_id")[:8].decode()


def _stat_fields(pid: int) -> list[bytes]:
    # The name in brackets may hold anything, so the fields are counted from its end.
    return _read(f"{PROC}/{pid}/stat").rpartition(b")")[2].split()


def _from_proc(pid: int, with_environment: bool) -> list[Process]:
    fields = _stat_fields(pid)
    if not fields or fields[0] in (b"Z", b"X"):
        return []
    environment = _read(f"{PROC}/{pid}/environ") if with_environment else b""
    return [Process(ProcessId(pid, f"{_boot()}:{int(fields[19])}"), int(fields[1]), int(fields[2]), environment)]


def _output(*argv: str) -> bytes:
    try:
        return subprocess.run(argv, capture_output=True, env={"LC_ALL": "C", "TZ": "UTC"}).stdout
    except OSError:  # an agent's sandbox on macOS refuses ps, which is setuid
        return b""


def _from_ps(*selection: str) -> list[Process]:
    columns = [
        argument for name in ("pid", "ppid", "pgid", "stat", "lstart", "command") for argument in ("-o", f"{name}=")
    ]
    rows = [line.split(None, 9) for line in _output(PS, *selection, *columns).split(b"\n")]
    return [
        Process(ProcessId(int(row[0]), b" ".join(row[4:9]).decode()), int(row[1]), int(row[2]), row[9])
        for row in rows
        if len(row) == 10 and b"".join(row[:3]).isdigit() and not row[3].startswith(b"Z")
    ]


def processes() -> list[Process]:
    """Every live process. Zombies are dead. Empty if the table cannot be read."""
    if not has_proc():
        return _from_ps("axeww")
    return [process for name in os.listdir(PROC) if name.isdigit() for process in _from_proc(int(name), True)]


def own_children() -> set[int]:
    """Linux only. Those that have ended and are not yet collected count too."""
    listing = f"{PROC}/self/task/{os.getpid()}/children"
    if os.path.exists(listing):
        return set(map(int, _read(listing).split()))
    pids = [int(name) for name in os.listdir(PROC) if name.isdigit()]
    return {pid for pid in pids if _stat_fields(pid)[1:2] == [b"%d" % os.getpid()]}


def hidden_orphans_in(folder: Path) -> set[ProcessId]:
    """The orphans that work in that folder and show no environment, as Apple's own programs never do."""
    table = [] if has_proc() else processes()
    orphans = {each.id.pid: each.id for each in table if each.parent == 1 and b"PATH=" not in each.environment}
    if not orphans:
        return set()
    listing = _output(LSOF, "-a", "-d", "cwd", "-p", ",".join(map(str, orphans)), "-F", "pn")
    # lsof prints the pid and the folder on lines that begin with p and n, and escapes bytes that are not ASCII.
    inside = os.fsencode(f"{folder}/").decode("ascii", "backslashreplace")
    rows = re.findall(r"(?m)^p(\d+)\n(?:fcwd\n)?n(.*)", listing.decode(errors="replace"))
    return {orphans[int(pid)] for pid, path in rows if f"{path}/".startswith(inside)}


def identify(pid: int) -> ProcessId | None:
    found = _from_proc(pid, False) if has_proc() else _from_ps("-p", str(pid))
    return found[0].id if found else None


def is_alive(process: ProcessId) -> bool:
    return identify(process.pid) == process
