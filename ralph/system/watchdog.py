"""Ends a runner's children when the runner is killed, which it cannot do itself, and removes what would be in the way.

It reads a pipe. If that closes before the runner has said that it is done, it acts on the last line that it read.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from . import files, install
from .host import background, families, machine
from .processes import ProcessId


class Watchdog:
    """`scratch` is removed too, and so is `lock_file` if it names this runner's token."""

    def __init__(self, token: str, scratch: Path, lock_file: Path | None) -> None:
        self._orders = [token, str(scratch), str(lock_file or "")]
        self._last_line = ""
        self._pipe = background.start_watchdog(install.python_calling("system.watchdog"))
        self.watch(())

    def watch(self, known: Iterable[ProcessId]) -> None:
        """The rest of the runner's descendants are found by the marker in their environment."""
        self._send(json.dumps([*self._orders, list(known)]))

    def dismiss(self) -> None:
        self._send("done")
        os.close(self._pipe)

    def _send(self, line: str) -> None:
        if line != self._last_line:
            self._last_line = line
            with contextlib.suppress(OSError):  # without a watchdog, the next call does its job
                os.write(self._pipe, f"{line}\n".encode())


def main() -> None:
    machine.prepare_process()
    last_line = "".join(deque(sys.stdin, maxlen=1))
    if not (orders := files.json_or_none(last_line)):
        return
    token, scratch, lock_file, known = orders
    families.end_all(token, [ProcessId(*process) for process in known])
    with contextlib.suppress(OSError):
        if token.encode() in Path(lock_file).read_bytes():
            files.unlink(Path(lock_file))
    files.remove_folder(Path(scratch))
