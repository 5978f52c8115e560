"""Runs coroutines side by side in one thread, so that state has one writer and needs no locks.

A coroutine runs until it awaits `pause`. The scheduler sleeps only when all are paused, and a signal
or a child's exit wakes it at once.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import types
from collections.abc import Coroutine, Generator, Iterator
from typing import Any

from ..model.errors import Interrupted

TICK_SECONDS = 0.25

Step = Coroutine[Any, Any, None]


@types.coroutine
def pause(seconds: float = TICK_SECONDS) -> Generator[float, None, None]:
    """Lets the others run, for at most `seconds`."""
    yield seconds


class Fiber:
    def __init__(self, step: Step, subject: str) -> None:
        self.step = step
        self.subject = subject
        self.doing = ""
        self.interrupted = False
        self.has_begun = False


class Scheduler:
    def __init__(self) -> None:
        self.fibers: list[Fiber] = []
        self.current: Fiber
        self.signal = 0
        self._wakeup = -1

    @contextlib.contextmanager
    def catching_signals(self) -> Iterator[None]:
        def remember(number: int, _frame: object) -> None:
            if number != signal.SIGCHLD:
                self.signal = self.signal or number

        numbers = [signal.SIGCHLD, signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
            numbers.append(signal.SIGHUP)
        self._wakeup, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        previous = {number: signal.signal(number, remember) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
            signal.set_wakeup_fd(-1)
            os.close(writer)
            os.close(self._wakeup)

    def start(self, step: Step, subject: str) -> Fiber:
        self.fibers.append(Fiber(step, subject))
        return self.fibers[-1]

    def turn(self) -> None:
        """Advances every fiber, then sleeps. Returns as soon as one ends, so that its slot is filled at once."""
        sleep = TICK_SECONDS
        # New ones first: an agent is slow, so it should be at work while the others land.
        for fiber in sorted(self.fibers, key=lambda each: each.has_begun):
            self.current, fiber.has_begun = fiber, True
            try:
                sleep = min(sleep, fiber.step.send(None))
            except StopIteration:
                self.fibers.remove(fiber)
                return
        if select.select([self._wakeup], [], [], sleep)[0]:
            os.read(self._wakeup, 65536)

    def raise_if_interrupted(self) -> None:
        if self.current.interrupted:
            raise Interrupted
