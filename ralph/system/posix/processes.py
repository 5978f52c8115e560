"""Finding all that a child has started, and ending it. A process is known by pid and start time, never by name.

A child's descendants are found by process group, by ancestry, and by a marker in their environment. On Linux, Ralph
also adopts orphans. The process table comes from /proc or, on macOS, from ps.
"""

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
_SCAN_SECONDS = 5
PROC = "/proc"
PS = "/bin/ps"
LSOF = "/usr/sbin/lsof"


class Children:
    """The running children of one runner, each with its process tree."""

    def __init__(self, token: str, adopts_orphans: bool) -> None:
        self._token = token
        self._numbers = itertools.count(1)
        self.living: dict[int, ProcessTree] = {}
        self.adopts = adopts_orphans and _adopt_orphans()

    @property
    def known(self) -> tuple[ProcessId, ...]:
        """The descendants that have been seen. Others are found by their marker."""
        return tuple(sorted(self.orphans().union(*(tree.seen for tree in self.living.values()))))

    def start(self, wrapped: Wrapped, stdin: Any, stdout: Any, stderr: Any) -> ProcessTree:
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
        self.living[process.pid] = ProcessTree(self, process, f"{name}={value}", wrapped)
        return self.living[process.pid]

    def orphans(self) -> set[ProcessId]:
        """The descendants whose parents have ended, where this process adopts those."""
        return _orphans(started=self.living) if self.adopts else set()

    def end_everything(self) -> None:
        if self.living or self.orphans() or not self.adopts:
            end_all(self._token, self.known)


class ProcessTree:
    """One child, and all that it starts."""

    def __init__(self, children: Children, process: subprocess.Popen[bytes], marker: str, wrapped: Wrapped) -> None:
        self.process = process
        self.seen: set[ProcessId] = set()
        self.slot = wrapped.slot
        self._children = children
        self._marker = marker
        self._spared = process.pid if wrapped.is_spared_sigterm else None
        self._next_scan_at = time.monotonic() + 1

    @property
    def status(self) -> int | None:
        """The child's exit status, or minus the signal that it died of."""
        return self.process.returncode

    def track_child(self) -> None:
        """Remembers the child itself, so that the watchdog can end it. Ralph's quick git commands skip this."""
        self.seen.update(filter(None, [identify(self.process.pid)]))

    def track_descendants(self) -> None:
        """Remembers descendants while their ancestry still shows, for those that drop the marker."""
        began = time.monotonic()
        if began > self._next_scan_at:
            self.seen = self._members(self.seen)
            # Where reading the process table is slow, it is read less often.
            self._next_scan_at = began + max(_SCAN_SECONDS, (time.monotonic() - began) * 300)

    def _members(self, known: set[ProcessId]) -> set[ProcessId]:
        return _find_tree(self._marker, known, self.process.pid)

    def terminate(self) -> Iterator[None]:
        """Ends the whole tree. Yields whenever the caller should wait a moment."""
        return _terminate(self._survivors, self.seen, GRACE_SECONDS, self._spared)

    def _survivors(self, seen: set[ProcessId]) -> set[ProcessId]:
        orphans = self._children.orphans()
        if self._children.adopts and self.status is not None and not orphans:
            return set()  # whatever it had left would have been adopted by now
        # An orphan without a marker could be another child's, so only the last one out ends those.
        others = [other for other in self._children.living.values() if other is not self]
        if not any(other.seen for other in others):
            seen = seen | orphans
        if self.slot and all(other.slot != self.slot for other in others):
            seen = seen | _hidden_orphans_in(self.slot)
        return self._members(seen)

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        """Holds the tree still during the block. Whole groups are stopped, so that nothing gets away by forking."""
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
        del self._children.living[self.process.pid]


def end_all(token: str, known: Iterable[ProcessId], grace: float = GRACE_SECONDS) -> None:
    """Ends whatever the runner with this token has started, whether that runner is alive or dead."""
    for _ in _terminate(lambda seen: _find_tree(marker_name(token) + "=", seen), known, grace):
        time.sleep(POLL_SECONDS)


def identify(pid: int) -> ProcessId | None:
    """Returns None if no live process has that pid."""
    found = _from_proc(pid, False) if _has_proc() else _from_ps("-p", str(pid))
    return found[0].id if found else None


def is_alive(process: ProcessId) -> bool:
    return identify(process.pid) == process


def on_interrupt(handler: Callable[[int], None]) -> None:
    """Has the running asyncio loop call the handler with the number of a signal that asks Ralph to end."""
    import asyncio  # here, so that `ralph status` need not load it

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        numbers.append(signal.SIGHUP)
    for number in numbers:
        asyncio.get_running_loop().add_signal_handler(number, handler, number)


def is_root() -> bool:
    return os.geteuid() == 0


