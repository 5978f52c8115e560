"""The machine's processes, from /proc or, where there is none (macOS), from ps."""

from __future__ import annotations

import os
import re
import subprocess
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ..processes import ProcessId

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
