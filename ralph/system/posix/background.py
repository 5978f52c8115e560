"""Processes that outlive the one that starts them."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Sequence
from typing import IO

from . import lifeline, locks

assert sys.platform != "win32"

_WAIT = 'while IFS= read -r line; do last=$line; done; [ "$last" = done ] || printf "%s\\n" "$last" | "$@"'


def start_watchdog(argv: Sequence[str]) -> int:
    """Returns the pipe to its stdin. A shell waits in its place, which costs less."""
    return lifeline.start(_WAIT, "ralph-watchdog", *argv)


def start_runner(argv: Sequence[str], log: IO[bytes], lock: locks.Lock) -> tuple[subprocess.Popen[bytes], bool]:
    """Its stdout is a pipe, and it gets the lock with `locks.inherited`. Also returns whether it is on its own."""
    runner = subprocess.Popen(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=log,
        pass_fds=[lock.number],
        start_new_session=True,
    )
    return runner, True
