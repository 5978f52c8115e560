"""Ends a runner's children when the runner is killed, which it cannot do itself after SIGKILL.

While the runner lives, the watchdog is only a shell that reads a pipe. If the pipe closes before the runner has said
that it is done, the shell starts Python on `main` with the last line that it read.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from ..model.records import ProcessId
from . import install, lifeline, processes

_SCRIPT = 'while IFS= read -r line; do last=$line; done; [ "$last" = done ] || exec "$@" "$last"'


class Watchdog:
    """`scratch` is removed too, and so is `lock_file` if it names this runner's token."""

    def __init__(self, token: str, scratch: Path, lock_file: Path | None) -> None:
        self._orders = [token, str(scratch), str(lock_file or "")]
        self._last_line = ""
        self._pipe = lifeline.start(_SCRIPT, "ralph-watchdog", *install.python_calling("system.watchdog"))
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
            with contextlib.suppress(BrokenPipeError):  # without a watchdog, the next call does its job
                os.write(self._pipe, f"{line}\n".encode())


def main() -> None:
    token, scratch, lock_file, known = json.loads(sys.argv[1])
    processes.end_all(token, [ProcessId(*process) for process in known])
    shutil.rmtree(scratch, ignore_errors=True)
    with contextlib.suppress(OSError):
        if token.encode() in Path(lock_file).read_bytes():
            os.unlink(lock_file)
