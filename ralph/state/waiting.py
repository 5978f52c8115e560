"""Waiting for a usage limit or an outage to pass, so that `status` and the report say so."""

from __future__ import annotations

import time

from ..errors import AgentError, Interrupted, JobBlocked
from ..system.steps import is_interrupted, pause, show_activity
from ..text import duration, local_time, timestamp
from .control import Control
from .journal import Journal
from .notifications import Notifier
from .records import Wait

FIRST_BACKOFF_SECONDS = 5
LONGEST_BACKOFF_SECONDS = 600


def backoff(strikes: int) -> float:
    return float(min(FIRST_BACKOFF_SECONDS * 2 ** (strikes - 1), LONGEST_BACKOFF_SECONDS))


class Waits:
    def __init__(self, journal: Journal, control: Control, notifier: Notifier) -> None:
        self._journal = journal
        self._control = control
        self._notifier = notifier

    async def for_launcher(self, fault: AgentError, strikes: int) -> None:
        """Before a check or a commit is tried again. `strikes` is how often the launcher has failed it."""
        if fault.fix:
            raise JobBlocked(f"{fault.message} To fix it, {fault.fix}. Then resume.")
        max_wait = self._journal.job.options.max_wait
        if sum(map(backoff, range(1, strikes + 1))) > max_wait:
            advice = "Resume later, or raise that limit."
            raise JobBlocked(f"{fault.message} The wait would pass --max-wait ({duration(max_wait)}). {advice}")
        await self.until(time.time() + backoff(strikes), fault.message)

    async def until(self, until: float, reason: str) -> None:
        job, wait = self._journal.job, Wait(timestamp(), timestamp(until), reason)
        job.waits += (wait,)
        self._control.waiting_until = until
        self._journal.save()
        self._journal.say(f"Waiting {duration(until - time.time())}, until {local_time(until)}. {reason}", "notice")
        show_activity(f"waiting until {local_time(until)}")
        self._notifier.send("waiting", waiting_until=timestamp(until), reason=reason)
        # By the wall clock and in short naps, so that a laptop that slept wakes on time.
        while time.time() < until and not (self._control.stop_reason or is_interrupted()):
            await pause()
        self._control.waiting_until = None
        if time.time() < until:
            job.waits = tuple(each._replace(until=timestamp()) if each is wait else each for each in job.waits)
            raise Interrupted
