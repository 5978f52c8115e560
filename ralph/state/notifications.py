"""--notify-cmd: events go out in order, beside the work, and a failure never harms the job."""

from __future__ import annotations

import asyncio
import json
import tempfile
from pathlib import Path

from ..system import shell
from ..system.command import Command
from ..system.executor import Executor, users_tmux
from ..system.logs import Log
from ..system.steps import Step, current_step
from ..text import timestamp
from .journal import Journal

TIMEOUT_SECONDS = 30


class Notifier:
    def __init__(self, journal: Journal, executor: Executor) -> None:
        self._journal = journal
        self._job = journal.job
        self._executor = executor
        self._log = journal.folder.path / "notify.log"
        self._events: list[dict[str, object]] = []
        self._delivery: asyncio.Task[None] | None = None

    def send(self, event: str, **details: object) -> None:
        job = self._job
        if job.options.notify_cmd:
            self._events.append({"event": event, "job_id": job.id, "title": job.title, **details, "time": timestamp()})
            if len(self._events) == 1:
                self._delivery = asyncio.create_task(self._deliver_all())

    async def finish(self) -> None:
        if self._delivery:
            await self._delivery

    async def _deliver_all(self) -> None:
        current_step.set(Step("notify"))  # one of its own, which stopping the job does not interrupt
        while self._events:
            delivered = await self._deliver(self._events[0])
            del self._events[0]
            if not delivered:
                self._journal.say(f"--notify-cmd failed; see {self._log}", "notice")
                if self._job.status != "running":
                    del self._events[:-1]  # a command that hangs must not hold up the exit once per event

    async def _deliver(self, event: dict[str, object]) -> bool:
        argv = shell.argv(self._job.options.shell, self._job.options.notify_cmd)
        command = Command(argv, Path(self._job.workspace_path), users_tmux(), TIMEOUT_SECONDS)
        try:
            with tempfile.TemporaryFile() as stdin, Log(self._log) as log:
                stdin.write(json.dumps(event).encode() + b"\n")
                stdin.seek(0)
                return (await self._executor.run(command, stdin, [log])).code == 0
        except OSError:
            return False
