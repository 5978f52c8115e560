"""--notify-cmd: events go out in order, beside the work, and a failure never harms the job."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import Callable

from ..model.job import Job, Tone
from ..model.text import timestamp
from ..system.processes import SHELL, Supervisor
from ..system.scheduler import Scheduler

SUBJECT = "notify"
TIMEOUT_SECONDS = 30


class Notifier:
    def __init__(
        self, job: Job, log: Path, scheduler: Scheduler, supervisor: Supervisor, say: Callable[[str, Tone], None]
    ) -> None:
        self._job = job
        self._log = log
        self._scheduler = scheduler
        self._supervisor = supervisor
        self._say = say
        self._events: list[dict[str, object]] = []

    def send(self, event: str, **details: object) -> None:
        job = self._job
        if job.options.notify_cmd:
            self._events.append({"event": event, "job_id": job.id, "title": job.title, **details, "time": timestamp()})
            if len(self._events) == 1:
                self._scheduler.start(self._deliver_all(), SUBJECT)

    async def _deliver_all(self) -> None:
        while self._events:
            delivered = await self._deliver(self._events[0])
            del self._events[0]
            if not delivered:
                self._say(f"--notify-cmd failed; see {self._log}", "notice")
                if self._job.status != "running":
                    del self._events[:-1]  # a command that hangs must not hold up the exit once per event

    async def _deliver(self, event: dict[str, object]) -> bool:
        argv, folder = [SHELL, "-c", self._job.options.notify_cmd], Path(self._job.workspace_path)
        try:
            with tempfile.TemporaryFile() as stdin, open(self._log, "ab") as log:
                stdin.write(json.dumps(event).encode() + b"\n")
                stdin.seek(0)
                return (await self._supervisor.run(argv, folder, {}, (stdin, log, log), TIMEOUT_SECONDS)).code == 0
        except OSError:
            return False
