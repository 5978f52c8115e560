"""What one call of `run` or `resume` has in flight, and why it stops."""

from __future__ import annotations

import asyncio
import time

from ..system.host import machine
from ..system.steps import Step
from .settings import Call

# The first reason to stop stands, unless a later one outranks it. Those that are not listed rank 1.
_RANKS = {"": 0, "interrupted": 2, "cancelled": 3}


class Control:
    def __init__(self, call: Call) -> None:
        self.call = call
        self.started_at = time.time()
        self.own_step = Step("runner")  # what the runner does between steps, such as recovery
        self.steps: list[Step] = []
        self.only: list[str] = []  # the tasks that the call names, by their own ids
        self.stop_reason = ""
        self.signal = 0
        self.iterations = 0  # work runs, except those that a limit or a sign-in turned away
        self.failures_in_a_row = 0
        self.waiting_until: float | None = None

    def halt(self, reason: str, at_once: bool = False) -> None:
        """Starts nothing new. `at_once` also ends what is in flight."""
        if _RANKS.get(reason, 1) > _RANKS.get(self.stop_reason, 1):
            self.stop_reason = reason
        if at_once:
            for step in (self.own_step, *self.steps):
                step.interrupt()

    def listen(self) -> None:
        """For signals and --max-time, which must also end a git command that hangs before the loop has begun."""
        machine.on_interrupt(self._on_signal)
        if self.call.max_time:
            asyncio.get_running_loop().call_later(self.call.max_time, self.halt, "max_time", True)

    def look_at_the_clock(self) -> None:
        """The timer stands still while a laptop sleeps, and the clock does not."""
        if self.call.max_time and time.time() - self.started_at >= self.call.max_time:
            self.halt("max_time", at_once=True)

    def _on_signal(self, number: int) -> None:
        self.signal = self.signal or int(number)
        self.halt("interrupted", at_once=True)
