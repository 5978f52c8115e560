"""One call of `run` or `resume`: what it has in flight, what it waits for, and why it stops."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from ..errors import AgentError, GitError, Interrupted, JobBlocked
from ..system import files
from ..system.host import processes
from ..system.steps import Step, is_interrupted, pause, show_activity
from ..text import duration, local_time, timestamp
from .journal import Journal
from .settings import Call

FIRST_BACKOFF_SECONDS = 5
LONGEST_BACKOFF_SECONDS = 600
# The first reason to stop stands, unless a later one outranks it. Reasons that are not listed rank 1.
_RANKS = {"": 0, "interrupted": 2, "cancelled": 3}


def backoff(strikes: int) -> float:
    """Returns the seconds to wait after that many failures in a row."""
    return float(min(FIRST_BACKOFF_SECONDS * 2 ** (strikes - 1), LONGEST_BACKOFF_SECONDS))


class Control:
    def __init__(self, call: Call, journal: Journal) -> None:
        self.call = call
        self.started_at = time.time()
        self.own_step = Step("runner")  # what the runner does between steps, such as recovery
        self.steps: list[Step] = []
        self.stop_reason = ""
        self.signal = 0
        self.iterations = 0  # work runs, except those that a limit or a sign-in turned away
        self.waiting_until: float | None = None
        self._journal = journal

    def halt(self, reason: str, at_once: bool = False) -> None:
        """Lets no new step start. `at_once` also ends the steps that are in flight."""
        if _RANKS.get(reason, 1) > _RANKS.get(self.stop_reason, 1):
            self.stop_reason = reason
        if at_once:
            for step in (self.own_step, *self.steps):
                step.interrupt()

    @contextlib.contextmanager
    def blocking_on_obstacles(self) -> Iterator[None]:
        """Blocks the job on what only the user can mend. Steps that are in flight still finish."""
        try:
            yield
        except Interrupted:
            pass
        except (JobBlocked, GitError) as obstacle:
            job = self._journal.job
            files.raise_if_disk_is_full(Path(job.workspace_path), self._journal.folder.path)
            job.blocked_reason = job.blocked_reason or str(obstacle)
            self.halt("blocked")

    def listen(self) -> None:
        """Halts on a signal or at --max-time, even if a git command hangs before the loop has begun."""
        processes.on_interrupt(self._on_signal)
        if self.call.max_time:
            asyncio.get_running_loop().call_later(self.call.max_time, self.halt, "max_time", True)

    def halt_if_out_of_time(self) -> None:
        """Goes by the clock, since the timer of `listen` stands still while a laptop sleeps."""
        if self.call.max_time and time.time() - self.started_at >= self.call.max_time:
            self.halt("max_time", at_once=True)

    def _on_signal(self, number: int) -> None:
        self.signal = self.signal or int(number)
        self.halt("interrupted", at_once=True)

    async def wait_until(self, until: float, reason: str) -> None:
        """Waits for a usage limit or an outage to pass, and has `status` say so."""
        journal = self._journal
        self.waiting_until = until
        journal.save()
        journal.say(f"Waiting {duration(until - time.time())}, until {local_time(until)}. {reason}", "notice")
        journal.notify("waiting", waiting_until=timestamp(until), reason=reason)
        show_activity(f"waiting until {local_time(until)}. {reason}")
        # Short naps by the wall clock let a laptop that has slept wake on time.
        while time.time() < until and not (self.stop_reason or is_interrupted()):
            await pause()
        self.waiting_until = None
        if time.time() < until:
            raise Interrupted

    async def wait_for_launcher(self, fault: AgentError, strikes: int) -> None:
        """Waits before a check or a commit is tried again. `strikes` is how often the launcher has failed it."""
        if fault.fix:
            raise JobBlocked(f"{fault.message} To fix it, {fault.fix}. Then resume.")
        max_wait = self._journal.job.options.max_wait
        if sum(map(backoff, range(1, strikes + 1))) > max_wait:
            advice = "Resume later, or raise that limit."
            raise JobBlocked(f"{fault.message} The wait would pass --max-wait ({duration(max_wait)}). {advice}")
        await self.wait_until(time.time() + backoff(strikes), fault.message)