def _terminate(
    find: Callable[[set[ProcessId]], set[ProcessId]],
    known: Iterable[ProcessId],
    grace: float,
    spared: int | None = None,
) -> Iterator[None]:
    """Sends TERM, waits out the grace period and sends KILL, until `find` finds none. The `spared` pid gets no TERM.

    Yields whenever the caller should wait a moment.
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


def _find_tree(marker: str, known: Container[ProcessId], group: int | None = None) -> set[ProcessId]:
    """Finds the processes that carry the marker, are known or are in the group, with all their descendants."""
    table = [process for process in _process_table() if process.id.pid != os.getpid()]
    if group and not table:
        return _whole_group(group)
    roots = [each for each in table if each.id in known or each.group == group or marker.encode() in each.environment]
    return _with_descendants(roots, table)


def _with_descendants(roots: list[_Process], table: list[_Process]) -> set[ProcessId]:
    found: set[ProcessId] = set()
    while new := {process.id for process in roots} - found:
        found |= new
        pids = {process.pid for process in new}
        roots = [process for process in table if process.parent in pids or process.group in pids]
    return found


def _whole_group(group: int) -> set[ProcessId]:
    """Stands for a whole group where processes cannot be listed, since a signal to a negative pid reaches it."""
    try:
        os.killpg(group, 0)
    except (ProcessLookupError, PermissionError):
        return set()
    return {ProcessId(-group, "")}


def _adopt_orphans() -> bool:
    """On Linux, has orphaned descendants become our children, so that not even `env -i setsid` hides one."""
    # As pid 1, or with children from before an exec, not every child would be one that Ralph started.
    if not _has_proc() or os.getpid() == 1 or _own_children():
        return False
    try:
        import ctypes

        return bool(ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0)
    except (ImportError, OSError, AttributeError):
        return False


def _orphans(started: Container[int]) -> set[ProcessId]:
    """The living children that this process has adopted rather than started. Collects those that have ended."""
    found = set()
    for pid in _own_children():
        if pid in started:
            continue
        if process := identify(pid):
            found.add(process)
        else:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)
    return found


def _own_children() -> set[int]:
    """Lists this process's children on Linux, including those that have ended and are not yet collected."""
    listing = f"{PROC}/self/task/{os.getpid()}/children"
    if os.path.exists(listing):
        return set(map(int, _read(listing).split()))
    pids = [int(name) for name in os.listdir(PROC) if name.isdigit()]
    return {pid for pid in pids if _stat_fields(pid)[1:2] == [b"%d" % os.getpid()]}


def _hidden_orphans_in(folder: Path) -> set[ProcessId]:
    """The orphans that work in that folder and show no environment, as Apple's own programs never do."""
    table = [] if _has_proc() else _process_table()
    orphans = {each.id.pid: each.id for each in table if each.parent == 1 and b"PATH=" not in each.environment}
    if not orphans:
        return set()
    listing = _output(LSOF, "-a", "-d", "cwd", "-p", ",".join(map(str, orphans)), "-F", "pn")
    # lsof prints the pid and the folder on lines that begin with p and n, and escapes bytes that are not ASCII.
    inside = os.fsencode(f"{folder}/").decode("ascii", "backslashreplace")
    rows = re.findall(r"(?m)^p(\d+)\n(?:fcwd\n)?n(.*)", listing.decode(errors="replace"))
    return {orphans[int(pid)] for pid, path in rows if f"{path}/".startswith(inside)}


class _Process(NamedTuple):
    id: ProcessId
    parent: int
    group: int
    environment: bytes  # from ps, the command line comes first


def _process_table() -> list[_Process]:
    """Lists every live process, and so no zombie. Empty if the table cannot be read."""
    if not _has_proc():
        return _from_ps("axeww")
    return [process for name in os.listdir(PROC) if name.isdigit() for process in _from_proc(int(name), True)]


def _has_proc() -> bool:
    return os.path.exists(f"{PROC}/self/stat")


def _from_proc(pid: int, with_environment: bool) -> list[_Process]:
    fields = _stat_fields(pid)
    if not fields or fields[0] in (b"Z", b"X"):
        return []
    environment = _read(f"{PROC}/{pid}/environ") if with_environment else b""
    return [_Process(ProcessId(pid, f"{_boot()}:{int(fields[19])}"), int(fields[1]), int(fields[2]), environment)]


def _stat_fields(pid: int) -> list[bytes]:
    # The name in brackets may hold anything, so the fields are counted from its end.
    return _read(f"{PROC}/{pid}/stat").rpartition(b")")[2].split()


@cache
def _boot() -> str:
    return _read(f"{PROC}/sys/kernel/random/boot_id")[:8].decode()


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:  # gone, or someone else's
        return b""


def _from_ps(*selection: str) -> list[_Process]:
    columns = ["-o", "pid=", "-o", "ppid=", "-o", "pgid=", "-o", "stat=", "-o", "lstart=", "-o", "command="]
    rows = [line.split(None, 9) for line in _output(PS, *selection, *columns).split(b"\n")]
    return [
        _Process(ProcessId(int(row[0]), b" ".join(row[4:9]).decode()), int(row[1]), int(row[2]), row[9])
        for row in rows
        if len(row) == 10 and b"".join(row[:3]).isdigit() and not row[3].startswith(b"Z")
    ]


def _output(*argv: str) -> bytes:
    try:
        return subprocess.run(argv, capture_output=True, env={"LC_ALL": "C", "TZ": "UTC"}).stdout
    except OSError:  # an agent's sandbox on macOS refuses ps, which is setuid
        return b""
