"""Runs one argv in a folder, and ends all that it started. Agents, checks, hooks and git all go through here."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from . import files, install, shell
from .command import POLL_SECONDS, Command, Exit, ProcessId, Wrapped, Wrapper
from .host import disk, processes, programs
from .logs import Log
from .steps import TICK_SECONDS, current_step, is_interrupted

_FASTEST_POLL_SECONDS = 0.02


class Follower:
    """Reads a child's output as it comes. This base class ignores it."""

    def catch_up(self) -> str:
        """Reads what is new. Returns a reason to end the child, if there is one."""
        return ""

    def after_cut(self) -> None:
        """Called when the logs have been cut down, right after `catch_up`."""

    def still_queued(self) -> None:
        """Called in place of `catch_up` until a launcher has started the command."""


@dataclass
class _Child:
    tree: processes.ProcessTree
    wrapped: Wrapped
    ended: asyncio.Future[tuple[bytes, bytes]]
    started_at: float = field(default_factory=time.monotonic)

    @property
    def exit(self) -> Exit:
        code = self.tree.status
        if code is None or code >= 0:
            return Exit(code)
        return Exit(signal=next((known.name for known in signal.Signals if known == -code), str(-code)))


class Executor:
    """Starts and supervises all children of one runner. They and its scratch folder last for one `with` block."""

    def __init__(self, scratch_parent: Path, adopts_orphans: bool = False, lock_file: Path | None = None) -> None:
        self.token = token = os.urandom(8).hex()  # marks its children, and git's `lock_file` while it holds that
        self.scratch = scratch = scratch_parent / f"ralph-{token[:8]}"
        self.wrapper = Wrapper()  # for commands that have an `Access`
        self._watchdog = _Watchdog(token, scratch, lock_file)
        self._children = processes.Children(token, adopts_orphans)
        # A child that starts tmux gets a server of its own. On the user's, ending it would end their sessions too.
        self._environment = {**shell.environment(), "TMUX_TMPDIR": str(scratch)}
        self._environment.pop("TMUX", None)

    def __enter__(self) -> Executor:
        self.scratch.mkdir(mode=0o700)
        return self

    def __exit__(self, *_: object) -> None:
        self._children.end_everything()
        self._watchdog.dismiss()
        files.remove_folder(self.scratch)

    @property
    def known(self) -> tuple[ProcessId, ...]:
        """The descendants that have been seen so far."""
        return self._children.known

    async def run(
        self, command: Command, stdin: IO[bytes] | None, logs: Sequence[Log], follower: Follower | None = None
    ) -> Exit:
        """Runs a command that writes straight to its logs: one for all output, or one each for stdout and stderr."""
        if is_interrupted():
            return Exit(ended_for="interrupted")
        start = logs[-1].written
        with self._wrapping(command, stdin) as wrapped:
            try:
                child = self._start(wrapped, wrapped.stdin or subprocess.DEVNULL, logs[0].file, logs[-1].file)
            except (OSError, ValueError) as error:
                logs[-1].write(f"cannot start {wrapped.argv[0]}: {error}\n".encode(errors="replace"))
                ended = Exit(127 if isinstance(error, (FileNotFoundError, PermissionError)) else 1)
            else:
                ended = await self._supervise(child, command, logs, follower or Follower())
            return wrapped.conclude(ended, logs[-1].tail(since=start))

    async def _supervise(self, child: _Child, command: Command, logs: Sequence[Log], follower: Follower) -> Exit:
        child.tree.track_child()
        self._watchdog.watch(self.known)
        ended_for = await self._wait(child, command, logs, follower)
        await child.wrapped.wind_down(child.tree.process)
        await _end_tree(child)
        child.tree.close()
        return child.exit._replace(ended_for=ended_for)

    async def output(self, command: Command, stdin: bytes) -> tuple[Exit, bytes, bytes]:
        """Runs a command whose output is data, such as git's plumbing. Returns its stdout and stderr too."""
        with self._wrapping(command, None) as wrapped:
            child = self._start(wrapped, subprocess.PIPE, subprocess.PIPE, subprocess.PIPE, stdin)
            ended_for = await self._wait(child, command, (), Follower())
            if ended_for:
                await _end_tree(child)
        child.tree.close()
        stdout, stderr = (b"", b"") if ended_for else child.ended.result()
        return child.exit._replace(ended_for=ended_for), stdout, stderr

    def _wrapping(self, command: Command, stdin: IO[bytes] | None) -> contextlib.closing[Wrapped]:
        wrapper = self.wrapper if command.access else Wrapper()
        return contextlib.closing(wrapper.wrap(command, self._environment, stdin))

    def _start(self, wrapped: Wrapped, stdin: Any, stdout: Any, stderr: Any, data: bytes | None = None) -> _Child:
        tree = self._children.start(wrapped, stdin, stdout, stderr)
        # Not asyncio's own subprocess: that gives the pid late, and until then the child would pass for an orphan.
        ended = asyncio.get_running_loop().run_in_executor(None, tree.process.communicate, data)
        return _Child(tree, wrapped, ended)

    async def _wait(self, child: _Child, command: Command, logs: Sequence[Log], follower: Follower) -> str:
        """Returns why the child has to be ended, or nothing once it has ended by itself."""
        delay, written = _FASTEST_POLL_SECONDS, 0
        while True:
            await asyncio.wait([child.ended], timeout=delay)
            if child.ended.done():
                return ""
            if reason := child.wrapped.poll() or _reason_to_end(child, command) or _follow(child, logs, follower):
                return reason
            child.tree.track_descendants()
            self._watchdog.watch(self.known)
            # A child that floods its log is looked at often, and a quiet one seldom.
            before, written = written, sum(log.written for log in logs)
            delay = _FASTEST_POLL_SECONDS if written > before else min(2 * delay, TICK_SECONDS)


