"""Checks run side by side, until one needs the machine's ports and databases to itself."""

from __future__ import annotations

import contextlib
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass

from ..system.steps import pause, show_activity
from .one_check import CheckRun

_POLL_SECONDS = 0.02
_COLLISION = re.compile(
    r"address (is )?already in use|EADDRINUSE|port\b.{0,30}\b(in use|already allocated)|database is locked"
    r"|being accessed by other users|deadlock detected|database .{1,80} already exists",
    re.IGNORECASE,
)


@dataclass(eq=False)
class Turn:
    had_company: bool = False


class Turns:
    def __init__(self) -> None:
        self._running: list[Turn] = []
        self._is_reserved = False

    @contextlib.asynccontextmanager
    async def take(self, alone: bool) -> AsyncIterator[Turn]:
        while self._is_reserved:
            show_activity("waiting for a check that runs alone")
            await pause(_POLL_SECONDS)
        turn, self._is_reserved = Turn(), alone
        self._running.append(turn)
        try:
            while alone and len(self._running) > 1:
                show_activity("waiting to run a check alone")
                await pause(_POLL_SECONDS)
            if len(self._running) > 1:
                for each in self._running:
                    each.had_company = True
            yield turn
        finally:
            self._running.remove(turn)
            if alone:
                self._is_reserved = False


def looks_like_a_collision(run: CheckRun) -> bool:
    evidence = [test.detail for test in run.result.failed_tests] or [run.result.output_tail]
    return not run.result.passed and any(map(_COLLISION.search, evidence))