async def _end_tree(child: _Child) -> None:
    for _ in child.tree.terminate():
        await asyncio.sleep(POLL_SECONDS)
    await asyncio.wait([child.ended], timeout=1)


def _reason_to_end(child: _Child, command: Command) -> str:
    now, interrupted_at = time.monotonic(), current_step.get().interrupted_at
    if child.wrapped.is_queued:
        child.started_at = now
    if interrupted_at is not None and now >= max(interrupted_at, child.started_at) + command.grace:
        return "interrupted"
    if command.timeout and now > child.started_at + command.timeout:
        return "timeout"
    return ""


def _follow(child: _Child, logs: Sequence[Log], follower: Follower) -> str:
    """Lets the follower read, and cuts down logs that are too large. Returns a reason to end the child, if any."""
    if child.wrapped.is_queued:
        follower.still_queued()
        return ""
    if not any(log.is_too_large for log in logs):
        return follower.catch_up()
    # The child is held still, or what it wrote during the cut would be lost, and that may be its answer.
    with child.tree.suspended():
        reason = follower.catch_up()
        for log in logs:
            log.cut()
        follower.after_cut()
    return reason


def users_tmux() -> dict[str, str]:
    """The environment that lets a command of the user's own reach their tmux after all."""
    return {"TMUX": os.environ.get("TMUX", ""), "TMUX_TMPDIR": os.environ.get("TMUX_TMPDIR", "/tmp")}


class _Watchdog:
    """A separate process that cleans up if the runner is killed, which the runner cannot do itself.

    The watchdog reads a pipe. If that closes before `dismiss`, it ends the runner's descendants, and removes `scratch`
    and, if it names this runner's token, `lock_file`.
    """

    def __init__(self, token: str, scratch: Path, lock_file: Path | None) -> None:
        self._orders = [token, str(scratch), str(lock_file or "")]
        self._last_line = ""
        self._pipe = programs.start_watchdog(install.python_calling("system.executor"))
        self.watch(())

    def watch(self, known: Iterable[ProcessId]) -> None:
        """Names the descendants that have been seen. The rest are found by the marker in their environment."""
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
    """Runs in the watchdog's process, and acts on the last line that the runner sent."""
    disk.allow_long_paths()
    last_line = "".join(deque(sys.stdin, maxlen=1))
    if not (orders := files.json_or_none(last_line)):
        return
    token, scratch, lock_file, known = orders
    processes.end_all(token, [ProcessId(*process) for process in known])
    with contextlib.suppress(OSError):
        if token.encode() in Path(lock_file).read_bytes():
            files.unlink(Path(lock_file))
    files.remove_folder(Path(scratch))
